"""Numbers and names as people read them."""

from typing import Any

from mlbatch.errors import printable

_LONGEST_NAME = 100


def shown(value: Any, signed: bool = False) -> str:
    if value is None:
        return "n/a"
    if isinstance(value, list):
        return f"{shown(value[0], signed)} to {shown(value[1], signed)}"
    sign = "+" if signed and value else ""
    if isinstance(value, int):
        return f"{value:{sign},}"
    tiny = 0.00005 if signed else 0.001
    return f"{value:{sign}.2e}" if 0 < abs(value) < tiny else f"{value:{sign},.4f}"


def amount(value: float, signed: bool = False) -> str:
    """A count, or a sum of weights."""
    if value == int(value) or abs(value) >= 1000:
        return shown(int(value), signed)
    return f"{value:+.4g}" if signed else f"{value:.4g}"


def percent(share: float | None) -> str:
    """Rounding never makes some into none, or most into all."""
    if share is None:
        return "n/a"
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.001 else f"{min(share, 0.999):.1%}"


def name_of(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name_of(key)}={name_of(each)}" for key, each in value.items())[: 3 * _LONGEST_NAME]
    text = "(null)" if value is None else printable(str(value)) or "(empty)"
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"

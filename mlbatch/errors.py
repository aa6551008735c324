"""One class for each exit code, and the wording that messages share."""

from collections.abc import Iterable
from difflib import get_close_matches

GATE_FAILED = 3


class MlbatchError(Exception):
    exit_code = 1
    reworded_from: str | None = None  # The Python API names keywords in place of flags.

    @property
    def with_flags(self) -> str:
        """The message as the command line gives it."""
        return self.reworded_from or str(self)


class RunError(MlbatchError):
    """I/O or the cluster failed; a retry may help."""


class UsageError(MlbatchError):
    """Bad options, an unknown column or metric, a path that does not exist, or missing rights."""

    exit_code = 2


class DataError(MlbatchError):
    """Bad or ambiguous data, or saved runs that cannot be combined."""

    exit_code = 4


class NoRowsError(MlbatchError):
    """Nothing is left to evaluate."""

    exit_code = 5


def listed(values: Iterable[object], most: int = 12) -> str:
    """Users' values, quoted so that spaces and control characters show."""
    items = list(values)
    shown = ", ".join(quoted(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def quoted(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:30]}...{text[-47:]}"


def suggestion(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    close = get_close_matches(word, list(choices), n=1, cutoff=cutoff)
    return f" Did you mean {close[0]!r}?" if close else ""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """Users' text, with anything that a terminal or a page would obey spelt out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)

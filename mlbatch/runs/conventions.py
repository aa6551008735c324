"""The options that a run's figures depend on, and when those of two runs agree."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import Enum, auto
from typing import Any

from mlbatch.errors import DataError
from mlbatch.settings import Duplicates, Outside, Policy, Settings, Unparsable, ZeroRule


class Kind(Enum):
    DATA = auto()  # Which rows and labels count, and how much. Two runs must agree.
    MODEL = auto()  # How scores were read and decided. Runs to merge must agree; runs to compare may differ.
    FINISH = auto()  # What 0/0 is worth. Two runs must agree, but it can be changed on a saved run.


MUST_AGREE_TO_COMPARE = (Kind.DATA, Kind.FINISH)
_ALWAYS_BINDS = object()
_ONLY_IF_USED = ("relabel", "label_map", "derive", "derived_groups", "outside_vocabulary", "unparsable")  # In the JSON.
NOT_YET_KNOWN = "not yet read"


def _convention(kind: Kind, default: Any, *, agrees_with_any: Any = _ALWAYS_BINDS, decides: bool = False) -> Any:
    """One that `decides` the predicted sets does not bind a run that has none."""
    return field(default=default, metadata={"kind": kind, "agrees_with_any": agrees_with_any, "decides": decides})


def _policy(error: Enum) -> Any:
    """A run that passed under `error` had no such rows, so it agrees with any other policy."""
    return _convention(Kind.DATA, error, agrees_with_any=error)


@dataclass(frozen=True, kw_only=True)
class Conventions:
    zero_division: ZeroRule = _convention(Kind.FINISH, ZeroRule.ZERO)
    both_empty: ZeroRule = _convention(Kind.FINISH, ZeroRule.ZERO)
    threshold: float | None = _convention(Kind.MODEL, None, decides=True)
    thresholds: str | None = _convention(Kind.MODEL, None, decides=True)  # A digest of the file.
    strict_threshold: bool = _convention(Kind.MODEL, False, decides=True)
    scale: str | None = _convention(Kind.MODEL, None, agrees_with_any=None)  # None where nothing depended on it.
    top_k: int | None = _convention(Kind.MODEL, None, decides=True)
    propensities: str | None = _convention(Kind.DATA, None, agrees_with_any=None)  # A digest, where any were used.
    ignore_label: tuple[str, ...] = _convention(Kind.DATA, ())
    relabel: str | None = _convention(Kind.DATA, None)
    label_map: str | None = _convention(Kind.DATA, None, agrees_with_any=NOT_YET_KNOWN)  # A digest.
    # Two models' dumps may need different steps, but slices and weights of one name must mean one thing.
    derive: tuple[str, ...] = _convention(Kind.MODEL, ())
    derived_groups: tuple[str, ...] | None = _convention(Kind.DATA, None, agrees_with_any=None)
    weight: str | None = _convention(Kind.DATA, None)
    missing_pred: Policy = _policy(Policy.ERROR)
    missing_truth: Policy = _policy(Policy.ERROR)
    duplicates: Duplicates = _policy(Duplicates.ERROR)
    nulls: Policy = _policy(Policy.ERROR)
    outside_vocabulary: Outside = _policy(Outside.ERROR)
    unparsable: Unparsable = _policy(Unparsable.ERROR)

    @classmethod
    def known_from(cls, settings: Settings) -> "Conventions":
        """Those that need no look at the data."""
        return cls(
            zero_division=settings.zero_division,
            both_empty=settings.both_empty or settings.zero_division,
            ignore_label=tuple(sorted(set(settings.ignore_label))),
            weight=settings.weight,
            missing_pred=settings.missing_pred,
            missing_truth=settings.missing_truth,
            duplicates=settings.duplicates,
            nulls=settings.nulls,
            outside_vocabulary=settings.outside_vocabulary,
            unparsable=settings.unparsable,
            relabel=settings.relabel and settings.relabel.strip(),
            label_map=None if settings.label_map is None else NOT_YET_KNOWN,
            derive=settings.derive,
            derived_groups=_derived_groups(settings),
        )

    def with_zero_rules(self, zero_division: ZeroRule | None, both_empty: ZeroRule | None) -> "Conventions":
        """As in `evaluate`, the second rule follows the first, unless the run had set them apart."""
        if both_empty is None and self.both_empty is self.zero_division:
            both_empty = zero_division
        return replace(
            self, zero_division=zero_division or self.zero_division, both_empty=both_empty or self.both_empty
        )

    @property
    def allows_unlabelled(self) -> bool:
        return self.missing_truth is not Policy.ERROR or self.nulls is not Policy.ERROR

    def to_dict(self) -> dict[str, Any]:
        unused = [
            each.name
            for each in fields(self)
            if each.name in _ONLY_IF_USED and getattr(self, each.name) == each.default
        ]
        return {name: _as_json(value) for name, value in vars(self).items() if name not in unused}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Conventions":
        values: dict[str, Any] = {}
        for each in fields(cls):
            value = stored.get(each.name, each.default) if each.name in _ONLY_IF_USED else stored[each.name]
            if isinstance(each.default, Enum):
                value = type(each.default)(str(value))
            values[each.name] = tuple(value) if isinstance(value, list) else value
        return cls(**values)


def _derived_groups(settings: Settings) -> tuple[str, ...] | None:
    names = {name.strip().casefold() for each in (*settings.by, settings.weight or "") for name in each.split(",")}
    return tuple(each for each in settings.derive if each.partition("=")[0].strip().casefold() in names) or None


def _as_json(value: Any) -> Any:
    if isinstance(value, ZeroRule) and value is not ZeroRule.SKIP:
        return int(value)
    if isinstance(value, Enum):
        return value.value
    return list(value) if isinstance(value, tuple) else value


def agreed(every: Sequence[Conventions], kinds: Collection[Kind], deciding: Sequence[Conventions] = ()) -> Conventions:
    """The conventions that hold for all. `deciding` are those of the runs that have predicted sets."""
    common, differences = {}, {}
    for each in fields(Conventions):
        bound = deciding if each.metadata["decides"] else every
        values = [value for own in bound if (value := getattr(own, each.name)) is not each.metadata["agrees_with_any"]]
        if values and each.metadata["kind"] in kinds:
            common[each.name] = values[0]
            if others := [value for value in values if value != values[0]]:
                differences[f"{each.name} ({_as_json(values[0])!r} and {_as_json(others[0])!r})"] = each.metadata[
                    "kind"
                ]
    if differences:
        advice = "Evaluate them with the same options."
        if set(differences.values()) == {Kind.FINISH}:
            advice = (
                "These can be changed on saved runs: report, merge and compare take --zero-division and --both-empty."
            )
        raise DataError(f"The runs differ in their conventions: {', '.join(differences)}. {advice}")
    return replace(every[0], **common)

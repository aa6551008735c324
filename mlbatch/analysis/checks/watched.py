"""`unused` and `single-label`: a column or an option that the input seems to call for."""

from collections.abc import Iterator
from typing import TypeVar

from mlbatch.analysis.checks.check_input import CheckInput
from mlbatch.decode.reading import Role
from mlbatch.decode.side import Scale, Side
from mlbatch.decode.watches import ParallelLists, PassedOver, Sign, UnusedFlag, Watch
from mlbatch.errors import listed
from mlbatch.stats.odd_scores import OtherSums

W = TypeVar("W", bound=Watch)


def _signs(watch: Watch, side: Side, data: CheckInput) -> dict[Sign, int]:
    return {sign: data.audit.counts[watch.audit_key(side.table, sign)] for sign in Sign}


def _borne_out(kind: type[W], data: CheckInput) -> Iterator[tuple[Side, W]]:
    for side in data.sides:
        for watch in side.watches:
            if isinstance(watch, kind) and watch.is_borne_out(_signs(watch, side, data)):
                yield side, watch


def unused_columns(data: CheckInput) -> Iterator[str]:
    for side, flag in _borne_out(UnusedFlag, data):
        yield (
            f"The long table's column {flag.column!r} seems to say no in some rows, yet every row would count as a "
            f"label. If it says which labels apply, {_way_to_use(flag, side, data)}."
        )
    for _, lists in _borne_out(ParallelLists, data):
        yield _about_parallel_lists(lists)
    for _, text in _borne_out(PassedOver, data):
        yield (
            f"Column {text.column!r} starts with text, so the pattern passed over it, but most of it is numbers. "
            "If it is a label, write a number in every cell."
        )
    for side in data.sides:
        others = data.unused_columns[side.table]
        if others and any(each.long and each.role is Role.SCORE and data.repeats(each.role) for each in side.readings):
            yield (
                "The long table scores some labels twice for one id. If a column such as "
                f"{listed(others, 5)} tells models or runs apart, keep one with --where."
            )


def _way_to_use(flag: UnusedFlag, side: Side, data: CheckInput) -> str:
    signs = _signs(flag, side, data)
    is_truth = any(reading.role is Role.TRUTH and reading.long for reading in side.readings)
    are_plain = not (signs[Sign.BLANK] or signs[Sign.INNOCENT])
    if is_truth and are_plain and not signs[Sign.SUSPECT]:
        return f"give --relevance {flag.column!r}"
    if not is_truth and are_plain and (signs[Sign.NUMBER] or not signs[Sign.SUSPECT]):
        return f"give --score {flag.column!r}"
    return "keep those rows with --where"


def _about_parallel_lists(lists: ParallelLists) -> str:
    numbers, labels = lists.numbers, lists.labels
    if not lists.numbers_are_used:
        return (
            f"Column {numbers!r} has one number for each label in {labels!r}, but is unused, so every listed label "
            f"would count as predicted. If it holds their scores, give --score {numbers!r} --score-labels {labels!r}; "
            "if the list is final, --score none."
        )
    return (
        f"The scores in {numbers!r} are read as one for every label, but {labels!r} has as many entries. "
        f"For top-k scores give --score-labels {labels}; for dense ones, --pred-layout multihot."
    )


def single_label_scores(data: CheckInput) -> Iterator[str]:
    """The default threshold changes nothing where it picks one label in every row."""
    other_sums = data.statistics.get(OtherSums().name)
    if other_sums is None or set(data.sizes(Role.TRUTH)) != {1} or set(data.sizes(Role.PRED)) == {1}:
        return
    way_out = "To predict each row's best label, give --top-k 1; to keep the threshold, --threshold 0.5."
    truth = data.readings[Role.TRUTH]
    if not other_sums["batches"].sum():
        yield (
            "Every row has one true label and scores that sum to 1, as from a single-label model, but at the default "
            f"threshold of 0.5 some rows predict nothing. {way_out}"
        )
    elif truth.scalar and not truth.long and any(side.scale is Scale.LOGITS for side in data.sides):
        # Logits have no sum to tell by, so only a column of plain values counts as a sign.
        yield (
            "Every row has one true label, as for a single-label model, but at the default threshold of 0.5 its "
            f"logits predict none or several in some rows. {way_out}"
        )

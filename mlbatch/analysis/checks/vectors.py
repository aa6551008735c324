"""`vector`: what was read as sets of labels looks like vectors, with one place for every label."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from mlbatch.analysis.checks.check_input import CheckInput
from mlbatch.arrays import places_in
from mlbatch.decode.decoders import vector_advice
from mlbatch.decode.reading import LabelKind, Layout, Reading, Role
from mlbatch.errors import listed

_FEW_VALUES = 16
_ENOUGH_ROWS = 10


@dataclass(frozen=True)
class _Lists:
    """One column's lists, as they were before repeats were dropped."""

    lengths: Counter[int]  # Of those that are not empty.
    repeats: list[tuple[int, int, int]]  # (entries, distinct labels, rows)
    values: int  # Distinct, in the whole column.
    ids: set[int] | None  # The lowest few; None for names.
    highest_id: int  # On either side.
    width: int | None  # That a vector would need, where the labels are fixed.

    @property
    def one_length(self) -> int | None:
        """The length of every list, if a vector could have it."""
        if len(self.lengths) != 1:
            return None
        (length,) = self.lengths
        return length if self.width in (None, length) else None

    @property
    def repeating_rows(self) -> int:
        return sum(rows for *_, rows in self.repeats)


def vectors_read_as_sets(data: CheckInput) -> Iterator[str]:
    roles = (Role.TRUTH,) if data.decides else (Role.TRUTH, Role.PRED)
    for role in roles:
        reading = data.readings.get(role)
        if reading is None or reading.layout is not Layout.SET:
            continue
        if reading.long:
            yield from _flags_read_as_labels(reading, data)
        if reading.as_told or reading.long:
            continue
        if reading.label_kind is LabelKind.NAMES and data.codebook.vocabulary is not None:
            continue
        labels, column = data.labels_of(role).sort(), f"Column {reading.columns[0]!r}"
        lists = _lists_of(reading, labels, data)
        if _repeat_few_values(lists) or _are_binary(lists, role) or _hold_every_label(lists, role):
            problem = f"has lists of {listed(labels, 4)} that may be label ids or multi-hot vectors"
            yield f"{column} {problem}. {vector_advice(reading)}."
        elif _hide_binary_rows(lists):
            yield (
                f"{column} has some rows that look like multi-hot vectors, and others that hold ids. Write every file "
                f"the same way. If all the rows hold ids, give {role.layout_flag} set."
            )
        elif _are_bit_strings(reading, labels.cast(pl.String), lists):
            yield (
                f"{column} has {listed(labels, 3)}, which look like one digit for each label. If they are, write a "
                f"comma between the digits. If they are labels, give {role.layout_flag} set."
            )
        elif role is Role.PRED and _are_whole_scores(lists, data):
            yield (
                f"{column} has a number for every label that the truth has, in every row. If they are scores, "
                f"give --score {reading.columns[0]!r} --raw-scores, with --threshold."
            )
        elif _are_fractions(labels):
            way = "round them to 0 and 1" if role is Role.TRUTH else "name the column with --score"
            yield f"{column} has fractions such as {listed(labels, 3)}. If they are scores, {way}."


def _flags_read_as_labels(reading: Reading, data: CheckInput) -> Iterator[str]:
    labels = data.labels_of(reading.role).cast(pl.String).str.to_lowercase()
    if data.repeats(reading.role) and labels.is_in(["0", "1", "true", "false"]).all():
        option = "--relevance" if reading.role is Role.TRUTH else "--score"
        yield (
            f"Column {reading.columns[0]!r} of the long table holds only 0 and 1. If it says whether the label in "
            f"another column applies, name it with {option}, and that column with --truth."
        )


def _are_whole_scores(lists: _Lists, data: CheckInput) -> bool:
    """Such as percentages: every row has room for each true id, but its numbers run past them all."""
    true = data.true_labels
    if lists.one_length is None or lists.width is not None or not true.dtype.is_integer() or len(true) < 2:
        return False
    return data.rows >= _ENOUGH_ROWS and true.sort()[-1] < lists.one_length <= lists.highest_id


def _lists_of(reading: Reading, labels: pl.Series, data: CheckInput) -> _Lists:
    lengths, repeats = data.sizes(reading.role), data.repeats(reading.role)
    for length, size, rows in repeats:  # These rows were counted by their distinct labels.
        lengths[size] -= rows
        lengths[length] += rows
    del lengths[0]
    vocabulary = data.codebook.vocabulary

    def as_ids(some: pl.Series) -> pl.Series:
        if vocabulary is not None and vocabulary.names and not vocabulary.matches_ids_by_name:
            return pl.Series(places_in(some.cast(pl.String), vocabulary.texts))
        return some.cast(pl.Float64, strict=False).drop_nulls().cast(pl.Int64, strict=False).drop_nulls()

    ids, every = as_ids(labels), as_ids(pl.concat([data.true_labels, data.model_labels]))
    return _Lists(
        lengths=Counter({length: rows for length, rows in lengths.items() if rows > 0}),
        repeats=repeats,
        values=len(labels),
        ids=set(ids.sort().head(3)) if len(ids) == len(labels) else None,
        highest_id=int(every.sort()[-1]) if len(every) else 0,
        width=None if vocabulary is None else vocabulary.size,
    )


def _repeat_few_values(lists: _Lists) -> bool:
    """Such as yes,no,no, or 0 and 255."""
    many_repeat = lists.repeating_rows >= 2 and 4 * lists.repeating_rows >= lists.lengths.total()
    return lists.one_length is not None and 2 <= lists.values <= _FEW_VALUES and many_repeat


def _hold_every_label(lists: _Lists, role: Role) -> bool:
    """Such as the votes 2,1,0 for three labels. As a set, that would make every label true in every row."""
    has_full_rows = lists.width is not None and lists.one_length == lists.width >= 3 and not lists.repeats
    return role is Role.TRUTH and lists.ids is not None and has_full_rows and lists.lengths.total() > 1


def _are_binary(lists: _Lists, role: Role) -> bool:
    """Nothing but 0 and 1, in lists too long for that, or all of a length that would suit a vector."""
    if not lists.ids or not lists.ids <= {0, 1}:
        return False
    if lists.repeating_rows >= 2 or 2 * lists.repeating_rows >= lists.lengths.total() > 0:
        return True
    if lists.one_length == 1:
        return lists.width == 1
    # A model may always predict the two commonest of many labels. The truth is not so steady.
    return lists.one_length == 2 and (lists.highest_id < 2 or (role is Role.TRUTH and lists.lengths.total() > 1))


def _hide_binary_rows(lists: _Lists) -> bool:
    """Some files of vectors among files of ids: rows of two values, all of one length that has room for every id."""
    suspects = Counter[int]()
    for length, size, rows in lists.repeats:
        if size <= 2 and length > max(lists.highest_id, 2) and lists.width in (None, length):
            suspects[length] += rows
    is_most_repeats = len(suspects) == 1 and 2 * suspects.total() > lists.repeating_rows
    return bool(lists.ids and lists.ids >= {0, 1}) and is_most_repeats and suspects.total() >= 2


def _are_bit_strings(reading: Reading, labels: pl.Series, lists: _Lists) -> bool:
    is_told = reading.cells is not None and not reading.cells.guessed
    is_one_cell = set(lists.lengths) == {1} and (reading.scalar or reading.from_text)
    if is_told or not is_one_cell or lists.width is not None:
        return False
    if labels.str.contains("^[01]+$").all():  # Stored as numbers, they have lost their leading zeros.
        return labels.str.contains("^0.").any() or (len(labels) >= 3 and labels.str.contains("..").sum() >= 2)
    if len(labels) < 3 or labels.str.len_chars().n_unique() > 1:
        return False
    # In any other spelling, such as YNN or 1-0-1: several places vary, all between the same two characters.
    varying = [letters for place in zip(*labels.head(100)) if len(letters := set(place)) > 1]
    return len(varying) >= 3 and len(set().union(*varying)) == 2


def _are_fractions(labels: pl.Series) -> bool:
    if labels.dtype != pl.String:
        return False
    values = labels.cast(pl.Float64, strict=False)
    return not values.has_nulls() and values.is_between(0, 1).all() and (~values.is_in([0.0, 1.0])).sum() >= 2

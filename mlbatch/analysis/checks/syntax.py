"""`syntax`: a label that was cut from a text cell, but is more likely a piece of the cell's syntax."""

import re
from collections.abc import Iterator

import polars as pl

from mlbatch.analysis.checks.check_input import CheckInput
from mlbatch.decode.cells import Cells
from mlbatch.decode.numbers import NOTHING
from mlbatch.decode.reading import LabelKind, Layout, Reading
from mlbatch.errors import listed, quoted

_REMAINS = "|".join(
    (
        r"""[\[({]\s*[\w'"(\[-][^\])}]*$""",  # A bracket that is never closed.
        r"^(?:[\w.]+\.)?(?i:c|list|array|wrappedarray|arrayseq|arraybuffer|vector|seq|set|frozenset|tuple|tensor)\(.*\)$",
        r"^(?:character|integer|numeric|logical)\(0\)$",
        r"""^[\w.]*\([\['"].*\)$|^\(.*\)$|^\w+\[.*\]$|^<[^<>]+>(?:<[^<>]+>)+$""",
        r"""^'[^']*'$|^"|\\"|^[^"]*\D"$""",  # Quotes, but not a mark for inches.
    )
)
_LABEL_HEADING = r"(?i)(?:label|class|tag)(?:s|es|[ _]?names?)?"
_TRUTH_HEADING = r"(?i)^(?:y_true|truth|true_labels|ground_truth|gold|targets?|actual|labels?|tags?)$"
_PRED_HEADING = r"(?i)^(?:y_pred|preds?|predictions?|predicted|predicted_labels|pred_labels)$"
# These join the words of one name more often than they join two labels.
_WORD_JOINERS = (" ", "-", "_", ".", " and ")
_MARKS = r" and |(?:[^\w'’]|_)+"
_WEAKER_NOTHING = r"(?i)^(?:empty|missing|blank|nothing)$"  # These are labels too, but then on both sides.


def uncut_labels(data: CheckInput) -> Iterator[str]:
    yield from _header_in_vocabulary(data)
    if not data.has_free_names:
        return
    yield from _header_among_rows(data)
    # A label that stands in a real list was never cut from anything.
    proven = [data.labels_of(role) for role, reading in data.readings.items() if reading.label_cells is None]
    for role, reading in data.readings.items():
        if (cells := reading.label_cells) is None or reading.is_from_format:
            continue
        labels = data.labels_of(role)
        for others in proven:
            labels = labels.filter(~labels.is_in(others.implode()))
        if problem := _problem(labels.sort(), reading, cells, data):
            yield f"Column {reading.label_column!r} {problem}."


def _header_in_vocabulary(data: CheckInput) -> Iterator[str]:
    vocabulary = data.codebook.vocabulary
    if vocabulary is None or not vocabulary.names or not re.fullmatch(_LABEL_HEADING, first := vocabulary.names[0]):
        return
    kinds = {reading.label_kind for reading in data.readings.values()}
    if LabelKind.IDS in kinds or (kinds == {LabelKind.NAMES} and first not in data.true_labels):
        yield f"The vocabulary starts with {first!r}, which looks like a header. If it is one, remove that line."


def _header_among_rows(data: CheckInput) -> Iterator[str]:
    """Another file's header, with other names than this one's."""
    true, predicted = data.true_labels, data.model_labels
    ours, theirs = (
        true.filter(true.str.contains(_TRUTH_HEADING)),
        predicted.filter(predicted.str.contains(_PRED_HEADING)),
    )
    is_text = any(side.format.is_text for side in data.sides)
    if is_text and len(ours) and len(theirs) and ours[0] not in predicted and theirs[0] not in true:
        yield (
            f"The labels {ours[0]!r} and {theirs[0]!r} look like the header of another file. "
            "If they are, give both parts the same header."
        )


def _problem(labels: pl.Series, reading: Reading, cells: Cells, data: CheckInput) -> str | None:
    is_one_label = cells.separator is None and not cells.bracketed
    is_told_whole = is_one_label and not cells.guessed
    whole = f"If each cell is one label, give {_option_to_keep_whole(reading, data)}"
    remains = labels.filter(labels.str.contains(_REMAINS) & ~labels.str.contains(NOTHING))
    if not is_told_whole and len(remains):
        problem = f"has the label {quoted(remains[0])}, which looks like a piece of a list"
        return f"{problem}. Write each cell as JSON, or with commas between labels. {whole}"
    if not is_told_whole and len(scored := labels.filter(labels.str.contains(r"\D:\s*-?[01]?\.\d+$"))):
        return f"""has the label {quoted(scored[0])}, which seems to hold a score. Write scores like {{"cat": 0.9}}"""
    if cells.guessed and (joined := _joined(labels, reading, data)):
        label, mark = joined
        problem = f"has the label {quoted(label)}, which looks like several"
        advice = f"If it is, {_way_to_cut(mark, reading, cells, data)}"
        return f"{problem}. {advice}. {whole}" if is_one_label else f"{problem}. {advice}"
    if cells.guessed and is_one_label and not reading.long and len(spaced := labels.filter(labels.str.contains(r"\s"))):
        problem = f"has {quoted(spaced[0])}, which may be one label or several"
        return f"{problem}. {whole}. If it is several, {_way_to_cut(' ', reading, cells, data)}"
    weaker = labels.filter(labels.str.contains(_WEAKER_NOTHING))
    one_sided = [word for word in weaker if (word in data.true_labels) != (word in data.model_labels)]
    if len(words := labels.filter(labels.str.contains(NOTHING) | labels.is_in(one_sided))):
        flags = " ".join(f"--ignore-label='{word}'" for word in words.head(5))
        return f"has {listed(words, 5)}, which often stands for nothing. If it means no labels, give {flags}"
    return None


def _other_separator(reading: Reading, data: CheckInput) -> str | None:
    """--separator applies to every column, so advice on it must suit the others that hold lists as text."""
    styles = [other.label_cells for other in data.readings.values() if other is not reading]
    return next((cells.separator or "," for cells in styles if cells and (cells.separator or cells.bracketed)), None)


def _option_to_keep_whole(reading: Reading, data: CheckInput) -> str:
    other = _other_separator(reading, data)
    return "--separator none" if other is None else f"--separator {other!r}"


def _way_to_cut(mark: str, reading: Reading, cells: Cells, data: CheckInput) -> str:
    if cells.bracketed:  # No separator cuts what stands in quotes.
        return "write each label as an entry of its own, with commas between"
    if separator := cells.separator or _other_separator(reading, data):
        return f"write {separator!r} between the labels, as other cells do"
    return f"give --separator {mark!r}"


def _joined(labels: pl.Series, reading: Reading, data: CheckInput) -> tuple[str, str] | None:
    """A label that is other labels joined by a mark, and the mark."""
    compounds = labels.filter(labels.str.contains(_MARKS))
    if compounds.is_empty():
        return None
    known = pl.concat([data.true_labels, data.model_labels]).unique()
    is_uncut = reading.layout is Layout.SET and max(data.sizes(reading.role)) <= 1
    has_spaces = compounds.str.contains(r"\s").any()
    marks = compounds.str.extract_all(_MARKS).list.unique().explode().value_counts(name="labels")
    for mark in marks.sort("labels", marks.columns[0], descending=[True, False]).to_series().head(20):
        joins_words = mark in _WORD_JOINERS
        # Where spaces may part the labels, underscores belong to them: __label__cat.
        is_outranked = has_spaces and "_" in mark
        if (joins_words and not is_uncut) or is_outranked:
            continue
        some = compounds.filter(compounds.str.contains(mark, literal=True))
        some = some.filter(~some.str.contains(r"\d\.\d"))  # A code, such as 250.1.
        suspects = _made_of_labels(some, mark, known, guesses_parts=is_uncut)
        if suspects and (not joins_words or 2 * len(suspects) > len(some)):
            return suspects[0], mark.strip() if re.fullmatch(r" *[^\w\s]+ *", mark) else mark
    return None


def _made_of_labels(compounds: pl.Series, mark: str, known: pl.Series, guesses_parts: bool) -> list[str]:
    """Where no cell was cut, a label may never stand alone. It then shows by coming first here, and later there."""
    parts = pl.DataFrame(
        {"label": compounds, "part": compounds.str.strip_prefix(mark).str.strip_suffix(mark).str.split(mark)}
    )
    parts = parts.filter(pl.col("part").list.len() > 1).with_columns(place=pl.int_ranges(pl.col("part").list.len()))
    parts = parts.explode("part", "place").with_columns(
        is_label=pl.col("part").is_in(known.str.strip_prefix(mark).str.strip_suffix(mark).implode()),
        moves=(pl.col("place").min().over("part") == 0) & (pl.col("place").max().over("part") > 0),
    )
    is_part_known = pl.col("is_label") | (pl.col("moves") & guesses_parts)
    verdicts = parts.group_by("label").agg(is_joined=is_part_known.all() & pl.col("is_label").any())
    return verdicts.filter("is_joined")["label"].sort().to_list()

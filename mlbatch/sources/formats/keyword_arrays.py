"""`y_true`, `y_pred` and `y_score` as one table. Their shapes show the kind of classifier."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from mlbatch.arrays import Array, is_text, to_arrow
from mlbatch.errors import DataError, UsageError, listed, quoted
from mlbatch.settings import LayoutOption, Settings
from mlbatch.sources.formats.matrices import NUMBER_KINDS, check_matrix, matrix_column
from mlbatch.sources.formats.memory import (
    ArrayTable,
    MemoryFormat,
    Problem,
    as_numpy,
    column_of_rows,
    column_of_sparse,
    holds_sets,
    is_one_matrix_for_each_label,
    naming_unreadable,
    positive_classes,
    refuse_other_lengths,
)
from mlbatch.sources.small_files import read_vocabulary

TRUE, PRED, SCORE = "y_true", "y_pred", "y_score"
_ROLES = {TRUE: "truth", PRED: "pred", SCORE: "score"}
_LIST_MARKS = r"[,;|]|^\s*[\[{]"


@dataclass
class _Argument:
    """One of the three, in exactly one form."""

    values: pa.Array | None = None  # One plain value for each row.
    matrix: Array | None = None
    lists: pa.Array | None = None
    by_label: dict[str, Array] = field(default_factory=dict)  # A frame's columns.
    layout: LayoutOption | None = None
    width: int | None = None  # Of a sparse matrix.

    def columns(self, name: str) -> dict[str, pa.Array]:
        if self.by_label:
            return {f"{name}[{label}]": to_arrow(column) for label, column in self.by_label.items()}
        if self.matrix is not None:
            return {name: matrix_column(self.matrix)}
        if self.values is None:
            return {name: self.lists}
        # In a list of its own, a class's name is never taken for text that holds several labels.
        offsets = to_arrow(np.arange(len(self.values) + 1))
        nulls = self.values.is_null() if self.values.null_count else None
        return {name: pa.LargeListArray.from_arrays(offsets, self.values, mask=nulls)}


def table_of_arrays(arrays: dict[str, Any], settings: Settings, *, for_tuning: bool) -> ArrayTable:
    given = {}
    for name, array in arrays.items():
        with naming_unreadable(name):
            given[name] = _argument(array, name, settings)
    if any(argument.values is not None for argument in given.values()):
        given = {name: _flattened(argument, name) for name, argument in given.items()}
    options = _labels_of_frames(given, settings)
    format = MemoryFormat(problem=_problem(given, settings))
    truth, scores = given[TRUE], given.get(SCORE)
    if scores is not None and scores.values is not None:
        one_score = _one_score(scores)
        _refuse_unless_binary(given, settings)
        format = MemoryFormat(problem=Problem.BINARY, one_score_type=one_score.dtype.name)
        if for_tuning:  # Only the positive class has a threshold.
            given = {TRUE: _Argument(by_label={"1": _numbers(truth)}), SCORE: _Argument(by_label={"1": one_score})}
        else:
            given[SCORE] = _Argument(matrix=_both_classes(one_score, settings))
    elif scores is not None and truth.values is not None and not settings.sets_threshold and not for_tuning:
        options |= _as_single_label(given, settings)
    _refuse_negative_classes(given, settings)

    columns = {name: argument.columns(name) for name, argument in given.items()}
    refuse_other_lengths({name: len(next(iter(own.values()))) for name, own in columns.items()})
    frame = pa.table({name: column for own in columns.values() for name, column in own.items()})
    return ArrayTable(frame=frame, implied=_implied(given), format=format, options=options)


def _argument(source: Any, name: str, settings: Settings) -> _Argument:
    if hasattr(source, "tocsr"):
        lists, _ = column_of_sparse(source, name, is_scores=name == SCORE)
        return _Argument(lists=lists, layout=LayoutOption.SET, width=source.shape[1])
    if isinstance(source, pa.Table | pa.RecordBatch):
        source = pl.DataFrame(source)
    if hasattr(source, "columns"):
        return _Argument(by_label=_label_columns(source, name))
    if is_one_matrix_for_each_label(source):
        source = positive_classes(source, name)
    is_column = isinstance(source, list | tuple | range | pl.Series | pa.Array | pa.ChunkedArray)
    if not is_column and not hasattr(source, "iloc"):
        source = _as_array(source, name)
        if source.ndim != 1:
            return _matrix(source, name)
    column = column_of_rows(source)
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    if pa.types.is_nested(column.type):
        return _Argument(lists=column, layout=LayoutOption.SET if holds_sets(source) else None)
    if name != SCORE and is_text(column.type) and _holds_several_labels(column, name, settings):
        return _Argument(lists=column)
    return _flat(column, name)


def _as_array(source: Any, name: str) -> Array:
    if not hasattr(source, "__array__") and not hasattr(source, "detach"):
        raise UsageError(f"Cannot read {name} from a {type(source).__name__}. Pass an array, a frame or a list.")
    if np.any(getattr(source, "mask", False)):
        raise DataError(f"{name} has masked cells. Fill them in, or leave their rows out.")
    return as_numpy(source)


def _matrix(matrix: Array, name: str) -> _Argument:
    check_matrix(matrix.shape, matrix.dtype, name)
    if name == SCORE:
        return _Argument(matrix=matrix)
    if matrix.dtype.kind == "f":
        _refuse_fractions(matrix, name)
    # Other whole numbers may be lists of ids, padded or not.
    is_multihot = matrix.dtype.kind in "bf" or not matrix.size or 0 <= matrix.min() <= matrix.max() <= 1
    return _Argument(matrix=matrix, layout=LayoutOption.MULTIHOT if is_multihot else None)


def _refuse_fractions(numbers: Array, name: str) -> None:
    if len(fractions := numbers[np.abs(np.modf(numbers)[0]) > 0]):
        way_out = "Pass scores as y_score" if name == PRED else "Check that it is not y_score, or round it"
        raise DataError(f"{name} has fractions such as {fractions[0]:g}, which are no labels. {way_out}.")


def _label_columns(frame: Any, name: str) -> dict[str, Array]:
    labels = list(map(str, frame.columns))
    if not labels or len(set(labels)) < len(labels):
        raise DataError(f"{name} needs one column for each label, but has [{listed(labels)}].")
    columns = {label: frame[column].to_numpy() for label, column in zip(labels, frame.columns)}
    if odd := [label for label, column in columns.items() if column.dtype.kind not in NUMBER_KINDS or column.ndim > 1]:
        raise DataError(
            f"Each column of {name} is taken for a label, but {listed(odd, 3)} holds other things than numbers. "
            "Drop it; or, if it holds the labels, pass that column alone."
        )
    return {label: column.astype(np.uint8) if column.dtype == bool else column for label, column in columns.items()}


def _holds_several_labels(texts: pa.Array, name: str, settings: Settings) -> bool:
    separator = (settings.truth_separator if name == TRUE else None) or settings.separator
    if separator is not None:
        return separator != "none"
    marked = [text for text in texts.unique().drop_null().to_pylist() if re.search(_LIST_MARKS, text)]
    if marked and settings.vocabulary is None:
        raise DataError(
            f"{name} has {quoted(marked[0])}, which may be one label or several. If each text is one label, give "
            "--separator none. Else give --separator the mark between them, or pass lists."
        )
    return False


def _flat(values: pa.Array, name: str) -> _Argument:
    if name == SCORE:
        return _Argument(values=values)
    if pa.types.is_floating(values.type):
        _refuse_fractions(values.to_numpy(zero_copy_only=False), name)
    classes = values.cast(pa.int8()) if pa.types.is_boolean(values.type) else values
    return _Argument(values=classes, layout=LayoutOption.SET)


def _numbers(argument: _Argument) -> Array:
    assert argument.values is not None
    return argument.values.to_numpy(zero_copy_only=False)


def _is_numeric(values: pa.Array | None) -> bool:
    return values is not None and (pa.types.is_integer(values.type) or pa.types.is_floating(values.type))


def _is_zero_or_one(argument: _Argument) -> bool:
    values = argument.values
    return values is not None and _is_numeric(values) and set(values.unique().drop_null().to_pylist()) <= {0, 1}


def _problem(given: dict[str, _Argument], settings: Settings) -> Problem:
    sides = [given[name] for name in (TRUE, PRED) if name in given]
    if any(side.values is None for side in sides):
        return Problem.MULTI_LABEL
    scores = given.get(SCORE)
    if scores is None:
        has_two_classes = settings.vocabulary is None and settings.num_labels in (None, 2)
    else:
        has_two_classes = _scores_zero_and_one(scores)
    return Problem.BINARY if has_two_classes and all(map(_is_zero_or_one, sides)) else Problem.SINGLE_LABEL


def _scores_zero_and_one(scores: _Argument) -> bool:
    if scores.matrix is not None:
        return scores.matrix.shape[1] == 2
    if scores.lists is not None and pa.types.is_floating(getattr(scores.lists.type, "value_type", pa.null())):
        return pl.Series(scores.lists).list.len().max() == 2
    return sorted(scores.by_label) == ["0", "1"]


def _flattened(argument: _Argument, name: str) -> _Argument:
    """Beside a flat array, a single column is one too. A last layer of one unit gives such a column."""
    columns = list(argument.by_label.values()) if argument.matrix is None else argument.matrix.T
    return _flat(pa.array(columns[0]), name) if len(columns) == 1 else argument


def _one_score(scores: _Argument) -> Array:
    found = _numbers(scores)
    if found.dtype.kind not in NUMBER_KINDS:
        raise DataError(f"y_score holds {found.dtype} values, not numbers. Pass predicted labels as y_pred.")
    return found if found.dtype.kind == "f" else found.astype(np.float64)


def _refuse_unless_binary(given: dict[str, _Argument], settings: Settings) -> None:
    for name in (TRUE, PRED):
        if name in given and not _is_zero_or_one(given[name]):
            raise DataError(
                f"y_score has one score for each row, so {name} must be a flat array of 0 and 1. For two other "
                f"classes, pass {name} == the positive one. For more, y_score needs a column for each."
            )
    names = ["0", "1"] if settings.vocabulary is None else read_vocabulary(settings.vocabulary)
    if names != ["0", "1"] and all(name.lstrip("-").isdigit() for name in names):
        raise UsageError("With one score for each row the classes are 0 and 1, in that order. Leave --vocabulary out.")
    if settings.top_k or settings.ignore_label or settings.relabel or settings.label_map is not None:
        raise UsageError("One score for each row takes none of --top-k, --ignore-label, --relabel and --label-map.")


def _both_classes(positive: Array, settings: Settings) -> Array:
    """In float64, where 1 - p loses next to nothing. A score that is no probability shows only as it was given."""
    positive = positive.astype(np.float64)
    negative = -positive if settings.logits or settings.raw_scores else np.clip(1 - positive, 0, 1)
    return np.column_stack([negative, positive])


def _as_single_label(given: dict[str, _Argument], settings: Settings) -> dict[str, Any]:
    """The options by which each row predicts its best class. Such a model's logits go through a softmax."""
    options: dict[str, Any] = {} if PRED in given or settings.top_k else {"top_k": 1}
    if not settings.logits:
        return options
    scores = given[SCORE]
    if scores.by_label:
        given[SCORE] = _Argument(by_label=dict(zip(scores.by_label, _softmax(list(scores.by_label.values()), 0))))
    elif scores.matrix is not None:
        given[SCORE] = _Argument(matrix=_softmax(scores.matrix, 1))
    else:
        try:
            given[SCORE] = _Argument(matrix=_softmax(pl.Series(scores.lists).to_list(), 1))
        except (TypeError, ValueError):
            raise DataError("A softmax needs every class's logit in each row. Pass y_score as a matrix.") from None
    return options | {"logits": False}


def _softmax(logits: Any, axis: int) -> Array:
    numbers = np.array(logits, np.float64)
    with np.errstate(invalid="ignore"):  # A NaN is refused later, with its row.
        powers = np.exp(numbers - numbers.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _refuse_negative_classes(given: dict[str, _Argument], settings: Settings) -> None:
    if settings.ignore_label or settings.vocabulary is not None:
        return
    for name in (TRUE, PRED):
        if (
            name in given
            and _is_numeric(given[name].values)
            and (lowest := np.fmin.reduce(_numbers(given[name]), initial=0)) < 0
        ):
            raise DataError(
                f"{name} has the class {lowest:g}. If that marks rows to ignore, leave them out. If it is a class, "
                "list all the classes in order with --vocabulary."
            )


def _labels_of_frames(given: dict[str, _Argument], settings: Settings) -> dict[str, Any]:
    """Frames match by name. Their order of columns is also that of any matrix beside them."""
    orders = [list(argument.by_label) for argument in given.values() if argument.by_label]
    if not orders or settings.vocabulary is not None or settings.num_labels is not None:
        return {}
    if any(order != orders[0] for order in orders):
        return {}
    return {"vocabulary": orders[0]}


def _implied(given: dict[str, _Argument]) -> dict[str, Any]:
    implied: dict[str, Any] = {"by_position": True, **dict.fromkeys(_ROLES.values(), ("none",))}
    for name, argument in given.items():
        implied[_ROLES[name]] = (f"{name}[*]" if argument.by_label else name,)
        if name != SCORE:
            implied[f"{_ROLES[name]}_layout"] = argument.layout
    widths = {name: argument.width for name, argument in given.items() if argument.width is not None}
    if len(set(widths.values())) > 1:
        raise DataError(f"{' and '.join(widths)} differ in their number of columns: {listed(widths.values())}.")
    return implied | {"num_labels": next(iter(widths.values()), None)}

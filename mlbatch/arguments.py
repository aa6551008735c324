"""From what a caller passes to the run's inputs and settings. Arrays become the columns of one table."""

from collections.abc import Iterable, Mapping
from typing import Any

from mlbatch.errors import DataError, UsageError, listed
from mlbatch.settings import Settings, flag_name
from mlbatch.sources.formats.keyword_arrays import table_of_arrays
from mlbatch.sources.formats.memory import WithColumns, is_path, plain_column
from mlbatch.sources.small_files import positive_threshold

ARRAY_KEYWORDS = {"truth": "y_true", "pred": "y_pred", "score": "y_score"}
_COLUMN_FOR = {"weight": "sample_weight", "ci_unit": "ci_unit", "time": "time"}
_UNNAMED_SLICES = "group"
_NEED_A_TABLE = (*ARRAY_KEYWORDS, "score_labels", "relevance", "id")


def sources_and_settings(
    predictions: Any, labels: Any, arrays: dict[str, Any], options: dict[str, Any], *, for_tuning: bool = False
) -> tuple[list[Any], Settings]:
    """`arrays` are y_true, y_pred and y_score."""
    arrays = {name: array for name, array in arrays.items() if array is not None}
    _refuse_unclear_call(predictions, labels, arrays, options)
    extras, options = _arrays_among(options, has_table=not arrays)
    settings = Settings.parse(options)
    columns = {name: plain_column(array, name) for name, array in extras.items()}
    if arrays:
        _refuse_other_indexes({**arrays, **extras})
        table = table_of_arrays(arrays, settings, for_tuning=for_tuning)
        options |= table.options
        if table.format.has_one_score and settings.thresholds is not None:
            options |= {"threshold": positive_threshold(settings.thresholds), "thresholds": None}
        return [WithColumns(table, columns)], Settings.parse(options)
    sources = [predictions] if labels is None else [predictions, labels]
    if extras:
        if is_path(sources[-1]) or hasattr(sources[-1], "to_delayed"):
            raise UsageError(f"An array for {listed(extras)} needs the labels to be in memory. Name a column instead.")
        _refuse_other_indexes({"labels": sources[-1], **extras})
        sources[-1] = WithColumns(sources[-1], columns)
    return sources, settings


def _refuse_unclear_call(predictions: Any, labels: Any, arrays: dict[str, Any], options: dict[str, Any]) -> None:
    if not arrays:
        if predictions is None:
            raise UsageError("Give the predictions; or y_true, with y_pred or y_score.")
        return
    if predictions is not None or labels is not None:
        raise UsageError("Give either y_true, y_pred and y_score as keywords, or predictions and labels, but not both.")
    if "y_true" not in arrays or len(arrays) == 1:
        raise UsageError("Give y_true, with y_pred or y_score or both.")
    if names := [name for name, array in arrays.items() if is_path(array)]:
        raise UsageError(
            f"{names[0]} takes an array. For a table, give it as the first argument, and its columns' names as "
            "truth=, pred= and score=."
        )
    if unfit := [name for name in _NEED_A_TABLE if options.get(name) is not None]:
        raise UsageError(f"{listed(unfit)} names a column of a table, and y_true is an array. Leave it out.")


def _arrays_among(options: dict[str, Any], *, has_table: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays by the names that their columns get, and the options with those names in their place."""
    options, named = dict(options), []
    for option, column in _COLUMN_FOR.items():
        if _is_array(options.get(option)):
            named.append((column, options[option]))
            options[option] = column
    if (slices := _slices_in(options.get("by"), has_table=has_table)) is not None:
        named += slices
        options["by"] = [name for name, _ in slices]
    if len({name.casefold() for name, _ in named}) < len(named):
        raise UsageError(
            f"Two arrays have the same name, among {listed(name for name, _ in named)}. "
            f"Give {flag_name('by')} a dict of name to array."
        )
    return dict(named), options


def _is_array(value: Any) -> bool:
    return not isinstance(value, str | bytes) and (isinstance(value, Iterable) or hasattr(value, "__array__"))


def _slices_in(by: Any, *, has_table: bool) -> list[tuple[str, Any]] | None:
    """None where it names columns. Beside a table, a list of texts does."""
    if isinstance(by, Mapping):
        return [(str(name), array) for name, array in by.items()]
    if hasattr(by, "columns"):
        return [(str(name), by[name]) for name in by.columns]
    is_several = isinstance(by, list | tuple) and all(map(_is_array, by[:1]))
    if not _is_array(by) or (has_table and not is_several and not hasattr(by, "__array__")):
        return None
    return [(str(getattr(array, "name", None) or _UNNAMED_SLICES), array) for array in (by if is_several else [by])]


def _refuse_other_indexes(arrays: dict[str, Any]) -> None:
    """Rows pair by position, and pandas' users expect them to pair by index. So the two must come to the same."""
    indexes = [(name, array.index) for name, array in arrays.items() if hasattr(array, "iloc")]
    for name, index in indexes[1:]:
        first_name, first = indexes[0]
        if len(index) == len(first) and not index.equals(first):
            raise DataError(
                f"The indexes of {first_name} and {name} differ, so their rows may not belong together. Line them up "
                "with .loc or .reindex; or, if they do pair by position, pass .to_numpy() or .reset_index(drop=True)."
            )

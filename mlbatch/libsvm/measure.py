"""Scores the classes that svm-predict wrote against the test file's label sets."""

from dataclasses import replace

import polars as pl

from mlbatch.errors import DataError, NoRowsError, counted
from mlbatch.libsvm.lines import existing_file, labelled_lines, lines_of
from mlbatch.pipeline.run import run_job
from mlbatch.pipeline.tables import open_tables
from mlbatch.result import Result
from mlbatch.runs.label_set import LabelSet
from mlbatch.settings import Settings
from mlbatch.sources.formats.streams import refuse_lines
from mlbatch.stats.label_counts import LabelCounts
from mlbatch.stats.totals import Totals
from mlbatch.storage.locations import reporting_faults

_LINES = {
    "Exact match ratio": "exact_match",
    "Microaverage F-measure": "f1_micro",
    "Macroaverage F-measure": "f1_macro",
}


@reporting_faults()
def measure(test: str, result: str, classes: str, metrics: list[str] | None = None) -> Result:
    """Averages over labels run over those of the class file. Averages over rows count every true label."""
    truth, sets = _label_sets(test), _label_sets(classes)
    predicted = sets.gather(_predicted_classes(result, len(sets)))
    if len(truth) != len(predicted):
        raise DataError(
            f"{test} has {counted(len(truth), 'line')}, but {result} has {counted(len(predicted), 'prediction')}."
        )
    known = sets.explode().unique(maintain_order=True)
    every = pl.concat([known, truth.explode()]).unique(maintain_order=True)
    if every.is_empty():
        raise DataError(f"Neither {test} nor {classes} holds a label.")
    options = {
        "metric": metrics or list(_LINES.values()),
        "vocabulary": every.to_list(),
        "truth_layout": "set",
        "pred_layout": "set",
    }
    settings = Settings.parse(options)
    run, _, _ = run_job(open_tables([pl.DataFrame({"y_true": truth, "y_pred": predicted})], settings), settings)
    run.provenance.update(inputs=[result, test], columns={})
    is_known = pl.col("label").cast(pl.String).is_in(known.to_list())
    counts, totals = run.statistics[LabelCounts().name], run.statistics[Totals().name]
    if left_out := int(counts.filter(~is_known)["support"].sum()):
        run.notes.append(
            f"{counted(left_out, 'true label')} ({len(every) - len(known):,} distinct) that {classes} lacks "
            "count against the exact match, but are left out of the F values."
        )
    statistics = run.statistics | {
        LabelCounts().name: counts.filter(is_known),
        Totals().name: totals.with_columns(pl.col("support") - left_out),
    }
    labels = LabelSet.of(run.labels.spelt_out().to_frame().filter(is_known).to_series())
    return Result(replace(run, statistics=statistics, labels=labels))


def four_lines(result: Result) -> str:
    """As Python 2 printed them: 12 significant digits, and a point in a whole number."""
    texts = {title: f"{result.metrics[name] or 0:.12g}" for title, name in _LINES.items()}
    lines = [f"{title}: {text}{'.0' if text.isdigit() else ''}\n" for title, text in texts.items()]
    return "".join([f"number of labels = {len(result.run.labels)}\n", *lines])


def _label_sets(path: str) -> pl.Series:
    blocks = [lines["labels"] for lines in labelled_lines(existing_file(path))]
    if not blocks:
        raise NoRowsError(f"{path} is empty.")
    return pl.concat(blocks)


def _predicted_classes(path: str, count: int) -> pl.Series:
    file, blocks = existing_file(path), [pl.Series([], dtype=pl.Int64)]
    for block in lines_of(file):
        # With -b 1, svm-predict writes a header, and each class's probability after the predicted class.
        is_header = (pl.col("number") == 1) & pl.col("line").str.starts_with("labels")
        lines = block.filter(~is_header, pl.col("line").str.contains(r"\S"))
        lines = lines.with_columns(
            predicted=pl.col("line").str.extract(r"^\s*(\d+)(?:\.0*)?(?:\s|$)").cast(pl.Int64, strict=False)
        )
        refuse_lines(
            lines.filter(~(pl.col("predicted") < count).fill_null(False)), file, f"a class from 0 to {count - 1}"
        )
        blocks.append(lines["predicted"])
    return pl.concat(blocks)

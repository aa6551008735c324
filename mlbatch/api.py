"""The functions that `import mlbatch` offers, and that the command line calls."""

import logging
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl

from mlbatch import settings as parsing
from mlbatch.analysis.comparison import Differences
from mlbatch.analysis.findings import with_metrics
from mlbatch.analysis.gates import Gate, judge, parse_gates
from mlbatch.analysis.run import Run, merge_runs
from mlbatch.analysis.tuning import Objective, thresholds_for
from mlbatch.engine.graph import Progress
from mlbatch.errors import DataError, UsageError, listed
from mlbatch.metrics.catalog import find_metric, find_metrics
from mlbatch.pipeline.running import count_run
from mlbatch.pipeline.tables import open_tables
from mlbatch.result import Comparison, Result, Tuning
from mlbatch.saved import check_destination, load_run
from mlbatch.settings import Settings, flag_name
from mlbatch.sources.table import Table
from mlbatch.storage.locations import Location, reporting_faults
from mlbatch.version import __version__

Saved = str | os.PathLike[str] | Result
_log = logging.getLogger("mlbatch")
_first_caller: list[int] = []  # The id of the process.


@contextmanager
def _entry_point() -> Iterator[None]:
    """Polars' threads do not survive a fork, and the child would wait for them for ever."""
    _first_caller[:] = _first_caller or [os.getpid()]
    if _first_caller != [os.getpid()]:
        raise UsageError(
            "mlbatch cannot run in a process that was forked after a call to it. Use threads, or start processes "
            "with multiprocessing.get_context('spawn')."
        )
    with reporting_faults():
        yield


@_entry_point()
def evaluate(predictions: Any, labels: Any = None, *, progress: Progress | None = None, **options: Any) -> Result:
    """Evaluates predictions against labels. Each is a path, URI, frame, matrix or list of label sets.

    The options are the flags of `mlbatch evaluate`, as keywords. A failed gate raises nothing: see `Result.passed`.
    """
    settings = Settings.parse(options)
    baseline = None if settings.baseline is None else _run_of(settings.baseline)
    gates = parse_gates(settings, baseline)
    if settings.output:
        check_destination(Location.parse(settings.output))
    tables = _open(predictions, labels, settings)
    run, _ = count_run(tables, settings, [gate.metric for gate in gates if gate.metric], progress)
    return _finished(_judged(Result(run), gates, baseline), settings.output)


@_entry_point()
def load(run: Saved, metric: str | Iterable[str] = (), per_label: bool | None = None) -> Result:
    """Opens a saved run, with its own metrics or any others that its statistics allow."""
    return Result(_shown(_run_of(run), metric, per_label))


@_entry_point()
def merge(
    *runs: Saved | Iterable[Saved], metric: str | Iterable[str] = (), per_label: bool | None = None, output: Any = None
) -> Result:
    """One result from runs over different rows, the same as one run over them all."""
    started = time.perf_counter()
    every = [
        _run_of(run) for each in runs for run in ([each] if isinstance(each, str | os.PathLike | Result) else each)
    ]
    if not every:
        raise UsageError("Give the runs to merge.")
    run = _shown(merge_runs(every), metric, per_label)
    run.facts.update(seconds=round(time.perf_counter() - started, 3), version=__version__)
    return _finished(Result(run), output)


@_entry_point()
def compare(baseline: Saved, candidate: Saved, metric: str | Iterable[str] = ()) -> Comparison:
    """How the candidate differs from the baseline, on the same rows and truth."""
    comparison = Comparison(*(_shown(_run_of(run), metric, None) for run in (baseline, candidate)))
    if not comparison.same_rows:
        raise DataError(
            f"The runs differ in their rows or truth "
            f"({comparison.baseline.rows:,} and {comparison.candidate.rows:,} rows). "
            "Evaluate both models on the same rows, or gate on delta(...) with --baseline, which allows other rows."
        )
    for note in comparison.notes:
        _log.warning(note)
    return comparison


@_entry_point()
def tune(
    predictions: Any,
    labels: Any = None,
    *,
    beta: float = 1,
    min_precision: float | None = None,
    min_support: int = 5,
    progress: Progress | None = None,
    **options: Any,
) -> Tuning:
    """The threshold that maximises each label's F-beta, or its recall at `min_precision`."""
    if unfit := [flag_name(name) for name in parsing.NOT_FOR_TUNING if options.get(name) is not None]:
        raise UsageError(f"tune does not take {', '.join(unfit)}.")
    if min_precision is not None:
        min_precision = parsing.parsed("min_precision", parsing.number(0, 1 + 1e-15), min_precision)
    objective = Objective(Fraction(f"{parsing.parsed('beta', parsing.number(0.001, 1000), beta):.3f}"), min_precision)
    settings = Settings.parse(options)
    has_default = settings.threshold is not None or not settings.raw_scores
    default = 0.5 if settings.threshold is None else settings.threshold
    settings = replace(settings, threshold=default, metric=tuple(objective.metrics))
    run, job = count_run(
        _open(predictions, labels, settings), settings, [find_metric("average_precision_macro")], progress, objective
    )
    before, rule = Result(run), job.plan.recipe.rule
    assert rule is not None
    least = (
        parsing.parsed("min_support", parsing.whole(1, 2**62), min_support)
        * before.split().whole.weight[0]
        / before.rows
    )
    steps = run.statistics.get(
        "curve_points", pl.DataFrame(schema=dict.fromkeys(("label", "score", "tp", "fp", "support"), pl.Float64))
    )
    steps = steps.filter(pl.col("support") >= least * (1 - 1e-12)).with_columns(pl.col("label").cast(pl.String))
    tuned = dict(zip(steps["label"], thresholds_for(steps["score"].to_numpy(), rule).tolist()))
    names = run.labels.cast(pl.String).to_list()
    if not has_default and (untuned := [name for name in names if name not in tuned]):
        raise UsageError(f"{listed(untuned, 3)} cannot be tuned, and --raw-scores has no default. Give --threshold.")
    thresholds = {name: tuned.get(name, default) for name in names}
    after = Result(count_run(job.tables, replace(settings, thresholds=thresholds), (), progress)[0])
    applied = steps.join(after.per_label.with_columns(pl.col("label").cast(pl.String)), "label", suffix="_applied")
    if not all(np.allclose(applied[name], applied[f"{name}_applied"], 1e-11, 0) for name in ("tp", "fp")):
        raise DataError(
            "No probability tells some of these scores apart from their neighbours. Tune with --raw-scores."
        )
    return Tuning(
        thresholds,
        {name: before.metrics[name] if has_default else None for name in after.metrics},
        after.metrics,
        [n for n in names if n not in tuned],
    )


def _open(predictions: Any, labels: Any, settings: Settings) -> list[Table]:
    find_metrics(settings.metric)  # A mistyped name should not wait for a listing.
    return open_tables([predictions] if labels is None else [predictions, labels], settings)


def _run_of(run: Saved) -> Run:
    return run.run if isinstance(run, Result) else load_run(Location.parse(os.fspath(run)))


def _shown(run: Run, metric: str | Iterable[str], per_label: bool | None) -> Run:
    run = with_metrics(run, parsing.parsed("metric", parsing.words, metric))
    return run if per_label is None else replace(run, per_label=per_label)


def _judged(result: Result, gates: list[Gate], baseline: Run | None) -> Result:
    differences = None if baseline is None else Differences(baseline, result.run)
    if differences is not None:
        result.run.facts["baseline_paired"] = differences.paired
        if not differences.paired:
            result.run.notes.append("The baseline is on other rows, so changes from it are unpaired.")
    result.run.gates.extend(judge(gate, result, differences) for gate in gates)
    return result


def _finished(result: Result, output: Any) -> Result:
    if output is not None:
        result.save(output)
    for note in result.notes:
        _log.warning(note)
    return result

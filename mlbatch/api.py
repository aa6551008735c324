"""The functions that `import mlbatch` offers, and that the command line calls."""

import logging
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from fractions import Fraction
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from mlbatch import settings as parsing
from mlbatch.analysis.comparison import Differences
from mlbatch.analysis.figures import Figures
from mlbatch.analysis.gates import Gate, can_judge, check_gates, parse_gates
from mlbatch.analysis.judging import judge
from mlbatch.analysis.tuning import Objective
from mlbatch.arguments import ARRAY_KEYWORDS, sources_and_settings
from mlbatch.engine.graph import Progress
from mlbatch.errors import DataError, UsageError, listed
from mlbatch.keywords import naming_keywords
from mlbatch.metrics.lookup import ByMetric, find_metric, find_metrics
from mlbatch.metrics.metric import Average, Metric
from mlbatch.pipeline.baseline import check_baseline, check_baseline_against_plan
from mlbatch.pipeline.run import run_job
from mlbatch.pipeline.tables import open_tables
from mlbatch.pipeline.tune import tune_thresholds
from mlbatch.result import Comparison, Result, Trend, Tuning
from mlbatch.runs.loading import load_run
from mlbatch.runs.merging import merge_runs
from mlbatch.runs.run import Run
from mlbatch.runs.saving import check_destination
from mlbatch.runs.stored_metrics import NAME_ITS_CODE, with_zero_rules
from mlbatch.runs.trend_folder import check_trend_destination
from mlbatch.settings import Settings, flag_name
from mlbatch.sources.formats.memory import MemoryFormat
from mlbatch.storage.locations import Location, reporting_faults
from mlbatch.version import __version__

Saved = str | os.PathLike[str] | Result
Shown = TypeVar("Shown", Result, Trend)
Given = ParamSpec("Given")
Returned = TypeVar("Returned")
_log = logging.getLogger("mlbatch")
_UNPAIRED = "The baseline is on other rows, so changes from it are unpaired."
_first_caller: list[int] = []  # The id of the process.


def _entry_point(function: Callable[Given, Returned]) -> Callable[Given, Returned]:
    @wraps(function)
    def guarded(*arguments: Given.args, **options: Given.kwargs) -> Returned:
        _refuse_forked_process()
        renamed = ARRAY_KEYWORDS if options.get("y_true") is not None else None
        with naming_keywords([*arguments, *options.values()], renamed), reporting_faults():
            return function(*arguments, **options)

    return guarded


def _refuse_forked_process() -> None:
    """Polars' threads do not survive a fork, and the child would wait for them for ever."""
    _first_caller[:] = _first_caller or [os.getpid()]
    if _first_caller != [os.getpid()]:
        raise UsageError(
            "mlbatch cannot run in a process that was forked after a call to it. Use threads, or start processes "
            "with multiprocessing.get_context('spawn')."
        )


@_entry_point
def evaluate(
    predictions: Any = None,
    labels: Any = None,
    *,
    y_true: Any = None,
    y_pred: Any = None,
    y_score: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Evaluates `y_pred` or `y_score` against `y_true`; or tables of predictions and labels, as paths or frames.

    The options are the flags of `mlbatch evaluate`, as keywords. A failed gate raises nothing: see `Result.passed`.
    """
    _refuse_options("evaluate", options, parsing.ONLY_FOR_TRENDS, "Use trend.")
    arrays = {"y_true": y_true, "y_pred": y_pred, "y_score": y_score}
    sources, settings = sources_and_settings(predictions, labels, arrays, options)
    # Every mistake that needs no data is refused before any is listed or read.
    gates = parse_gates(settings.gate, among=find_metrics(settings.metric))
    baseline = None if settings.baseline is None else _run_of(settings.baseline)
    check_gates(gates, has_intervals=settings.ci, by=[cross.split(",") for cross in settings.by], baseline=baseline)
    check_baseline(baseline, settings)
    if settings.output:
        check_destination(Location.parse(settings.output))
    run, figures, _ = run_job(
        open_tables(sources, settings),
        settings,
        also=_metrics_of(gates),
        progress=progress,
        approve=partial(check_baseline_against_plan, baseline),
    )
    return _finished(_judged(run, gates, baseline, figures), settings.output)


@_entry_point
def trend(
    predictions: Any = None,
    labels: Any = None,
    *,
    y_true: Any = None,
    y_pred: Any = None,
    y_score: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> Trend:
    """Each period's metrics, and the changes that last. `time` names the column that says when each row is from.

    The options are the flags of `mlbatch trend`, as keywords. An alert raises nothing: see `Trend.passed`.
    """
    _refuse_options("trend", options, parsing.NOT_FOR_TRENDS, "Use evaluate, with --where on the time.")
    arrays = {"y_true": y_true, "y_pred": y_pred, "y_score": y_score}
    sources, settings = sources_and_settings(predictions, labels, arrays, options)
    if settings.time is None:
        raise UsageError("Give --time: the column or folder key that says when each row is from.")
    alerts = {(metric := find_metric(name, find_metrics(settings.metric))).name: metric for name in settings.alert}
    if settings.output:
        check_trend_destination(Location.parse(settings.output))
    tables = open_tables(sources, settings)
    run, figures, job = run_job(tables, settings, also=list(alerts.values()), progress=progress)
    return _finished(Trend(run, figures, job.choice.watched, settings), settings.output)


@_entry_point
def load(
    run: Saved,
    metric: Any = (),
    per_label: bool | None = None,
    *,
    gate: str | Iterable[str] = (),
    baseline: Saved | None = None,
    zero_division: Any = None,
    both_empty: Any = None,
    output: Any = None,
) -> Result:
    """Opens a saved run, with its own metrics or any others that its statistics allow.

    New gates, or new rules for 0/0, replace the gates that it was saved with.
    """
    settings = Settings.parse({"metric": metric, "gate": gate})
    shown = _refinished(_with_metrics(_run_of(run), settings.metric), zero_division, both_empty)
    shown = shown if per_label is None else replace(shown, per_label=per_label)
    if not settings.gate and baseline is None:
        return _finished(Result(shown), output)
    before = None if baseline is None else _refinished(_run_of(baseline), zero_division, both_empty)
    gates = _gates_on(shown, settings.gate, before)
    return _finished(_judged(_with_gates_metrics(shown, gates), gates, before), output)


@_entry_point
def merge(
    *runs: Saved | Iterable[Saved],
    metric: Any = (),
    per_label: bool | None = None,
    output: Any = None,
    zero_division: Any = None,
    both_empty: Any = None,
) -> Result:
    """One result from runs over different rows, the same as one run over them all."""
    started, choices = time.perf_counter(), Settings.parse({"metric": metric}).metric
    every = [
        _run_of(run) for each in runs for run in ([each] if isinstance(each, str | os.PathLike | Result) else each)
    ]
    if not every:
        raise UsageError("Give the runs to merge.")
    if choices:  # Then no note need say which of their own metrics are lost.
        every = [replace(run, metrics=[]) for run in every]
    run = _with_metrics(merge_runs([_refinished(run, zero_division, both_empty) for run in every]), choices)
    if not run.metrics:
        raise DataError(run.notes[-1])
    run.provenance.update(seconds=round(time.perf_counter() - started, 3), version=__version__)
    return _finished(Result(run if per_label is None else replace(run, per_label=per_label)), output)


@_entry_point
def compare(
    baseline: Saved,
    candidate: Saved,
    metric: Any = (),
    *,
    gate: str | Iterable[str] = (),
    unpaired: bool = False,
    zero_division: Any = None,
    both_empty: Any = None,
) -> Comparison:
    """How the candidate differs from the baseline, on the same rows and truth unless `unpaired` allows others."""
    settings = Settings.parse({"metric": metric, "gate": gate})
    before, after = (
        _refinished(_with_metrics(_run_of(run), settings.metric), zero_division, both_empty)
        for run in (baseline, candidate)
    )
    gates = _gates_on(after, settings.gate, before)
    after = _with_gates_metrics(after, gates)
    comparison = Comparison(before, after)
    if not comparison.same_rows and not unpaired:
        raise DataError(
            f"The runs differ in their rows or truth ({comparison.baseline.rows:,} and {comparison.candidate.rows:,} "
            "rows). Evaluate both models on the same rows, or allow other rows with --unpaired."
        )
    findings = Result(after)
    comparison.gates.extend(judge(each, findings, comparison) for each in gates)
    for note in comparison.notes:
        _log.warning(note)
    return comparison


@_entry_point
def tune(
    predictions: Any = None,
    labels: Any = None,
    *,
    y_true: Any = None,
    y_pred: Any = None,
    y_score: Any = None,
    beta: float = 1,
    min_precision: float | None = None,
    min_support: int = 5,
    progress: Progress | None = None,
    **options: Any,
) -> Tuning:
    """The threshold that maximises each label's F-beta, or its recall at `min_precision`."""
    _refuse_options("tune", options, parsing.NOT_FOR_TUNING)
    if y_true is not None and y_score is None:
        raise UsageError("Thresholds are tuned on scores. Give y_score.")
    if min_precision is not None:
        min_precision = parsing.parsed("min_precision", parsing.number(0, 1 + 1e-15), min_precision)
    objective = Objective(Fraction(f"{parsing.parsed('beta', parsing.number(0.001, 1000), beta):.3f}"), min_precision)
    arrays = {"y_true": y_true, "y_pred": y_pred, "y_score": y_score}
    sources, settings = sources_and_settings(predictions, labels, arrays, options, for_tuning=True)
    min_support = parsing.parsed("min_support", parsing.whole(1, 2**62), min_support)
    tables = open_tables(sources, settings)
    tuned = tune_thresholds(tables, settings, objective, min_support, progress)
    before, after = tuned.before, tuned.after
    if isinstance(format := tables[0].format, MemoryFormat) and format.has_one_score:
        before, after = _named_as_binary(before), _named_as_binary(after)
    return Tuning(thresholds=tuned.thresholds, before=ByMetric(before), after=ByMetric(after), untuned=tuned.untuned)


def _named_as_binary(metrics: dict[str, float | None]) -> dict[str, float | None]:
    """The positive class was the only label, so every average is its own figure."""
    return {f"{name.rpartition('_')[0]}_{Average.BINARY}": value for name, value in metrics.items()}


def _refuse_options(command: str, options: dict[str, Any], names: Iterable[str], advice: str = "") -> None:
    if unfit := [flag_name(name) for name in names if options.get(name) is not None]:
        raise UsageError(f"{command} does not take {', '.join(unfit)}. {advice}".strip())


def _run_of(run: Saved) -> Run:
    return run.run if isinstance(run, Result) else load_run(Location.parse(os.fspath(run)))


def _with_metrics(run: Run, choices: tuple[Any, ...]) -> Run:
    metrics = find_metrics(choices, run.allows, among=run.metrics)
    if run.has_predictions:
        run.refuse_misfits(metrics)
    if lacking := [metric.name for metric in metrics if not run.allows(metric)]:
        is_own = any(metric.origin is not None and metric.name in lacking for metric in metrics)
        cause = ", or other code counted them" if is_own else ""
        raise UsageError(f"The run lacks the statistics for {listed(lacking)}{cause}. Evaluate again with -m.")
    return replace(run, metrics=metrics) if metrics else run


def _refinished(run: Run, zero_division: Any, both_empty: Any) -> Run:
    rules = Settings.parse({"zero_division": zero_division, "both_empty": both_empty})
    refinished = with_zero_rules(run, None if zero_division is None else rules.zero_division, rules.both_empty)
    if run.metrics and not refinished.metrics:
        raise UsageError(refinished.notes[-1])
    return refinished


def _metrics_of(gates: list[Gate]) -> list[Metric]:
    return [gate.metric for gate in gates if gate.metric]


def _gates_on(run: Run, texts: tuple[str, ...], baseline: Run | None) -> list[Gate]:
    try:
        gates = parse_gates(texts, among=run.metrics)
    except UsageError as error:  # It may be on a user's metric that new rules have just made void.
        raise UsageError(
            " ".join([str(error), *(note for note in run.notes if note.endswith(NAME_ITS_CODE))])
        ) from None
    check_gates(gates, has_intervals=bool(run.ci_level), by=run.by, baseline=baseline)
    if run.has_predictions:
        run.refuse_misfits(_metrics_of(gates))
    if lacking := [gate.text for gate in gates if not can_judge(gate, run)]:
        raise UsageError(f"The run lacks the statistics for the gate {listed(lacking)}. Evaluate again with it.")
    return gates


def _with_gates_metrics(run: Run, gates: list[Gate]) -> Run:
    metrics = {metric.name: metric for metric in (*run.metrics, *_metrics_of(gates))}
    return replace(run, metrics=list(metrics.values()))


def _judged(run: Run, gates: list[Gate], baseline: Run | None, figures: dict[int, Figures] | None = None) -> Result:
    """In place of any gates and baseline that the run had."""
    differences = None if baseline is None else Differences(baseline, run)
    provenance = {key: value for key, value in run.provenance.items() if not key.startswith("baseline_")}
    notes = [note for note in run.notes if note != _UNPAIRED]
    if differences is not None:
        provenance["baseline_paired"] = differences.paired
        provenance["baseline_conventions"] = differences.baseline.run.conventions.to_dict()
        notes += [] if differences.paired else [_UNPAIRED]
    result = Result(replace(run, provenance=provenance, notes=notes, gates=[]), figures)
    result.run.gates.extend([judge(gate, result, differences) for gate in gates])
    return result


def _finished(result: Shown, output: Any) -> Shown:
    if output is not None:
        result.save(output)
    for note in result.notes:
        _log.warning(note)
    return result

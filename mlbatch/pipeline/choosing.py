"""Which metrics a run gives: those that were asked for, or else the defaults that its input allows."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlbatch.decode.reading import Role
from mlbatch.errors import UsageError, listed
from mlbatch.infer.inference import Inference
from mlbatch.metrics.catalog import CURVE_DEFAULTS, PROPENSITY_DEFAULTS, RANKING_DEFAULTS, SET_DEFAULTS, headline
from mlbatch.metrics.lookup import find_metrics
from mlbatch.metrics.metric import Metric
from mlbatch.settings import Outside, Settings
from mlbatch.stats.statistic import Input

_HOW_TO_GET = {
    Input.PRED: "--threshold, --thresholds or --top-k, since --raw-scores has no default threshold",
    Input.PROPENSITIES: "--propensities and --train-rows",
    Input.RANKING: "scores or --ranked",
    Input.SCORES: "scores",
    Input.PROBABILITIES: "scores that are probabilities, or --logits",
    Input.IDS: "--id",
}


@dataclass(frozen=True)
class Choice:
    metrics: list[Metric]
    optional: frozenset[str]  # Those that only the group `all` asked for. They go if the rows turn out not to fit.
    inputs: frozenset[Input]  # All that the metrics and the options need.
    watched: list[Metric]  # Those in which a trend looks for changes.


def choose_metrics(inference: Inference, settings: Settings, also: Sequence[Metric], *, is_ranking: bool) -> Choice:
    """`also` are for gates or alerts. An input that `is_ranking` by its format has no sets by default."""
    available = _available(inference, settings)
    wants_sets = Input.PRED in available and not is_ranking
    choices = settings.metric or _defaults(inference, settings, available, wants_sets=wants_sets)

    def fits(metric: Metric) -> bool:
        return metric.all_inputs <= available and (metric.is_additive or settings.window == 1)

    by_name = {metric.name: metric for metric in find_metrics(choices, fits)}
    by_name |= {metric.name: metric for metric in also if metric.name not in by_name}
    named = {metric.name for metric in (*find_metrics(choices, lambda _: False), *also)}

    needs = {name: metric.all_inputs for name, metric in by_name.items()}
    if settings.confusions:
        needs["--confusions"] = frozenset({Input.PRED})
    if settings.per_label and wants_sets:
        needs["--per-label"] = frozenset({Input.PRED})
    _refuse_lacking(needs, available, settings)
    metrics = list(by_name.values())
    if unfit := [metric.name for metric in metrics if not fits(metric)]:
        raise UsageError(
            f"--window merges periods, but {listed(unfit)} needs all the scores at once. Use a longer --every."
        )
    asked_for = [metric for metric in metrics if settings.metric and metric.name in named]
    return Choice(
        metrics=metrics,
        optional=frozenset(by_name.keys() - named),
        inputs=frozenset().union(*needs.values()),
        watched=list(also) or asked_for or [headline(metrics)],
    )


def _available(inference: Inference, settings: Settings) -> set[Input]:
    has_scores, has_decision = Role.SCORE in inference.readings, settings.sets_threshold or settings.top_k is not None
    # A made-up label that counts as wrong is in no cell of rows by labels.
    has_cells = has_scores and not (
        settings.outside_vocabulary is Outside.WRONG and inference.readings[Role.SCORE].lists_labels
    )
    is_available = {
        Input.TRUTH: True,
        # Scores on a scale of their own have no default threshold.
        Input.PRED: Role.PRED in inference.readings or has_decision or not settings.raw_scores,
        Input.RANKING: has_scores or settings.ranked,
        Input.SCORES: has_cells,
        Input.PROBABILITIES: has_cells and not settings.raw_scores,
        Input.PROPENSITIES: settings.propensities is not None,
        Input.IDS: bool(inference.sides[0].ids),
    }
    return {each for each in Input if is_available[each]}


def _defaults(inference: Inference, settings: Settings, available: set[Input], *, wants_sets: bool) -> list[str]:
    names: list[str] = []
    if wants_sets or settings.sets_threshold or settings.top_k:
        names += SET_DEFAULTS
    if Input.RANKING in available:
        names += RANKING_DEFAULTS
    # Curves would make a trend read every period again each night.
    if Input.SCORES in available and inference.readings[Role.SCORE].scores_every_label and not settings.time:
        names += CURVE_DEFAULTS
    if {Input.PROPENSITIES, Input.RANKING} <= available:
        names += PROPENSITY_DEFAULTS
    return names


def _refuse_lacking(needs: dict[str, frozenset[Input]], available: set[Input], settings: Settings) -> None:
    problems = []
    for name, inputs in needs.items():
        if lacking := [advice for each, advice in _HOW_TO_GET.items() if each in inputs - available]:
            problems.append(f"{name} needs {lacking[0]}.")
    if problems and settings.outside_vocabulary is Outside.WRONG:
        problems.append(
            "Curves and the metrics of probabilities cannot count made-up labels. Give --outside-vocabulary drop."
        )
    if problems:
        raise UsageError("\n".join(problems))
    if (settings.sets_threshold or settings.logits or settings.raw_scores) and (
        Input.RANKING not in available or settings.ranked
    ):
        raise UsageError(
            "Thresholds, --logits and --raw-scores apply to scores, and there are none. Name them with --score."
        )
    if settings.top_k and Input.RANKING not in available:
        raise UsageError("--top-k needs scores or --ranked.")

"""Which metrics a run gives: those that were asked for, or else the defaults that its input allows."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlbatch.decode.reading import Role
from mlbatch.errors import UsageError, listed
from mlbatch.infer.inference import Inference
from mlbatch.metrics.catalog import (
    BINARY,
    BINARY_CURVES,
    CURVE_DEFAULTS,
    PROPENSITY_DEFAULTS,
    RANKING_DEFAULTS,
    SET_DEFAULTS,
    SINGLE_LABEL,
    headline,
)
from mlbatch.metrics.lookup import find_metrics
from mlbatch.metrics.metric import Metric
from mlbatch.settings import Outside, Policy, Settings
from mlbatch.sources.formats.memory import MemoryFormat, Problem
from mlbatch.stats.statistic import Input

_HOW_TO_GET = {
    Input.PRED: "--threshold, --thresholds or --top-k, since --raw-scores has no default threshold",
    Input.PROPENSITIES: "--propensities and --train-rows",
    Input.RANKING: "scores or --ranked",
    Input.SCORES: "scores",
    Input.PROBABILITIES: "scores that are probabilities, or --logits",
    Input.IDS: "--id",
}
# Over both classes, these would not be what their names mean for a binary classifier. So each has another in its place.
_INSTEAD_FOR_ONE_SCORE = {
    **{
        f"{area}_{average}": f"{area}_binary"
        for area in ("roc_auc", "average_precision")
        for average in ("micro", "macro", "weighted")
    },
    "ece": "ece_macro",
}
_OVER_CELLS = ("brier", "log_loss")  # For more than two classes, these names usually mean a sum over the classes.


@dataclass(frozen=True)
class Choice:
    metrics: list[Metric]
    optional: frozenset[
        str
    ]  # Those that only `all` or the defaults asked for. They go if the rows turn out not to fit.
    inputs: frozenset[Input]  # All that the metrics and the options need.
    watched: list[Metric]  # Those in which a trend looks for changes.


def choose_metrics(inference: Inference, settings: Settings, also: Sequence[Metric], *, is_ranking: bool) -> Choice:
    """`also` are for gates or alerts. An input that `is_ranking` by its format has no sets by default."""
    available = _available(inference, settings)
    wants_sets = Input.PRED in available and not is_ranking
    choices = settings.metric or _defaults(inference, settings, available, wants_sets=wants_sets)

    def fits(metric: Metric) -> bool:
        return metric.all_inputs <= available and (metric.is_additive or settings.window == 1)

    by_name = {
        metric.name: metric
        for metric in find_metrics(choices, lambda each: fits(each) and not _misleads(each, inference))
    }
    by_name |= {metric.name: metric for metric in also if metric.name not in by_name}
    named = {metric.name for metric in (*find_metrics(choices, lambda _: False), *also)}
    if not settings.metric:  # The scores may turn out to be no probabilities.
        named -= set(_OVER_CELLS) - {metric.name for metric in also}

    needs = {name: metric.all_inputs for name, metric in by_name.items()}
    if settings.confusions:
        needs["--confusions"] = frozenset({Input.PRED})
    if settings.per_label and wants_sets:
        needs["--per-label"] = frozenset({Input.PRED})
    _refuse_lacking(needs, available, settings)
    metrics = list(by_name.values())
    if misleading := [problem for metric in metrics if (problem := _misleads(metric, inference))]:
        raise UsageError("\n".join(misleading))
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


def arrays_of(inference: Inference) -> MemoryFormat:
    """What the shapes of y_true, y_pred and y_score showed. Any other input shows nothing."""
    format = inference.sides[0].format
    return format if isinstance(format, MemoryFormat) else MemoryFormat()


def _misleads(metric: Metric, inference: Inference) -> str | None:
    arrays, vocabulary = arrays_of(inference), inference.codebook.vocabulary
    classes = None if vocabulary is None else vocabulary.size
    if arrays.has_one_score and classes == 2 and (instead := _INSTEAD_FOR_ONE_SCORE.get(metric.name)):
        return f"{metric.name} would be over both classes. For one score a row, choose {instead}."
    if arrays.problem is Problem.SINGLE_LABEL and classes != 2 and metric.name in _OVER_CELLS:
        return (
            f"{metric.name} is a mean over every row and label, unlike scikit-learn's for several classes. "
            "To have that mean, pass y_true as a one-hot matrix."
        )
    return None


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
    if (names := _defaults_for_classes(inference, settings, available)) is not None:
        return names
    names = []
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


def _defaults_for_classes(inference: Inference, settings: Settings, available: set[Input]) -> list[str] | None:
    """None unless every row will have one true and one predicted class."""
    arrays = arrays_of(inference)
    decides_sets = (settings.sets_threshold and not arrays.has_one_score) or (settings.top_k or 1) > 1
    may_be_empty = settings.nulls is Policy.EMPTY or settings.ignore_label or settings.label_map is not None
    if Role.PRED not in inference.readings and not inference.readings[Role.SCORE].scores_every_label:
        may_be_empty = True
    if arrays.problem is Problem.MULTI_LABEL or decides_sets or may_be_empty:
        return None
    is_binary = arrays.problem is Problem.BINARY and not settings.relabel
    names = list(BINARY if is_binary else SINGLE_LABEL) if Input.PRED in available else []
    if Input.SCORES in available and inference.readings[Role.SCORE].scores_every_label and not settings.time:
        names += BINARY_CURVES if is_binary else CURVE_DEFAULTS
    if is_binary and Input.PROBABILITIES in available and arrays.has_one_score:
        names += _OVER_CELLS
    return names or None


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

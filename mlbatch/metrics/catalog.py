"""Every metric that comes with mlbatch."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import partial

from mlbatch.metrics import classes, curves, extreme, probabilities, ranking, sets
from mlbatch.metrics.curves import Area
from mlbatch.metrics.metric import Average, Better, Classes, IntervalPolicy, Metric, Trials
from mlbatch.stats.calibration import Calibration, LabelCalibration, TopCalibration
from mlbatch.stats.curves.statistic import LabelCurves, PooledCurves
from mlbatch.stats.label_counts import LabelCounts
from mlbatch.stats.log_losses import LogLosses
from mlbatch.stats.overlaps import Overlaps
from mlbatch.stats.propensity_hits import PropensityHits
from mlbatch.stats.ranks import Ranks
from mlbatch.stats.squared_errors import SquaredErrors
from mlbatch.stats.statistic import Input, Statistic
from mlbatch.stats.top_hits import TopHits

CHOU = {
    "precision_samples": "Aiming",
    "recall_samples": "Coverage",
    "jaccard_samples": "Accuracy",
    "exact_match": "Absolute-True",
    "hamming_loss": "Absolute-False",
}
SET_DEFAULTS = (
    *CHOU,
    "f1_samples",
    *(f"{name}_{mean}" for mean in ("micro", "macro") for name in ("precision", "recall", "f1")),
)
RANKING_DEFAULTS = ("precision@1", "precision@3", "precision@5", "ndcg@5", "map")
CURVE_DEFAULTS = ("average_precision_macro", "roc_auc_macro")
PROPENSITY_DEFAULTS = ("psp@1", "psp@3", "psp@5")
SINGLE_LABEL = ("accuracy", "balanced_accuracy", "kappa", "precision_macro", "recall_macro", "f1_macro", "f1_weighted")
BINARY = ("f1_binary", "precision_binary", "recall_binary", "accuracy", "balanced_accuracy", "kappa")
BINARY_CURVES = ("roc_auc_binary", "average_precision_binary")

_SHARE, _POSITIVE = (0.0, 1.0), (0.0, math.inf)
_PREDICTED = frozenset({Input.PRED})
_AVERAGE_TEXT = {
    Average.SAMPLES: "mean over rows",
    Average.MICRO: "all labels pooled",
    Average.MACRO: "mean over labels",
    Average.WEIGHTED: "mean over labels, weighted by support",
    Average.BINARY: "of the positive class",
}
_COUNTS_FOR: dict[Average, tuple[Statistic, ...]] = {
    Average.SAMPLES: (Overlaps(),),
    Average.MICRO: (),
    Average.MACRO: (LabelCounts(),),
    Average.WEIGHTED: (LabelCounts(),),
    Average.BINARY: (LabelCounts(),),
}
_INTERVAL_FOR = {
    Average.SAMPLES: IntervalPolicy.ALWAYS,
    Average.MICRO: IntervalPolicy.ALWAYS,
    Average.MACRO: IntervalPolicy.UNLESS_LABELS_ARE_RARE,
    Average.WEIGHTED: IntervalPolicy.UNLESS_BIASED_BY_LABELS,
    Average.BINARY: IntervalPolicy.ALWAYS,
}


def _classes_for(average: Average) -> Classes:
    return Classes.TWO if average is Average.BINARY else Classes.ANY


def ratio_metric(
    stem: str,
    ratio: sets.Ratio,
    average: Average,
    *,
    text: str,
    function: str = "",
    bounds: tuple[float, float] = _SHARE,
    trials: Trials = Trials.TRUE_LABELS,
    interval: IntervalPolicy | None = None,
    aliases: tuple[str, ...] = (),
) -> Metric:
    """`function` is scikit-learn's."""
    return Metric(
        name=f"{stem}_{average}",
        formula=partial(sets.averaged, ratio, average),
        statistics=_COUNTS_FOR[average],
        inputs=_PREDICTED,
        definition=f"{text}; {_AVERAGE_TEXT[average]}",
        average=average,
        classes=_classes_for(average),
        bounds=bounds,
        interval=interval or _INTERVAL_FOR[average],
        trials=Trials.ROWS if average is Average.SAMPLES else trials,
        undefined_labels=ratio.undefined_labels if average is Average.MACRO else None,
        scikit_learn=f"{function}(average='{average}')" if function else "",
        aliases=aliases,
    )


def f_beta_metric(beta: Fraction, average: Average) -> Metric:
    text = f"F-score in which recall counts {float(beta):g} times as much as precision"
    return ratio_metric(f"f{float(beta):g}", sets.f_beta(beta), average, text=text)


def _ratio_metrics(average: Average) -> Iterator[Metric]:
    def row(stem: str) -> partial[Metric]:
        return partial(ratio_metric, stem, sets.RATIOS[stem], average)

    def chou(alias: str) -> tuple[str, ...]:
        return (alias,) if average is Average.SAMPLES else ()

    yield row("precision")(
        text="share of predicted labels that are true",
        function="precision_score",
        trials=Trials.PREDICTED_LABELS,
        aliases=chou("aiming"),
    )
    yield row("recall")(
        text="share of true labels that are predicted",
        function="recall_score",
        # Weighted by support it is the micro average, which rare labels do not bias.
        interval=IntervalPolicy.ALWAYS if average is Average.WEIGHTED else None,
        aliases=chou("chou_coverage"),
    )
    yield row("f1")(text="harmonic mean of precision and recall", function="f1_score")
    yield row("jaccard")(
        text="overlap of true and predicted labels, over their union",
        function="jaccard_score",
        aliases=chou("chou_accuracy"),
    )
    if average is not Average.SAMPLES:
        yield row("specificity")(text="share of false labels that are not predicted")
        yield row("mcc")(text="Matthews correlation", bounds=(-1.0, 1.0))


def _set_metrics() -> Iterator[Metric]:
    for average in Average:
        yield from _ratio_metrics(average)
    of_sets = partial(Metric, inputs=_PREDICTED, bounds=_SHARE)
    yield of_sets(
        name="exact_match",
        formula=sets.exact_match,
        statistics=(Overlaps(),),
        definition="share of rows whose predicted set is the true set",
        scikit_learn="accuracy_score",
        aliases=("absolute_true", "subset_accuracy"),
    )
    yield of_sets(
        name="hamming_loss",
        formula=sets.hamming_loss,
        definition="share of (row, label) decisions that are wrong",
        better=Better.LOWER,
        scikit_learn="hamming_loss",
        aliases=("absolute_false",),
    )
    size = partial(Metric, better=Better.NEITHER, bounds=_POSITIVE)
    yield size(name="cardinality_true", formula=sets.true_cardinality, definition="true labels in a row")
    yield size(
        name="cardinality_pred",
        formula=sets.predicted_cardinality,
        inputs=_PREDICTED,
        definition="predicted labels in a row",
    )
    yield of_sets(
        name="f1_of_means",
        formula=sets.f1_of_means,
        statistics=(LabelCounts(),),
        definition="harmonic mean of precision_macro and recall_macro",
        average=Average.MACRO,
        interval=IntervalPolicy.UNLESS_LABELS_ARE_RARE,
        trials=Trials.TRUE_LABELS,
    )


def _single_label_metrics() -> Iterator[Metric]:
    of_classes = partial(Metric, inputs=_PREDICTED, classes=Classes.ONE_A_ROW, bounds=_SHARE)
    yield of_classes(
        name="accuracy",
        formula=sets.exact_match,
        statistics=(Overlaps(),),
        definition="share of rows whose one predicted label is the true one",
        scikit_learn="accuracy_score",
    )
    yield of_classes(
        name="balanced_accuracy",
        formula=classes.balanced_accuracy,
        statistics=(LabelCounts(),),
        definition="recall, for one label a row; mean over the classes that are ever true",
        average=Average.MACRO,
        interval=IntervalPolicy.UNLESS_LABELS_ARE_RARE,
        scikit_learn="balanced_accuracy_score",
    )
    yield of_classes(
        name="kappa",
        formula=classes.kappa,
        statistics=(LabelCounts(),),
        definition="Cohen's kappa: agreement beyond chance, for one label a row",
        bounds=(-1.0, 1.0),
        scikit_learn="cohen_kappa_score",
        aliases=("cohen_kappa",),
    )


def _ranking_metrics() -> Iterator[Metric]:
    of_ranks = partial(Metric, statistics=(Ranks(),), bounds=_SHARE)

    def mean(name: str, formula: ranking.Formula) -> partial[Metric]:
        return partial(of_ranks, name=name, formula=partial(ranking.mean_over_rows, formula))

    yield mean("precision@k", ranking.precision)(definition="true labels among the top k, over k")
    yield mean("recall@k", ranking.recall)(definition="share of true labels that are in the top k")
    yield mean("hit_rate@k", ranking.hit_rate)(definition="share of rows with a true label in the top k")
    yield mean("ndcg@k", ranking.ndcg)(
        definition="log2-discounted hits in the top k, over the best possible", scikit_learn="ndcg_score(k=k)"
    )
    yield mean("ndcg", ranking.ndcg)(
        definition="log2-discounted hits, over the best possible", scikit_learn="ndcg_score"
    )
    yield mean("map@k", ranking.average_precision)(
        definition="sum of precision at each hit in the top k, over min(k, true labels)"
    )
    yield mean("map", ranking.average_precision)(definition="precision at each true label's rank; mean over rows")
    yield mean("mrr", ranking.reciprocal_rank)(definition="1 / rank of the first true label")
    yield mean("r_precision", ranking.r_precision)(definition="precision at k = the row's number of true labels")
    yield of_ranks(
        name="one_error",
        formula=ranking.one_error,
        definition="share of rows whose top label is not true",
        better=Better.LOWER,
    )
    yield of_ranks(
        name="lrap",
        formula=ranking.lrap,
        definition="share of true labels among those scored as high as each true label",
        scikit_learn="label_ranking_average_precision_score",
    )
    yield of_ranks(
        name="lwlrap",
        formula=ranking.lwlrap,
        definition="lrap, with each row weighted by its number of true labels",
        trials=Trials.TRUE_LABELS,
    )
    yield mean("ranking_loss", ranking.ranking_loss)(
        definition="share of (true, false) label pairs that are misordered or tied",
        better=Better.LOWER,
        scikit_learn="label_ranking_loss",
    )
    yield mean("coverage_error", ranking.coverage_error)(
        definition="how far down the ranking all true labels are found",
        better=Better.LOWER,
        bounds=_POSITIVE,
        scikit_learn="coverage_error",
    )


def _rare_label_metrics() -> Iterator[Metric]:
    by_propensity = partial(Metric, statistics=(PropensityHits(),), bounds=_SHARE)
    yield by_propensity(
        name="psp@k",
        formula=partial(extreme.propensity_scored, is_discounted=False),
        definition="hits in the top k weighted by rarity, over the best possible",
    )
    yield by_propensity(
        name="psndcg@k",
        formula=partial(extreme.propensity_scored, is_discounted=True),
        definition="ndcg@k weighted by rarity, over the best possible",
    )
    yield Metric(
        name="label_coverage@k",
        formula=extreme.label_coverage,
        statistics=(TopHits(), LabelCounts()),
        definition="share of true labels that are ever a hit in the top k",
        bounds=_SHARE,
        interval=IntervalPolicy.NEVER,
    )


def _curve_metrics() -> Iterator[Metric]:
    texts = {
        Area.AVERAGE_PRECISION: "area under the precision-recall steps",
        Area.ROC_AUC: "chance that a true label outscores a false one",
    }
    for area, text in texts.items():
        for average in (Average.MICRO, Average.MACRO, Average.WEIGHTED, Average.BINARY):
            is_pooled, is_over_labels = average is Average.MICRO, average in (Average.MACRO, Average.WEIGHTED)
            yield Metric(
                name=f"{area}_{average}",
                formula=partial(curves.averaged_area, area, average),
                statistics=(PooledCurves(),) if is_pooled else (LabelCurves(), LabelCounts()),
                definition=f"{text}; {_AVERAGE_TEXT[average]}",
                average=average,
                classes=_classes_for(average),
                bounds=_SHARE,
                # AUC is a mean over pairs, and so has no bias however rare the label.
                interval=IntervalPolicy.ALWAYS if area is Area.ROC_AUC else _INTERVAL_FOR[average],
                trials=Trials.TRUE_LABELS,
                undefined_labels=partial(curves.labels_without_area, area) if is_over_labels else None,
                scikit_learn=f"{area}_score" + ("" if average is Average.BINARY else f"(average='{average}')"),
            )


def _probability_metrics() -> Iterator[Metric]:
    yield Metric(
        name="brier",
        formula=lambda view: sets.over_cells(view, view.total(SquaredErrors(), "error")),
        statistics=(SquaredErrors(),),
        definition="squared error of the probability; mean over every row and label",
        better=Better.LOWER,
        bounds=_SHARE,
    )
    yield Metric(
        name="log_loss",
        formula=probabilities.log_loss,
        statistics=(LogLosses(),),
        definition="negated logarithm of the probability given to the truth; mean over every row and label",
        better=Better.LOWER,
        bounds=_POSITIVE,
    )
    # Chance alone opens a gap in every bin, which the absolute value keeps.
    of_gaps = partial(Metric, better=Better.LOWER, bounds=_SHARE, interval=IntervalPolicy.UNLESS_NEAR_ZERO)
    text = "distance of the probabilities from the share that is true, in 10 equal bins"
    yield of_gaps(
        name="ece",
        formula=probabilities.calibration_error,
        statistics=(Calibration(),),
        definition=f"{text}; all labels pooled",
        average=Average.MICRO,
    )
    yield of_gaps(
        name="ece_macro",
        formula=probabilities.macro_calibration_error,
        statistics=(LabelCalibration(), LabelCounts()),
        definition=f"{text}; mean over labels",
        average=Average.MACRO,
    )
    yield of_gaps(
        name="ece@k",
        formula=probabilities.top_calibration_error,
        statistics=(TopCalibration(),),
        definition=f"{text}; over each row's top k",
    )


CATALOG = {
    metric.name: metric
    for metric in (
        *_set_metrics(),
        *_single_label_metrics(),
        *_ranking_metrics(),
        *_rare_label_metrics(),
        *_curve_metrics(),
        *_probability_metrics(),
    )
}
HEADLINE = CATALOG["f1_micro"]  # What slices are ranked by, where a run has it.


def headline(metrics: Sequence[Metric]) -> Metric:
    """The one metric by which slices are ranked, and which a trend watches unless it is told another."""
    return min(metrics, key=lambda metric: (metric is not HEADLINE, metric.better is Better.NEITHER))

"""Every metric: its name, what it needs, which way is better, and its formula."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

import numpy as np

from mlbatch.arrays import Array
from mlbatch.errors import UsageError, suggestion
from mlbatch.metrics import curves, extreme, ranking, sets
from mlbatch.metrics.view import View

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
_AMBIGUOUS = {
    "accuracy": "exact_match (subset accuracy), chou_accuracy (row Jaccard), or 1 - hamming_loss",
    "coverage": "chou_coverage (row recall), coverage_error (ranking depth), or label_coverage@k",
}
_LARGEST_K = 1_000_000


@dataclass(frozen=True)
class Metric:
    """`needs` names what a run must hold: sets, ranks, label_curves, pooled_curve, top_hits, gains, all_labels."""

    name: str
    needs: str
    formula: Callable[[View, float], Array]
    definition: str
    scikit_learn: str = ""
    aliases: tuple[str, ...] = ()
    direction: int = 1  # 1 where higher is better, -1 where lower is, 0 where neither is.
    bounds: tuple[float, float] = (0.0, 1.0)
    ratio: sets.Ratio | None = None
    k: float = np.inf

    @property
    def needed(self) -> set[str]:
        return set(self.needs.split())

    def values(self, view: View) -> Array:
        return np.clip(self.formula(view, self.k), *self.bounds) + 0.0  # Adding 0.0 turns -0.0 into 0.0.


_RATIO_TEXT = {
    "precision": ("share of predicted labels that are true", "precision_score"),
    "recall": ("share of true labels that are predicted", "recall_score"),
    "f1": ("harmonic mean of precision and recall", "f1_score"),
    "jaccard": ("overlap of true and predicted labels, over their union", "jaccard_score"),
    "specificity": ("share of false labels that are not predicted", ""),
    "mcc": ("Matthews correlation", ""),
}
_AVERAGE_TEXT = {
    "samples": "mean over rows",
    "micro": "all labels pooled",
    "macro": "mean over labels",
    "weighted": "mean over labels, weighted by support",
}
_CHOU_ALIASES = {
    "precision_samples": ("aiming",),
    "recall_samples": ("chou_coverage",),
    "jaccard_samples": ("chou_accuracy",),
}


def _ratio_metric(stem: str, ratio: sets.Ratio, average: str, text: str, function: str) -> Metric:
    name = f"{stem}_{average}"
    counts_absent_labels = average == "macro" or stem in ("specificity", "mcc")
    return Metric(
        name,
        "sets all_labels" if counts_absent_labels else "sets",
        lambda view, _: sets.averaged(ratio, average, view),
        f"{text}; {_AVERAGE_TEXT[average]}",
        f"{function}(average='{average}')" if function else "",
        _CHOU_ALIASES.get(name, ()),
        bounds=(-1.0, 1.0) if stem == "mcc" else (0.0, 1.0),
        ratio=ratio,
    )


def _set_metrics() -> Iterator[Metric]:
    for average in _AVERAGE_TEXT:
        for stem, (text, function) in _RATIO_TEXT.items():
            if average != "samples" or stem not in ("specificity", "mcc"):
                yield _ratio_metric(stem, sets.RATIOS[stem], average, text, function)
    yield Metric(
        "exact_match",
        "sets",
        lambda view, _: sets.row_mean(lambda row: row.fp + row.fn == 0, view),
        "share of rows whose predicted set is the true set",
        "accuracy_score",
        ("absolute_true", "subset_accuracy"),
    )
    yield Metric(
        "hamming_loss",
        "sets all_labels",
        lambda view, _: sets.row_mean(lambda row: row.fp + row.fn, view, per_label=True),
        "share of (row, label) decisions that are wrong",
        "hamming_loss",
        ("absolute_false",),
        direction=-1,
    )
    size = partial(Metric, direction=0, bounds=(0.0, np.inf))
    yield size(
        "cardinality_true", "", lambda view, _: sets.row_mean(lambda row: row.tp + row.fn, view), "true labels in a row"
    )
    yield size(
        "cardinality_pred",
        "sets",
        lambda view, _: sets.row_mean(lambda row: row.tp + row.fp, view),
        "predicted labels in a row",
    )


def _ranking_metrics() -> Iterator[Metric]:
    def mean(formula: ranking.Formula, empty_rows: float = 0.0) -> Callable[[View, float], Array]:
        return lambda view, k: ranking.mean_over_rows(formula, view, k, empty_rows)

    yield Metric("precision@k", "ranks", mean(ranking.precision), "true labels among the top k, over k")
    yield Metric("recall@k", "ranks", mean(ranking.recall), "share of true labels that are in the top k")
    yield Metric("hit_rate@k", "ranks", mean(ranking.hit_rate), "share of rows with a true label in the top k")
    yield Metric(
        "ndcg@k",
        "ranks",
        mean(ranking.ndcg),
        "log2-discounted hits in the top k, over the best possible",
        "ndcg_score(k=k)",
    )
    yield Metric("ndcg", "ranks", mean(ranking.ndcg), "log2-discounted hits, over the best possible", "ndcg_score")
    yield Metric(
        "map@k",
        "ranks",
        mean(ranking.average_precision),
        "sum of precision at each hit in the top k, over min(k, true labels)",
    )
    yield Metric("map", "ranks", mean(ranking.average_precision), "precision at each true label's rank; mean over rows")
    yield Metric("mrr", "ranks", mean(ranking.reciprocal_rank), "1 / rank of the first true label")
    yield Metric("r_precision", "ranks", mean(ranking.r_precision), "precision at k = the row's number of true labels")
    yield Metric(
        "one_error",
        "ranks",
        lambda view, _: ranking.mean_over_rows(ranking.hit_rate, view, 1, complement=True),
        "share of rows whose top label is not true",
        direction=-1,
    )
    orders_all = partial(Metric, needs="ranks all_labels")
    yield orders_all(
        "lrap",
        formula=mean(ranking.lrap, empty_rows=1.0),
        definition="share of true labels among those scored as high as each true label",
        scikit_learn="label_ranking_average_precision_score",
    )
    yield orders_all(
        "ranking_loss",
        formula=mean(ranking.ranking_loss),
        definition="share of (true, false) label pairs that are misordered or tied",
        scikit_learn="label_ranking_loss",
        direction=-1,
    )
    yield orders_all(
        "coverage_error",
        formula=mean(ranking.coverage_error),
        definition="how far down the ranking all true labels are found",
        scikit_learn="coverage_error",
        direction=-1,
        bounds=(0.0, np.inf),
    )
    scored = extreme.propensity_scored
    yield Metric(
        "psp@k",
        "top_hits gains",
        partial(scored, by_rank=False),
        "hits in the top k weighted by rarity, over the best possible",
    )
    yield Metric(
        "psndcg@k", "top_hits gains", partial(scored, by_rank=True), "ndcg@k weighted by rarity, over the best possible"
    )
    yield Metric(
        "label_coverage@k", "top_hits", extreme.label_coverage, "share of true labels that are ever a hit in the top k"
    )


def _curve_metric(stem: str, average: str, text: str) -> Metric:
    return Metric(
        f"{stem}_{average}",
        "pooled_curve all_labels" if average == "micro" else "label_curves",
        lambda view, _: curves.averaged_area(stem, average, view),
        f"{text}; {_AVERAGE_TEXT[average]}",
        f"{stem}_score(average='{average}')",
    )


CURVES = {
    "average_precision": "area under the precision-recall steps",
    "roc_auc": "chance that a true label outscores a false one",
}
CATALOG = {
    metric.name: metric
    for metric in (
        *_set_metrics(),
        *_ranking_metrics(),
        *(
            _curve_metric(stem, average, text)
            for stem, text in CURVES.items()
            for average in ("micro", "macro", "weighted")
        ),
    )
}
_SPELLINGS = {alias: metric for metric in CATALOG.values() for alias in (metric.name, *metric.aliases)}


def find_metric(spelling: str) -> Metric:
    name = spelling.strip().lower().replace("-", "_")
    stem, _, k = name.partition("@")
    if f"{stem}@k" in CATALOG and k:
        if not re.fullmatch(r"[0-9]{1,7}", k) or not 1 <= int(k) <= _LARGEST_K:
            raise UsageError(f"In {spelling!r}, k must be a whole number from 1 to {_LARGEST_K:,}, as in {stem}@5.")
        return replace(CATALOG[f"{stem}@k"], name=f"{stem}@{int(k)}", k=int(k))
    if name in _SPELLINGS:
        return _SPELLINGS[name]
    if (match := re.fullmatch(rf"f([0-9]{{1,3}}(?:\.[0-9]{{1,3}})?)_({'|'.join(_AVERAGE_TEXT)})", name)) and float(
        match[1]
    ):
        stem, text = (
            f"f{float(match[1]):g}",
            f"F-score in which recall counts {float(match[1]):g} times as much as precision",
        )
        return CATALOG.get(f"{stem}_{match[2]}") or _ratio_metric(
            stem, sets.f_beta(Fraction(match[1])), match[2], text, ""
        )
    if name in _AMBIGUOUS:
        raise UsageError(f"{spelling!r} means several things. Choose {_AMBIGUOUS[name]}.")
    if averages := [
        known for known in CATALOG if re.fullmatch(rf"{re.escape(name)}(_({'|'.join(_AVERAGE_TEXT)})|@k)", known)
    ]:
        raise UsageError(f"{spelling!r} needs an average. Choose {', '.join(averages)}.")
    raise UsageError(f"Unknown metric {spelling!r}.{suggestion(name, _SPELLINGS)} 'mlbatch metrics' lists them all.")


def find_metrics(spellings: Iterable[str], is_possible: Callable[[Metric], bool] = lambda _: True) -> list[Metric]:
    """Expands the groups `chou` and `all`, and reports all bad names together."""
    found, problems = {}, []
    for spelling in spellings:
        group = spelling.lower()
        every = dict.fromkeys(name.replace("@k", f"@{k}") for name in CATALOG for k in (1, 3, 5))
        for name in CHOU if group == "chou" else every if group == "all" else [spelling]:
            try:
                metric = find_metric(name)
            except UsageError as error:
                problems.append(str(error))
                continue
            if group != "all" or is_possible(metric):
                found[metric.name] = metric
    if problems:
        raise UsageError("\n".join(problems))
    return list(found.values())

"""A metric as a scorer for scikit-learn. It goes by that library's conventions, and does not import it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlbatch.api import evaluate
from mlbatch.arrays import Array
from mlbatch.errors import DataError, UsageError, listed
from mlbatch.keywords import naming_keywords
from mlbatch.metrics.lookup import find_metrics
from mlbatch.metrics.metric import Average, Better, Metric
from mlbatch.settings import Settings
from mlbatch.stats.statistic import Input

_OF_SCORES = frozenset({Input.RANKING, Input.SCORES, Input.PROBABILITIES})


@naming_keywords()
def scorer(metric: Any, *, pos_label: Any = None, **options: Any) -> "Scorer":
    """For `scoring=`. The options are those of `evaluate`. A metric for which lower is better is negated."""
    made = Scorer(metric, pos_label, options)
    Settings.parse(options)  # A search would turn the error into a score of NaN.
    if made.metric.better is Better.NEITHER:
        raise UsageError(f"Neither a higher nor a lower {made.metric.name} is better, so it cannot choose a model.")
    return made


@dataclass(frozen=True)
class Scorer:
    choice: Any  # The metric as it was given, which pickles if that does.
    pos_label: Any
    options: dict[str, Any]

    @property
    def metric(self) -> Metric:
        metrics = find_metrics(Settings.parse({"metric": self.choice}).metric)
        if len(metrics) != 1:
            raise UsageError(f"A scorer has one metric, not [{listed(each.name for each in metrics)}]. Choose one.")
        return metrics[0]

    def __call__(self, estimator: Any, X: Any, y_true: Any, sample_weight: Any = None) -> float:
        metric = self.metric
        is_flat = not hasattr(y_true, "tocsr") and np.shape(y_true)[1:] in ((), (1,))
        if is_flat:
            arrays = self._of_classes(metric, estimator, X, np.asarray(y_true).reshape(-1))
        elif self._needs_scores(metric):
            arrays = {"y_true": y_true, **_scores(metric, estimator, X)}
        else:
            arrays = {"y_true": y_true, "y_pred": estimator.predict(X)}
        if sample_weight is not None:
            arrays["weight"] = np.asarray(sample_weight)
        value = evaluate(**self.options | arrays, metric=self.choice).metrics[metric.name]
        if value is None:
            return math.nan
        return -value if metric.better is Better.LOWER else value

    def _accept_sample_weight(self) -> bool:
        """A search with several scorers asks each one this."""
        return True

    @property
    def _has_threshold(self) -> bool:
        return any(self.options.get(name) is not None for name in ("threshold", "thresholds"))

    def _needs_scores(self, metric: Metric) -> bool:
        return bool(metric.all_inputs & _OF_SCORES or self._has_threshold or self.options.get("top_k"))

    def _of_classes(self, metric: Metric, estimator: Any, X: Any, truth: Array) -> dict[str, Any]:
        """The arguments for an estimator that gives each row one class."""
        if not self._needs_scores(metric) and metric.average is not Average.BINARY:
            predicted = np.asarray(estimator.predict(X)).reshape(-1)
            arguments: dict[str, Any] = {"y_true": truth, "y_pred": predicted, "separator": "none"}
            if truth.dtype.kind in "if" and (seen := np.union1d(truth, predicted))[0] < 0:
                arguments["vocabulary"] = seen.astype(np.int64)  # Undeclared, -1 might be padding.
            return arguments
        classes = np.asarray(estimator.classes_).tolist()
        if unseen := set(truth.tolist()) - set(classes):
            raise DataError(f"The estimator was not trained on the class {listed(unseen, 3)}. Use stratified folds.")
        if metric.average is Average.BINARY or (len(classes) == 2 and self._has_threshold):
            return self._of_two_classes(metric, estimator, X, truth, classes)
        names = {each: str(each) for each in classes}
        arguments = _scores(metric, estimator, X)
        named = [names[each] for each in truth.tolist()]
        return {"y_true": named, "vocabulary": list(names.values()), "separator": "none", **arguments}

    def _of_two_classes(
        self, metric: Metric, estimator: Any, X: Any, truth: Array, classes: list[Any]
    ) -> dict[str, Any]:
        if len(classes) != 2:
            raise UsageError(f"{metric.name} needs two classes, but the estimator has {listed(classes)}.")
        positive = 1 if self.pos_label is None else self.pos_label
        if self.pos_label is None and metric.name == "roc_auc_binary":  # It is the same for both.
            positive = classes[1]
        if positive not in classes:
            raise UsageError(f"Say which of {listed(classes)} is the positive class, with pos_label=.")
        if not self._needs_scores(metric):
            return {"y_true": truth == positive, "y_pred": np.asarray(estimator.predict(X)).reshape(-1) == positive}
        arguments = _scores(metric, estimator, X)
        return arguments | {"y_true": truth == positive, "y_score": arguments["y_score"][:, classes.index(positive)]}


def _scores(metric: Metric, estimator: Any, X: Any) -> dict[str, Any]:
    """y_score, with a column for each class or label, and its scale."""
    if hasattr(estimator, "predict_proba"):
        scores = estimator.predict_proba(X)
        if isinstance(scores, list):
            scores = np.column_stack([_chance_of_one(*each) for each in zip(scores, estimator.classes_, strict=True)])
        return {"y_score": scores}
    needs_chances = Input.PROBABILITIES in metric.all_inputs
    if needs_chances or not hasattr(estimator, "decision_function"):
        methods = "predict_proba" if needs_chances else "predict_proba or decision_function"
        raise UsageError(f"{metric.name} needs {methods}, which {type(estimator).__name__} lacks.")
    margins = estimator.decision_function(X)
    return {"y_score": np.column_stack([-margins, margins]) if margins.ndim == 1 else margins, "raw_scores": True}


def _chance_of_one(chances: Array, classes: Array) -> Array:
    """A label that was never true in training has no column for 1."""
    return chances[:, np.asarray(classes) == 1].sum(axis=1)

"""The best threshold for each label, from the steps of its precision-recall curve."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import polars as pl

from mlbatch.arrays import Array
from mlbatch.metrics.sets import f_beta
from mlbatch.metrics.view import Outcomes, Rules
from mlbatch.stats.decisions import Rule


@dataclass(frozen=True)
class Objective:
    beta: Fraction
    min_precision: float | None

    @property
    def metrics(self) -> list[str]:
        stems = ["recall", "precision"] if self.min_precision is not None else [f"f{float(self.beta):g}"]
        return [f"{stem}_{average}" for average in ("macro", "micro") for stem in stems]

    def __call__(self, steps: pl.DataFrame) -> pl.DataFrame:
        """Each curve's best step. Of equally good ones, the highest threshold wins."""
        steps = steps.filter(pl.col("tp") > 0)
        if self.min_precision is not None:
            steps = steps.filter(pl.col("tp") / (pl.col("tp") + pl.col("fp")) >= self.min_precision)
            value = steps["tp"].to_numpy()
        else:
            tp, fp, support = (steps[name].cast(pl.Float64).to_numpy() for name in ("tp", "fp", "support"))
            value = f_beta(self.beta).each(Outcomes(tp, 1, tp, tp, fp, support - tp, tp), Rules(0, 0))
        best = steps.with_columns(value=value).filter(pl.col("value") == pl.col("value").max().over("curve"))
        return best.filter(pl.col("score") == pl.col("score").max().over("curve")).drop("value")


def thresholds_for(scores: Array, rule: Rule) -> Array:
    """Thresholds that, once the rule has moved them into the scores' type and space, just admit these scores."""
    stored = scores.astype(rule.score_type)
    target = (np.nextafter(stored, -np.inf) if rule.strict else stored).astype(np.float64)
    if not rule.logits:
        return target
    with np.errstate(over="ignore"):
        thresholds = 1 / (1 + np.exp(-target))
    for _ in range(64):  # The way there and back may round past the score.
        thresholds = np.where(rule.moved(thresholds) > target, np.nextafter(thresholds, 0), thresholds)
    return thresholds

"""The best threshold for each label, from the steps of its precision-recall curve."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import polars as pl

from mlbatch.arrays import Array
from mlbatch.decode.side import Scale
from mlbatch.metrics.outcomes import Outcomes, ZeroValues
from mlbatch.metrics.sets import f_beta
from mlbatch.prepare.decisions import Decision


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
            ones = np.ones(len(tp), np.int64)
            outcomes = Outcomes(groups=ones - 1, group_count=1, copies=ones, support=support, tp=tp, fp=fp, cases=0)
            value = f_beta(self.beta).each(outcomes, ZeroValues())
        best = steps.with_columns(value=value).filter(pl.col("value") == pl.col("value").max().over("curve"))
        return best.filter(pl.col("score") == pl.col("score").max().over("curve")).drop("value")


def thresholds_for(scores: Array, decision: Decision) -> Array:
    """Thresholds that, once the decision has moved them into the scores' type and space, just admit these scores."""
    stored = scores.astype(decision.score_type)
    target = (np.nextafter(stored, -np.inf) if decision.strict else stored).astype(np.float64)
    if decision.scale is not Scale.LOGITS:
        return target
    with np.errstate(over="ignore"):
        thresholds = 1 / (1 + np.exp(-target))
    for _ in range(64):  # The way there and back may round past the score.
        thresholds = np.where(decision.moved(thresholds) > target, np.nextafter(thresholds, 0), thresholds)
    return thresholds

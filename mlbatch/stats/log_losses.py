"""The negated logarithm of the probability that was given to what happened."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from mlbatch.arrays import Array
from mlbatch.decode.side import Scale
from mlbatch.prepare.prepared import Prepared
from mlbatch.stats.fixed_point import sum_by_row
from mlbatch.stats.schema import Schema
from mlbatch.stats.statistic import Input, Statistic

# A double's, whatever the scores' type, so that how they are stored changes nothing and any two runs can be compared.
_EPSILON = 2.0**-52
LEAST_LOSS, _MOST_LOSS = -math.log1p(-_EPSILON), -math.log(_EPSILON)


@dataclass(frozen=True)
class LogLosses(Statistic):
    """Probabilities are clipped, so even a sure and right one loses a little, as does each unscored false label.

    How many of those there are is known only at the end. So the `excess` is what is lost beyond that least.
    """

    inputs = frozenset({Input.TRUTH, Input.PROBABILITIES})
    schema = Schema(fractions=("excess",))

    def count(self, rows: Prepared) -> pl.DataFrame:
        losses = -np.log(np.clip(_probabilities_of_truth(rows), _EPSILON, 1 - _EPSILON))
        unscored = rows.unscored_truth.lengths * (_MOST_LOSS - LEAST_LOSS)
        return pl.DataFrame({"excess": sum_by_row(rows.scores, losses - LEAST_LOSS) + unscored})


def _probabilities_of_truth(rows: Prepared) -> Array:
    if rows.preparation.scale is Scale.LOGITS:  # 1 - sigmoid(x) would lose the digits that sigmoid(-x) keeps.
        logits = rows.scores.entry_scores
        return rows.as_probabilities(np.where(rows.score_is_true, logits, -logits))
    return np.where(rows.score_is_true, rows.probabilities, 1 - rows.probabilities)

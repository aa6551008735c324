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
        logs = _probabilities_of_truth(rows)
        np.log(logs.clip(_EPSILON, 1 - _EPSILON, out=logs), out=logs)
        scored = -sum_by_row(rows.scores, logs) - rows.scores.lengths * LEAST_LOSS
        return pl.DataFrame({"excess": scored + rows.unscored_truth.lengths * (_MOST_LOSS - LEAST_LOSS)})


def _probabilities_of_truth(rows: Prepared) -> Array:
    """Few labels are true, so it is quickest to take them all for false and then to mend those."""
    true = np.flatnonzero(rows.score_is_true)
    if rows.preparation.scale is Scale.LOGITS:  # 1 - sigmoid(x) would lose the digits that sigmoid(-x) keeps.
        of_truth = rows.as_probabilities(-rows.scores.entry_scores)
    else:
        of_truth = 1 - rows.probabilities
    of_truth[true] = rows.as_probabilities(rows.scores.entry_scores[true])
    return of_truth

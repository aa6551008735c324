"""The squared distance of each probability from the truth. A label that a row does not score has probability 0."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from mlbatch.prepare.prepared import Prepared
from mlbatch.stats.fixed_point import sum_by_row
from mlbatch.stats.schema import Schema
from mlbatch.stats.statistic import Input, Statistic


@dataclass(frozen=True)
class SquaredErrors(Statistic):
    inputs = frozenset({Input.TRUTH, Input.PROBABILITIES})
    schema = Schema(fractions=("error",))

    def count(self, rows: Prepared) -> pl.DataFrame:
        errors = rows.probabilities - rows.score_is_true
        np.square(errors, out=errors)
        return pl.DataFrame({"error": sum_by_row(rows.scores, errors) + rows.unscored_truth.lengths})

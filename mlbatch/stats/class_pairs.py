"""The cells of a single-label classifier's confusion matrix."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from mlbatch.prepare.prepared import Prepared
from mlbatch.stats.schema import ROW, WEIGHT, Schema
from mlbatch.stats.statistic import Input, Statistic


@dataclass(frozen=True)
class ClassPairs(Statistic):
    """Of the rows with one label on each side. A run that has any other row shows no matrix."""

    inputs = frozenset({Input.TRUTH, Input.PRED})
    schema = Schema(keys=("true", "predicted"), counts=(WEIGHT,), labels=("true", "predicted"))

    def count(self, rows: Prepared) -> pl.DataFrame:
        truth, pred = rows.truth, rows.pred
        single = np.flatnonzero((truth.lengths == 1) & (pred.lengths == 1))
        true, predicted = (side.entry_codes[side.offsets[single]] for side in (truth, pred))
        return pl.DataFrame({ROW: single, "true": true, "predicted": predicted})

"""How many rows have each size of true set, predicted set and overlap: all that a mean over rows needs."""

from dataclasses import dataclass

import polars as pl

from mlbatch.prepare.prepared import Prepared
from mlbatch.stats.schema import ROWS, WEIGHT, Schema
from mlbatch.stats.statistic import Statistic


@dataclass(frozen=True)
class Overlaps(Statistic):
    schema = Schema(keys=("true_size", "pred_size", "hits"), counts=(ROWS, WEIGHT))

    def count(self, rows: Prepared) -> pl.DataFrame:
        sizes = rows.sizes
        return pl.DataFrame({"true_size": sizes.true, "pred_size": sizes.predicted, "hits": sizes.hits})

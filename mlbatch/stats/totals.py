"""Each group's rows, weight and pooled outcomes. Every run has them, and micro averages need nothing else."""

from dataclasses import dataclass

import polars as pl

from mlbatch.prepare.prepared import Prepared
from mlbatch.stats.schema import ROWS, WEIGHT, Schema
from mlbatch.stats.statistic import Statistic


@dataclass(frozen=True)
class Totals(Statistic):
    schema = Schema(counts=(ROWS, WEIGHT, "support", "tp", "fp"))

    def count(self, rows: Prepared) -> pl.DataFrame:
        sizes = rows.sizes
        return pl.DataFrame({"support": sizes.true, "tp": sizes.hits, "fp": sizes.predicted - sizes.hits})

    def from_overlaps(self, overlaps: pl.DataFrame) -> pl.DataFrame:
        """Where the overlaps are counted anyway, this is cheaper than going through the rows again."""
        weight = pl.col(WEIGHT)
        counters = overlaps.select(
            *self.schema.keys_of(overlaps),
            ROWS,
            WEIGHT,
            support=weight * pl.col("true_size"),
            tp=weight * pl.col("hits"),
            fp=weight * (pl.col("pred_size") - pl.col("hits")),
        )
        return self.merge([counters])

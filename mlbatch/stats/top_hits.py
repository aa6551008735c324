"""How often each label is a hit at each of the top ranks."""

from dataclasses import dataclass

import polars as pl

from mlbatch.prepare.prepared import Prepared
from mlbatch.stats.schema import ROW, WEIGHT, Schema
from mlbatch.stats.statistic import Input, TopStatistic


@dataclass(frozen=True)
class TopHits(TopStatistic):
    inputs = frozenset({Input.TRUTH, Input.RANKING})
    schema = Schema(keys=("label", "rank"), counts=(WEIGHT,), labels=("label",))

    def count(self, rows: Prepared) -> pl.DataFrame:
        top = rows.best(self.depth)
        entries = pl.DataFrame({ROW: top.entry_rows, "label": top.entry_codes, "rank": top.places()})
        return entries.filter(rows.is_true(top))

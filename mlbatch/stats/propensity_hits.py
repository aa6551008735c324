"""The gains of the hits at each of the top ranks: in the model's ranking, and in the best possible one."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from mlbatch.arrays import Array
from mlbatch.batch import Lists
from mlbatch.prepare.matching import best
from mlbatch.prepare.prepared import Prepared
from mlbatch.stats.schema import ROW, Schema
from mlbatch.stats.statistic import Input, TopStatistic


@dataclass(frozen=True)
class PropensityHits(TopStatistic):
    """A hit's gain is its label's inverse propensity. There are few distinct ones, so it is a key and is not summed."""

    inputs = frozenset({Input.TRUTH, Input.RANKING, Input.PROPENSITIES})
    schema = Schema(keys=("gain", "rank", "true_size"), counts=("found", "ideal"))

    def count(self, rows: Prepared) -> Iterator[pl.DataFrame]:
        assert rows.preparation.inverse_propensities is not None
        gains = rows.preparation.inverse_propensities.by_code(rows.codebook, rows.code_count)
        truth = Lists(rows.truth.offsets, rows.truth.entry_codes, gains[rows.truth.entry_codes])
        ideal = best(truth, self.depth, rows.codebook.order(rows.code_count))
        yield self._hits(rows, rows.best(self.depth), gains).with_columns(found=1, ideal=0)
        yield self._hits(rows, ideal, gains).with_columns(found=0, ideal=1)

    def _hits(self, rows: Prepared, ranking: Lists, gains: Array) -> pl.DataFrame:
        entries = {
            ROW: ranking.entry_rows,
            "gain": gains[ranking.entry_codes],
            "rank": ranking.places(),
            "true_size": ranking.spread(np.minimum(rows.sizes.true, self.depth)),
        }
        return pl.DataFrame(entries).filter(rows.is_true(ranking))

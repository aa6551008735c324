"""Lists that hold a label more than once. For the checks: a set seldom does, and a vector nearly always."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from mlbatch.arrays import Array
from mlbatch.batch import Lists
from mlbatch.decode.reading import Role
from mlbatch.prepare.prepared import Prepared
from mlbatch.stats.schema import ROWS, Schema
from mlbatch.stats.statistic import Statistic


@dataclass(frozen=True)
class Repeats(Statistic):
    schema = Schema(keys=("role", "length", "size"), counts=(ROWS,), is_grouped=False, is_weighted=False)
    is_saved = False

    def count(self, rows: Prepared) -> Iterator[pl.DataFrame]:
        if rows.sizes.has_repeats:
            yield _repeating(Role.TRUTH, rows.listed_truth, rows.sizes.true)
            yield _repeating(Role.PRED, rows.listed_pred, rows.sizes.predicted)
        listed_scores = rows.as_read.lists.get(Role.SCORE)
        if listed_scores is not None and listed_scores is not rows.scores:
            yield _repeating(Role.SCORE, listed_scores, rows.scores.lengths)


def _repeating(role: Role, listed: Lists, sizes: Array) -> pl.DataFrame:
    lengths = pl.DataFrame({"length": listed.lengths, "size": sizes.astype(np.int64)})
    return lengths.filter(pl.col("length") > pl.col("size")).with_columns(role=pl.lit(str(role)))

"""Where the true labels stand in each row's ranking: one fact for each tie of scores that holds one."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from mlbatch.kernels.ranks import rank_ties
from mlbatch.prepare.matching import true_scores
from mlbatch.prepare.prepared import Prepared
from mlbatch.stats.schema import ROW, WEIGHT, Schema
from mlbatch.stats.statistic import Input, Statistic

_TIE = ("above", "tie", "true_above", "true_in_tie")


@dataclass(frozen=True)
class Ranks(Statistic):
    inputs = frozenset({Input.TRUTH, Input.RANKING})
    schema = Schema(keys=("true_size", *_TIE), counts=(WEIGHT,))

    def count(self, rows: Prepared) -> pl.DataFrame:
        scores, true_sizes = rows.scores, rows.sizes.true
        found = true_scores(scores, rows.truth, rows.code_count)
        # At most one tie for each true score, and one for each row's unscored labels. The kernel writes one ahead.
        ties = np.empty((1 + len(_TIE), found.offsets[-1] + len(rows) + 1), np.int32)
        written = rank_ties(scores.offsets, scores.entry_scores, found.offsets, found.entry_scores, true_sizes, ties)
        row_numbers, *columns = ties[:, :written]
        return pl.DataFrame({ROW: row_numbers, "true_size": true_sizes[row_numbers]} | dict(zip(_TIE, columns)))

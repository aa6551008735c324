"""For the checks: whether the scores are what the plan took them for. Only whether a count is 0 matters."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from mlbatch.batch import Lists
from mlbatch.prepare.prepared import Prepared
from mlbatch.stats.schema import Schema
from mlbatch.stats.statistic import Input, Statistic

_ROUNDING = 0.02  # How far from 1 a softmax may sum, once rounded for a dump.
_FIRST_ROWS = 16


@dataclass(frozen=True)
class OtherSums(Statistic):
    """Batches with a row whose scores do not sum to 1."""

    inputs = frozenset({Input.SCORES})
    schema = Schema(counts=("batches",), is_grouped=False, is_weighted=False)
    is_saved = False

    def count(self, rows: Prepared) -> pl.DataFrame:
        # The first few rows nearly always settle it.
        is_softmax = _sum_to_one(rows.scores.slice(0, min(len(rows), _FIRST_ROWS))) and _sum_to_one(rows.scores)
        return pl.DataFrame({"batches": [int(not is_softmax)]})


def _sum_to_one(scores: Lists) -> bool:
    starts = scores.offsets[:-1][scores.lengths > 0]
    with np.errstate(invalid="ignore"):
        sums = np.add.reduceat(scores.entry_scores, starts, dtype=np.float64)
    return bool((np.abs(sums - 1) <= _ROUNDING).all())


@dataclass(frozen=True)
class ImprobableScores(Statistic):
    """Scores outside 0 and 1."""

    inputs = frozenset({Input.SCORES})
    schema = Schema(counts=("scores",), is_grouped=False, is_weighted=False)
    is_saved = False

    def count(self, rows: Prepared) -> pl.DataFrame:
        scores = rows.scores.entry_scores
        return pl.DataFrame({"scores": [np.count_nonzero((scores < 0) | (scores > 1))]})

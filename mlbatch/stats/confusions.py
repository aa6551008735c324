"""Pairs of a missed label and a wrongly predicted one in the same row."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from mlbatch.arrays import offsets_of
from mlbatch.batch import copy_rows
from mlbatch.prepare.matching import members
from mlbatch.prepare.prepared import Prepared
from mlbatch.stats.schema import ROW, WEIGHT, Schema
from mlbatch.stats.statistic import Input, Statistic

_PAIRS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Confusions(Statistic):
    inputs = frozenset({Input.TRUTH, Input.PRED})
    schema = Schema(keys=("missed", "predicted"), counts=(WEIGHT,), labels=("missed", "predicted"), is_grouped=False)

    def count(self, rows: Prepared) -> Iterator[pl.DataFrame]:
        missed = rows.truth.keep(~members(rows.truth, rows.pred, rows.code_count))
        wrong = rows.pred.keep(~rows.is_true(rows.pred))
        # Each missed label pairs with all the wrong ones of its row, which can make far more pairs than entries.
        row_numbers = missed.entry_rows
        partners = wrong.lengths[row_numbers]
        pairs_before = offsets_of(partners)
        cuts = np.searchsorted(pairs_before, np.arange(_PAIRS_AT_ONCE, pairs_before[-1], _PAIRS_AT_ONCE))
        for start, stop in pairwise([0, *cuts, len(row_numbers)]):
            own_rows, times = row_numbers[start:stop], partners[start:stop]
            pairs = {
                ROW: np.repeat(own_rows, times),
                "missed": np.repeat(missed.entry_codes[start:stop], times),
                "predicted": copy_rows(wrong.entry_codes, wrong.offsets[own_rows], offsets_of(times)),
            }
            yield pl.DataFrame(pairs)

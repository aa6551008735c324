"""For each tenth of probability, by how much the probabilities in it add up to more than the true labels do.

A label that a row does not score has probability 0. If it is false it adds nothing, and so needs no fact.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from mlbatch.arrays import Array
from mlbatch.batch import Lists
from mlbatch.decode.side import Scale
from mlbatch.kernels.probabilities import find_bins
from mlbatch.prepare.decisions import as_stored
from mlbatch.prepare.prepared import Prepared
from mlbatch.stats.fixed_point import sum_by_row_and_key
from mlbatch.stats.schema import ROW, WEIGHT, Schema
from mlbatch.stats.statistic import Input, Statistic, TopStatistic

_BINS = 10
_INPUTS = frozenset({Input.TRUTH, Input.PROBABILITIES})


@dataclass(frozen=True)
class Calibration(Statistic):
    inputs = _INPUTS
    schema = Schema(keys=("bin",), fractions=("gap",))

    def count(self, rows: Prepared) -> pl.DataFrame:
        by_entry, bins = rows.probabilities - rows.score_is_true, _bins(rows, rows.probabilities)
        gaps = sum_by_row_and_key(rows.scores, by_entry, keys=bins, key_count=_BINS)
        gaps[:, 0] -= rows.unscored_truth.lengths
        cells = np.flatnonzero(gaps)
        return pl.DataFrame({ROW: cells // _BINS, "bin": (cells % _BINS).astype(np.int8), "gap": gaps.take(cells)})


@dataclass(frozen=True)
class LabelCalibration(Statistic):
    inputs = _INPUTS
    schema = Schema(keys=("label", "bin"), fractions=("gap",), labels=("label",))

    def count(self, rows: Prepared) -> Iterator[pl.DataFrame]:
        scores, unscored = rows.scores, rows.unscored_truth
        yield pl.DataFrame(_gaps(rows, scores, rows.probabilities, rows.score_is_true) | {"label": scores.entry_codes})
        zeros = np.zeros(unscored.offsets[-1])
        yield pl.DataFrame(_gaps(rows, unscored, zeros, is_true=zeros == 0) | {"label": unscored.entry_codes})


@dataclass(frozen=True)
class TopCalibration(TopStatistic):
    inputs = _INPUTS
    schema = Schema(keys=("rank", "bin"), counts=(WEIGHT,), fractions=("gap",))

    def count(self, rows: Prepared) -> pl.DataFrame:
        top = rows.best(self.depth)
        gaps = _gaps(rows, top, rows.as_probabilities(top.entry_scores), rows.is_true(top))
        return pl.DataFrame(gaps | {"rank": top.places()})


def _gaps(rows: Prepared, lists: Lists, probabilities: Array, is_true: Array) -> dict[str, Array]:
    return {ROW: lists.entry_rows, "bin": _bins(rows, probabilities), "gap": probabilities - is_true}


def _bins(rows: Prepared, probabilities: Array) -> Array:
    """A bin holds its lower edge, and the last one holds 1 too."""
    edges, bins = np.arange(_BINS) / _BINS, np.empty(len(probabilities), np.int8)
    if rows.preparation.scale is not Scale.LOGITS:  # As with a threshold, a float32 0.7 has reached 0.7.
        edges = as_stored(edges, rows.preparation.score_type).astype(np.float64)
    find_bins(probabilities, edges, bins)
    return bins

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
from mlbatch.prepare.decisions import as_stored
from mlbatch.prepare.prepared import Prepared
from mlbatch.stats.schema import ROW, WEIGHT, Schema
from mlbatch.stats.statistic import Input, Statistic, TopStatistic

_BINS = 10
_INPUTS = frozenset({Input.TRUTH, Input.PROBABILITIES})


@dataclass(frozen=True)
class Calibration(Statistic):
    inputs = _INPUTS
    schema = Schema(keys=("bin",), fractions=("gap",))

    def count(self, rows: Prepared) -> Iterator[pl.DataFrame]:
        yield self._facts(rows, rows.scores, rows.probabilities, is_true=rows.score_is_true)
        unscored = rows.unscored_truth
        yield self._facts(rows, unscored, np.zeros(unscored.offsets[-1]), is_true=np.ones(unscored.offsets[-1], bool))

    def _facts(self, rows: Prepared, lists: Lists, probabilities: Array, *, is_true: Array) -> pl.DataFrame:
        labels = dict.fromkeys(self.schema.labels, lists.entry_codes)
        return pl.DataFrame(_gaps(rows, lists, probabilities, is_true) | labels)


@dataclass(frozen=True)
class LabelCalibration(Calibration):
    schema = Schema(keys=("label", "bin"), fractions=("gap",), labels=("label",))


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
    edges = np.arange(_BINS) / _BINS
    if rows.preparation.scale is not Scale.LOGITS:  # As with a threshold, a float32 0.7 has reached 0.7.
        edges = as_stored(edges, rows.preparation.score_type).astype(np.float64)
    nearest_edges = np.minimum(probabilities * _BINS + 0.5, _BINS - 1).astype(np.int8)
    return nearest_edges - (probabilities < edges[nearest_edges]).view(np.int8)

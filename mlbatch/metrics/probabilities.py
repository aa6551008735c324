"""Metrics of probabilities."""

import numpy as np

from mlbatch.arrays import Array
from mlbatch.batch import numbered
from mlbatch.metrics.sets import over_cells
from mlbatch.metrics.view import View
from mlbatch.stats.calibration import Calibration, LabelCalibration, TopCalibration
from mlbatch.stats.exact import exact_mean
from mlbatch.stats.log_losses import LEAST_LOSS, LogLosses
from mlbatch.stats.schema import WEIGHT


def log_loss(view: View) -> Array:
    return over_cells(view, view.total(LogLosses(), "excess")) + LEAST_LOSS


def calibration_error(view: View) -> Array:
    """A bin's error, times its share of the cells, is its gap over all the cells."""
    return over_cells(view, view.sum(Calibration(), np.abs(view.counts(Calibration(), "gap"))))


def macro_calibration_error(view: View) -> Array:
    """Every label has a cell in every row, so the mean over labels is again a sum of gaps over all the cells."""
    labels = np.bincount(view.by_label.groups, view.by_label.copies, view.groups.count)
    gaps = np.abs(view.counts(LabelCalibration(), "gap"))
    return view.mean(LabelCalibration(), gaps, totals=view.weight * labels)


def top_calibration_error(view: View, k: int) -> Array:
    """The ranks within k share their bins."""
    top = TopCalibration()
    groups, is_within = view.counters(top).groups, view.key(top, "rank") < k
    bins, bin_count = numbered(groups, view.key(top, "bin").astype(np.int32))
    gaps = exact_mean(
        bins, weights=1.0, tops=np.where(is_within, view.counts(top, "gap"), 0), bottoms=1.0, totals=np.ones(bin_count)
    )
    bin_groups = np.zeros(bin_count, np.int64)
    bin_groups[bins] = groups
    cells = view.sum(top, np.where(is_within, view.counts(top, WEIGHT), 0))
    return exact_mean(bin_groups, weights=1.0, tops=np.abs(gaps), bottoms=1.0, totals=cells)

"""The parts of the score shuffle, each alone."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlbatch.stats.curves import writing
from mlbatch.stats.curves.ranges import Excerpt, Place, Range, split_into_ranges
from mlbatch.stats.curves.reading import Segments, read_segments
from mlbatch.stats.curves.statistic import CURVE_BITS, curve_hashes
from mlbatch.stats.curves.sweeping import sweeps_for, with_carried
from mlbatch.stats.curves.writing import ScoreWriter, sort_segments
from mlbatch.stats.parts import SHARD_BITS, shards_of
from mlbatch.storage.locations import Location


def spills_of(folder, *files):
    """Each file is a dict of curve to keys."""
    writer = ScoreWriter(families=(), slicings=(), codebook=None, folder=Location(str(folder)), budget=0)
    for segments in files:
        curves = sorted(segments)
        keys = np.array([key for curve in curves for key in sorted(segments[curve])], np.float32)
        offsets = np.cumsum([0, *(len(segments[curve]) for curve in curves)])
        writer._spill(None, is_true=True, curves=np.array(curves, np.uint64), offsets=offsets, columns={"keys": keys})
    return writer.spills


def listed(segments):
    bounds = zip(segments.curves.tolist(), segments.starts, segments.stops)
    return [(curve, segments.columns["keys"][start:stop].tolist()) for curve, start, stop in bounds]


def three_segments():
    columns = {"keys": np.array([1, 2, 3, 1, 5, 2, 4], np.float32), "weights": np.arange(7.0)}
    return Segments(np.array([7, 9, 7], np.uint64), np.array([0, 3, 5]), np.array([3, 5, 7]), columns)


@pytest.mark.parametrize("length", [0, 1, 5, 96, 97, 300])
def test_sorting_segments_keeps_track_of_each_key(length):
    keys = np.random.default_rng(length).integers(0, 50, 3 * length).astype(np.float32)
    before = keys.copy()
    order = sort_segments(np.arange(4) * length, keys, with_order=True)
    assert keys.tolist() == np.sort(before.reshape(3, length)).ravel().tolist() == before[order].tolist()


def test_reading_cuts_segments_at_the_excerpts_ends(tmp_path):
    first, second = spills_of(tmp_path, {7: [1, 2, 3], 8: [4], 9: [5, 6]}, {8: [1, 2]})
    excerpts = [Excerpt(first.spill, entries=(2, 5), segments=(0, 3)), Excerpt(second.spill, (0, 2), (0, 1))]
    assert listed(read_segments(excerpts)) == [(7, [3]), (8, [4]), (9, [5]), (8, [1, 2])]


def test_trimming_keeps_the_lower_bound_and_drops_the_upper():
    assert listed(three_segments().trimmed_to(Place(7, 2), Place(9, 5))) == [(7, [2, 3]), (9, [1]), (7, [2, 4])]
    assert listed(three_segments().trimmed_to(Place(7, 3), Place(7, 4))) == [(7, [3]), (9, [1, 5]), (7, [])]


def test_gathering_joins_a_curves_segments_and_drops_other_curves():
    offsets, columns = three_segments().gathered_by_curve(np.array([6, 7, 8], np.uint64))
    assert offsets.tolist() == [0, 0, 5, 5] and columns["weights"].tolist() == [0, 1, 2, 5, 6]


keys = st.lists(st.sampled_from([-np.inf, -1.0, 0.0, 0.0, 0.0, 0.5, 2.0, np.inf]), min_size=1, max_size=30)
files = st.lists(
    st.dictionaries(st.sampled_from([0, 5, 6, 2**CURVE_BITS - 1]), keys, min_size=1), min_size=1, max_size=4
)


@given(files, st.integers(1, 40))
def test_every_entry_is_in_exactly_one_range(monkeypatch, tmp_path, files, entries):
    monkeypatch.setattr(writing, "STRIDE", 3)
    every = sorted((curve, key) for segments in files for curve, own in segments.items() for key in own)
    found = []
    for span in split_into_ranges(spills_of(tmp_path, *files), entries):
        if span.true_excerpts:
            trimmed = read_segments(span.true_excerpts).trimmed_to(span.lower, span.upper)
            own = sorted((curve, key) for curve, some in listed(trimmed) for key in some)
            own = [entry for entry in own if span.lower.curve <= entry[0] <= span.upper.curve]
            assert all(span.lower <= entry < span.upper for entry in own) and (len(set(own)) == 1 or not span.is_tie)
            found += own
    assert found == every


def test_a_sweep_is_told_the_weight_above_it():
    bounds = [Place.start_of(0), Place(5, 1), Place(5, 2), Place(8, 1), Place.start_of(9), Place.start_of(20)]
    ranges = [Range(lower, upper, is_tie=False) for lower, upper in pairwise(bounds)]
    curves = pl.DataFrame({"hash": pl.Series([3, 5, 8, 9], dtype=pl.UInt64), "support": 1, "plotted": False})
    sweeps = sweeps_for(ranges, curves, replicates=1, choose=None)
    assert [sweep.curves["hash"].to_list() for sweep in sweeps] == [[3, 5], [5], [5, 8], [8], [9]]
    assert [sweep.ends_within_curve for sweep in sweeps] == [True, True, True, False, False]
    assert [sweep.carried for sweep in with_carried(sweeps, [1, 10, 100])] == [None, 1, 11, 100, None]


def test_a_slices_curves_start_with_its_shard():
    slices, labels = np.random.default_rng(0).integers(0, 2**64, (2, 1000), np.uint64)
    curves = curve_hashes(1000, slice_hashes=slices, label_hashes=labels)
    assert (curves >> np.uint64(CURVE_BITS - SHARD_BITS)).tolist() == shards_of(slices).tolist()
    assert len(set(curves.tolist())) == 1000

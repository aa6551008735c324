"""The merge laws, for every additive statistic, and the exactness of means."""

from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mlbatch
from mlbatch.batch import Lists, hashed
from mlbatch.decode.ids import as_bytes
from mlbatch.stats import statistics, tally
from mlbatch.stats.exact import exact_mean
from mlbatch.stats.statistics import merged
from tests.support import refused, stable, synthetic

OPTIONS = {"metric": "f1_micro,map,psp@3", "propensities": {0: 9, 1: 2}, "train_rows": 50}
OPTIONS |= {"by": "country", "ci": True, "id": "id", "confusions": 5, "weight": "w"}
TABLE = pa.table(synthetic(90, levels=5))


def counted(start, stop):
    return mlbatch.evaluate(TABLE[start:stop], **OPTIONS).run.statistics


def plain(some):
    return {name: sorted(frame.rows()) for name, frame in some.items()}


def test_merge_laws():
    a, b, c = counted(0, 20), counted(20, 55), counted(55, 90)
    assert set(a) == {"overlaps", "label_counts", "ranks", "top_hits", "confusions", "labels", "digest"}
    assert plain(merged([a, b])) == plain(merged([b, a]))
    assert plain(merged([merged([a, b]), c])) == plain(merged([a, merged([b, c])])) == plain(counted(0, 90))
    assert plain(merged([a, {name: frame.clear() for name, frame in a.items()}])) == plain(a)


def test_sparse_tallies_equal_dense_ones(monkeypatch):
    dense = stable(mlbatch.evaluate(TABLE, per_label=True, **OPTIONS))
    monkeypatch.setattr(tally.Tally, "grid", lambda *_: None)
    assert stable(mlbatch.evaluate(TABLE, per_label=True, **OPTIONS)) == dense


def test_keys_too_wide_to_pack():
    counts = tally.Tally(["a", "b", "c"], ["weight"], weighted=False)
    for value in (1, 2**30, 2**30, 5):
        counts.add([np.full(2, value, np.int32)] * 3, None)
    assert sorted(counts.frame()["a", "weight"].rows()) == [(1, 2), (5, 2), (2**30, 4)]


def test_a_run_past_the_key_budget_is_refused(monkeypatch):
    monkeypatch.setattr(statistics, "KEY_BUDGET", 100)
    refused(2, "more than 100 counters.*--by", TABLE, by="id")


@given(st.lists(st.tuples(st.integers(1, 2**40), st.integers(-(2**52), 2**52), st.integers(1, 2**52)), min_size=1))
def test_means_are_the_exact_fraction_rounded_once(terms):
    weights, tops, bottoms = np.array(terms, float).T
    found = exact_mean(np.zeros(len(terms), int), weights, tops, bottoms, np.array([weights.sum()]))
    assert found[0] == float(sum(Fraction(w * top, bottom) for w, top, bottom in terms) / sum(w for w, _, _ in terms))


@pytest.mark.parametrize(("last", "expected"), [(1, 1.0), (3, 1 + 2**-51)])
def test_a_mean_halfway_between_two_doubles_rounds_to_even(last, expected):
    tops, bottoms = np.array([1.0, 2, last]), np.array([3, 3, 2.0**53])
    assert exact_mean(np.zeros(3, int), 1.0, tops, bottoms, np.ones(1))[0] == expected


def test_the_hash_never_changes():
    assert hashed(np.array([0]))[0] == 0xE220A8397B1DCDAF  # The first output of SplitMix64.
    texts = hashed(as_bytes(pa.array(["7", "-7", "007", "a"])))
    assert texts[:2].tolist() == hashed(np.array([7, -7])).tolist() and texts[2] != texts[0]
    assert texts[3] == hashed(np.array([0xAF63DC4C8601EC8C], np.uint64))[0]  # FNV-1a of "a".
    many = ["7", "", "-7", "a", "007", "a" * 40, "b" * 41, "12x", "c" * 39]
    assert hashed(as_bytes(pa.array(many))).tolist() == [hashed(as_bytes(pa.array([text])))[0] for text in many]
    assert isinstance(as_bytes(pa.array([], pa.string())), Lists)

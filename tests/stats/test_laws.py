"""The merge laws, for every additive statistic, and the exactness of means."""

from collections import Counter
from fractions import Fraction

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mlbatch
from mlbatch.batch import Lists, hashed
from mlbatch.decode.ids import as_bytes
from mlbatch.metrics.catalog import CATALOG
from mlbatch.metrics.metric import Classes
from mlbatch.stats import label_counts, summing
from mlbatch.stats.exact import exact_mean
from mlbatch.stats.fixed_point import digits_of
from mlbatch.stats.summing import merged, summed
from tests.support import refused, stable, synthetic

ADDITIVE = [
    name.replace("@k", "@3")
    for name, metric in CATALOG.items()
    if metric.classes is Classes.ANY and all(s.schema.is_additive for s in metric.statistics)
]
OPTIONS = {"metric": ADDITIVE, "propensities": {0: 9, 1: 2}, "train_rows": 50}
OPTIONS |= {"by": "country", "ci": True, "id": "id", "confusions": 5, "weight": "w"}
TABLE = pa.table(synthetic(90, levels=5))


def test_merge_laws():
    runs = [mlbatch.evaluate(rows, **OPTIONS).run for rows in (TABLE[:20], TABLE[20:55], TABLE[55:], TABLE)]
    counted = {statistic.name for metric in runs[0].metrics for statistic in metric.all_statistics}
    assert set(runs[0].statistics) == counted | {"confusions", "digest"}
    for name, declaration in runs[0].declarations.items():
        a, b, c, whole = (run.statistics[name] for run in runs)

        def merge(*frames, schema=declaration.schema):
            return merged(schema, frames)

        def plain(frame, columns=whole.columns):
            return sorted(frame.select(columns).rows())

        assert plain(merge(a, b)) == plain(merge(b, a))
        assert plain(merge(merge(a, b), c)) == plain(merge(a, merge(b, c))) == plain(whole), name
        assert plain(merge(a, a.clear())) == plain(a)


def test_listed_outcomes_equal_the_grid(monkeypatch):
    in_grid = stable(mlbatch.evaluate(TABLE, per_label=True, **OPTIONS))
    monkeypatch.setattr(label_counts._Grid, "try_to_add", lambda *_: False)
    assert stable(mlbatch.evaluate(TABLE, per_label=True, **OPTIONS)) == in_grid


keys = st.sampled_from([0, 1, 2, -3, 127, -128, 2**20, 2**31 - 1, -(2**31)])


@given(st.lists(st.tuples(keys, keys, keys, st.integers(0, 2**31 - 1)), max_size=30), st.sampled_from([1, 10_000]))
def test_sums_by_packed_and_by_plain_keys(monkeypatch, rows, many_rows):
    monkeypatch.setattr(summing, "_MANY_ROWS", many_rows)
    frame = pl.DataFrame(rows, dict.fromkeys("abcn", pl.Int32), orient="row")
    sums, numbers = Counter(), Counter(row[:3] for row in rows)
    for *key, count in rows:
        sums[tuple(key)] += count
    found = summed(frame, ["a", "b", "c"], number_as="rows")
    assert sorted(found.rows()) == sorted((*key, sums[key], number) for key, number in numbers.items())


def test_a_run_past_the_most_counters_is_refused(monkeypatch):
    monkeypatch.setattr(summing, "MOST_COUNTERS", 100)
    refused(2, "more than 100 counters.*--ci", TABLE, ci=True)


@given(st.lists(st.floats(-1000, 1000), min_size=1), st.randoms())
def test_fixed_point_sums_do_not_depend_on_the_order(numbers, random):
    digits = digits_of("x", np.array(numbers)).values()
    order = random.sample(range(len(numbers)), len(numbers))
    assert [sum(digit.tolist()) for digit in digits] == [sum(digit[order].tolist()) for digit in digits]
    error = sum(Fraction(sum(digit.tolist())) for digit in digits) - sum(map(Fraction, numbers))
    assert abs(error) <= len(numbers) * Fraction(1, 2**61)


@given(st.lists(st.tuples(st.integers(1, 2**40), st.integers(-(2**52), 2**52), st.integers(1, 2**52)), min_size=1))
def test_means_are_the_exact_fraction_rounded_once(terms):
    weights, tops, bottoms = np.array(terms, float).T
    found = exact_mean(
        np.zeros(len(terms), int), weights=weights, tops=tops, bottoms=bottoms, totals=np.array([weights.sum()])
    )
    assert found[0] == float(sum(Fraction(w * top, bottom) for w, top, bottom in terms) / sum(w for w, _, _ in terms))


@pytest.mark.parametrize(("last", "expected"), [(1, 1.0), (3, 1 + 2**-51)])
def test_a_mean_halfway_between_two_doubles_rounds_to_even(last, expected):
    tops, bottoms = np.array([1.0, 2, last]), np.array([3, 3, 2.0**53])
    assert exact_mean(np.zeros(3, int), weights=1.0, tops=tops, bottoms=bottoms, totals=np.ones(1))[0] == expected


def test_the_hash_never_changes():
    assert hashed(np.array([0]))[0] == 0xE220A8397B1DCDAF  # The first output of SplitMix64.
    texts = hashed(as_bytes(pa.array(["7", "-7", "007", "a"])))
    assert texts[:2].tolist() == hashed(np.array([7, -7])).tolist() and texts[2] != texts[0]
    assert texts[3] == hashed(np.array([0xAF63DC4C8601EC8C], np.uint64))[0]  # FNV-1a of "a".
    many = ["7", "", "-7", "a", "007", "a" * 40, "b" * 41, "12x", "c" * 39]
    assert hashed(as_bytes(pa.array(many))).tolist() == [hashed(as_bytes(pa.array([text])))[0] for text in many]
    assert isinstance(as_bytes(pa.array([], pa.string())), Lists)

"""Every metric in the catalog, against the oracle and against scikit-learn."""

import math
import warnings

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

import mlbatch
from mlbatch.metrics.catalog import CATALOG
from mlbatch.metrics.lookup import find_metrics
from mlbatch.metrics.metric import Classes
from tests import oracle
from tests.support import named, only, refused, stable, synthetic, write

PROBABILITIES = mlbatch.Input.PROBABILITIES
LABELS = list("abcde")
RATIOS = ("precision_score", "recall_score", "f1_score", "jaccard_score")
COUNTS = {"a": 50, "b": 7, "c": 7, "d": 1}
EVERY = ["all", "f2_macro", "f0.5_samples", "f0.125_micro", "f3_weighted", "map@2"]
GAINS = {x: 1 + (math.log(100) - 1) * 2.5**0.55 * math.exp(-0.55 * math.log(COUNTS.get(x, 0) + 1.5)) for x in LABELS}

label_lists = st.lists(st.sampled_from(LABELS), max_size=5)
score_maps = st.dictionaries(
    st.sampled_from(LABELS), st.sampled_from([-math.inf, -1.5, -0.0, 0.0, 0.25, 3.0, math.inf])
)
probability_maps = st.dictionaries(st.sampled_from(LABELS), st.sampled_from([0.0, 2.0**-30, 0.25, 0.5, 0.5625, 1.0]))
rows = st.one_of(
    st.lists(
        st.tuples(label_lists, label_lists, maps, st.integers(0, 3), st.sampled_from(["x", "y", None])),
        min_size=1,
        max_size=9,
    )
    for maps in (score_maps, probability_maps)
)
rules = st.sampled_from([0, 1, "skip"])


def test_every_metric_has_an_oracle_entry():
    data = oracle.Data(["a", "b"], [{"a"}, {"b"}], [{"a"}] * 2, [{"a": 0.9, "b": 0.1}] * 2, gains=GAINS)
    assert all(oracle.value(name.replace("@k", "@1"), data) is not None for name in CATALOG)


def assert_equal_to_oracle(found, data):
    for name, value in found.items():
        expected = oracle.value(name, data)
        close = name.startswith(oracle.INEXACT) and expected is not None
        assert value == (pytest.approx(expected, rel=1e-14, abs=1e-16) if close else expected), name


@given(rows, rules, rules, st.booleans(), st.booleans())
def test_every_metric_equals_the_oracle(tiny_tasks, rows, zero_division, both_empty, weighted, declared):
    truth, pred, scores, weights, slices = map(list, zip(*rows))
    labels = LABELS[::-1] if declared else sorted({x for row in rows for part in row[:3] for x in part})
    if not labels:
        return
    table = pa.table(
        [
            *(pa.array(side, pa.list_(pa.string())) for side in (truth, pred)),
            pa.array([list(row.items()) for row in scores], pa.map_(pa.string(), pa.float32())),
            weights,
            pa.array(slices, pa.string()),
        ],
        ["y_true", "y_pred", "y_score", "w", "s"],
    )
    result = mlbatch.evaluate(
        table,
        metric=EVERY,
        by="s",
        weight="w" if weighted else None,
        vocabulary=labels if declared else None,
        zero_division=zero_division,
        both_empty=both_empty,
        propensities=COUNTS | {labels[0]: COUNTS.get(labels[0], 0)},
        train_rows=100,
        accept="vector",
    ).to_dict()
    are_probabilities = all(0 <= score <= 1 for row in scores for score in row.values())
    of_sets = {name: metric for name, metric in CATALOG.items() if metric.classes is Classes.ANY}
    expected = [name for name, metric in of_sets.items() if are_probabilities or PROBABILITIES not in metric.all_inputs]
    assert {name.split("@")[0] for name in expected} <= {name.split("@")[0] for name in result["metrics"]}
    for entry in (result, *result["slices"]):
        kept = [row for row, value in enumerate(slices) if entry is result or value == entry["by"]["s"]]
        data = oracle.Data(
            labels,
            [set(truth[row]) for row in kept],
            [set(pred[row]) for row in kept],
            [scores[row] for row in kept],
            [weights[row] if weighted else 1 for row in kept],
            zero_division,
            both_empty,
            GAINS,
            None if declared or entry is result else {x for row in kept for part in rows[row][:3] for x in part},
        )
        assert entry["rows"] == len(kept)
        assert_equal_to_oracle(entry["metrics"], data)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("zero_division", [0, 1])
def test_every_metric_that_scikit_learn_has_agrees_on_heavy_ties(tiny_tasks, tmp_path, weighted, zero_division):
    columns = synthetic(300, levels=6)
    columns["w"] = (np.array(columns["w"]) / 3 + 0.1).tolist()
    truth, pred = (np.array([np.isin(range(7), row) for row in columns[name]]) for name in ("y_true", "y_pred"))
    options = {"metric": "all", "weight": "w" if weighted else None, "zero_division": zero_division}
    found = mlbatch.evaluate(write(tmp_path, columns, [50, 170]), **options).metrics
    checked = 0
    for metric in find_metrics(found):
        if not metric.scikit_learn:
            continue
        function, _, argument = metric.scikit_learn.partition("(")
        keywords = {"sample_weight": columns["w"] if weighted else None}
        keywords |= {"k": metric.k} if "k=" in argument else {"average": argument.split("'")[1]} if argument else {}
        keywords |= {"zero_division": zero_division} if function in RATIOS else {}
        with warnings.catch_warnings(action="ignore"):
            expected = getattr(sk, function)(
                truth, pred if mlbatch.Input.PRED in metric.all_inputs else np.array(columns["y_score"]), **keywords
            )
        assert found[metric.name] == pytest.approx(expected, rel=1e-12), metric.name
        checked += 1
    assert checked == 31


def test_correlation_agrees_with_scikit_learn():
    columns = synthetic()
    truth, pred = (np.array([np.isin(range(7), row) for row in columns[name]]) for name in ("y_true", "y_pred"))
    result = mlbatch.evaluate(pred, truth, metric="mcc_micro")
    assert result.metrics["mcc_micro"] == pytest.approx(sk.matthews_corrcoef(truth.ravel(), pred.ravel()), rel=1e-14)
    assert result.per_label["mcc"].to_list() == pytest.approx(list(map(sk.matthews_corrcoef, truth.T, pred.T)))


FULL = {"metric": "all", "by": "country", "weight": "w", "per_label": True, "confusions": 9, "ci": True, "id": "id"}


@pytest.fixture(scope="module")
def reference():
    table = pa.table(synthetic(240, levels=40))
    return table, stable(mlbatch.evaluate(table, **FULL))


@pytest.mark.parametrize("seed", range(5))
def test_the_same_bits_for_any_order_split_and_worker_count(tiny_tasks, tmp_path, reference, seed):
    table, expected = reference
    random = np.random.default_rng(seed)
    folder = write(
        tmp_path, table.take(random.permutation(240)), random.integers(0, 240, 2 * seed), int(random.integers(5, 90))
    )
    assert stable(mlbatch.evaluate(folder, workers=1 + seed, **FULL)) == expected


def test_the_same_bits_on_a_cluster(client, tmp_path):
    columns = synthetic(30_000, labels=20, levels=500)
    columns |= {
        "y_true": named(columns["y_true"]),
        "y_pred": named(columns["y_pred"]),
        "names": named([range(20)] * 30_000),
    }
    table = pa.table(columns).take(np.random.default_rng(0).permutation(30_000))
    options = FULL | {"score_labels": "names", "top_k": 3}
    expected = stable(mlbatch.evaluate(table, **options))
    predictions = write(tmp_path / "p", table.drop_columns(["y_true", "w"]), range(1000, 30_000, 1000))
    labels = write(tmp_path / "t", only(columns, "id", "y_true", "w"), range(500, 30_000, 500))
    assert stable(mlbatch.evaluate(predictions, labels, scheduler=client, **options)) == expected
    assert stable(mlbatch.evaluate(table, scheduler=client.scheduler.address, **options)) == expected


def test_names():
    assert [
        metric.name for metric in find_metrics(["Aiming", "absolute-true", "F2.0_macro", "f1.0_micro", "ndcg@05"])
    ] == [
        *("precision_samples", "exact_match", "f2_macro", "f1_micro", "ndcg@5"),
    ]
    pattern = "(?s)coverage_error.*Did you mean 'f1_macro'.*needs an average.*k must be"
    refused(2, pattern, "nowhere", metric="coverage,f1_macor,f1,map@0")
    refused(2, "map needs scores", only(synthetic(), "y_true", "y_pred"), metric="map")
    refused(2, "psp@5 needs --propensities", synthetic(), metric="psp@5")

"""Small inputs on which other evaluators have gone wrong."""

import numpy as np
import pyarrow as pa
import pytest

import mlbatch
from tests.support import refused, sets_of, write

ONE = {"vocabulary": ["a"]}
AB = {"vocabulary": ["a", "b"]}
SWAPPED = sets_of(("a", "b"), ("b", "a"))
ONE_EMPTY = sets_of(("a", "a"), ("", ""))
RIGHT = sets_of(("a", "a"), ("b", "b"))


def one_label(truth, scores, kind=None, **more):
    lists = pa.array([[score] for score in scores], pa.list_(kind or pa.float64()))
    return {"y_true": pa.array([["a"] * true for true in truth], pa.list_(pa.string())), "y_score": lists, **more}


LOGITS = one_label([0, 0, 1, 1], [-2, 0.3, 0.4, 0.6])
SEVEN = one_label([1], [0.7], pa.float32())
CASES = {
    "mean of per-file scores": (sets_of(("a", "a"), *[("a", "b")] * 3), {}, {"f1_micro": 0.25}),
    "list order": (sets_of(("ab", "ba")), {}, {"exact_match": 1}),
    "repeats": (sets_of(("a", "aa")), {"ranked": True}, {"precision_samples": 1, "precision@2": 0.5}),
    "repeats keep the first place": (sets_of(("b", "aab")), {"ranked": True}, {"mrr": 0.5}),
    "empty row": (ONE_EMPTY, {}, {"f1_samples": 0.5, "exact_match": 1}),
    "empty row as MULAN": (ONE_EMPTY, {"both_empty": 1}, {"f1_samples": 1}),
    "hamming": (sets_of(("a", "bc")), {}, {"hamming_loss": 1}),
    "label with no hit": (sets_of(("ab", "a")), {}, {"f1_macro": 0.5}),
    "F1 from counts": (SWAPPED, {"zero_division": 1}, {"f1_macro": 0}),
    "empty prediction": (sets_of(("a", "")), {"zero_division": 1}, {"precision_samples": 1, "f1_samples": 0}),
    "seen labels": (RIGHT, {}, {"f1_macro": 1}),
    "declared labels": (RIGHT, {"vocabulary": list("abcd")}, {"f1_macro": 0.5}),
    "two macro F1s": (sets_of(("ab", "ab"), ("a", "b")), {}, {"f1_macro": 2 / 3}),
    "single label": (sets_of(("a", ""), *[("", "")] * 3), ONE, {"f1_micro": 0}),
    "no label at all": (sets_of(("", "")), {}, {"exact_match": 1, "hamming_loss": 0, "f1_micro": 0, "f1_macro": None}),
    "text is not characters": ({"y_true": ["art"], "y_pred": ["rat"]}, {}, {"f1_micro": 0}),
    "logits rank": (LOGITS, ONE, {"roc_auc_macro": 1}),
    "logits decide": (LOGITS, ONE | {"logits": True}, {"f1_micro": 0.8}),
    "sigmoid saturates": (one_label([0, 1, 1], [20, 25, 30], pa.float32()), ONE, {"roc_auc_macro": 1}),
    "ties": (
        one_label([1, 0, 0, 1], [0.9, 0.4, 0.4, 0.4]),
        ONE,
        {"average_precision_macro": 0.75, "roc_auc_macro": 0.75},
    ),
    "trapezoids": (one_label([1, 0, 0, 0, 0], [0.2] * 5), ONE, {"average_precision_macro": 0.2}),
    "bins": (one_label([0, 0, 1, 1], [1e-4, 2e-4, 3e-4, 4e-4]), ONE, {"roc_auc_macro": 1}),
    "pair overflow": (
        one_label([1, 1, 0], [0.9, 0.4, 0.4], w=[1e10, 1e10, 2.5e10]),
        ONE | {"weight": "w"},
        {"roc_auc_macro": 0.75},
    ),
    "threshold precision": (SEVEN, ONE | {"threshold": 0.7}, {"recall_micro": 1}),
    "strict threshold": (SEVEN, ONE | {"threshold": 0.7, "strict_threshold": True}, {"recall_micro": 0}),
    "no positives": ({"y_true": [["a"], []], "y_score": [[0.9, 0.2], [0.1, 0.3]]}, AB, {"roc_auc_macro": 1}),
    "three mAPs": (
        {"y_true": [["a"], ["b"]], "y_score": [[0.3, 0.2], [0.8, 0.9]]},
        AB,
        {"average_precision_macro": 0.75, "map": 1, "average_precision_micro": 5 / 6},
    ),
    "divisor of AP@k": (sets_of(("abcd", "ax")), {"ranked": True}, {"map@2": 0.5, "map": 0.25}),
    "names by position": (
        {"y_true": [["zebra"]], "y_score": [[0.9, 0.1]]},
        {"vocabulary": ["zebra", "ant"]},
        {"f1_micro": 1},
    ),
    "float32 weights": (
        sets_of(("a", "a"), *[("a", "b")] * 4) | {"w": np.array([16777216, 1, 1, 1, 1], np.float32)},
        {"weight": "w"},
        {"exact_match": 16777216 / 16777220},
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("step", [1, -1])
def test_case(tmp_path, case, step):
    columns, options, expected = CASES[case]
    table = pa.table(columns)[::step]
    assert mlbatch.evaluate(write(tmp_path, table, [1]), metric=list(expected), **options).metrics == expected


def test_refusals(tmp_path):
    refused(4, "row 1: the score -2.0 is no probability.*--logits", write(tmp_path, LOGITS, [2]), **ONE)
    refused(4, "--vocabulary", {"y_true": [["zebra"]], "y_score": [[0.9, 0.1]]})
    refused(4, "'y_true', row 1: found -1", {"y_true": [[1, -1, 0]], "y_pred": [[1, 0, 0]]})
    refused(4, "'y_true', row 1: found 0.05", {"y_true": [[0.05, 0.95, 0]], "y_pred": [[1, 0, 0]]})


def test_narrow_counters():
    hot = pa.array([[1, 0, 0]] * 200, pa.list_(pa.int8()))
    assert mlbatch.evaluate({"y_true": hot, "y_pred": hot}).per_label["tp"].to_list() == [200, 0, 0]


@pytest.mark.parametrize(("first", "options", "labels"), [(0, {"num_labels": 10**6}, 10**6), (2**62, {}, 100_000)])
def test_large_label_spaces(first, options, labels):
    ids = pa.ListArray.from_arrays(np.arange(100_001), first + np.arange(100_000))
    result = mlbatch.evaluate({"y_true": ids, "y_pred": ids}, **options)
    assert (result.metrics["f1_micro"], len(result.per_label), result.per_label["label"][0]) == (1, labels, first)


def test_undefined_labels_are_counted():
    result = mlbatch.evaluate(CASES["no positives"][0], **AB)
    assert result.audit["undefined_labels"]["roc_auc_macro"] == 1
    assert any("over 1 of 2 labels" in note for note in result.notes)

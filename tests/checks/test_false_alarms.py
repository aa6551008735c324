"""Clean data that resembles a fault passes every check."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mlbatch
from tests.checks.birds import IDS, NAMES, PRED, RIGHT, SCORES, TRUE, TRUE_HOT, cells, long, respelt, save
from tests.support import only

TRIPLES = [
    ("C#", "C++", "C"),
    ("AC/DC", "R&B", "hip-hop"),
    ("pop", "rock", "pop-rock"),
    ("toxic", "severe_toxic", "not_toxic"),
    ("sport", "sport/tennis", "sport/golf"),
    ("FOOD#PRICE", "FOOD#TASTE", "DRINK#PRICE"),
    ("250", "250.1", "401.1"),
    ("038.9", "38.9", "V45.81"),
    ("Diabetes (type 1)", "f(x)", "women's health"),
    (":)", ":(", '12"'),
    ("US", "us", "Us"),
    ("Nan Goldin", "nullable", "NATO"),
    ("10", "11", "12"),
    ("hot", "dog", "hot dog"),
]


def figures(*inputs, **options):
    result = mlbatch.evaluate(*inputs, metric="f1_micro,f1_macro", **options)
    return pytest.approx(result.metrics | {"rows": result.rows}, rel=1e-12)


@pytest.mark.parametrize("names", TRIPLES, ids=" ".join)
@pytest.mark.parametrize("write", [cells, lambda rows: list(map(repr, rows)), list], ids=["commas", "python", "lists"])
def test_odd_but_real_labels(tmp_path, names, write):
    columns = {
        side: write(respelt(rows, dict(zip(NAMES, names)).get)) for side, rows in (("y_true", TRUE), ("y_pred", PRED))
    }
    assert figures(save(tmp_path / ("a.parquet" if write is list else "a.csv"), columns)) == RIGHT


def test_a_word_for_nothing_that_is_declared_or_stands_in_a_list():
    truth, pred = (respelt(rows, lambda name: name.replace("tit", "NA")) for rows in (TRUE, PRED))
    assert figures({"y_true": truth, "y_pred": cells(pred)}) == RIGHT
    assert figures({"y_true": cells(truth), "y_pred": cells(pred)}, vocabulary=["owl", "NA", "wren"]) == RIGHT


def test_single_labels_with_marks_in_them():
    labels = ["positive", "very_positive", "negative", "very_negative", "B-PER", "I-PER", "O"]
    assert mlbatch.evaluate({"y_true": labels, "y_pred": labels[::-1]}).rows == 7


def test_unused_columns_that_change_nothing(tmp_path):
    truth = long(TRUE)
    rows = range(len(truth["id"]))
    truth |= {
        "Unnamed: 0": list(rows),
        "rank": [n % 2 for n in rows],
        "votes": [1 + n % 3 for n in rows],
        "batch": [0 for _ in rows],
    }
    predictions = {"id": IDS, "y_pred": PRED, "embedding": SCORES.tolist(), "label_ids": respelt(PRED, NAMES.index)}
    assert figures(save(tmp_path / "p.parquet", predictions), save(tmp_path / "t.csv", truth)) == RIGHT
    final = {"y_true": TRUE, "y_pred": PRED, "confidence": [[0.9] * len(row) for row in PRED]}
    assert figures(final, score="none") == RIGHT


def test_scores_that_are_no_softmax_or_whose_threshold_changes_nothing():
    assert figures(SCORES, TRUE_HOT) == RIGHT
    assert mlbatch.evaluate(np.array([[0.9, 0.1], [0.3, 0.7]]), np.eye(2)).metrics["exact_match"] == 1
    assert mlbatch.evaluate(np.array([[0.4, 0.3, 0.3]] * 2), np.array([[1, 1, 0], [1, 0, 0]])).rows == 2


def test_raw_scores_are_ranked_but_not_decided():
    assert only(mlbatch.evaluate(100 * SCORES, TRUE_HOT, raw_scores=True).metrics, "map") == {
        "map": mlbatch.evaluate(SCORES, TRUE_HOT).metrics["map"]
    }
    assert "f1_micro" not in mlbatch.evaluate(100 * SCORES, TRUE_HOT, raw_scores=True, metric="all").metrics
    assert mlbatch.tune(100 * SCORES, TRUE_HOT, raw_scores=True).before["f1_macro"] is None


def test_a_model_that_always_gives_the_two_commonest_labels():
    assert mlbatch.evaluate([[0, 1]] * 9, [[n, 0] for n in range(3, 12)]).metrics["precision_micro"] == 0.5


def test_lists_that_repeat_a_label():
    objects = [[0, 0, 0], [0, 3], [1, 1, 0, 0], [2], [0, 0, 1]]
    assert mlbatch.evaluate(objects, objects).metrics["exact_match"] == 1


@given(
    st.integers(0, 10**6), st.integers(1, 32), st.sampled_from([5, 50, 50_000]), st.sampled_from([int, "L{}".format])
)
def test_an_untrained_model_on_a_few_rows(seed, rows, labels, spell):
    random = np.random.default_rng(seed)
    truth, pred = (
        [[spell(2 + int(label)) for label in random.choice(labels, random.integers(1, 4), False)] for _ in range(rows)]
        for _ in range(2)
    )
    assert mlbatch.evaluate(pred, truth, metric="f1_micro").audit["accepted"] == []

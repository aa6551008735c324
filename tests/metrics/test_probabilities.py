"""Brier score, log loss and calibration error, beyond what the catalog's tests cover."""

import math

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit, log_expit
from sklearn import metrics as sk

import mlbatch
from tests.support import refused, stable, synthetic, write

METRICS = ["brier", "log_loss", "ece", "ece_macro", "ece@2"]
COLUMNS = synthetic(500)
TRUTH = np.array([np.isin(range(7), row) for row in COLUMNS["y_true"]])
SCORES = np.array(COLUMNS["y_score"])


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_scikit_learn_agrees_on_sure_and_wrong_scores(kind):
    scores = SCORES.astype(kind)
    scores[:5] = scores[:5].round()
    found = mlbatch.evaluate(scores, TRUTH, metric="brier,log_loss").metrics
    cells = TRUTH.ravel(), scores.ravel().astype(np.float64)
    assert found == pytest.approx({"brier": sk.brier_score_loss(*cells), "log_loss": sk.log_loss(*cells)}, rel=1e-13)


def test_logits_go_through_the_sigmoid_and_keep_their_digits():
    logits = 12 * np.log(SCORES / (1 - SCORES)).clip(-2.9, 2.9)
    found = mlbatch.evaluate(logits, TRUTH, metric=METRICS, logits=True).metrics
    assert found.pop("log_loss") == pytest.approx(-log_expit(np.where(TRUTH, logits, -logits)).mean(), rel=1e-13)
    assert found == pytest.approx(mlbatch.evaluate(expit(logits), TRUTH, metric=list(found)).metrics, rel=1e-12)


@pytest.mark.parametrize("kind", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("edge", np.arange(1, 10) / 10)
def test_a_bin_holds_its_lower_edge(kind, edge):
    """A true and a false cell cancel in part only if they share a bin."""
    at, below = kind(edge), np.nextafter(kind(edge), kind(0))
    for other, shares_bin in ((kind(edge + 0.05), True), (below, False)):
        found = mlbatch.evaluate(np.array([[at, other]], kind), np.array([[1, 0]]), metric="ece").metrics["ece"]
        gaps = (float(at) - 1, float(other))
        assert found == pytest.approx((abs(sum(gaps)) if shares_bin else sum(map(abs, gaps))) / 2)


def test_scores_that_are_no_probabilities():
    columns = COLUMNS | {"y_score": np.vstack([SCORES[:-1], SCORES[-1] + 1]).tolist()}
    refused(4, "7 scores outside 0 and 1.*'brier'.*--logits", columns, metric="brier")
    refused(4, "outside 0 and 1", columns, metric="all", gate="ece<0.1")
    refused(2, "brier needs scores that are probabilities", columns, metric="brier", raw_scores=True)
    refused(2, "ece needs scores", columns, metric="ece", score="none", ranked=True)
    result = mlbatch.evaluate(columns, metric="all", by="country")
    assert "map" in result.metrics and "brier" not in result.metrics and "Left out 'brier'" in result.notes[0]


def test_the_same_bits_for_any_order_of_rows_and_of_labels(tiny_tasks, tmp_path):
    options = {"metric": METRICS, "by": "country", "weight": "w", "ci": True, "id": "id", "num_labels": 7}
    random = np.random.default_rng(1)
    orders = np.array([random.permutation(7) for _ in SCORES])
    shuffled = COLUMNS | {"y_score": np.take_along_axis(SCORES, orders, 1).tolist(), "names": orders.tolist()}
    folder = write(tmp_path, pa.table(shuffled).take(random.permutation(500)), [7, 200, 201])
    assert stable(mlbatch.evaluate(folder, score_labels="names", **options)) == stable(
        mlbatch.evaluate(COLUMNS, **options)
    )


def test_an_unscored_label_has_probability_0():
    found = mlbatch.evaluate([{"a": 0.5}], [{"a", "b"}], vocabulary=list("abcd"), metric=METRICS).metrics
    assert found.pop("log_loss") == pytest.approx((math.log(2) + 52 * math.log(2)) / 4)
    assert found == {"brier": 1.25 / 4, "ece": 1.5 / 4, "ece_macro": 1.5 / 4, "ece@2": 0.5}


def test_a_calibrated_model_is_seldom_given_an_interval_that_says_otherwise():
    """Each slice is one trial. Its true error is 0, or in the second run that of the probabilities' powers."""
    random = np.random.default_rng(0)
    scores = random.beta(0.4, 2, (120_000, 5))
    columns = {"y_score": pa.array(list(scores)), "trial": np.arange(len(scores)) % 60}
    for power, most_wrong, fewest_right in ((1, 3, 0), (1.4, 6, 45)):
        truth = (random.random(scores.shape) < scores**power).astype(np.int8)
        trials = mlbatch.evaluate(columns | {"y_true": pa.array(list(truth))}, metric="ece", by="trial", ci=True).slices
        true_error = float((scores - scores**power).mean())
        holds = (trials["ece_lower"] <= true_error) & (trials["ece_upper"] >= true_error)
        assert (~holds).sum() <= most_wrong and holds.sum() >= fewest_right

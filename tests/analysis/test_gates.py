"""A gate never passes because rows, slices or weight went missing, and each result says what it left out."""

import pytest

import mlbatch
from tests.support import refused, sets_of

PREDICTIONS = {"id": [*range(10), *range(200, 230)], "y_score": [{"a": 0.4}] * 40}
LABELS = {"id": range(100), "y_true": [["a"]] * 100, "k": [n % 2 for n in range(100)]}
SKIPPING = {"missing_pred": "skip", "missing_truth": "skip", "threshold": 0.25}


def test_gates_on_how_much_was_evaluated():
    gates = ["rows>=50", "missing_pred<=0", "missing_truth<=30", "labelled_share>=0.5", "each_slice(rows)>=5"]
    result = mlbatch.evaluate(PREDICTIONS, LABELS, by="k", gate=gates, **SKIPPING)
    assert [(gate["value"], gate["passed"]) for gate in result.gates] == [
        (10, False),
        (90, False),
        (30, True),
        (0.25, False),
        (5, True),
    ]
    fewer = mlbatch.evaluate(PREDICTIONS, LABELS, where="id < 4", baseline=result, gate="delta(rows)>=0", **SKIPPING)
    assert fewer.gates[0]["value"] == -6
    refused(2, "takes only delta", "unread", gate="lower(rows)>0")


@pytest.mark.parametrize("nulls", ["skip", "empty"])
def test_a_null_truth_is_an_unlabelled_row(nulls):
    table = {"y_true": [["a"], None, None, None], "y_pred": [["a"]] * 4}
    assert mlbatch.evaluate(table, nulls=nulls).audit["labelled_share"] == 0.25


@pytest.mark.parametrize("format", ["table", "markdown", "html", "notebook"])
def test_every_format_for_people_says_how_the_result_was_made(format):
    baseline = mlbatch.evaluate(PREDICTIONS, LABELS, where="id < 4", name="monday", **SKIPPING)
    result = mlbatch.evaluate(PREDICTIONS, LABELS, name="tuesday", where="k in (0, 1)", baseline=baseline, **SKIPPING)
    text = " ".join(result.render(format).replace("\\", "").replace("&gt;", ">").split())
    for fact in (
        *("tuesday", "predictions and labels", "truth: y_true", "score: y_score", "where k in (0, 1)", "score >= 0.25"),
        *(
            "the 1 label seen",
            "Skipped: 90 rows with no prediction",
            "Skipped: 30 rows with no labels",
            "on other rows",
        ),
    ):
        assert fact in text
    same_rows = mlbatch.evaluate(PREDICTIONS, LABELS, name="again", **SKIPPING)
    assert all(name in mlbatch.compare(result, same_rows).render(format) for name in ("tuesday", "again", "90 rows"))


def test_a_slice_that_is_gone_fails_its_gate():
    rows = sets_of(("a", "a"), ("a", "a"))
    baseline = mlbatch.evaluate(rows | {"Country": ["de", "fr"]}, by="country")
    options = {"by": "country", "baseline": baseline, "gate": "each_slice(delta(f1_micro))>=0"}
    assert mlbatch.evaluate(rows | {"country": ["de", "fr"]}, **options).passed
    (gate,) = mlbatch.evaluate(rows | {"country": ["de", "de"]}, **options).gates
    assert (gate["passed"], gate["worst"]) == (False, [{"by": {"country": "fr"}, "value": None}])


@pytest.mark.parametrize(
    "gate", ["f1_macro>=0", "each_label(recall)>=0", "each_slice(f1_macro)>=0", "hamming_loss<=1", "f1_weighted>=0"]
)
def test_no_gate_passes_on_no_weight(gate):
    table = sets_of(("a", "a")) | {"w": [0], "k": [1]}
    assert not mlbatch.evaluate(table, weight="w", by="k", vocabulary=["a"], zero_division=1, gate=gate).passed

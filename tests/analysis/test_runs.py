"""Which conventions two runs must share, and gates on saved runs."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from sklearn.metrics import f1_score

import mlbatch
from mlbatch.pipeline import count_stage
from tests.support import cli, cli_json, refused, sets_of, stable, synthetic, write

COLUMNS = synthetic(2000)
TABLE = pa.table(COLUMNS).drop_columns("y_pred")
TRUTH, SCORES = np.array([np.isin(range(7), row) for row in COLUMNS["y_true"]]), np.array(COLUMNS["y_score"])
OPTIONS = {"metric": "f1_micro", "id": "id", "ci": True, "by": "country"}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One model with a poor threshold, and the same as logits with a good one for each label."""
    folder = tmp_path_factory.mktemp("runs")
    logits = TABLE.set_column(2, "y_score", [np.log(SCORES / (1 - SCORES)).tolist()])
    mlbatch.evaluate(TABLE, threshold=0.9, output=folder / "old", **OPTIONS)
    mlbatch.evaluate(logits, logits=True, thresholds=dict.fromkeys(range(7), 0.6), output=folder / "new", **OPTIONS)
    return folder


def test_models_with_their_own_thresholds_are_compared_and_gated(runs):
    gate = "each_slice(lower(delta(f1_micro)))>0"
    found = cli_json("compare", runs / "old", runs / "new", "--gate", gate, "--gate", "delta(f1_macro)>0")
    before, after = (f1_score(TRUTH, threshold <= SCORES, average="micro") for threshold in (0.9, 0.6))
    assert found["paired"] and found["metrics"]["f1_micro"]["delta"] == pytest.approx(after - before)
    assert [found["conventions"][side]["scale"] for side in ("baseline", "candidate")] == ["probabilities", "logits"]
    assert cli_json("report", runs / "new", "--baseline", runs / "old", "--gate", gate)["gates"] == found["gates"][:1]
    for format in ("table", "markdown", "html", "csv", "prometheus"):
        failed = cli("compare", runs / "new", runs / "old", "--gate", gate, "--format", format, code=3)
        assert "Gate failed" in failed.stderr and "each_slice" in failed.stdout
    text = " ".join(cli("compare", runs / "old", runs / "new").stdout.split())
    assert "score >= 0.9" in text and "sigmoid(logit) >= each label's threshold" in text


def test_a_baseline_may_decide_otherwise_and_both_are_shown(runs):
    result = mlbatch.evaluate(TABLE, top_k=2, baseline=runs / "old", gate="lower(delta(f1_micro))>0", **OPTIONS)
    text = " ".join(result.render().split())
    assert result.passed and "Predicted: each row's top 2" in text and "The baseline predicted: score >= 0.9" in text


def test_a_merge_needs_one_model(runs):
    assert "threshold (0.9 and 0.5)" in cli("merge", runs / "old", runs / "new", code=4).stderr
    undecided = mlbatch.evaluate(TABLE[:50], metric="map")
    assert "map" in mlbatch.merge(undecided, mlbatch.evaluate(TABLE[50:], threshold=0.2)).metrics


@pytest.mark.parametrize("options", [{"weight": "w"}, {"ignore_label": "3"}, {"zero_division": 1}])
def test_a_baseline_is_checked_before_the_input_is_opened(runs, options):
    refused(4, f"conventions: {next(iter(options))}", "no such input", baseline=runs / "old", **options)


def test_a_baseline_is_checked_against_the_plan_before_any_row_is_counted(runs, monkeypatch):
    monkeypatch.setattr(count_stage.CountStage, "count", lambda _: pytest.fail("rows were counted"))
    refused(4, "names and another has ids", sets_of(("a", "a")), baseline=runs / "old")
    refused(4, "none of this run's metrics", TABLE, metric="map", baseline=runs / "old")
    refused(
        2,
        "a baseline evaluated with -m f1_macro",
        TABLE,
        gate="each_slice(delta(f1_macro))>0",
        by="country",
        baseline=runs / "old",
    )


def test_report_exits_3_only_for_its_own_gates(tmp_path):
    cli("evaluate", write(tmp_path / "data", TABLE), "--gate", "f1_micro>1", "-o", tmp_path / "run", code=3)
    assert not cli_json("report", tmp_path / "run")["gates"][0]["passed"]
    assert [gate["gate"] for gate in cli_json("report", tmp_path / "run", "--gate", "mcc_macro>0")["gates"]] == [
        "mcc_macro>0"
    ]
    cli("report", tmp_path / "run", "--gate", "each_label(recall)>0.99", code=3)
    for gate, needs in (("lower(f1_micro)>0", "--ci"), ("delta(map)>0", "--baseline"), ("brier<1", "lacks the")):
        assert needs in cli("report", tmp_path / "run", "--gate", gate, code=2).stderr


def test_compare_takes_other_rows_only_when_told(runs, tmp_path):
    half = mlbatch.evaluate(TABLE[:1000], threshold=0.9, output=tmp_path, **OPTIONS)
    assert "--unpaired" in cli("compare", runs / "old", tmp_path, code=4).stderr
    found = cli_json("compare", runs / "old", tmp_path, "--unpaired")
    assert (found["paired"], found["baseline_rows"], found["rows"]) == (False, 2000, 1000)
    reaches = [np.diff(each.intervals["f1_micro"])[0] for each in (half, mlbatch.load(runs / "old"))]
    assert np.diff(found["metrics"]["f1_micro"]["interval"])[0] == pytest.approx(np.hypot(*reaches), rel=0.01)


@pytest.mark.parametrize("saved", [{}, {"zero_division": "skip"}, {"both_empty": 1}])
@pytest.mark.parametrize(
    "changed", [{"zero_division": 1}, {"both_empty": "skip"}, {"zero_division": 0, "both_empty": 0}]
)
def test_the_rules_for_0_over_0_can_be_changed_on_a_saved_run(tmp_path, saved, changed):
    columns, options = sets_of(("a", ""), ("", ""), ("ab", "a")) | {"k": [1, 1, 2]}, {"by": "k", "per_label": True}
    mlbatch.evaluate(columns, output=tmp_path / "run", gate="f1_macro>0", **options | saved)
    flags = [part for name, value in changed.items() for part in (f"--{name.replace('_', '-')}", value)]
    cli("report", tmp_path / "run", *flags, "-o", tmp_path / "changed")
    fresh = mlbatch.evaluate(columns, **options | saved | changed)
    assert stable(mlbatch.load(tmp_path / "changed")) | {"gates": []} == stable(fresh)
    assert cli_json("merge", tmp_path / "run", *flags)["metrics"] == fresh.metrics
    assert {each["delta"] for each in mlbatch.compare(tmp_path / "run", fresh, **changed).metrics.values()} == {0}


def test_intervals_over_slices_and_labels_hold_together(runs):
    """Each is the plain interval at the level 1 - 0.05 / n."""
    gates = ["each_slice(lower(f1_micro))>0", "each_label(lower(recall))>0"]
    of_slices, of_labels = mlbatch.evaluate(TABLE, gate=gates, **OPTIONS).gates
    assert (
        of_slices["value"] == mlbatch.evaluate(TABLE, ci_level=1 - 0.05 / 3, **OPTIONS).slices["f1_micro_lower"].min()
    )
    tests = [
        stats.binomtest(int((true & (scores >= 0.5)).sum()), int(true.sum())) for true, scores in zip(TRUTH.T, SCORES.T)
    ]
    assert of_labels["value"] == pytest.approx(min(test.proportion_ci(1 - 0.05 / 7, "wilson").low for test in tests))
    entry = mlbatch.compare(runs / "old", runs / "new").slices[0]
    alone = {"where": f"country = '{entry['by']['country']}'", "ci_level": 1 - 0.05 / 3} | OPTIONS
    pair = (mlbatch.evaluate(TABLE, threshold=threshold, **alone) for threshold in (0.9, 0.6))
    assert entry["interval"] == pytest.approx(mlbatch.compare(*pair).metrics["f1_micro"]["interval"])


def test_equal_models_are_seldom_called_different_in_any_of_many_slices():
    random, alarms = np.random.default_rng(5), 0
    for _ in range(20):
        truth = random.random((6000, 4)) < 0.4
        columns = {"y_true": pa.array(list(truth.astype(np.int8))), "k": np.arange(6000) % 40}
        pair = [
            mlbatch.evaluate(
                columns | {"y_score": pa.array(list(0.3 * truth + 0.7 * random.random(truth.shape)))},
                metric="f1_micro",
                by="k",
                ci=True,
            )
            for _ in range(2)
        ]
        gates = ["each_slice(upper(delta(f1_micro)))>=0", "each_slice(lower(delta(f1_micro)))<=0"]
        alarms += not mlbatch.compare(*pair, gate=gates).passed
    assert alarms <= 3  # About 17 if each interval stood alone.


@pytest.mark.parametrize("in_parts", [False, True])
def test_a_slice_is_compared_over_the_labels_that_it_has_in_either_run(request, in_parts):
    """Else the stray label would count against the better model alone, and reverse the verdict."""
    if in_parts:
        request.getfixturevalue("tiny_tasks")
    right = [("a", "a"), ("b", "b")] * 100
    poor, good = [("a", "b"), ("b", "a")] * 20 + right[40:], [("a", "az"), *right[1:]]
    runs = [
        mlbatch.evaluate(sets_of(*rows, *right) | {"k": [1] * 200 + [2] * 200}, metric="f1_macro", by="k", ci=True)
        for rows in (poor, good)
    ]
    (entry,) = mlbatch.compare(*runs).slices
    assert (entry["baseline"], entry["candidate"], entry["verdict"]) == (pytest.approx(1.6 / 3), 2 / 3, "better")
    assert not mlbatch.compare(*runs[::-1], gate="each_slice(delta(f1_macro))>=0").passed

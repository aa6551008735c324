"""Intervals, comparisons and gates."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import mlbatch
from mlbatch.analysis.distributions import t_quantile
from scripts.simulate_intervals import simulate
from tests.support import cli, cli_json, only, refused, sets_of, synthetic, write


def test_a_quick_cut_of_the_coverage_simulation():
    shares = {case: np.mean(list(each.values())) for case, each in simulate(30).items()}
    assert min(shares["Independent rows"], shares["Dependent rows, `--ci-unit`"]) > 0.88
    assert shares["Dependent rows, taken as independent"] < 0.88 and shares["Equal models called different"] < 0.12


@pytest.mark.parametrize("freedom", [1, 2, 3, 8, 62, 63])
def test_t_quantiles(freedom):
    for level in (0.5, 0.95, 0.999):
        assert t_quantile(level, freedom) == pytest.approx(stats.t.ppf((1 + level) / 2, freedom), rel=1e-10)


def test_wilson_intervals_never_have_zero_width():
    result = mlbatch.evaluate(sets_of(*[("a", "a")] * 40, *[("b", "b")] * 9, ("b", "")), ci=True)
    assert 0.9 < result.intervals["precision_micro"][0] < 0.94 and result.intervals["precision_micro"][1] == 1
    wilson = stats.binomtest(9, 10).proportion_ci(method="wilson")
    assert result.per_label["recall_lower", "recall_upper"].row(1) == pytest.approx((wilson.low, wilson.high))


def test_dependent_rows_widen_a_labels_interval():
    table = pa.table(synthetic(300)).take(np.repeat(range(300), 9))
    ways = ({"id": "none"}, {"ci_unit": "id"})
    alone, grouped = (mlbatch.evaluate(table, metric="chou", ci=True, **way).per_label for way in ways)
    ratios = (grouped["recall_upper"] - grouped["recall_lower"]) / (alone["recall_upper"] - alone["recall_lower"])
    assert ratios.min() > 2.3 and ratios.max() < 3.9


def test_no_interval_where_it_would_not_hold():
    few = mlbatch.evaluate(sets_of(("a", "a"), ("a", "b")), ci=True)
    assert set(few.intervals.values()) == {None} and "too few" in few.audit["no_interval"]["f1_micro"]
    rows = np.arange(3000)
    rare = mlbatch.evaluate({"y_true": rows % 1000, "y_pred": (rows + (rows % 7 < 2)) % 1000}, ci=True)
    assert rare.intervals["f1_macro"] is None and rare.intervals["f1_micro"] is not None
    assert any("f1_macro" in note and "handful" in note for note in rare.notes)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The candidate is the baseline, but for label 2 in France."""
    folder, columns = tmp_path_factory.mktemp("runs"), only(synthetic(3000), "id", "y_true", "y_pred", "country")
    worse = [
        [x for x in row if x != 2 or country != "fr"] for row, country in zip(columns["y_pred"], columns["country"])
    ]
    for name, table in (("old", pa.table(columns)), ("new", pa.table(columns | {"y_pred": worse})[::-1])):
        mlbatch.evaluate(write(folder / f"{name}-data", table), id="id", by="country", ci=True, output=folder / name)
    return folder


def test_compare_finds_where_the_change_is(runs):
    found = cli_json("compare", runs / "old", runs / "new")
    recall = found["metrics"]["recall_micro"]
    assert (
        recall["delta"] == recall["candidate"] - recall["baseline"]
        and recall["interval"][0] < recall["delta"] < recall["interval"][1] < 0
    )
    assert (found["paired"], recall["verdict"], found["metrics"]["hamming_loss"]["verdict"]) == (True, "worse", "worse")
    assert [entry["label"] for entry in found["labels"]] == [2] and [entry["by"] for entry in found["slices"]] == [
        {"country": "fr"}
    ]
    assert mlbatch.compare(runs / "new", runs / "old").metrics["hamming_loss"]["verdict"] == "better"
    assert {entry["verdict"] for entry in mlbatch.compare(runs / "old", runs / "old").metrics.values()} == {"unclear"}
    assert "| recall_micro |" in cli("compare", runs / "old", runs / "new", "--format", "markdown").stdout


def test_compare_needs_the_same_rows_and_shares_labels():
    def run(ids, *rows):
        return mlbatch.evaluate(sets_of(*rows) | {"id": ids}, id="id")

    baseline = run([1, 2], ("a", "b"), ("b", "b"))
    assert mlbatch.compare(baseline, run([2, 1], ("b", "b"), ("a", "z"))).metrics["hamming_loss"]["delta"] == 0
    for other in (run([2, 1], ("a", "b"), ("b", "b")), run([1, 3], ("a", "b"), ("b", "b"))):
        with pytest.raises(mlbatch.DataError, match="differ in their rows or truth"):
            mlbatch.compare(baseline, other)


GATES = {
    "f1_micro >= 0.5": True,
    "lower(aiming)>0.99": False,
    "upper(hamming_loss)<.5": True,
    "delta(f1_macro)>=-0.1": True,
    "upper(delta(recall_micro))>=0": False,
    "each_slice(recall_micro)>=0.8": False,
    "each_slice(lower(delta(recall_micro)))>=-0.5": True,
    "each_label(lower(recall))>=0.3": True,
    "each_label(delta(recall))>=-1e-2": False,
    "mcc_macro>0": True,
}


def test_gates_exit_3_with_every_output_written(runs, tmp_path):
    arguments = ("--id", "id", "--by", "country", "--ci", "--baseline", runs / "old", "-o", tmp_path)
    found = cli_json("evaluate", runs / "new-data", *arguments, *(f"--gate={gate}" for gate in GATES), code=3)
    assert {gate["gate"]: gate["passed"] for gate in found["gates"]} == GATES
    assert found["gates"][5]["worst"][0]["by"] == {"country": "fr"} and [
        each["label"] for each in found["gates"][8]["worst"]
    ] == [2]
    assert "4 of 10 failed" in (tmp_path / "report.html").read_text() and not mlbatch.load(tmp_path).passed


def test_a_baseline_on_other_rows_is_unpaired(runs):
    options = {"id": "id", "ci": True, "baseline": runs / "old", "gate": "lower(delta(f1_micro))>-0.1"}
    paired, unpaired = (mlbatch.evaluate(runs / "old-data", where=where, **options) for where in (None, "id > 0"))
    assert (
        paired.gates[0]["paired"]
        and not unpaired.gates[0]["paired"]
        and unpaired.gates[0]["value"] < 3 * paired.gates[0]["value"]
    )
    assert any("unpaired" in note for note in unpaired.notes)
    refused(4, "conventions", runs / "old-data", zero_division=1, **options)


def test_an_undefined_value_does_not_pass():
    assert not mlbatch.evaluate(sets_of(("a", "")), zero_division="skip", gate="precision_micro<=1").passed


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ("f1_macor>=0.5", "Did you mean"),
        ("f1_macro=0.5", "Cannot read"),
        ("f1_macro>=0,5", "Cannot read"),
        ("f1_macro", "Quote it"),
        ("delta(f1_macro>=0", "Cannot read"),
        ("delta(f1_macro)>=0", "--baseline"),
        ("lower(f1_macro)>=0", "--ci"),
        ("each_slice(f1_macro)>=0", "--by"),
        ("each_label(f1_macro)>=0", "each_label takes"),
    ],
)
def test_a_mistyped_gate_is_refused_before_any_data_is_read(gate, message):
    refused(2, message, "no such path", gate=gate)


def test_confusions_and_the_long_tail():
    columns = synthetic(200)
    pairs = Counter()
    for true, predicted, weight in zip(columns["y_true"], columns["y_pred"], columns["w"]):
        pairs.update({(a, b): weight for a in set(true) - set(predicted) for b in set(predicted) - set(true)})
    expected = sorted(((*pair, count) for pair, count in pairs.items()), key=lambda row: (-row[2], row))[:7]
    assert mlbatch.evaluate(columns, confusions=7, weight="w").confusions.rows() == expected
    tail = mlbatch.evaluate(sets_of(*[("a", "a")] * 12, *[("b", "a")] * 7, ("c", "d"))).long_tail
    assert [(band["band"], band["labels"], band["recall_micro"]) for band in tail["bands"]] == [
        ("head", 1, 1),
        ("torso", 1, 0),
        ("tail", 2, 0),
    ]
    assert (tail["never_predicted"]["labels"], tail["never_right"]["labels"]) == (["b", "c"], ["d"])

"""Which changes are named, and which raise an alert."""

import numpy as np
import pyarrow as pa
import pytest

import mlbatch
from scripts.simulate_alerts import FALL_DAY, World, nightly_alerts, trend_of


def days_at(levels, rows=3000, seed=0):
    """Each row is right with its day's chance. `rows` may differ by day."""
    random = np.random.default_rng(seed)
    day = np.repeat(np.arange(len(levels)), rows)
    truth = random.integers(0, 4, len(day))
    is_right = random.random(len(day)) < np.array(levels)[day]
    return {"day": day, "y_true": truth, "y_pred": np.where(is_right, truth, (truth + 1) % 4)}


def found_in(columns, alert="exact_match", **options):
    trend = mlbatch.trend(columns, time="day", alert=alert, **options)
    changes = sorted((int(each["since"]), each["verdict"], each["stands"]) for each in trend.changes)
    assert trend.passed == all(verdict != "worse" or not stands for _, verdict, stands in changes)
    return changes


GOOD, BAD = [0.8], [0.68]
SHAPES = {
    "steady": (GOOD * 20, []),
    "a fall": (GOOD * 12 + BAD * 8, [(12, "worse", True)]),
    "a fall last night": (GOOD * 12 + BAD, [(12, "worse", True)]),
    "two periods": (GOOD + BAD, [(1, "worse", True)]),
    "a rise": (BAD * 12 + GOOD * 8, [(12, "better", True)]),
    "one bad day": (GOOD * 10 + [0.1] + GOOD * 9, []),
    "one bad day, the night before last": (GOOD * 10 + [0.1] + GOOD, []),
    "one bad day, and later a fall": (GOOD * 6 + [0.3] + GOOD * 8 + BAD * 5, [(15, "worse", True)]),
    "a fall and its recovery": (GOOD * 12 + BAD * 3 + GOOD * 12, [(12, "worse", False), (15, "better", False)]),
    "half a recovery": (GOOD * 8 + [0.5] * 4 + BAD * 6, [(8, "worse", True), (12, "better", False)]),
    "two good days": (BAD * 12 + GOOD * 2 + BAD * 6, [(12, "better", False), (14, "worse", False)]),
    "a better model, rolled back": (BAD * 4 + GOOD * 12 + BAD * 3, [(4, "better", False), (16, "worse", True)]),
    "a fall at noon": (GOOD * 10 + [0.65] + [0.5] * 6, [(10, "worse", True)]),
    "stairs": (
        GOOD * 3 + BAD * 3 + [0.5] * 2 + [0.3] * 2,
        [(3, "worse", True), (6, "worse", True), (8, "worse", True)],
    ),
    "an outage": (GOOD * 5 + [0] * 2, [(5, "worse", True)]),
    "perfect until now": ([1] * 5 + [0.9] * 2, [(5, "worse", True)]),
    "perfect, and then nothing": ([1] * 10 + [0] * 5, [(10, "worse", True)]),
    "one day of nothing": ([1] * 5 + [0] + [1] * 5, []),
    "broken and erratic": (GOOD * 10 + [0.3, 0.6, 0.1, 0.5, 0.2, 0.65, 0.4] * 3, [(10, "worse", True)]),
    "a long good spell": ([0.5] * 14 + GOOD * 10 + BAD * 4, [(14, "better", True), (24, "worse", True)]),
    "an old outage, and a new fall": (
        GOOD * 8 + [0.4] * 3 + GOOD * 9 + BAD * 4,
        [(8, "worse", False), (11, "better", False), (20, "worse", True)],
    ),
    "weekends": ((GOOD * 5 + BAD * 2) * 4, []),
    "weekends, and then a fall": ((GOOD * 5 + [0.75] * 2) * 4 + [0.5] * 3, [(28, "worse", True)]),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_shapes(shape):
    levels, expected = SHAPES[shape]
    assert found_in(days_at(levels)) == expected


def test_a_slow_slide_is_an_alert():
    changes = found_in(days_at(np.linspace(0.8, 0.7, 30)))
    assert changes and {verdict for _, verdict, _ in changes} == {"worse"}


def test_a_change_holds_the_levels_and_an_interval_whatever_the_window():
    columns = days_at(GOOD * 12 + BAD * 8)
    is_right, is_after = columns["y_true"] == columns["y_pred"], columns["day"] >= 12
    for window in (1, 7):
        (change,) = mlbatch.trend(columns, time="day", window=window).changes
        assert (change["metric"], change["by"], change["since"]) == ("f1_micro", {}, "12")
        assert [change["before"], change["after"]] == pytest.approx(
            [is_right[~is_after].mean(), is_right[is_after].mean()]
        )
        assert -0.15 < change["interval"][0] < -0.12 < change["interval"][1] < -0.09


def test_lower_may_be_better_and_a_metric_may_have_no_bound():
    columns = days_at(GOOD * 6 + BAD * 4)
    scores = np.eye(4)[columns.pop("y_pred")] * 0.8 + 0.1
    columns["y_score"] = pa.FixedSizeListArray.from_arrays(scores.reshape(-1), 4)
    for metric in ("hamming_loss", "log_loss", "coverage_error", "roc_auc_macro", "mcc_macro"):
        assert found_in(columns, metric) == [(6, "worse", True)], metric


def test_min_change_and_false_alarms_are_heeded():
    columns = days_at(GOOD * 10 + [0.77] * 10)
    assert found_in(columns) and not found_in(columns, min_change=0.05)
    faint = days_at(GOOD * 10 + [0.781] * 10)
    assert found_in(faint, false_alarms=0.5) and not found_in(faint, false_alarms=1e-9)


def test_rows_that_depend_on_each_other():
    columns = {name: np.repeat(column, 40) for name, column in days_at(GOOD * 2, rows=100, seed=3).items()}
    columns["user"] = np.repeat(np.arange(200), 40)
    assert found_in(columns) and not found_in(columns, ci_unit="user")


@pytest.mark.parametrize("declared", [{}, {"num_labels": 2000}])
def test_fewer_labelled_rows_are_no_change_in_an_average_over_rare_labels(declared):
    def days(rows, levels):
        random = np.random.default_rng(1)
        day = np.repeat(np.arange(len(rows)), rows)
        truth, other = np.minimum(random.zipf(1.3, (2, len(day))), 2000) - 1
        return {
            "day": day,
            "y_true": truth,
            "y_pred": np.where(random.random(len(day)) < np.array(levels)[day], truth, other),
        }

    for last in (15_000, 5000, 500, 30):
        assert not found_in(days([20_000] * 9 + [last], GOOD * 10), "f1_macro", **declared), last
    assert found_in(days([20_000] * 9 + [19_000], GOOD * 8 + [0.6] * 2), "f1_macro", **declared) == [(8, "worse", True)]
    for rows in ([2000] * 6 + [300] * 4, [300] * 6 + [2000] * 4):
        assert found_in(days(rows, GOOD * 6 + [0.02] * 4), "f1_macro", **declared) == [(6, "worse", True)]


@pytest.mark.parametrize("days", [range(5, 42), range(31)])
def test_a_part_of_a_week_is_not_held_against_whole_ones(days):
    columns = days_at([0.85 if day % 7 >= 5 else 0.7 for day in days])
    trend = mlbatch.trend(
        columns | {"day": np.datetime64("2027-01-04") + columns["day"] + days[0]}, time="day", every="week"
    )
    assert not trend.changes and "only a part of a week" in trend.notes[0]


def test_a_slice_that_is_gone_raises_no_alert_for_ever():
    columns = days_at(GOOD * 20, rows=30_000)
    columns["site"] = (np.arange(len(columns["day"])) % 50 == 0) & (columns["day"] < 12)
    columns["y_pred"][columns["site"] & (columns["day"] >= 8) & (columns["y_true"] == 0)] = 1
    assert found_in(columns, by="site", where="day < 18") == [(8, "worse", True)]
    assert found_in(columns, by="site") == [(8, "worse", False)]


def test_too_few_rows_are_said_to_be_unwatched():
    columns = days_at(GOOD * 5, rows=100) | {"site": np.arange(500) % 100 // 97}
    assert "not watched in 1 slice," in mlbatch.trend(columns, time="day", by="site").notes[0]
    assert "cannot be compared yet" in mlbatch.trend(days_at(GOOD), time="day").notes[0]


def test_a_quick_cut_of_the_simulation():
    for seed in range(4):
        assert not any(nightly_alerts(trend_of(World().month(seed))))
        nights = nightly_alerts(trend_of(World(fall=0.1).month(seed)))
        assert not any(nights[:FALL_DAY]) and [by for by, _ in nights[FALL_DAY + 2]] == [{"site": 0}]

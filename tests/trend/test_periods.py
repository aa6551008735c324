"""A period, or a window of them, has the figures of a run on its rows alone."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import mlbatch
from mlbatch.analysis.trend import grid
from tests.nightly import BY_DAY, day_name, day_of, put, write_days
from tests.support import cli, cli_json, sets_of, stable, write


def run_on(rows, days, **options):
    chosen = rows.filter(pc.field("day").isin([day_name(number) for number in days]))
    return mlbatch.evaluate(chosen, id=["day", "id"], **options) if len(chosen) else None


@pytest.mark.parametrize("window", [1, 3, 50])
@pytest.mark.parametrize("in_parts", [False, True])
def test_each_window_is_a_run_on_its_rows(tmp_path, request, monkeypatch, window, in_parts):
    inputs, every, labelled = write_days(tmp_path, [0, 1, 0.5, 0, 0, 0, 0.8, 0])
    options = {"metric": "f1_macro,jaccard_samples,ndcg@2,brier", "by": "country", "ci": True}
    runs = [run_on(labelled, range(max(end - window + 1, 0), end + 1), **options) for end in range(8)]
    if in_parts:
        request.getfixturevalue("tiny_tasks")
        monkeypatch.setattr(grid, "_COUNTERS_AT_ONCE", 2000)
    found = mlbatch.trend(*inputs, time="day", window=window, **BY_DAY, **options).to_dict()
    assert [period["period"] for period in found["periods"]] == list(map(day_name, range(8)))
    for end, (period, run) in enumerate(zip(found["periods"], runs)):
        slices = [each for each in found["slices"] if each["period"] == period["period"]]
        if run is None:
            assert {
                (each["rows"], each["labelled_share"], *each["metrics"].values()) for each in (period, *slices)
            } == {(0, 0, None, None, None, None)}
            continue
        figures = ("rows", "metrics", "intervals")
        assert [period[key] for key in figures] == [run.to_dict()[key] for key in figures]
        assert period["labelled_share"] == run.rows / (len(every) / 8 * min(window, end + 1))
        assert [[each[key] for key in ("by", *figures)] for each in slices] == [
            [each[key] for key in ("by", *figures)] for each in run.to_dict()["slices"]
        ]


def test_without_ci_only_some_metrics_have_intervals_and_no_figure_changes(tmp_path):
    inputs, _, _ = write_days(tmp_path, [1, 0.5, 1])
    options = BY_DAY | {"time": "day", "by": "country", "window": 2}
    every, cheap = (mlbatch.trend(*inputs, ci=ci, **options) for ci in (True, False))
    assert cheap.slices.equals(every.slices[cheap.slices.columns]) and "f1_micro_lower" in cheap.periods.columns
    assert "f1_macro_lower" not in cheap.periods.columns and "roc_auc_macro" not in every.periods.columns
    assert "f1_macro_lower" in mlbatch.trend(*inputs, alert="f1_macro", **options).periods.columns


def test_through_the_cache_and_on_a_cluster(tmp_path, client):
    inputs, _, _ = write_days(tmp_path, [1, 0.5, 0])
    options = BY_DAY | {"time": "day", "by": "country", "window": 2, "alert": "exact_match"}
    mlbatch.trend(*inputs, cache=tmp_path / "cache", **options | {"alert": "f1_micro"})
    mlbatch.trend(*inputs, cache=tmp_path / "cache", **options)
    put(tmp_path, "labels", 2, day_of(2))
    cached = mlbatch.trend(*inputs, cache=tmp_path / "cache", scheduler=client, **options)
    assert stable(cached) == stable(mlbatch.trend(*inputs, **options))
    assert (cached.run.provenance["files_read"], cached.run.provenance["files_reused"]) == (2, 4)


def test_curves_are_for_single_periods(tmp_path):
    inputs, _, labelled = write_days(tmp_path, [1, 0.5])
    trend = mlbatch.trend(*inputs, time="day", metric="roc_auc_macro", **BY_DAY)
    assert trend.periods["roc_auc_macro"][1] == run_on(labelled, [1]).metrics["roc_auc_macro"]
    with pytest.raises(mlbatch.UsageError, match="needs all the scores"):
        mlbatch.trend(*inputs, time="day", alert="roc_auc_macro", window=2, **BY_DAY)
    assert "roc_auc_macro" not in mlbatch.trend(*inputs, time="day", metric="all", window=2, **BY_DAY).periods.columns


# A Sunday that ends a month, two times on the Monday, and the Wednesday.
MOMENTS = [
    datetime(2027, 1, 31, 23, 59, 59),
    datetime(2027, 2, 1),
    datetime(2027, 2, 1, 1, 30),
    datetime(2027, 2, 3, 12),
]
ROWS = sets_of(("a", "a"), ("a", "b"), ("b", "b"), ("a", "a"))
BY_DAYS = [("2027-01-31", 1), ("2027-02-01", 2), ("2027-02-02", 0), ("2027-02-03", 1)]
IN_UTC = [moment.replace(tzinfo=UTC) for moment in MOMENTS]
SECONDS = [int(moment.timestamp()) for moment in IN_UTC]


def spelt(pattern, zone=UTC):
    return [moment.astimezone(zone).strftime(pattern) for moment in IN_UTC]


TIMES = {
    **{unit: pa.array(MOMENTS, pa.timestamp(unit)) for unit in ("s", "ms", "us", "ns")},
    "zoned": pa.array(IN_UTC, pa.timestamp("us", "Asia/Kolkata")),
    "coded": pa.array(IN_UTC, pa.timestamp("us", "America/Denver")).dictionary_encode(),
    "ISO": spelt("%Y-%m-%dT%H:%M:%S.%fZ"),
    "an offset": [moment.astimezone(ZoneInfo("Asia/Kolkata")).isoformat() for moment in IN_UTC],
    "a spaced offset": spelt("%Y-%m-%d %H:%M:%S %z", ZoneInfo("America/Denver")),
    "BigQuery": spelt("%Y-%m-%d %H:%M:%S UTC"),
    "slashes": spelt("%Y/%m/%d %H:%M"),
    "an hour's key": spelt("%Y-%m-%d-%H"),
    "a compact hour": list(map(int, spelt("%Y%m%d%H"))),
    "compact": spelt("%Y%m%dT%H%M%SZ"),
    "Unix seconds": SECONDS,
    "Unix fractions": [second + 0.75 for second in SECONDS],
    "Unix milliseconds as text": [str(second * 1000) for second in SECONDS],
    "Unix nanoseconds": [second * 10**9 for second in SECONDS],
}
DATES = {
    "dates": [moment.date() for moment in MOMENTS],
    "text": spelt(" %Y-%m-%d"),
    "integers": list(map(int, spelt("%Y%m%d"))),
    "a date's offset": spelt("%Y-%m-%d+02:00"),
    "no zeros": [f"{moment.year}-{moment.month}-{moment.day}" for moment in MOMENTS],
}


def periods_of(times, **options):
    return mlbatch.trend(ROWS | {"t": times}, time="t", **options).periods["period", "rows"].rows()


@pytest.mark.parametrize("name", TIMES | DATES)
def test_every_spelling_of_a_time(name):
    times = (TIMES | DATES)[name]
    assert periods_of(times) == BY_DAYS
    assert periods_of(times, every="week") == [("2027-01-25", 1), ("2027-02-01", 3)]
    assert periods_of(times, every="month") == [("2027-01", 1), ("2027-02", 3)]
    if name in TIMES:
        hours = periods_of(times, every="hour")
        assert hours[:3] == [("2027-01-31T23:00", 1), ("2027-02-01T00:00", 1), ("2027-02-01T01:00", 1)]
        assert (len(hours), hours[-1]) == (62, ("2027-02-03T12:00", 1))


def test_folder_keys_and_text_files(tmp_path):
    for row, moment in enumerate(MOMENTS):
        folder = tmp_path / f"keys/year={moment.year}/month={moment.month}/day={moment.day:02}/part={row}"
        write(folder, pa.table(ROWS)[row : row + 1])
    assert mlbatch.trend(tmp_path / "keys", time="year,month,day").periods["period", "rows"].rows() == BY_DAYS
    assert mlbatch.trend(tmp_path / "keys", time="year,month").periods["period"].to_list() == ["2027-01", "2027-02"]
    assert "year,month,day,hour" in cli("trend", tmp_path / "keys", "--time", "year,day,month", code=2).stderr
    (tmp_path / "a.csv").write_text("At,y_true,y_pred\n" + "".join(f"{moment},a,a\n" for moment in MOMENTS))
    found = cli_json("trend", tmp_path / "a.csv", "--time", "at")["periods"]
    assert [(period["period"], period["rows"]) for period in found] == BY_DAYS


def test_numbered_periods_are_in_the_order_of_their_numbers():
    assert periods_of([2000, 9, 10, 9]) == [("9", 2), ("10", 1), ("2000", 1)]


@pytest.mark.parametrize(
    ("times", "options", "problem"),
    [
        (["2027-02-01", "01/02/2027", "2027-02-01", "2027-02-01"], {}, "row 2: cannot read '01/02/2027' as a time"),
        (["2027-02-30"] * 4, {}, "cannot read '2027-02-30'"),
        ([*MOMENTS[:3], None], {}, "row 4: found no time"),
        ([1.5] * 4, {}, "cannot read '1.5'"),
        ([True] * 4, {}, "cannot read 'true'"),
        ([timedelta(1)] * 4, {}, "cannot read"),
        ([[1]] * 4, {}, "one time for each row"),
        ([1, 2, 3, 4], {"every": "week"}, "does not say which week"),
        (["2027-01"] * 4, {"every": "day"}, "does not say which day"),
        (["2027-01", "2027-01-02"] * 2, {}, "not periods of one kind"),
        ([date(1970, 1, 1), date(2027, 1, 1)] * 2, {}, "from 1970-01-01 to 2027-01-01, which is over 20,000 days"),
    ],
)
def test_what_is_no_time_is_refused(times, options, problem):
    with pytest.raises(mlbatch.DataError, match=problem):
        periods_of(times, **options)


def test_a_filter_is_a_way_past_bad_times():
    assert periods_of(
        pa.array(["soon", None, "2027-01-01", "2027-01-01"]).dictionary_encode(), where="t <> 'soon'"
    ) == [("2027-01-01", 2)]


def test_the_time_is_the_predictions_and_not_when_the_label_came():
    predictions = {"id": range(4), "y_pred": ROWS["y_pred"], "t": MOMENTS}
    labels = {"id": [2, 0, 9], "y_true": ROWS["y_true"][:3], "t": [datetime(2027, 3, 1)] * 3}
    options = {"time": "t", "missing_truth": "skip"}
    periods = mlbatch.trend(predictions, labels, missing_pred="skip", **options).periods
    assert periods["rows", "labelled_share"].rows() == [(1, 1), (1, 0.5), (0, None), (0, 0)]
    with pytest.raises(mlbatch.DataError, match="Some rows have no time"):
        mlbatch.trend(predictions, labels, missing_pred="empty", **options)


def test_options_that_do_not_fit(tmp_path):
    data = write(tmp_path / "data", ROWS | {"t": MOMENTS})
    assert "Give --time" in cli("trend", data, code=2).stderr
    assert "no column 'when'" in cli("trend", data, "--time", "when", code=2).stderr
    cli("trend", data, "--time", "t", "--alert", "f1_mikro", code=2)
    # An alert or a gate that a config holds is never passed over in silence.
    assert "Use trend" in cli("evaluate", data, env={"MLBATCH_ALERT": "f1_micro"}, code=2).stderr
    assert "Use evaluate" in cli("trend", data, "--time", "t", env={"MLBATCH_GATE": "rows>1"}, code=2).stderr
    cli("evaluate", data, "-o", tmp_path / "run")
    assert "not a trend's" in cli("trend", data, "--time", "t", "-o", tmp_path / "run", code=2).stderr

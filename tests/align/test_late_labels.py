"""Tables that are partitioned by a part of the id, and labels for only some of the rows."""

from collections import Counter

import pyarrow as pa
import pytest

import mlbatch
from mlbatch.align import shards
from mlbatch.pipeline import count_stage, joining
from tests.nightly import BY_DAY, day_name, day_of, put, some_of, write_days
from tests.support import cli, refused, sets_of, stable, write

FIGURES = ("rows", "metrics", "intervals", "per_label")
SETS = {"score": "none"}


WAYS = ["all at once", "a task for each day", "stages for each day"]


@pytest.fixture(params=[*WAYS, "tiny tasks"])
def any_way(request, monkeypatch):
    if request.param != "all at once":
        monkeypatch.setattr(count_stage, "_SMALLEST_GROUP", 0)
    if request.param == "stages for each day":
        monkeypatch.setattr(count_stage, "_LARGEST_IN_ONE_TASK", 0)
    if request.param == "tiny tasks":
        request.getfixturevalue("tiny_tasks")


def shares_by(columns, every, labelled):
    predicted, known = (Counter(zip(*(table[name].to_pylist() for name in columns))) for table in (every, labelled))
    return {key: known[key] / predicted[key] for key in known}


def shares_in(result, columns):
    entries = [entry for entry in result.to_dict()["slices"] if list(entry["by"]) == columns]
    return {tuple(entry["by"].values()): entry["labelled_share"] for entry in entries}


@pytest.mark.parametrize("key", [["day", "id"], ["id", "day"]])
def test_the_bits_of_one_table_of_the_labelled_rows(tmp_path, any_way, key):
    inputs, every, labelled = write_days(tmp_path, [1, 0.5, 0.1, 0, 0.3])
    options = {"id": key, "by": ["country", "day,country"], "ci": True, "per_label": True}
    result, expected = mlbatch.evaluate(*inputs, missing_truth="skip", **options), mlbatch.evaluate(labelled, **options)
    assert [result.to_dict()[name] for name in FIGURES] == [expected.to_dict()[name] for name in FIGURES]
    assert result.slices.drop("labelled_share").equals(expected.slices.drop("labelled_share"))
    assert mlbatch.compare(result, mlbatch.evaluate(labelled, missing_truth="skip", **options)).paired
    assert result.audit["missing_truth"] == len(every) - len(labelled)
    for columns in (["country"], ["day", "country"]):
        assert shares_in(result, columns) == shares_by(columns, every, labelled)
    assert any("No labels yet" in note and day_name(3) in note for note in result.notes)


@pytest.mark.parametrize("any_way", WAYS, indirect=True)
def test_on_a_cluster(tmp_path, client, any_way):
    inputs, _, _ = write_days(tmp_path, [0.5, 0, 0.2, 1])
    options = BY_DAY | {"by": "country", "ci": True}
    assert stable(mlbatch.evaluate(*inputs, scheduler=client, **options)) == stable(
        mlbatch.evaluate(*inputs, **options)
    )


def test_a_day_that_one_table_lacks(tmp_path, any_way):
    inputs, _, _ = write_days(tmp_path, [1, 0], rows=10)
    put(tmp_path, "labels", 2, day_of(2, 4))
    key = {"id": ["day", "id"]}
    refused(4, rf"4 ids with no prediction, such as {day_name(2)}, 0;.*\n10 ids with no labels", *inputs, **key)
    result = mlbatch.evaluate(*inputs, missing_pred="empty", missing_truth="empty", by="day", **key, **SETS)
    assert result.slices["day", "rows", "labelled_share"].rows() == [
        (day_name(0), 10, 1.0),
        (day_name(1), 10, 0.0),
        (day_name(2), 4, None),
    ]
    assert result.audit["labelled_share"] == 0.5


def test_a_day_in_the_same_order_is_an_id_in_common(tmp_path, any_way):
    for side, days in (("predictions", (0, 1)), ("labels", (0, 2))):
        for number in days:
            put(tmp_path, side, number, day_of(number, 10))
    inputs = (tmp_path / "predictions", tmp_path / "labels")
    assert mlbatch.evaluate(*inputs, missing_pred="skip", **BY_DAY).rows == 10
    (tmp_path / f"labels/day={day_name(0)}").rename(tmp_path / "labels/day=27.12.2026")
    refused(4, "no id in common", *inputs, missing_pred="skip", **BY_DAY)


def test_a_model_that_lacks_a_whole_day_is_missing_it(tmp_path, any_way):
    for number, models in enumerate(["ab", "b"]):
        put(tmp_path, "labels", number, day_of(number, 10))
        for model in models:
            write(
                tmp_path / f"predictions/day={day_name(number)}/model={model}",
                day_of(number, 10).select(["id", "y_pred"]),
            )
    inputs = (tmp_path / "predictions", tmp_path / "labels")
    assert mlbatch.evaluate(*inputs, where="model = 'b'", **BY_DAY).rows == 20
    refused(4, "10 ids with no prediction", *inputs, where="model = 'a'", **BY_DAY)


@pytest.mark.parametrize("order", ["rising", "shuffled", "text"])
@pytest.mark.parametrize("is_partitioned", [False, True])
def test_unlabelled_predictions_are_not_spilt(tmp_path, monkeypatch, order, is_partitioned):
    rows = day_of(0, 4000)
    rows = rows if order == "rising" else some_of(rows, 1)
    rows = rows.set_column(0, "id", pa.array([f"row {n}" for n in rows["id"].to_pylist()])) if order == "text" else rows
    put(tmp_path, "predictions", 0, rows)
    put(tmp_path, "labels", 0, some_of(rows, 0.05))
    moved, original = [], shards._ordered
    monkeypatch.setattr(shards, "_ordered", lambda batch, count: moved.append(batch.rows) or original(batch, count))
    key = ["day", "id"] if is_partitioned else "id"
    result = mlbatch.evaluate(tmp_path / "predictions", tmp_path / "labels", id=key, missing_truth="skip")
    assert (result.rows, result.audit["missing_truth"]) == (200, 3800) and sum(moved) <= 400 + 10


@pytest.mark.parametrize("is_rising", [False, True])
def test_a_repeat_among_the_unlabelled_is_still_found(tmp_path, any_way, is_rising):
    rows = day_of(0, 50) if is_rising else some_of(day_of(0, 50), 1)
    put(tmp_path, "predictions", 0, rows)
    put(tmp_path, "predictions", 0, rows[40:43], name="part-1")
    put(tmp_path, "labels", 0, rows[:10])
    inputs = (tmp_path / "predictions", tmp_path / "labels")
    refused(4, "3 repeated ids", *inputs, **BY_DAY)
    result = mlbatch.evaluate(*inputs, duplicates="first", by="day", **BY_DAY)
    assert (result.audit["missing_truth"], result.slices["labelled_share"][0]) == (40, 0.2)


def test_a_sieve_that_is_far_too_small_changes_nothing(tmp_path, monkeypatch):
    inputs, _, _ = write_days(tmp_path, [0.2, 0.1], rows=150)
    expected = stable(mlbatch.evaluate(*inputs, by="country", **BY_DAY))
    monkeypatch.setattr(joining, "sieve_words", lambda *_: 2)
    assert stable(mlbatch.evaluate(*inputs, by="country", **BY_DAY)) == expected


ROWS = sets_of(("a", "a"), ("a", "b"), ("b", "b"), ("b", "a"), ("a", "a")) | {"id": range(5), "site": list("xxxyz")}
WITH_NULLS = pa.table(ROWS | {"y_true": [["a"], None, None, ["b"], None]})


@pytest.mark.parametrize("nulls", ["skip", "empty"])
@pytest.mark.parametrize("layout", ["one table", "same order", "other order"])
def test_null_labels_are_unlabelled(layout, nulls):
    labels = WITH_NULLS.select(["id", "y_true"])[:: -1 if layout == "other order" else 1]
    inputs = [WITH_NULLS] if layout == "one table" else [WITH_NULLS.drop_columns("y_true"), labels]
    result = mlbatch.evaluate(*inputs, nulls=nulls, by="site")
    assert shares_in(result, ["site"]) == {("x",): 1 / 3, ("y",): 1} | ({("z",): 0} if nulls == "empty" else {})


def test_a_null_label_with_no_prediction_lowers_no_share():
    predictions, labels = WITH_NULLS.select(["id", "y_pred"]).take([0, 3]), WITH_NULLS.select(["id", "y_true"])
    assert mlbatch.evaluate(predictions, labels, nulls="skip").audit["labelled_share"] == 1


@pytest.mark.parametrize(("own", "share"), [("xxxyz", 2 / 3), ("XXXYZ", None), (None, None)])
def test_the_share_is_unknown_unless_the_predictions_name_the_same_slices(own, share):
    predictions = pa.table(ROWS).select(["id", "y_pred"])
    predictions = predictions if own is None else predictions.append_column("Site", pa.array(list(own)))
    result = mlbatch.evaluate(predictions, pa.table(ROWS).drop_columns("y_pred")[:2], missing_truth="skip", by="site")
    assert shares_in(result, ["site"]) == {("x",): share}


def test_shares_are_saved_merged_gated_and_shown(tmp_path):
    inputs, every, labelled = write_days(tmp_path, [0.04, 0.5], rows=50)
    for number in (0, 1):
        options = BY_DAY | SETS | {"by": "country", "output": tmp_path / f"run{number}"}
        mlbatch.evaluate(*inputs, where=f"day = '{day_name(number)}'", **options)
    merged = mlbatch.merge(tmp_path / "run0", tmp_path / "run1")
    assert shares_in(merged, ["country"]) == shares_by(["country"], every, labelled)
    (gate,) = mlbatch.load(tmp_path / "run0", gate="each_slice(labelled_share)>0").gates
    assert (gate["passed"], gate["value"]) == (False, 0)
    assert "labelled" in cli("report", tmp_path / "run1").stdout
    assert 'metric="labelled_share",slice="country=de"' in merged.render("prometheus")

"""Two tables give the same bits as the one joined table, and the audit is exact."""

import os
import stat
import uuid

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlbatch
from mlbatch.align import repeats, shards
from mlbatch.pipeline import in_place, joining
from tests.support import cli, named, only, refused, sets_of, stable, synthetic, write

DATA = synthetic(80, labels=5, levels=10)
OPTIONS = {"metric": "all", "by": ["country", "country,part"], "weight": "w", "per_label": True}
IDS = {
    "integers": lambda side, n: {"id": pa.array([n * 7 - 50 for n in n], (pa.int32(), pa.int64())[side])},
    "number and text": lambda side, n: {"id": [str(n) if side else n for n in n]},
    "double and unsigned": lambda side, n: {"id": pa.array(n, (pa.float64(), pa.uint64())[side])},
    "huge": lambda side, n: {"id": pa.array([2**63 + n for n in n], pa.uint64())},
    "uuid and text": lambda side, n: {
        "id": [str(uuid.UUID(int=n << 90)).upper() for n in n]
        if side
        else pa.array([uuid.UUID(int=n << 90).bytes for n in n], pa.uuid())
    },
    "compound": lambda side, n: {"id": [n // 9 for n in n], ("a", "b")[side]: [f"k{n % 9}" for n in n]},
}


def two_tables(kind="integers"):
    predictions = only(DATA, "y_pred", "y_score") | {"part": [n % 2 for n in DATA["id"]], "w": [99] * 80}
    return pa.table(predictions | IDS[kind](0, DATA["id"])), pa.table(
        only(DATA, "y_true", "country", "w") | IDS[kind](1, DATA["id"])
    )


@pytest.fixture(scope="module")
def joined():
    return stable(mlbatch.evaluate(DATA | {"part": [n % 2 for n in DATA["id"]]}, **OPTIONS))


@settings(max_examples=18)
@given(st.sampled_from(list(IDS)), st.integers(0, 1000), st.booleans())
def test_any_two_tables_shuffled_and_split(tiny_tasks, tmp_path_factory, joined, kind, seed, same_order):
    random = np.random.default_rng(seed)
    orders = [random.permutation(80)] * 2 if same_order else [random.permutation(80) for _ in "ab"]
    folders = [
        write(
            tmp_path_factory.mktemp("side"),
            table.take(order),
            random.integers(0, 80, random.integers(5)),
            int(random.integers(3, 80)),
        )
        for table, order in zip(two_tables(kind), orders)
    ]
    assert stable(mlbatch.evaluate(*folders, id=["id", "a=b"] if kind == "compound" else None, **OPTIONS)) == joined


def test_by_position_with_files_in_natural_order(tiny_tasks, tmp_path, joined):
    predictions, labels = two_tables()
    folders = write(tmp_path / "p", predictions, range(5, 80, 5)), write(tmp_path / "t", labels, [33], 7)
    assert stable(mlbatch.evaluate(*folders, by_position=True, **OPTIONS)) == joined
    refused(4, "80 rows and the labels 79", predictions, labels[1:], by_position=True)
    refused(2, "--id COL.*--by-position", predictions.drop_columns("id"), labels)
    expected = mlbatch.evaluate(DATA, where="country = 'de' AND id % 2 = 1").metrics
    assert mlbatch.evaluate(*folders, by_position=True, where="country = 'de' AND part = 1").metrics == expected


def test_tables_in_the_same_order_move_nothing(tiny_tasks, tmp_path, monkeypatch):
    spilt, original = [], shards.write_spill
    monkeypatch.setattr(shards, "write_spill", lambda folder, arrays: spilt.extend(arrays) or original(folder, arrays))
    predictions, labels = two_tables()
    mlbatch.evaluate(write(tmp_path / "p", predictions, [30]), write(tmp_path / "t", labels, [50]), metric="chou")
    assert not spilt
    mlbatch.evaluate(predictions[::-1], labels[::-1], metric="chou")
    assert not spilt


def test_long_tables_spread_over_files(tiny_tasks, tmp_path):
    cells = [(row, label) for row in range(80) for label in range(5)]
    long = pa.table(
        {
            "id": [row for row, _ in cells],
            "label": [f"L{label:03}" for _, label in cells],
            "score": [DATA["y_score"][row][label] for row, label in cells],
            "relevant": [int(label in DATA["y_true"][row]) for row, label in cells],
            "country": [DATA["country"][row] for row, _ in cells],
        }
    ).take(np.random.default_rng(0).permutation(400))
    options = {"metric": "all", "by": "country"}
    expected = stable(mlbatch.evaluate(DATA, pred="none", **options))
    scores = write(tmp_path / "p", long.select(["id", "label", "score"]), [100, 250])
    truth = write(tmp_path / "t", long.drop_columns("score")[::-1], [30, 300])
    assert stable(mlbatch.evaluate(scores, truth, relevance="relevant", **options)) == expected
    assert stable(mlbatch.evaluate(long, relevance="relevant", **options)) == expected
    wide = {"id": DATA["id"], "y_true": named(DATA["y_true"]), "country": DATA["country"]}
    assert stable(mlbatch.evaluate(scores, wide, **options)) == expected
    refused(4, "ids whose rows differ in a column of --by", long, relevance="relevant", by="score", score="score")


def test_long_label_tables():
    predictions, labels = {"id": [1, 2, 1], "label": ["a z", "b", "b"]}, {"id": [2, 1, 1], "y_true": ["c", "b", "a z"]}
    refused(4, "1 repeated id, such as 1.*--truth-layout long", predictions, labels, separator="none")
    assert mlbatch.evaluate(predictions, labels, truth_layout="long").metrics["exact_match"] == 0.5


def test_sampler_padding(tmp_path):
    folder = write(tmp_path, sets_of(("a", "b"), ("a", "a"), ("a", "a"), ("a", "b")) | {"id": [1, 3, 2, 1]}, [2])
    assert "1 repeated id, such as 1." in cli("evaluate", folder, "--id", "id", code=4).stderr
    result = mlbatch.evaluate(folder, id="id", duplicates="first")
    assert (result.metrics["exact_match"], result.audit["duplicate_ids"]) == (2 / 3, 1)
    assert "--id none" in cli("evaluate", folder, code=4).stderr
    assert mlbatch.evaluate(folder, id="none").rows == 4


def test_first_means_first_by_path_then_row(tiny_tasks, tmp_path):
    folder = write(tmp_path, sets_of(("a", "a"), *[("a", "b")] * 599) | {"id": [5] * 600}, range(50, 600, 50))
    result = mlbatch.evaluate(folder, id="id", duplicates="first")
    assert (result.rows, result.metrics["exact_match"]) == (1, 1)


PREDICTIONS = {"id": [1, 2, 4, 5], "y_pred": [["a"], ["a"], ["b"], ["b"]]}
LABELS = {"id": [3, 2, 1], "y_true": [["a"], ["a"], ["a"]], "k": ["x", "y", "x"], "w": [1, 2, 3]}


def test_the_audit_stops_the_run_and_names_ids():
    refused(
        4,
        "(?s)1 id with no prediction, such as 3.*--missing-pred.*2 ids with no labels, such as 4; 5",
        PREDICTIONS,
        LABELS,
    )
    with_null = PREDICTIONS | {"id": [1, 2, 3, None]}
    refused(4, "1 row with a null id, such as predictions row 4", with_null, LABELS)
    assert mlbatch.evaluate(with_null, LABELS, nulls="skip").audit["null_ids"] == 1
    refused(
        4,
        "missing from the table with the weights",
        PREDICTIONS,
        LABELS,
        weight="w",
        missing_pred="skip",
        missing_truth="empty",
    )


@pytest.mark.parametrize(
    ("pred", "truth", "rows"), [("skip", "skip", 2), ("empty", "skip", 3), ("skip", "empty", 4), ("empty", "empty", 5)]
)
def test_policies(pred, truth, rows):
    result = mlbatch.evaluate(PREDICTIONS, LABELS, missing_pred=pred, missing_truth=truth, by="k")
    assert (result.rows, result.metrics["exact_match"]) == (rows, 2 / rows)
    assert (result.audit["missing_pred"], result.audit["missing_truth"]) == (1, 2)
    assert (None in result.slices["k"].to_list()) == (truth == "empty")


def test_where_on_two_tables(tmp_path):
    predictions = {"id": [1, 1, 2, 2, 3], "model": list("ababb"), "y_pred": [["a"], ["b"], ["a"], ["a"], ["a"]]}
    result = mlbatch.evaluate(predictions, LABELS, where="model = 'b' AND k = 'x'")
    assert (result.rows, result.metrics["exact_match"], result.audit["missing_pred"]) == (2, 0.5, 0)
    refused(2, "from both tables", predictions, LABELS, where="model = 'a' OR k = 'x'")
    write(tmp_path / "day=1", pa.table(PREDICTIONS)[:2])
    write(tmp_path / "day=2", {"id": [3], "y_pred": [["a"]]})
    for policy in ("error", "empty", "skip"):
        result = mlbatch.evaluate(tmp_path, LABELS, where="day = 1", missing_pred=policy)
        assert (result.rows, result.audit["missing_pred"]) == (2, 0)


def test_scratch_is_private_and_is_removed(tmp_path, monkeypatch):
    modes, original = [], shards.write_spill
    monkeypatch.setattr(
        shards,
        "write_spill",
        lambda folder, arrays: modes.append(os.stat(folder.path).st_mode) or original(folder, arrays),
    )
    refused(4, "no prediction", PREDICTIONS, LABELS, scratch=tmp_path)
    mlbatch.evaluate(PREDICTIONS, LABELS, scratch=tmp_path, missing_pred="skip", missing_truth="skip")
    assert {stat.S_IMODE(mode) for mode in modes} == {0o700}
    assert not list(tmp_path.iterdir())


def test_a_task_that_runs_twice_counts_once(tiny_tasks, monkeypatch, joined):
    from mlbatch.engine import graph

    monkeypatch.setattr(graph, "retrying", lambda action: [action(), action()][1])
    predictions, labels = two_tables()
    assert stable(mlbatch.evaluate(predictions[::-1], labels, **OPTIONS)) == joined


@pytest.mark.parametrize("spell", [int, "row-{}".format])
@pytest.mark.parametrize("order", ["rising", "shuffled"])
@pytest.mark.parametrize("in_memory", [True, False])
def test_one_tables_ids_are_checked_by_default(tiny_tasks, tmp_path, monkeypatch, spell, order, in_memory):
    monkeypatch.setattr(in_place, "_HASHES_IN_MEMORY", 10**9 if in_memory else 0)
    monkeypatch.setattr(repeats, "_CACHED_HASHES", 64)
    joins, original = [], joining.Join.count
    monkeypatch.setattr(joining.Join, "count", lambda self: joins.append(1) or original(self))
    ids = np.arange(3000) if order == "rising" else np.random.default_rng(0).permutation(3000)
    columns = sets_of(*[("a", "a")] * 3000) | {"ID": list(map(spell, ids))}
    assert mlbatch.evaluate(write(tmp_path, columns, range(200, 3000, 200))).rows == 3000 and not joins
    write(tmp_path / "retry", sets_of(("a", "a")) | {"ID": [spell(1234)]})
    refused(4, "1 repeated id, such as (row-)?1234", tmp_path)
    assert mlbatch.evaluate(tmp_path, duplicates="first").rows == 3000


@pytest.mark.parametrize("ids", [[1, 2], [2, 1], ["x", "y"]])
def test_the_default_id_may_repeat_in_another_folder_or_slice(tmp_path, ids):
    rows = sets_of(("a", "a"), ("a", "b")) | {"id": ids}
    for day in (1, 2):
        write(tmp_path / f"day={day}", rows)
    assert mlbatch.evaluate(tmp_path).rows == mlbatch.evaluate(tmp_path, cache=tmp_path / "cache").rows == 4
    refused(4, "2 repeated ids", tmp_path, id="id")
    models = pa.concat_tables(pa.table(rows | {"model": [name] * 2}) for name in "ab")
    refused(4, "2 repeated ids", models)
    assert mlbatch.evaluate(models, by="model").slices["rows"].to_list() == [2, 2]
    again = pa.concat_tables([models, models[:1]])
    assert mlbatch.evaluate(again, by="model", duplicates="first").slices["rows"].to_list() == [2, 2]


def test_rows_that_differ_are_not_called_copies():
    models = sets_of(("a", "a"), ("a", "b")) | {"id": [1, 1], "model": ["old", "new"]}
    with pytest.raises(mlbatch.DataError, match="'model' tells models or runs apart, give `by`") as caught:
        mlbatch.evaluate(models)
    assert "--duplicates" not in caught.value.with_flags
    refused(4, "no id in common", PREDICTIONS, LABELS | {"id": [7, 8, 9]}, missing_pred="empty", missing_truth="empty")


@pytest.mark.parametrize("in_folders", [False, True])
def test_one_models_rows_excuse_no_gap_in_anothers(tmp_path, in_folders):
    models = {"whole": {"id": [1, 2, 3], "y_pred": [["a"]] * 3}, "half": {"id": [1], "y_pred": [["a"]]}}
    for name, rows in models.items():
        write(tmp_path / (f"model={name}" if in_folders else name), rows | {"model": [name] * len(rows["id"])})
    refused(4, "2 ids with no prediction", tmp_path, LABELS, where="model = 'half'")
    result = mlbatch.evaluate(tmp_path, LABELS, where="model = 'half'", missing_pred="empty")
    assert (result.rows, result.metrics["recall_micro"]) == (3, 1 / 3)


def test_nor_does_another_days_row():
    predictions = {"id": [1, 1, 2], "day": [1, 2, 2], "y_pred": [["a"]] * 3}
    labels = {"id": [1, 2, 1, 2], "day": [1, 1, 2, 2], "y_true": [["a"]] * 4}
    refused(4, "1 id with no prediction, such as 2", predictions, labels, where="day = 1")

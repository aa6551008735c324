"""A result depends on the rows alone: not on which come first, on how they are stored, or on what else is asked."""

import datetime as dt
import unicodedata
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import f1_score

import mlbatch
from mlbatch.infer import sample
from mlbatch.metrics.lookup import find_metrics
from mlbatch.sources.formats import jsonl, streams
from tests.checks.birds import save
from tests.support import only, refused, sets_of, stable, synthetic, write


def outcome(*inputs, **options):
    try:
        return stable(mlbatch.evaluate(*inputs, per_label=True, **options))
    except mlbatch.MlbatchError as error:
        assert error.exit_code in (2, 4), error
        return "refused"


@pytest.fixture
def small_samples(monkeypatch):
    """Only each file's first rows are sampled, and JSON Lines is typed a few lines at a time."""
    monkeypatch.setattr(sample, "_ROWS", 4)
    monkeypatch.setattr(sample, "_FILTERED_ROWS", 4)
    monkeypatch.setattr(jsonl, "_LINES_AT_ONCE", 3)
    monkeypatch.setattr(streams.line_blocks, "__defaults__", (400,))


TEXTS = [
    *(
        "",
        None,
        "3",
        "3.0",
        "007",
        "4,5",
        "a",
        "a,b",
        "a;b",
        "a b",
        "a#b",
        "NA",
        "[]",
        "['a', 'b']",
        "[a b]",
        "[a b, c]",
    ),
    *("[3d printing]", "(a, b)", "[1 2]", "[1, 0, 0]", "0,1,0", "0,2,0", "1,0", "[True, False]", '{"a": 1, "b": 0}'),
    *("9999999999", "[x] y", "\ufeffa"),
]
LISTS = [None, [], [3], [0, 1], [1, 0, 0], [0, 2, 0], [1, 0], [2**40], [1, 0, 0, 1], [1, -1, 0]]
SCORES = [None, [], [0.9, 0.1], [0.2, 0.7], [0.4, 0.3, 0.3], [0.0, 1.0]]
MAPS = [None, {}, {"a": 0.9}, {"a": 0.1, "b": 0.7}, {"c": 0.6, "b": 0.2}, {"a": 1}]
COLUMNS = {
    "text": (TEXTS, [".csv", ".parquet", ".jsonl"], None),
    "lists": (LISTS, [".parquet", ".jsonl"], None),
    "scores": (SCORES, [".parquet", ".jsonl"], [1]),
    "maps": (MAPS, [".jsonl"], ["a"]),
}


@settings(max_examples=250)
@given(st.data())
def test_an_odd_cell_in_or_out_of_the_sample(small_samples, tmp_path_factory, data):
    cells, endings, truth = COLUMNS[data.draw(st.sampled_from(["text", *COLUMNS]))]
    usual, odd, ending = (data.draw(st.sampled_from(choices)) for choices in (cells, cells, endings))
    options = {"nulls": "empty", "where": data.draw(st.sampled_from([None, "n <> 1"]))}
    outcomes = []
    for place in (0, 39):
        column, marks = [usual] * 40, [0] * 40
        column[place], marks[place] = odd, 1
        columns = {"y_true": column if truth is None else [truth] * 40, "predictions": column, "n": marks}
        outcomes.append(outcome(save(tmp_path_factory.mktemp("odd") / f"a{ending}", columns), **options))
    assert outcomes[0] == outcomes[1]


def test_a_table_is_long_only_if_every_row_says_so(small_samples):
    table = {"id": list(range(40)), "label": ["a"] * 39 + ["a,b"]}
    assert mlbatch.evaluate(table, table).per_label["label", "tp"].rows() == [("a", 40), ("b", 1)]


def test_keys_that_first_appear_on_a_late_line(small_samples, tmp_path):
    early, late = (
        '{"y_true": ["a"], "scores": {"a": 0.1}}\n',
        '{"y_true": ["a"], "scores": {"a": 0.1}, "y_pred": ["a"], "k": 2}\n',
    )
    outcomes = [
        outcome(save(tmp_path / "a.jsonl", text), nulls="empty", by="k")
        for text in (early * 50 + late, late + early * 50)
    ]
    assert outcomes[0] == outcomes[1] and outcomes[0]["metrics"]["recall_micro"] == 1 / 51
    wide = '{"t_a": 1, "p_a": 1}\n' * 50 + '{"t_a": 1, "p_a": 1, "t_b": 1, "p_b": 0}\n'
    refused(4, "'[tp]_b', row 1: found a null", save(tmp_path / "a.jsonl", wide), truth="t_*", pred="p_*")


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_column_that_only_some_files_have(tmp_path, order):
    write(tmp_path / order[0], {"y_true": [[0]], "y_score": [[0.1, 0.2]]})
    write(tmp_path / order[1], {"y_true": [[0]], "y_score": [[0.1, 0.2]], "y_pred": [[0]]})
    refused(4, f"{order[0]}/part-0.parquet has no column 'y_pred'", tmp_path)
    assert mlbatch.evaluate(tmp_path, pred="none").metrics["recall_micro"] == 0


def test_dense_scores_that_start_with_many_nulls(tmp_path):
    columns = {"y_true": [[1]] * 1600, "y_score": [None] * 1500 + [[0.2, 0.9]] * 100}
    for ending in (".parquet", ".jsonl"):
        result = mlbatch.evaluate(save(tmp_path / f"a{ending}", columns), nulls="skip")
        assert (result.rows, result.metrics["exact_match"]) == (100, 1)


def test_a_matrix_whose_first_rows_are_all_0_and_1():
    scores = np.array([[0.0, 1.0, 1.0]] * 3000 + [[0.2, 0.6, 0.7]])
    assert mlbatch.evaluate(scores, np.array([[0, 1, 1]] * 3001)).metrics["map"] == 1


WHERES = ["day = 2", "day > 1", "day IN (1, 10)", "day <> '2' AND n > 0", "day = 1 OR n = 1", "day IS NULL"]


@given(
    st.integers(0, 999), st.sampled_from(WHERES), st.sampled_from(["error", "empty", "skip"]), st.sampled_from([0, 1])
)
def test_a_folder_key_is_a_column(tmp_path_factory, seed, where, policy, side):
    random, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("keys")
    table = pa.table(only(synthetic(30, seed=seed), "id", "y_true", "y_pred"))
    tables = [table.drop_columns(name).take(random.permutation(30)[: 30 - seed % 2]) for name in ("y_true", "y_pred")]
    days = random.choice(np.array([1, 2, 10, None]), len(tables[side]))
    keyed = tables[side].append_column("n", pa.array(random.integers(0, 2, len(days))))
    for day in set(days):
        write(folder / f"day={'__HIVE_DEFAULT_PARTITION__' if day is None else day}", keyed.filter(days == day))
    options = {"where": where, "missing_pred": policy, "missing_truth": policy, "by": "day", "ci": True}
    outcomes = []
    for stored in (folder, keyed.append_column("day", pa.array(days, pa.int64()))):
        tables[side] = stored
        try:
            outcomes.append(outcome(*tables, **options))
        except AssertionError:
            outcomes.append("no rows")
    assert outcomes[0] == outcomes[1]


@settings(max_examples=25)
@given(st.data())
def test_no_figure_depends_on_what_else_is_asked(data):
    columns = synthetic(40, labels=6, levels=4, seed=data.draw(st.integers(0, 99)))
    if data.draw(st.booleans()):  # Sparse scores, with a label that nothing else has.
        columns["y_score"] = [[{"label": at + 1, "score": x} for at, x in enumerate(row)] for row in columns["y_score"]]
    for name in data.draw(st.sets(st.sampled_from(["y_true", "y_pred", "y_score"]))):
        columns[name][len(name)] = None
    options = {"nulls": data.draw(st.sampled_from(["skip", "empty"])), "by": "country", "ci": True}
    every = mlbatch.evaluate(columns, metric="all", confusions=3, **options).to_dict()
    name, other = (data.draw(st.sampled_from(list(every["metrics"]))) for _ in range(2))
    for more in ({}, {"gate": f"{other}>=0"}):
        alone = mlbatch.evaluate(columns, metric=find_metrics([name])[0].name, **options, **more).to_dict()
        assert only(alone, "rows", "labels") == only(every, "rows", "labels")
        for ours, theirs in zip([alone, *alone["slices"]], [every, *every["slices"]], strict=True):
            assert (ours["metrics"][name], ours["intervals"][name]) == (
                theirs["metrics"][name],
                theirs["intervals"][name],
            )


def test_a_slices_macro_average_is_that_of_a_run_on_it_alone():
    truth, pred = np.array([[1, 0, 0], [1, 1, 0], [0, 0, 1]]), np.array([[1, 0, 0], [1, 0, 0], [0, 1, 1]])
    dense = mlbatch.evaluate({"y_true": truth.tolist(), "y_pred": pred.tolist(), "k": [1, 1, 2]}, by="k")
    assert dense.slices["f1_macro"].to_list() == [
        f1_score(truth[rows], pred[rows], average="macro", zero_division=0) for rows in ([0, 1], [2])
    ]
    sparse = {"y_true": [["a"], ["b"]], "y_score": [{"a": 0.9, "c": 0.1}, {"b": 0.9}], "k": [1, 2]}
    alone = [mlbatch.evaluate(sparse, where=f"k = {k}").metrics["f1_macro"] for k in (1, 2)]
    assert mlbatch.evaluate(sparse, by="k").slices["f1_macro"].to_list() == alone == [0.5, 1]


def test_a_struct_or_map_of_0_and_1_has_all_its_labels(tmp_path):
    columns = {"y_true": [{"a": 1, "b": 0, "c": 0, "d": 0}], "y_pred": [{"a": 1, "b": 1, "c": 0, "d": 0}]}
    for ending in (".parquet", ".jsonl", ".csv"):
        assert mlbatch.evaluate(save(tmp_path / f"a{ending}", columns)).metrics["hamming_loss"] == 0.25


NOON = dt.datetime(2026, 1, 9, 12)
ALIKE = {
    "units": [pa.array([NOON], pa.timestamp(unit)) for unit in ("ms", "us", "ns")],
    "zones": [pa.array([NOON], pa.timestamp("us", zone)) for zone in ("UTC", "Asia/Tokyo")],
    "scales": [pa.array([Decimal("1.5")], pa.decimal128(9, scale)) for scale in (1, 3)],
    "numbers": [pa.array([1], kind) for kind in (pa.int8(), pa.float64())],
    "unicode": [[unicodedata.normalize(form, "é")] for form in ("NFC", "NFD")],
}


@pytest.mark.parametrize("kind", ALIKE)
def test_one_value_stored_in_two_ways_is_one_slice(tmp_path, kind):
    for number, values in enumerate(ALIKE[kind]):
        write(tmp_path / str(number), sets_of(("a", "a")) | {"k": values})
    assert mlbatch.evaluate(tmp_path, by="k").slices["rows"].to_list() == [len(ALIKE[kind])]


def test_labels_are_in_one_unicode_form_wherever_they_are_named():
    composed, decomposed = "café", "cafe\u0301"
    table = {"y_true": [[composed, "ö"]], f"p_{decomposed}": [0.3], "p_ö": [0.1]}
    options = {"vocabulary": [decomposed, "ö"], "thresholds": {decomposed: 0.2}, "ignore_label": "o\u0308"}
    assert mlbatch.evaluate(table, score="p_*", **options).per_label["label", "tp"].rows() == [(composed, 1)]
    assert mlbatch.evaluate([[composed]], [[decomposed]]).metrics["exact_match"] == 1


@pytest.mark.parametrize("word", ["NA", "#N/A", "N", "FALSCH"])
def test_a_wide_label_that_is_mostly_a_word_is_never_passed_over(word):
    table = {"t_a": [1, 1, 0], "p_a": [1, 1, 0], "t_b": [word, word, "1"], "p_b": [word, word, "0"]}
    refused(4, f"column '[tp]_b', row 1: found '{word}'", table, truth="t_*", pred="p_*")

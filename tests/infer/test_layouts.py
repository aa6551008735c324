"""Every layout gives the same bits, and what cannot be read one way alone is refused."""

import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import mlbatch
from tests.support import refused, sets_of, stable, synthetic, write

DATA = synthetic(60, labels=4, levels=16)
NAMES = ["ant", "bee fly", "cat", "éland"]
VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)
OPTIONS = {"metric": "all", "vocabulary": NAMES, "per_label": True}


def hot(rows):
    return [[int(label in row) for label in range(4)] for row in rows]


def names(rows):
    return [[NAMES[label] for label in row] for row in rows]


def vectors(rows):
    def vector(number, row):
        listed = np.flatnonzero(row).tolist()
        return (1, None, None, row) if number % 2 else (0, 4, listed, [row[place] for place in listed])

    return pa.array([vector(number, [float(x) for x in row]) for number, row in enumerate(rows)], VECTOR)


SETS = {
    "names": names,
    "dictionary": lambda rows: pa.array(names(rows), pa.list_(pa.dictionary(pa.int8(), pa.string()))),
    "large lists": lambda rows: pa.array(names(rows), pa.large_list(pa.large_string())),
    "bytes": lambda rows: pa.array(names(rows)).cast(pa.list_(pa.binary())),
    "uint8": lambda rows: pa.array(rows, pa.list_(pa.uint8())),
    "uint64": lambda rows: pa.array(rows, pa.list_(pa.uint64())),
    "doubles": lambda rows: pa.array(rows, pa.list_(pa.float64())),
    "decimals": lambda rows: pa.array(rows, pa.list_(pa.decimal128(38, 0))),
    "text ids": lambda rows: [[str(label) for label in row] for row in rows],
    "multi-hot": hot,
    "booleans": lambda rows: pa.array(hot(rows)).cast(pa.list_(pa.bool_())),
    "tensor": lambda rows: pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(hot(rows), np.float32)),
    "spark": lambda rows: vectors(hot(rows)),
    "bigquery": lambda rows: [{"list": [{"element": name} for name in row]} for row in names(rows)],
    "struct": lambda rows: [dict(zip(NAMES, row)) for row in hot(rows)],
    "commas": lambda rows: [", ".join(row) for row in names(rows)],
    "bars": lambda rows: ["|".join(map(str, row)) for row in rows],
    "json": lambda rows: [json.dumps(row, indent=2) for row in names(rows)],
    "python": lambda rows: [repr(row) for row in names(rows)],
    "python sets": lambda rows: [repr(set(row)) for row in names(rows)],
    "numpy": lambda rows: [str(np.array(row)) for row in names(rows)],
    "numpy scalars": lambda rows: [repr(list(np.array(row))) for row in names(rows)],
    "numpy ids": lambda rows: [str(np.array(row, float)) for row in rows],
    "unquoted": lambda rows: [f"[{', '.join(row)}]" for row in names(rows)],
    "text multi-hot": lambda rows: [str(row) for row in hot(rows)],
    "text booleans": lambda rows: [str(np.array(row, bool)) for row in hot(rows)],
}
SCORES = {
    "float16": lambda rows: pa.array(rows).cast(pa.list_(pa.float16())),
    "float32": lambda rows: pa.array(rows, pa.list_(pa.float32(), 4)),
    "decimal": lambda rows: [[Decimal(score) for score in row] for row in rows],
    "tensor": lambda rows: pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(rows)),
    "spark": vectors,
    "map": lambda rows: pa.array([list(zip(NAMES, row)) for row in rows], pa.map_(pa.string(), pa.float32())),
    "id map": lambda rows: pa.array([list(enumerate(row)) for row in rows], pa.map_(pa.int32(), pa.float64())),
    "struct": lambda rows: [dict(zip(NAMES, row)) for row in rows],
    "pairs": lambda rows: [[{"score": s, "label": x} for x, s in zip(NAMES, row)][::-1] for row in rows],
    "repeated pairs": lambda rows: [
        [{"_1": x, "_2": s / d} for d in (2, 1, 4) for x, s in zip(NAMES, row)] for row in rows
    ],
    "struct of lists": lambda rows: [{"labels": NAMES, "scores": row} for row in rows],
    "json": lambda rows: [json.dumps(row) for row in rows],
    "json objects": lambda rows: [json.dumps(dict(zip(NAMES, row))) for row in rows],
    "python pairs": lambda rows: [repr(list(zip(NAMES, row))) for row in rows],
    "numpy": lambda rows: [str(np.array(row)) for row in rows],
}


@pytest.fixture(scope="module")
def expected():
    return stable(mlbatch.evaluate(DATA, **OPTIONS))


@pytest.mark.parametrize("layout", SETS)
def test_set_layouts(tmp_path, expected, layout):
    columns = DATA | {name: SETS[layout](DATA[name]) for name in ("y_true", "y_pred")}
    assert stable(mlbatch.evaluate(write(tmp_path, columns, [7], 20), **OPTIONS)) == expected
    assert stable(mlbatch.evaluate(columns, where="id >= 0", **OPTIONS)) == expected


@pytest.mark.parametrize("layout", SCORES)
def test_score_layouts(tmp_path, expected, layout):
    columns = DATA | {"y_score": SCORES[layout](DATA["y_score"])}
    assert stable(mlbatch.evaluate(write(tmp_path, columns, [7], 20), **OPTIONS)) == expected
    assert (
        stable(mlbatch.evaluate(pa.concat_tables([pa.table(columns)[:9], pa.table(columns)[9:]]), **OPTIONS))
        == expected
    )


def test_wide_columns_match_by_name(tmp_path, expected):
    columns = {"true_note": ["x"] * 60, "true_id": DATA["id"]}
    for prefix, rows, order in (
        ("true", hot(DATA["y_true"]), [0, 1, 2, 3]),
        ("PRED", hot(DATA["y_pred"]), [3, 1, 0, 2]),
        ("p", DATA["y_score"], [2, 3, 0, 1]),
    ):
        columns |= {f"{prefix}_{NAMES[label]}": [row[label] for row in rows] for label in order}
    options = {"truth": "true_*", "pred": "pred_*", "score": "p_*", "id": "true_id", "metric": "all", "per_label": True}
    found = stable(mlbatch.evaluate(write(tmp_path, columns, [7]), **options))
    assert found["audit"]["skipped_columns"] == ["true_id", "true_note"]
    assert (found["metrics"], found["per_label"]) == (expected["metrics"], expected["per_label"])
    refused(4, "lacks 'cat'", {name: column for name, column in columns.items() if name != "PRED_cat"}, **options)
    refused(
        4, "column 'true_cat', row 3: found 'one'", columns | {"true_cat": ["0", "1", "one"] + ["0"] * 57}, **options
    )
    write(tmp_path / "z", columns | {"true_dog": [1] * 60, "true_id": range(60, 120)})
    refused(4, "no column 'true_dog', which other files have", tmp_path, **options)


def test_parallel_lists(expected):
    columns = DATA | {"top": [NAMES] * 60}
    assert stable(mlbatch.evaluate(columns, score_labels="top", **OPTIONS)) == expected
    refused(
        4,
        "row 60: found 4 scores beside 1 labels",
        columns | {"top": [NAMES] * 59 + [["ant"]]},
        score_labels="top",
        **OPTIONS,
    )
    descending = {"y_true": [[1]] * 3, "top": [[5, 1, 2]] * 3, "y_score": [[0.9, 0.5, 0.1]] * 3}
    refused(4, "has as many entries.*--score-labels top", descending)
    assert mlbatch.evaluate(descending, pred_layout="multihot").metrics["precision@1"] == 0


@pytest.mark.parametrize(
    ("truth", "options", "message"),
    [
        ([[0, 1], [1, 0]], {}, "ids or multi-hot.*--truth-layout"),
        ([[2], [-1]], {}, "row 2: found the negative id -1.*--ignore-label=-1"),
        ([[2], [None]], {}, "row 2: found a null inside a list"),
        ([[2], None], {}, "row 2: found a null.*--nulls"),
        ([[2], [9]], {"num_labels": 5}, "row 2: the label 9 is not among the 5"),
        ([["a"], ["z"]], {"vocabulary": list("abc")}, "row 2: the label 'z' is not among"),
        ([["a"], ["b"]], {}, "'y_pred' holds ids.*--vocabulary"),
        ([[1, 0, 0], [0, 1, 0], [0, 1]], {}, "row 3: found a vector of length 2"),
        ([[1, 0, 0], [0, 1, 0], [0, 2, 0]], {}, "row 3: found 2 where"),
        (["a,b", "c;d"], {}, "Say which.*--separator"),
        (["[1 2 ... 9]", "[2]"], {}, "row 1: the list was cut short"),
        (["[1, 2]", "[1,"], {}, "row 2: found '\\[1,'"),
        (["[1, null]", "[2]"], {}, "a null, inside a list"),
    ],
)
def test_refusals_name_the_place_and_the_way_out(truth, options, message):
    refused(4, message, {"y_true": truth, "y_pred": [[2]] * len(truth)}, **options)


def test_bad_scores_and_weights():
    refused(4, "'y_score', row 2: found a NaN", {"y_true": [[0], [1]], "y_score": [[0.1, 0.2], [np.nan, 0.3]]})
    for weight in (-1, np.inf, np.nan, None):
        refused(4, "'w', row 2", sets_of(("a", "a"), ("a", "b")) | {"w": [1.0, weight]}, weight="w")


def test_columns_are_named_or_listed():
    refused(2, "no column 'y_tru'.*Did you mean 'y_true'", DATA, truth="y_tru")
    refused(2, "Give --truth.*'left', 'right'", {"left": [["a"]], "right": [["a"]]})
    refused(2, "'y_true', 'labels'. Choose one", sets_of(("a", "a")) | {"labels": [["a"]]})
    assert mlbatch.evaluate({"LABELS": [["a"]], "Predictions": [["a"]], "Kind": [1]}, by="kind").slices[
        "Kind"
    ].to_list() == [1]


def test_a_column_named_predictions_may_hold_scores():
    for scores in (DATA["y_score"], SCORES["pairs"](DATA["y_score"])):
        found = mlbatch.evaluate({"labels": DATA["y_true"], "predictions": scores}, **OPTIONS)
        assert found.metrics == mlbatch.evaluate(DATA, **OPTIONS).metrics


def test_a_later_file_cannot_change_what_a_column_means(tmp_path):
    write(tmp_path / "a", {"y_true": [[3, 4]] * 9, "y_pred": [[3]] * 9})
    write(tmp_path / "b", {"y_true": [[1, 0, 0, 0, 1]] * 2, "y_pred": [[3]] * 2})
    refused(4, "'y_true' has some rows that look like multi-hot.*--truth-layout set", tmp_path)
    for name, kind in (("c/1", pa.float32()), ("c/2", pa.float64())):
        write(tmp_path / name, {"y_true": [[1]], "y_score": pa.array([[0.1, 0.7]], pa.list_(kind))})
    refused(4, "float64 scores where other files have float32", tmp_path / "c")


@pytest.mark.parametrize(
    ("usual", "late", "labels"),
    [
        ("1", "007", ["007", "1"]),
        ("a", "a,b", ["a", "b"]),
        ("", "['x']", ["x"]),
        ([1], [2**40], [1, 2**40]),
        ([], ["x"], ["x"]),
    ],
)
def test_what_the_sample_missed_is_read_as_if_it_had_not(tmp_path, usual, late, labels):
    cells = [usual] * 5000 + [late]
    result = mlbatch.evaluate(write(tmp_path, {"y_true": cells, "y_pred": cells}))
    assert (result.rows, result.per_label["label"].to_list()) == (5001, labels)


def test_text_that_only_looks_special():
    cells = ["NA,null", "['it\\'s', \"a, b\"]"]
    assert mlbatch.evaluate({"y_true": cells[:1], "y_pred": cells[1:]}, accept="syntax").per_label[
        "label"
    ].to_list() == [
        "NA",
        "a, b",
        "it's",
        "null",
    ]
    assert (
        mlbatch.evaluate({"y_true": ["[x] a, b"], "y_pred": ["c"]}, separator="none").per_label["label"][0]
        == "[x] a, b"
    )


def test_ids_that_pandas_wrote_as_doubles():
    assert mlbatch.evaluate({"y_true": ["1.0", "2.0"], "y_pred": ["1", "2"]}).metrics["exact_match"] == 1
    codes = mlbatch.evaluate({"y_true": ["250.0", "401.0"], "y_pred": ["250.1", "401.0"]})
    assert codes.per_label["label"].to_list() == ["250.0", "250.1", "401.0"]


def test_nulls_and_ignored_labels(tmp_path):
    columns = {"y_true": [[2, -1], None, [3, 0, -1]], "y_pred": [[2, -1, -1], [], None]}
    assert mlbatch.evaluate(columns, nulls="empty", ignore_label=-1).metrics["exact_match"] == 2 / 3
    skipped = mlbatch.evaluate(columns, nulls="skip", ignore_label=[-1])
    assert (skipped.rows, skipped.audit["null_rows"], skipped.metrics["f1_macro"]) == (1, 2, 1)
    kept = [[label for label in row if label != 1] for row in DATA["y_true"]]
    without = {"y_true": names(kept), "y_score": np.delete(DATA["y_score"], 1, axis=1).tolist()}
    expected = mlbatch.evaluate(without, vocabulary=["ant", "cat", "éland"], metric="all").metrics
    for ignored in ("bee fly", 1):
        assert mlbatch.evaluate(DATA, pred="none", ignore_label=ignored, **OPTIONS).metrics == expected
    dense = {"y_true": [[0], [1]], "y_score": [[0.9, 0.1], None]}
    assert mlbatch.evaluate(dense, nulls="empty", metric="map,roc_auc_micro").metrics == {
        "map": 0.5,
        "roc_auc_micro": 0.625,
    }


def test_numeric_names_match_by_name():
    result = mlbatch.evaluate({"y_true": [[20], [5]], "y_score": [[0.9, 0.1], [0.2, 0.8]]}, vocabulary=["20", "5"])
    assert (result.metrics["f1_micro"], result.per_label["label"].to_list()) == (1, [20, 5])


def test_lookalike_labels_are_named():
    result = mlbatch.evaluate({"y_true": [["Cat", "é"]], "y_pred": [["cat ", "e\u0301"]]}, accept="lookalike")
    assert (result.audit["lookalike_labels"], result.audit["accepted"]) == ([["Cat", "cat "]], ["lookalike"])
    assert any("look alike" in note for note in result.notes)


def test_slices_crosses_and_nulls():
    columns = sets_of(("a", "a"), ("b", "a"), ("b", "b"), ("c", "c")) | {
        "k": [10, 9, None, 10],
        "rows": [True, True, False, False],
    }
    entries = mlbatch.evaluate(columns, by=["k", "k,rows"]).to_dict()["slices"]
    assert [(entry["by"], entry["metrics"]["f1_macro"]) for entry in entries[:3]] == [
        ({"k": 9}, 0),
        ({"k": 10}, 1),
        ({"k": None}, 1),
    ]
    assert [tuple(entry["by"].values()) for entry in entries[3:]] == [(9, True), (10, False), (10, True), (None, False)]
    assert mlbatch.evaluate(columns, by=["k", "k,rows"]).slices.columns[:4] == ["by", "k", "rows_", "rows"]

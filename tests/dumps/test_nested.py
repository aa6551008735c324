"""Nested fields and derived columns, wherever a column can be named."""

import json
import shlex

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mlbatch
from mlbatch.infer import sample
from tests.dumps.pets import IDS, NAMES, PRED, SCORES, TRUE, figures, right, write_lines
from tests.support import cli, cli_json, refused, stable, write

RECORDS = [
    {
        "meta": {"id": key, "site": "ab"[key % 2], "size": key % 7},
        "out": {"names": NAMES, "scores": scores, "choices": [{"text": json.dumps({"labels": pred})}]},
        "marks": [{"by": "x", "value": {"tags": truth[:1]}}, {"by": "y", "value": {"tags": truth[1:]}}][: len(truth)],
    }
    for key, truth, pred, scores in zip(IDS, TRUE, PRED, SCORES)
]
FLAT = {
    "y_true": TRUE,
    "y_pred": PRED,
    "id": IDS,
    "site": ["ab"[key % 2] for key in IDS],
    "size": [key % 7 for key in IDS],
}
PATHS = {"truth": "marks.value.tags", "pred": "out.choices.0.text.labels"}


@pytest.fixture(params=["parquet", "jsonl", "memory", "JSON in a CSV"])
def dump(request, tmp_path):
    if request.param == "JSON in a CSV":
        pl.DataFrame([{name: json.dumps(value) for name, value in row.items()} for row in RECORDS]).write_csv(
            tmp_path / "a.csv"
        )
        return tmp_path / "a.csv"
    if request.param == "jsonl":
        return write_lines(tmp_path / "a.jsonl", RECORDS)
    table = pa.Table.from_pylist(RECORDS)
    return table if request.param == "memory" else write(tmp_path / "data", table, [7], row_group=5)


def test_every_option_takes_a_path(dump):
    options = {"id": "meta.id", "by": "meta.site", "weight": "meta.size", "where": "meta.size > 1"}
    found = mlbatch.evaluate(dump, ci=True, **PATHS, **options)
    flat = mlbatch.evaluate(FLAT, ci=True, **{name: value.removeprefix("meta.") for name, value in options.items()})
    assert (found.metrics, found.intervals) == (flat.metrics, flat.intervals)
    assert found.slices.rows() == [("meta.site", *row[1:]) for row in flat.slices.rows()]


def test_scores_beside_their_labels_in_a_join(dump):
    labels = {"key": IDS[::-1], "y_true": TRUE[::-1]}
    assert (
        figures(mlbatch.evaluate(dump, labels, id="meta.id=key", score="out.scores", score_labels="out.names"))
        == right()
    )


def test_a_wrong_path_is_no_column_of_nulls(dump):
    for path in ("meta.sight", "out.choices.1.text.labels", "meta.site.x"):
        refused(2, f"no column '{path}'", dump, by=path, **PATHS)


def test_a_nested_list_of_labels_is_not_taken_without_its_scores():
    refused(4, "out.scores", pa.Table.from_pylist(RECORDS), truth=PATHS["truth"], pred="out.names")


def test_only_the_named_fields_are_decoded(tmp_path):
    damaged = pa.array([b"\xff"] * len(IDS)).view(pa.string())
    out = pa.StructArray.from_arrays([pa.array(PRED), damaged], ["labels", "essay"])
    assert figures(mlbatch.evaluate(write(tmp_path, {"y_true": TRUE, "out": out}), pred="out.labels")) == right()


def test_a_field_that_a_file_or_the_first_lines_lack(tmp_path):
    rows = [{"y_true": ["a"], "y_pred": ["a"], "meta": {"n": 1}}] * 300 + [
        {"y_true": ["a"], "y_pred": ["b"], "meta": {"flag": 5}}
    ]
    result = mlbatch.evaluate(write_lines(tmp_path / "a.jsonl", rows), by="meta.flag")
    assert result.slices["meta.flag", "rows"].rows() == [(5, 1), (None, 300)]
    folder = write(tmp_path / "data", pa.Table.from_pylist(rows[:1]))
    pq.write_table(pa.Table.from_pylist(rows[-1:]), folder / "part-1.parquet")
    refused(4, "has no field 'n'", folder, by="meta.n")


def test_text_that_is_no_json_gives_no_null_slice():
    rows = FLAT | {"meta": ['{"lang": "de"}', "{}", None] * 9 + ['{"lang": "de"}', "{}", '{"lang": "f']}
    refused(4, "row 30: .* is not JSON", rows, by="meta.lang")
    refused(4, "row 30: .* is not JSON", rows, where="meta.lang = 'de'")
    assert mlbatch.evaluate(rows, by="meta.lang", where=f"id < {IDS[-1]}").slices["rows"].to_list() == [10, 19]


def test_derived_columns_serve_every_option(dump):
    derive = [
        "big=CASE WHEN meta.size > 3 THEN 'yes' ELSE 'no' END",
        "w=meta.size * 2 + length(big)",
        'y_pred="out.choices.0.text.labels"',
    ]
    found = mlbatch.evaluate(dump, derive=derive, truth=PATHS["truth"], by="big", weight="w", where="w <> 4")
    big = ["yes" if size > 3 else "no" for size in FLAT["size"]]
    weights = [2 * size + len(word) for size, word in zip(FLAT["size"], big)]
    flat = mlbatch.evaluate(FLAT | {"big": big, "w": weights}, by="big", weight="w", where="w <> 4")
    assert found.metrics == flat.metrics and found.slices.equals(flat.slices)


def test_each_table_derives_its_own_key_on_a_cluster(tmp_path, client):
    predictions = write(
        tmp_path / "p/day=2027-01-04", {"file": [f"s3://b/{key}.jpg" for key in IDS], "y_pred": PRED}, [9]
    )
    labels = write(tmp_path / "t", {"key": [f" {key}" for key in IDS[::-1]], "y_true": TRUE[::-1]})
    derive = ["key=trim(key)", "key=split_part(split_part(file, '/', 4), '.', 1)", "weekday=strftime(day, '%a')"]
    result = mlbatch.evaluate(predictions, labels, derive=derive, id="key", by="weekday", scheduler=client)
    assert figures(result) == right() and result.slices["weekday"].to_list() == ["Mon"]


def test_a_csvs_column_is_typed_by_all_its_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "_ROWS", 2)
    (tmp_path / "a.csv").write_text("n,zip,y_true,y_pred\n" + "9,1.10,a,a\n" * 70 + "10.5,1.10,a,b\n")
    result = mlbatch.evaluate(tmp_path / "a.csv", derive=["big=n > 10", "end=right(zip::text, 2)"], by="big,end")
    assert result.slices["big", "end", "rows"].rows() == [(False, "10", 70), (True, "10", 1)]


@pytest.mark.parametrize(
    ("derive", "problem"),
    [
        ("size", "not NAME=SQL"),
        ("x=size +", "not one SQL expression"),
        ("x=1; DROP TABLE t", "not one SQL expression"),
        ("x=sise + 1", "no column 'sise'.*Did you mean 'size'"),
        ("x=size - avg(size)", "each row alone"),
        ("x=row_number() OVER ()", "each row alone"),
        ("x=unnest(y_true)", "each row alone"),
        ("x=(SELECT 1 FROM read_csv('a.csv'))", "each row alone"),
        ("x=nonsense(size)", "--derive x fails"),
        ("x=site + 1", "--derive x fails"),
    ],
)
def test_what_cannot_be_derived(derive, problem):
    refused(2, problem, FLAT, derive=derive, by="x")


def test_they_are_in_the_caches_key_and_the_conventions(tmp_path):
    data = write(tmp_path / "data", FLAT)
    runs = [
        mlbatch.evaluate(data, derive=f"big=size > {size}", by="big", cache=tmp_path / "cache") for size in (1, 4, 1)
    ]
    assert [run.run.provenance["files_reused"] for run in runs] == [0, 0, 1]
    assert stable(runs[0]) == stable(runs[2]) != stable(runs[1])
    with pytest.raises(mlbatch.DataError, match="derived_groups"):
        mlbatch.compare(*runs[:2])
    other_model = mlbatch.evaluate(data, derive="y_pred=y_true")
    assert mlbatch.compare(runs[0], other_model).metrics["f1_micro"]["candidate"] == 1


def test_inspect_shows_the_paths_and_a_command_that_runs(tmp_path):
    predictions = write_lines(
        tmp_path / "the dump.jsonl", [{name: row[name] for name in ("meta", "out")} for row in RECORDS]
    )
    labels = write_lines(
        tmp_path / "t.jsonl", [{"n": 1, "task": row["meta"]["id"], "marks": row["marks"]} for row in RECORDS]
    )
    assert "mlbatch inspect" in cli("evaluate", predictions, labels, "--id", "meta.key", code=2).stderr
    lines = cli("inspect", predictions, labels, "--ci", "--ignore-label=-1").stdout.splitlines()
    assert "  field out.choices.0.text.labels: lists of names or ids" in lines and "a guess" in lines[-2]
    document = cli_json(*shlex.split(lines[-1])[1:])
    assert {name: document["metrics"][name] for name in right().expected} == right() and document["intervals"]
    plain = write(tmp_path / "plain", FLAT)
    assert cli_json("inspect", plain)["command"] == f"mlbatch evaluate {plain} --truth y_true --pred y_pred"


def test_derived_text_keeps_its_spelling_and_numbers_do_not_wrap(tmp_path):
    (tmp_path / "a.csv").write_text("code,y_true,y_pred\n401.10,a,a\n401.1,a,b\n")
    derive = ["x=CASE WHEN code > 5 THEN concat('c', coalesce(code, '')) END", "n=cast(code AS int)"]
    assert mlbatch.evaluate(tmp_path / "a.csv", derive=derive, by="x,n").slices["x", "n"].rows() == [
        ("c401.1", 401),
        ("c401.10", 401),
    ]
    narrow = FLAT | {"n": pa.array([100] * len(IDS), pa.uint8())}
    assert mlbatch.evaluate(narrow, derive="x=n - n * 4", by="x").slices["x"].to_list() == [-300]


def test_huge_nested_ids_and_a_field_that_is_text_or_a_list(tmp_path):
    items = [[{"c": "a"}], [{"c": ["b", "c"]}], [{"c": "a"}, {"c": ["b"]}]]
    rows = [
        {"k": {"id": 2**63 + n}, "y_true": list(truth), "o": own}
        for n, (truth, own) in enumerate(zip(["a", "bc", "ab"], items))
    ]
    assert mlbatch.evaluate(write_lines(tmp_path / "a.jsonl", rows), id="k.id", pred="o.c").metrics["exact_match"] == 1

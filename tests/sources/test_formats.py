"""Each format, as its writers and its users really save it."""

import gzip
import json
import os

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import mlbatch
from mlbatch.settings import INPUT_FORMATS
from mlbatch.sources.formats import streams
from mlbatch.sources.formats.names import FormatName
from tests.support import named, only, refused, synthetic

DATA = synthetic(50, labels=4, levels=16)
TABLE = pa.table(DATA | {name: named(DATA[name]) for name in ("y_true", "y_pred")})
OPTIONS = {
    "vocabulary": ["L000", "L001", "L002", "L003"],
    "weight": "w",
    "by": "country",
    "id": "id",
    "where": "id < 45",
}
TRUTH, PRED = (np.array([np.isin(range(4), row) for row in DATA[name]]) for name in ("y_true", "y_pred"))
SCORES = np.array(DATA["y_score"])


def figures(*inputs, **options):
    return only(mlbatch.evaluate(*inputs, **options).to_dict(), "rows", "metrics", "slices")


def with_duckdb(path, columns="*"):
    connection = duckdb.connect()
    connection.register("t", TABLE)
    connection.sql(f"COPY (SELECT {columns} FROM t) TO '{path}'")


def with_ipc(path, opener):
    with opener(path, TABLE.schema) as writer:
        writer.write_table(TABLE, 7)


def as_snowflake(path):
    """By its description, since the service does not install: upper case, JSON text and decimals."""
    lists = {
        name: [json.dumps(row, indent=2) for row in TABLE[name].to_pylist()] for name in ("y_true", "y_pred", "y_score")
    }
    frame = pl.DataFrame(DATA | lists).with_columns(pl.col("id", "w").cast(pl.Decimal(38, 0)))
    frame.rename(lambda name: name if name == "country" else name.upper()).write_parquet(path)


WRITERS = {
    "pandas.parquet": lambda path: TABLE.to_pandas().iloc[np.r_[1:50, 0]].to_parquet(path),
    "pandas.csv": lambda path: TABLE.to_pandas().to_csv(path),
    "pandas-lists.tsv.gz": lambda path: pd.DataFrame(TABLE.to_pydict()).to_csv(path, sep="\t"),
    "pandas.jsonl.gz": lambda path: TABLE.to_pandas().to_json(path, orient="records", lines=True),
    "pandas.feather": lambda path: TABLE.to_pandas().to_feather(path),
    "polars.parquet": lambda path: (
        pl.DataFrame(TABLE)
        .cast({"y_true": pl.List(pl.Categorical), "country": pl.Categorical})
        .write_parquet(path, row_group_size=9)
    ),
    "polars.arrow": lambda path: pl.DataFrame(TABLE).write_ipc(path),
    "polars.ndjson": lambda path: pl.DataFrame(TABLE).write_ndjson(path),
    "duckdb.parquet": lambda path: with_duckdb(path, "* REPLACE (y_score::DECIMAL(6, 4)[] AS y_score)"),
    "duckdb.csv": with_duckdb,
    "duckdb.json": with_duckdb,
    "stream.arrows": lambda path: with_ipc(path, pa.ipc.new_stream),
    "file.arrow.gz": lambda path: with_ipc(pa.CompressedOutputStream(path, "gzip"), pa.ipc.new_file),
    "snowflake.parquet": as_snowflake,
}


@pytest.mark.parametrize("name", WRITERS)
def test_writers(tmp_path, name):
    WRITERS[name](str(tmp_path / name))
    assert figures(tmp_path / name, **OPTIONS) == figures(TABLE, **OPTIONS)


def test_hugging_face_brings_its_label_names(tmp_path):
    datasets = pytest.importorskip("datasets")
    labels = datasets.List(datasets.ClassLabel(names=OPTIONS["vocabulary"]))
    dataset = datasets.Dataset.from_dict(DATA).cast_column("y_true", labels)
    dataset.to_parquet(tmp_path / "data.parquet")
    dataset.save_to_disk(tmp_path / "disk")
    for path in ("data.parquet", "disk"):
        assert mlbatch.evaluate(tmp_path / path).per_label.equals(
            mlbatch.evaluate(TABLE, vocabulary=OPTIONS["vocabulary"]).per_label
        )


def test_label_names_in_the_metadata():
    features = {"y_true": {"feature": {"names": list("wxyz"), "_type": "ClassLabel"}, "_type": "List"}}
    table = pa.table(DATA, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    assert mlbatch.evaluate(table).per_label["label"].to_list() == list("wxyz")


def test_spark(tmp_path, monkeypatch):
    sql, linalg = pytest.importorskip("pyspark.sql"), pytest.importorskip("pyspark.ml.linalg")
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("PYSPARK_PYTHON", os.sys.executable)
    settings = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
    rows = [
        (
            n,
            linalg.Vectors.sparse(4, true, [1.0] * len(true)),
            list(map(float, pred)),
            linalg.Vectors.dense(scores),
            country,
            w,
        )
        for n, true, pred, scores, country, w in zip(*DATA.values())
    ]
    with sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as spark:
        for legacy in ("true", "false"):
            spark.conf.set("spark.sql.parquet.writeLegacyFormat", legacy)
            spark.createDataFrame(rows, list(DATA)).write.partitionBy("country").parquet(str(tmp_path / legacy))
            assert figures(tmp_path / legacy, **OPTIONS) == figures(TABLE, **OPTIONS)


def test_ray_tensors(tmp_path):
    tensors = pytest.importorskip("ray.data.extensions")
    from tests.support import process, write

    columns = {
        "y_true": tensors.ArrowTensorArray.from_numpy(TRUTH),
        "y_score": tensors.ArrowTensorArray.from_numpy(SCORES),
    }
    printed = process("evaluate", write(tmp_path, columns), "--format", "json")
    assert json.loads(printed.stdout)["metrics"] == figures(SCORES, TRUTH)["metrics"]


def test_an_extension_types_pickle_is_never_loaded(tmp_path):
    from tests.support import write

    pickle = f"cos\nmkdir\n(S'{tmp_path}/loaded'\ntR.".encode()
    field = pa.field(
        "y_score",
        pa.list_(pa.float64()),
        metadata={"ARROW:extension:name": "ray.data.other", "ARROW:extension:metadata": pickle},
    )
    table = pa.table(only(DATA, "y_true")).append_column(field, pa.array(DATA["y_score"]))
    assert figures(write(tmp_path, table)) == figures(SCORES, TRUTH)
    assert not (tmp_path / "loaded").exists()


def test_delta_gives_the_live_rows(tmp_path):
    import deltalake

    places = pl.DataFrame(TABLE).with_columns(pl.col("country") + " é/%").to_arrow()
    deltalake.write_deltalake(tmp_path, places, partition_by=["country"])
    deltalake.DeltaTable(tmp_path).delete("id >= 45")
    assert figures(tmp_path, input_format="delta", **OPTIONS | {"where": None}) == figures(places, **OPTIONS)
    refused(4, "--input-format delta", tmp_path)
    deltalake.DeltaTable(tmp_path).alter.add_feature(
        deltalake.TableFeatures.DeletionVectors, allow_protocol_versions_increase=True
    )
    assert figures(tmp_path, input_format="delta", **OPTIONS | {"where": None}) == figures(places, **OPTIONS)


CLEAN = 'id,y_true,y_pred,w\n1,"café,b",café,0.5\n2,b,,1.25\n3,,b,2\n'
WIDE = "true_a,true_é,p_a,p_é\n1,0,0.75,0.5\n0,1,0.25,0.125\n1,1,1,0.875\n"
SAVED_AS = {
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: text.replace(",", ";").replace(".", ",").replace("café;b", "café,b"),
    "tabs": lambda text: text.replace(",", "\t").replace("café\tb", "café,b"),
    "excel hint": lambda text: "sep=,\n" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n") + "  \n,,,\n",
    "title": lambda text: "Model results, March\nExport,,,\n\n" + text,
    "upper case": lambda text: text.replace("id,y_true,y_pred,w", "ID,Y_True,Y_PRED,W").replace("true_", "TRUE_"),
    "spaces": lambda text: text.replace(",0", ", 0").replace(",b", ", b ").replace(",p", " , p").replace(",y", ", y"),
    "trailing delimiters": lambda text: text.replace("\n", ",\n"),
    "no last newline": lambda text: text.rstrip(),
    "repeated header": lambda text: text + text.partition("\n")[0] + "\n",
}


@pytest.mark.parametrize("way", SAVED_AS)
@pytest.mark.parametrize(
    ("text", "options"), [(CLEAN, {"weight": "w", "id": "id"}), (WIDE, {"truth": "true_*", "score": "p_*"})]
)
def test_csv_as_people_save_it(tmp_path, way, text, options):
    (tmp_path / "clean.csv").write_bytes(text.encode())
    (tmp_path / "saved.csv").write_bytes(SAVED_AS[way](text).encode())
    clean, saved = (mlbatch.evaluate(tmp_path / name, **options) for name in ("clean.csv", "saved.csv"))
    assert clean.rows == 3 and clean.metrics["recall_micro"] == (0.75 if text is WIDE else 0.5 / 2.25)
    assert (saved.rows, saved.metrics) == (3, clean.metrics) and saved.per_label.equals(clean.per_label)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_named_not_guessed(tmp_path, encoding):
    (tmp_path / "a.csv").write_bytes(CLEAN.encode(encoding))
    refused(4, "--encoding", tmp_path)
    assert mlbatch.evaluate(tmp_path, encoding=encoding).per_label["label"].to_list() == ["b", "café"]


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("a.csv", "y_true,y_pred\na,a\na,b,c\n", {}, "Expected 2 columns, got 3"),
        ("a.csv", 'y_true,y_pred\na,"a\nb,b\n', {}, "quote left open"),
        ("a.csv", "y_true;y_pred;w\na;a;1,234\n", {"weight": "w"}, "decimals or thousands"),
        ("a.csv", "1,0,0.5\n0,1,0.5\n", {"truth": "*"}, "no header.*--pred-columns"),
        ("a.csv", "y_true,y_true,y_pred\na,a,a\n", {}, "more than one column named"),
        ("a.jsonl", '{"y_true": ["a"], "y_pred": ["a"]}\n{"y_true": ["a"], "y_pr', {}, "line 2.*expected JSON Lines"),
        ("a.csv", "id,y_true,y_pred,w\n1,a,a,2\nTotal,,,2\n", {}, "row of totals"),
        ("a.jsonl", '{"y_true": ["a"], "y_pred": ["a"]}\n{"y_true": ["a"]}', {}, "row 2: found a null"),
    ],
)
def test_unclear_text_is_refused(tmp_path, name, text, options, message):
    (tmp_path / name).write_text(text)
    refused(4, message, tmp_path, **options)


def test_a_cut_gzip_file_is_refused(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(
        gzip.compress((CLEAN + "".join(f"{n},a,b,1\n" for n in range(200_000))).encode())[:-9000]
    )
    refused(4, "half-written", tmp_path)


def test_files_with_no_header_and_one_column(tmp_path):
    (tmp_path / "p.tsv").write_text("some text\t1,2\tx\nmore\t\ty\n")
    (tmp_path / "t.csv").write_text('labels\n2;1\n""\n')
    paths, options = (tmp_path / "p.tsv", tmp_path / "t.csv"), {"pred_columns": "text,y_pred,key", "by_position": True}
    assert figures(*paths, **options)["metrics"]["exact_match"] == 1
    (tmp_path / "t.csv").write_text("labels\n2;1\n\n")
    refused(4, "row 2: found a null.*--nulls empty", *paths, **options)


def test_json_lines_keep_labels_that_first_appear_late(tmp_path, monkeypatch):
    monkeypatch.setattr(streams.line_blocks, "__defaults__", (200,))
    rows = [
        {"tags": [f"x{n}"], "scores": {f"x{n}": 1 if n % 2 else 0.75, "other": 0.25}, "meta": n if n % 2 else "a"}
        for n in range(99)
    ]
    (tmp_path / "a.jsonl").write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, rows)))
    result = mlbatch.evaluate(tmp_path)
    assert (result.rows, result.metrics["exact_match"], len(result.per_label)) == (99, 1, 100)


def test_libsvm_text(tmp_path):
    (tmp_path / "t.svm").write_text("3 9 4\n0,2 1:0.5\n 3:1\n1\n\n")
    (tmp_path / "p.svm").write_text("0:0.9 2:0.6 1:0.1\n\n3:0.7\n")
    (tmp_path / "sets.svm").write_text("2, 0\n\n3\n")
    for name in ("p.svm", "sets.svm"):
        assert mlbatch.evaluate(tmp_path / name, tmp_path / "t.svm").metrics["hamming_loss"] == 2 / 12
    (tmp_path / "t.svm").write_text("3 9 4\n0,2 1:0.5\n")
    refused(4, "1 of the 3 rows", tmp_path / "p.svm", tmp_path / "t.svm")
    (tmp_path / "t.svm").write_text("0 1:1\n0 2 1:1\n")
    refused(4, "line 2: found '0 2 1:1'", tmp_path / "p.svm", tmp_path / "t.svm")


def test_trec_text(tmp_path):
    (tmp_path / "a.qrels").write_text("q1 0 d,1 1\nq1 0 d2 0\n\nq2 0 d2 0\n")
    (tmp_path / "a.run").write_text("q1\tQ0  d,1 2 -7.5 t\nq2 Q0 d2 1 3 t\nq1 Q0 d2 1 12 t\n")
    assert mlbatch.evaluate(tmp_path / "a.run", tmp_path / "a.qrels").metrics["map"] == 0.25
    refused(4, "a.run, line 1.*query 0 document relevance", tmp_path / "a.run", tmp_path / "a.run")


def test_npy(tmp_path):
    np.save(tmp_path / "s.npy", np.asfortranarray(SCORES.astype(">f4")))
    with gzip.open(tmp_path / "t.npy.gz", "wb") as file:
        np.save(file, TRUTH)
    assert figures(tmp_path / "s.npy", tmp_path / "t.npy.gz") == figures(only(DATA, "y_true", "y_score"))
    np.save(tmp_path / "o.npy", np.array([[{}]], object))
    refused(4, "never unpickled", tmp_path / "o.npy", TRUTH)
    (tmp_path / "s.npy").write_bytes((tmp_path / "s.npy").read_bytes()[:-4])
    refused(4, "half-written", tmp_path / "s.npy", TRUTH)


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        lambda matrix: np.asfortranarray(matrix, float),
        sparse.csr_array,
        lambda matrix: sparse.coo_matrix(matrix.astype(int)),
        lambda matrix: sparse.csr_array((matrix.ravel().astype(int), np.tile(range(4), 50), range(0, 201, 4))),
        lambda matrix: matrix.astype(int).tolist(),
        lambda matrix: [set(np.flatnonzero(row).tolist()) for row in matrix],
        lambda matrix: pd.Series([np.flatnonzero(row) for row in matrix]),
        lambda matrix: pl.Series([np.flatnonzero(row).tolist() for row in matrix]),
    ],
)
def test_matrices_and_lists_in_memory(convert):
    expected = mlbatch.evaluate(only(DATA, "y_true", "y_pred"), metric="chou").metrics
    assert len(expected) == 5 and mlbatch.evaluate(convert(PRED), convert(TRUTH), metric="chou").metrics == expected


def test_scores_in_memory():
    shifted = SCORES * 0.875 + 0.0625
    expected = mlbatch.evaluate(shifted, TRUTH, metric="all").metrics
    for scores in (sparse.csr_array(shifted), shifted.tolist(), [dict(enumerate(row)) for row in shifted]):
        assert mlbatch.evaluate(scores, TRUTH, metric="all").metrics == expected
    refused(4, "expected rows by labels", SCORES[:, 0], TRUTH[:, 0])
    assert mlbatch.evaluate(np.array([[0, 1], [1, 0]]), np.array([[0, 1], [0, 1]])).metrics["exact_match"] == 0.5


def test_frames_in_memory():
    import dask
    import dask.dataframe

    frame = TABLE.to_pandas().assign(odd=[object()] * 50)
    with dask.config.set({"dataframe.convert-string": False}):
        parts = dask.dataframe.from_pandas(frame, npartitions=4)
    for source in (frame.set_index("id"), pl.DataFrame(TABLE), pl.LazyFrame(TABLE), TABLE.to_reader(9), parts):
        assert figures(source, **OPTIONS) == figures(TABLE, **OPTIONS)
    assert figures(pd.DataFrame(SCORES), pd.DataFrame(TRUTH), score="*", truth="*", by_position=True) == figures(
        SCORES, TRUTH
    )


def test_each_table_may_have_a_format_of_its_own(tmp_path):
    (tmp_path / "p.txt").write_text("y_pred\n0\n1\n")
    (tmp_path / "t.txt").write_text("0 1:1\n0,1 1:1\n")
    result = mlbatch.evaluate(tmp_path / "p.txt", tmp_path / "t.txt", input_format="csv", truth_format="libsvm")
    assert (result.rows, result.metrics["recall_micro"]) == (2, 2 / 3)


def test_every_format_that_an_option_takes_has_a_name():
    assert tuple(FormatName) == INPUT_FORMATS

"""Valid files are read, unsound ones get a message, and neither can crash a kernel or Polars."""

import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.ensemble import RandomForestClassifier

import mlbatch
from mlbatch.sources.formats import quoting
from tests.checks.birds import PRED, PRED_HOT, RIGHT, SCORES, TRUE, TRUE_HOT, cells, save
from tests.support import refused, sets_of, write

SETS = pa.table({"y_true": TRUE, "y_pred": PRED})


def is_right(*inputs, **options):
    result = mlbatch.evaluate(*inputs, metric="f1_micro,f1_macro", **options)
    return result.metrics | {"rows": result.rows} == pytest.approx(RIGHT, rel=1e-12)


def as_bytes(writer, content):
    buffer = io.BytesIO()
    writer(buffer, content)
    return buffer.getvalue()


def arrow_stream(sink, table):
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)


@pytest.mark.parametrize("rows", [2, 30_000])
@pytest.mark.parametrize("column", ["y_true", "k", "id"])
def test_text_that_is_not_utf8(tmp_path, rows, column):
    bad = pa.array([b"fine"] * (rows - 1) + ["Fußgängerübergänge".encode("latin-1")]).view(pa.string())
    columns = sets_of(*[("a", "a")] * rows) | {"k": [1] * rows}
    columns[column] = pa.ListArray.from_arrays(np.arange(rows + 1), bad) if column == "y_true" else bad
    for source in (write(tmp_path, columns), columns):
        refused(4, f"column '{column}': its text is not UTF-8", source, by="k")
    refused(4, "UTF-?8|utf-?8", {"y_true": bad.view(pa.binary()), "y_pred": ["a"] * rows})


def test_unsound_arrays_in_memory():
    outside = pa.DictionaryArray.from_arrays(pa.array([0, 10**6], pa.int32()), ["a"], safe=False)
    refused(4, "outside its dictionary", {"y_true": outside, "y_pred": ["a", "a"]})
    offsets = pa.py_buffer(np.array([0, 3, 1, 3], np.int32))
    backwards = pa.Array.from_buffers(pa.list_(pa.int64()), 3, [None, offsets], children=[pa.array([4, 5, 6])])
    refused(4, "offsets are out of order", {"y_true": backwards, "y_pred": [[4]] * 3})
    runs = pa.RunEndEncodedArray.from_arrays([2], ["a"])
    refused(4, "is not supported", {"y_true": runs, "y_pred": ["a", "a"]})


@pytest.mark.parametrize("label", ["7", "a"])
def test_a_blank_in_a_list_is_no_label(tmp_path, label):
    lists = [[label]] * 5000 + [[""], [label, ""]]
    result = mlbatch.evaluate(write(tmp_path, {"y_true": lists, "y_pred": lists}))
    assert result.per_label["tp"].to_list() == [5001]


def test_a_first_file_with_no_label(tmp_path):
    write(tmp_path / "k=1", sets_of(("", "")) | {"id": [1]})
    write(tmp_path / "k=2", sets_of(("a", "a")) | {"id": [2]})
    assert mlbatch.evaluate(tmp_path, id="id", workers=1).metrics["f1_micro"] == 1


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_delta_encodings(tmp_path, encoding):
    lists = [[f"{n % 9 + 1}"] for n in range(30_000)]
    write(tmp_path, {"y_true": lists, "y_pred": lists}, use_dictionary=False, column_encoding=encoding)
    assert mlbatch.evaluate(tmp_path).metrics["exact_match"] == 1


def test_parquets_json_type(tmp_path):
    columns = {name: pa.array(list(map(json.dumps, rows)), pa.json_()) for name, rows in SETS.to_pydict().items()}
    assert is_right(write(tmp_path, columns))


def test_one_large_id_among_sliced_curves():
    columns = {"k": range(50), "y_true": [[3]] * 50, "top": [[3, 1_999_999]] * 50, "y_score": [[0.8, 0.3]] * 50}
    assert mlbatch.evaluate(columns, score_labels="top", by="k").slices["average_precision_macro"].min() == 1


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("a.npy", as_bytes(np.save, PRED_HOT)),
        ("a.npy.gz", gzip.compress(as_bytes(np.save, PRED_HOT))),
        ("a.arrows", as_bytes(arrow_stream, SETS.select(["y_pred"]))),
        ("a.parquet", as_bytes(lambda sink, table: pq.write_table(table, sink), SETS.select(["y_pred"]))),
    ],
    ids=["npy", "gzip", "arrow", "parquet"],
)
def test_files_joined_end_to_end(tmp_path, name, part):
    (tmp_path / name).write_bytes(part + part)
    refused(4, "in one folder", tmp_path / name, TRUE, vocabulary=["owl", "tit", "wren"])
    (tmp_path / name).write_bytes(part)
    assert is_right(tmp_path / name, TRUE, vocabulary=["owl", "tit", "wren"])


def test_a_damaged_npy_header(tmp_path):
    whole = as_bytes(np.save, PRED_HOT)
    for old, new in ((b"(30, 3)", b"(30, 3 "), (b"(30, 3)", b"(-3, 3)"), (b"'<i8'", b"'<i8 "), (b"'<i8'", b"[1,2]")):
        (tmp_path / "a.npy").write_bytes(whole.replace(old, new))
        refused(4, "a.npy", tmp_path / "a.npy", TRUE_HOT)


@pytest.mark.parametrize("size", [7, 64, 1 << 20])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_quoted_lines_in_blocks_of_any_size(tmp_path, monkeypatch, size, ending):
    original = quoting.RowCutter.blocks
    monkeypatch.setattr(quoting.RowCutter, "blocks", lambda self, source, _: original(self, source, size))
    notes = [f"one, two, three{ending}four", f'say "hi"{ending}{ending}', "5'11\"", "", "a\\", '"'] * 5
    assert is_right(save(tmp_path / "a.csv", {"note": notes, "y_true": cells(TRUE), "y_pred": cells(PRED)}))


def test_lines_in_a_cell_that_look_like_rows(tmp_path):
    path = save(tmp_path / "a.csv", {"note": ["a, b, c\nd"] * 30, "y_true": cells(TRUE), "y_pred": cells(PRED)})
    refused(4, "--quote none.*--quote double", path)
    assert is_right(path, quote="double")


def test_sparks_backslashes(tmp_path):
    rows = [",".join('"' + json.dumps(each).replace('"', '\\"') + '"' for each in row) for row in zip(TRUE, PRED)]
    path = save(tmp_path / "a.csv", "\n".join(["y_true,y_pred", *rows]))
    refused(4, "give --quote backslash", path)
    assert is_right(path, quote="backslash")


def test_headers(tmp_path):
    def rows(text, **options):
        return mlbatch.evaluate(save(tmp_path / "a.csv", text), **options).rows

    assert rows("target,oil\nrice,rice\ntarget,oil\n", pred_columns="y_true,y_pred") == 3
    assert rows("\ufeffy_true,y_pred\na,a\n\ufeffy_true,y_pred\nb,b\n", pred_columns="y_true,y_pred") == 2
    assert rows('\ufeff"y_true","y_pred"\na,a\n\ufeff"y_true","y_pred"\nb,b\nY_TRUE,Y_PRED\n') == 2
    assert rows("t_a,p_a,word\n1,1,x\n1,0,label\n0,0,y\n", truth="t_*", pred="p_*") == 3
    assert rows("Export,March\n\ny_true,y_pred\na,a\n") == 1
    assert rows("y_true,y_pred\n------,------\na,a\n") == rows("# y_true,y_pred\na,a\n") == 1
    refused(4, "header of another file", save(tmp_path / "a.csv", "y_true,y_pred\na,b\ny_pred,y_true\nb,a\n"))
    refused(4, "looks like a header", save(tmp_path / "a.csv", "gold,pred\na,b\n"), pred_columns="y_true,y_pred")
    refused(2, "Cannot tell which column", save(tmp_path / "a.csv", "a,b\nc,d\ny_true,y_pred\na,a\n"))


def test_json(tmp_path):
    whole = save(tmp_path / "a.json", json.dumps({"model": "m", "y_true": ["a", "b"], "y_pred": ["b", "a"]}))
    refused(4, "may be whole columns.*--input-format jsonl", whole)
    assert mlbatch.evaluate(whole, input_format="jsonl").rows == 1
    odd = {"hash": [2**64 - 1] * 30, "mixed": [1, True, "x", [1], {}, None] * 5, "id": [2**63 + n for n in range(30)]}
    assert is_right(save(tmp_path / "a.jsonl", SETS.to_pydict() | odd))


def test_libsvm_and_trec_as_tools_write_them(tmp_path):
    truth = save(tmp_path / "t.svm", "# made by hand\n+1 1:0.5\n2 1:1\n")
    for text in ("1\n2\n", "# scores\n1:0.9 2:0.1\n2:0.8\n", "  # scores\n2 3\n1:0.9\n2:0.8\n"):
        assert mlbatch.evaluate(save(tmp_path / "p.svm", text), truth).metrics["exact_match"] == 1
    refused(4, "line 1.*labels first", save(tmp_path / "p.svm", "1:0.9\n2\n"), truth)
    run = save(tmp_path / "a.run", "q Q0 d 1 2.5 my run\nq Q0 e 2 3 tag\n")
    assert mlbatch.evaluate(run, save(tmp_path / "a.qrels", "q 0 d 1\n")).metrics["map"] == 0.5


def with_names(columns, **names):
    features = {column: {"_type": "ClassLabel", "names": some} for column, some in names.items()}
    return pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})


def test_hugging_faces_class_labels(tmp_path):
    numbers = with_names({"label": [0, 1], "y_pred": ["5", "0"]}, label=["5", "0"])
    assert mlbatch.evaluate(numbers).per_label["label", "tp"].rows() == [(5, 1), (0, 1)]
    refused(4, "another order", numbers, vocabulary=["0", "5"])
    wide = {f"{side}_{label}": hot[:, label] for side, hot in (("t", TRUE_HOT), ("p", PRED_HOT)) for label in range(3)}
    assert is_right(with_names(wide, **dict.fromkeys(wide, ("no", "yes"))), truth="t_*", pred="p_*")
    for shard, names in enumerate((["a", "b"], ["b", "a"])):
        write(tmp_path / str(shard), with_names({"label": [names.index("a")], "y_pred": ["a"]}, label=names))
    refused(4, "other label names", tmp_path)


def test_deltas_log_gives_the_schema(tmp_path):
    import deltalake

    deltalake.write_deltalake(
        tmp_path, pa.table({"y_true": [[0]], "y_score": pa.array([[0.75, 0.25]], pa.list_(pa.float32()))})
    )
    later = pa.table({"y_true": [[1]], "y_score": pa.array([[0.75, 0.25]], pa.list_(pa.float32())), "k": ["new"]})
    deltalake.write_deltalake(tmp_path, later, mode="append", schema_mode="merge")
    expected = [("new", 0), (None, 1)]
    assert mlbatch.evaluate(tmp_path, input_format="delta", by="k").slices["k", "exact_match"].rows() == expected
    # As Spark would log a widened type, and a file by its whole path.
    for log in tmp_path.glob("_delta_log/*.json"):
        log.write_text(log.read_text().replace("float", "double").replace('"path":"', f'"path":"file:{tmp_path}/'))
    result = mlbatch.evaluate(tmp_path, input_format="delta", by="k", threshold=0.75000001)
    assert (result.rows, result.audit["empty_pred_rows"]) == (2, 2)


class BrainFloats:
    """As much of a PyTorch tensor as is needed. NumPy cannot read a real one of this type either."""

    dtype, ndim = "torch.bfloat16", 2

    def detach(self):
        return self

    cpu = detach

    def float(self):
        return SCORES.astype(np.float32)


def test_what_python_programs_pass():
    for rows in (list(SCORES), tuple(PRED_HOT), [np.flatnonzero(row) for row in PRED_HOT], BrainFloats()):
        assert is_right(rows, list(TRUE_HOT))
    forest = RandomForestClassifier(5, random_state=0).fit(SCORES, TRUE_HOT)
    assert mlbatch.evaluate(forest.predict_proba(SCORES), forest.predict(SCORES)).metrics["exact_match"] == 1
    refused(4, "chances of 0 and 1", [SCORES, SCORES], TRUE_HOT)


def test_a_reader_is_read_once():
    late = pa.table(dict.fromkeys(("y_true", "y_pred"), ["a"] * 3000 + ["a,b"]))
    assert mlbatch.evaluate(late.to_reader(100)).per_label["tp"].to_list() == [3001, 1]
    scored = pa.table({"y_true": TRUE_HOT.tolist(), "y_score": SCORES.tolist()})
    assert mlbatch.tune(scored.to_reader(7)).thresholds == mlbatch.tune(scored).thresholds


def test_a_flipped_dictionary_index_in_parquet_with_no_checksums(tmp_path):
    labels = [["x", "y", "z"][n % 3] for n in range(30_000)]
    file = write(tmp_path, {"y_true": labels, "y_pred": labels}, compression="none") / "part-0.parquet"
    data = bytearray(file.read_bytes())
    data[2000] = 0xFF
    file.write_bytes(data)
    refused(4, "outside its dictionary|damaged", file)


def test_the_first_feather_format_is_not_called_damaged(tmp_path):
    (tmp_path / "a.feather").write_bytes(b"FEA1" + bytes(20) + b"FEA1")
    refused(4, "version 1.*as version 2", tmp_path)

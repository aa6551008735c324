"""Each request to an object store costs a round trip, so a file takes few, whatever its format."""

import gzip
import io
import sys

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import mlbatch
from mlbatch.sources.formats import matrices
from mlbatch.sources.listing import list_files
from mlbatch.sources.projection import Projection
from mlbatch.sources.table import Partition
from tests.storage.conftest import DENIED
from tests.support import refused, stable

ROWS = 60_000


def noise():
    """Makes each file about 8 MB, and half of that gzipped."""
    return pl.Series([row.tobytes().hex() for row in np.random.default_rng(0).integers(0, 2**63, (ROWS, 8))])


def sets():
    number = pl.int_range(ROWS)
    return pl.select(y_true=pl.format("a{}", number % 7), y_pred=pl.format("a{}", number % 5), note=noise())


def lines(template):
    return "".join(template.format(row=row, label=row % 7, noise=text) for row, text in enumerate(noise())).encode()


def arrow(new_writer):
    table, buffer = sets().to_arrow(compat_level=pl.CompatLevel.oldest()), io.BytesIO()
    with new_writer(buffer, table.schema) as writer:
        writer.write_table(table, max_chunksize=500)
    return buffer.getvalue()


def npy(matrix):
    np.save(buffer := io.BytesIO(), matrix)
    return buffer.getvalue()


def scores(rows=5000, labels=400):
    return np.random.default_rng(0).random((rows, labels), np.float32)


# Each file's content, and the labels that go with it.
FILES = {
    "a.csv": lambda: (sets().write_csv().encode(), None),
    "a.tsv": lambda: (sets().write_csv(separator="\t").encode(), None),
    "a.jsonl": lambda: (sets().write_ndjson().encode(), None),
    "a.svm": lambda: (lines("{label} 1:0.5 # {noise}\n"), [[1]] * ROWS),
    "a.run": lambda: (
        lines("q{label} Q0 d{row} 1 0.{row} {noise}\n"),
        {"id": [f"q{n}" for n in range(7)], "y_true": [["d1"]] * 7},
    ),
    "a.arrow": lambda: (arrow(pa.ipc.new_file), None),
    "a.arrows": lambda: (arrow(pa.ipc.new_stream), None),
    "a.npy": lambda: (npy(scores()), scores()[::-1] > 0.9),
    "by-column.npy": lambda: (npy(np.asfortranarray(scores())), scores()[::-1] > 0.9),
}


@pytest.mark.parametrize("name", [*FILES, *(f"{name}.gz" for name in FILES if name != "by-column.npy")])
def test_a_file_takes_few_requests(bucket, proxy, tmp_path, name):
    data, truth = FILES[name.removesuffix(".gz")]()
    data = gzip.compress(data, 1) if name.endswith(".gz") else data
    (tmp_path / name).write_bytes(data)
    bucket.client.put_object(Bucket=bucket.name, Key=name, Body=data)
    local, remote = (
        mlbatch.evaluate(path, truth, metric="f1_micro", workers=2) for path in (tmp_path / name, bucket / name)
    )
    assert stable(remote) == stable(local)
    # Half of these or more are for the header and the samples, which only a few files of a table give.
    assert len(requests_for(name, proxy, "GET")) <= 12 and proxy.bytes_sent < 3.1 * len(data)


@pytest.mark.parametrize("name", ["a.csv", "a.svm", "a.arrow", "a.arrows"])
def test_a_small_file_is_fetched_once(bucket, proxy, monkeypatch, name):
    monkeypatch.setattr(sys.modules[__name__], "ROWS", 10)
    data, truth = FILES[name]()
    for part in range(9):
        bucket.client.put_object(Bucket=bucket.name, Key=f"d/{part}/{name}", Body=data)
    assert mlbatch.evaluate(bucket / "d", truth and truth * 9).rows == 90
    assert [len(requests_for(f"d/{part}/{name}", proxy, "GET")) for part in range(9)] == [1] * 9


@pytest.mark.parametrize("widest_gap", [0, 1 << 20])
def test_a_matrix_by_column_that_is_too_large_to_hold(bucket, proxy, monkeypatch, widest_gap):
    for name, value in (("CHUNK_CELLS", 500), ("LARGEST_REQUEST", 9000), ("_REMOTE_COLUMNS", 8000)):
        monkeypatch.setattr(matrices, name, value)
    monkeypatch.setattr(matrices, "_WIDEST_GAP", widest_gap)
    matrix = scores(rows=701, labels=10)
    bucket.client.put_object(Bucket=bucket.name, Key="a.npy", Body=npy(np.asfortranarray(matrix.astype(">f4"))))
    (file,) = list_files(bucket / "a.npy").files
    batches = matrices.NpyFormat(False, True).read(Partition(file, 30, 690), Projection(("score",)))
    assert pa.Table.from_batches(batches)["score"].to_pylist() == matrix[30:690].tolist()
    # The header, and four stretches of rows: each column alone, or three in a request.
    assert len(requests_for("a.npy", proxy, "GET")) == 1 + 4 * (4 if widest_gap else 10)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl", "a.arrow", "a.arrows"])
def test_a_fault_in_a_later_request_is_not_taken_for_damage(bucket, proxy, name):
    data, _ = FILES[name.removesuffix(".gz")]()
    bucket.client.put_object(Bucket=bucket.name, Key=name, Body=gzip.compress(data, 1) if ".gz" in name else data)
    proxy.refusal = lambda request: (
        DENIED if request.key == name and len(requests_for(name, proxy, "GET")) > 1 else None
    )
    refused(2, f"Access is denied.*{name}", bucket / name)


def test_an_object_replaced_between_runs_is_read_again(bucket):
    for predicted, right in (("a", 1), ("b", 0)):
        bucket.client.put_object(Bucket=bucket.name, Key="a.csv", Body=f"y_true,y_pred\na,{predicted}\nb,b\n".encode())
        assert mlbatch.evaluate(bucket / "a.csv").metrics["exact_match"] == (1 + right) / 2


def requests_for(key, proxy, method):
    return [request for request in proxy.requests if (request.method, request.key) == (method, key)]

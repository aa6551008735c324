"""Compressed files, files of kinds that are not read, and which input --input-format applies to."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import sqlite3
import tarfile
import zipfile

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import orc
from scipy.io import savemat

import mlbatch
from mlbatch.sources.formats import archives
from tests.sources.pets import CSV, PRED, RECORDS, TRUTH, is_right, save
from tests.support import refused


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def in_two_frames(compress):
    return lambda data: compress(data[:100]) + compress(data[100:])


PACKERS = {
    "zip": lambda data: zipped({"d/": "", "d/a": data, "__MACOSX/d/._a": "x", "d/.DS_Store": "x"}),
    "zst": in_two_frames(lambda data: pa.compress(data, "zstd", asbytes=True)),
    "bz2": in_two_frames(bz2.compress),
}


@pytest.mark.parametrize("ending", PACKERS)
def test_compressed_text(tmp_path, ending):
    pack = PACKERS[ending]
    assert is_right(save(tmp_path / f"a.json.{ending}", pack(json.dumps(RECORDS).encode())))
    path = save(tmp_path / f"a.csv.{ending}", pack(CSV.encode()))
    assert is_right(path)
    for twin in (save(tmp_path / "a.csv", CSV), save(tmp_path / "a.csv.gz", gzip.compress(CSV.encode()))):
        refused(4, "seems to be a copy", tmp_path / "a.csv*")
        twin.unlink()
    refused(4, "half-written", save(path, path.read_bytes()[:-9]))


def test_zips(tmp_path, monkeypatch):
    path = tmp_path / "submission.zip"
    assert is_right(save(path, zipped({"rows.json": json.dumps(RECORDS)})))
    assert is_right(save(path, zipped({"rows.csv": CSV})))
    with monkeypatch.context() as patch:
        patch.setattr(archives.open_archive.__wrapped__, "__defaults__", (100,))
        refused(4, "unpacks to", path)
    refused(4, "several files: 'a.csv', 'b.csv'", save(path, zipped({"a.csv": CSV, "b.csv": CSV})))


def test_what_lies_beside_the_data_stays_unread(tmp_path):
    for name in ("a.csv", "old.zip", "summary.xlsx", "weights.npz"):
        save(tmp_path / name, CSV)
    assert is_right(tmp_path)


def tarred(path):
    with tarfile.open(path, "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.csv"))


FOREIGN = {
    "a.pkl": ("a Python pickle", lambda path: save(path, pickle.dumps(RECORDS))),
    "a.npz": ("a Python pickle", lambda path: save(path, pickle.dumps(RECORDS))),
    "a.pt": ("a PyTorch file", lambda path: save(path, zipped({"a/data.pkl": "", "a/version": "3"}))),
    "a.h5": ("HDF5", lambda path: save(path, b"\x89HDF\r\n\x1a\n\0")),
    "a.mat": ("MATLAB", lambda path: savemat(path, {"y": TRUTH})),
    "part-0": ("an ORC file", lambda path: orc.write_table(pa.table({"a": [1]}), path)),
    "a.avro": ("Avro", lambda path: pl.DataFrame({"a": [1]}).write_avro(path)),
    "a.xls": ("an old .xls", lambda path: save(path, b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0")),
    "a.db": ("SQLite", lambda path: sqlite3.connect(path).execute("CREATE TABLE t (a)").connection.close()),
    "a.tar.gz": ("a tar archive", tarred),
    "a.csv.xz": ("xz", lambda path: save(path, lzma.compress(CSV.encode()))),
    "a.7z": ("7-Zip", lambda path: save(path, b"7z\xbc\xaf\x27\x1c\0\x04")),
    "a.safetensors": ("safetensors", lambda path: save(path, (64).to_bytes(8, "little") + b'{"y":{}}')),
    "a.parquet": ("git lfs pull", lambda path: save(path, "version https://git-lfs.github.com/spec/v1\noid x\n")),
    "a.csv": ("an HTML page", lambda path: save(path, "\n<!DOCTYPE html>\n<title>404</title>")),
    "a.csv.zip": ("an HTML page", lambda path: save(path, "<html>Sign in</html>")),
    "a.jsonl": ("gzip.*end its name in .gz", lambda path: save(path, gzip.compress(b"{}"))),
    "a.tsv": ("Parquet.*--input-format parquet", lambda path: pl.DataFrame(RECORDS).write_parquet(path)),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_a_file_is_told_what_it_is(tmp_path, name):
    message, write = FOREIGN[name]
    write(tmp_path / name)
    refused(4, message, tmp_path / name)


@pytest.mark.parametrize("name", ["ORCID", "ORC", "PAR1", "MATLAB 5.0"])
def test_a_header_may_start_like_a_signature(tmp_path, name):
    assert is_right(save(tmp_path / "a.tsv", CSV.replace("id", name, 1).replace(",", "\t")))


def test_an_ending_that_names_a_format_keeps_it(tmp_path):
    for name, matrix in (("p", PRED), ("t", TRUTH)):
        np.save(tmp_path / f"{name}.npy", matrix)
        save(tmp_path / f"{name}.json", json.dumps(matrix.tolist()))
        for ending in ("txt", "csv"):
            np.savetxt(tmp_path / f"{name}.{ending}", matrix)
    for names in (("p.npy", "t.txt"), ("p.txt", "t.npy"), ("p.txt", "t.json"), ("p.csv", "t.csv")):
        assert is_right(*(tmp_path / name for name in names), input_format="matrix")
    assert is_right(tmp_path / "p.csv", TRUTH, input_format="matrix")
    assert is_right(tmp_path / "p.csv", tmp_path / "t.txt", input_format="matrix", truth_format="matrix")
    assert mlbatch.evaluate(save(tmp_path / "a.jsonl", CSV), input_format="csv").rows == 30

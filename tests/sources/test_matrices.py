"""Matrices in `.npz` files and as text."""

import numpy as np
import pytest
from scipy import sparse

from mlbatch.sources.formats import sparse as sparse_format
from tests.sources.pets import NAMES, PRED, SCORES, TRUTH, is_right, save
from tests.support import refused


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csr_array, sparse.csc_array, sparse.coo_array])
def test_sparse(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(sparse_format, "CHUNK_ROWS", 7)
    monkeypatch.setattr(sparse_format, "CHUNK_CELLS", 5)
    sparse.save_npz(tmp_path / "t.npz", kind(TRUTH.astype(bool)))
    for predictions in (SCORES, SCORES.astype("f4"), PRED * 1.0):
        sparse.save_npz(tmp_path / "p.npz", kind(predictions), compressed=False)
        assert is_right(tmp_path / "p.npz", tmp_path / "t.npz")


def test_repeated_cells_add_up_and_stored_zeros_are_no_labels(tmp_path):
    rows, columns = np.indices(SCORES.shape).reshape(2, -1)
    halves = sparse.coo_array((np.tile(SCORES.ravel() / 2, 2), (np.tile(rows, 2), np.tile(columns, 2))))
    sparse.save_npz(tmp_path / "p.npz", halves)
    sparse.save_npz(tmp_path / "t.npz", sparse.coo_array((TRUTH.ravel(), (rows, columns))))
    assert is_right(tmp_path / "p.npz", tmp_path / "t.npz")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"indices": [0, 3]}, "outside its shape"),
        ({"indptr": [0, 2, 1]}, "out of order"),
        ({"indptr": [0, 1, 1]}, "does not span"),
        ({"indptr": [0, 2]}, "does not fit"),
        ({"format": "dia"}, "tocsr"),
        ({"data": np.array([1, {}], object)}, "never unpickled"),
        ({"format": "coo", "row": [0, 1], "col": [0, 1], "shape": [10**12, 3]}, "limit"),
    ],
)
def test_unsound_sparse(tmp_path, change, message):
    sound = {"format": b"csr", "shape": [2, 3], "data": [1, 1], "indices": [0, 1], "indptr": [0, 1, 2]}
    np.savez(tmp_path / "a.npz", **sound | change)
    refused(4, message, tmp_path / "a.npz", tmp_path / "a.npz")


def test_named_arrays(tmp_path):
    ids, path = np.array([f"é{at}" for at in range(30)]), tmp_path / "a.npz"
    extras = {"classes": NAMES, "epoch": 3, "day": np.arange(30).astype("datetime64[D]"), "raw": np.full(30, None)}
    np.savez_compressed(path, id=ids, y_true=TRUTH > 0, y_score=np.asfortranarray(SCORES.astype(">f4")), **extras)
    assert is_right(path, by="day")
    np.savez(tmp_path / "t.npz", id=ids[::-1], y_true=TRUTH[::-1])
    assert is_right(path, tmp_path / "t.npz")
    np.savez(tmp_path / "t.npz", key=ids[::-1], y_true=TRUTH[::-1])
    refused(2, "how the two tables' rows pair up", path, tmp_path / "t.npz")
    np.savez(path, SCORES)
    assert is_right(path, TRUTH)
    np.savez(path, y_true=TRUTH, y_score=SCORES[1:])
    refused(4, "differ in their rows", path)
    np.savez(path, y_true=TRUTH, y_score=SCORES, y_pred=np.full(30, None))
    refused(4, "never unpickled", path)


def test_a_flipped_bit_is_noticed(tmp_path):
    np.savez(tmp_path / "a.npz", y_true=np.tile(TRUTH, (50, 1)), y_score=np.tile(SCORES, (50, 1)))
    content = bytearray((tmp_path / "a.npz").read_bytes())
    content[content.rindex(SCORES.tobytes())] ^= 1
    refused(4, "damaged.*CRC", save(tmp_path / "a.npz", bytes(content)))


@pytest.mark.parametrize(
    "style", [{}, {"fmt": "%8.3f", "header": "cat dog eel"}, {"delimiter": "\t", "newline": "\r\n\r\n"}]
)
def test_savetxt(tmp_path, style):
    np.savetxt(tmp_path / "t.txt", TRUTH, **style)
    for predictions in (SCORES, PRED):
        np.savetxt(tmp_path / "p.txt.gz", predictions, **style)
        assert is_right(tmp_path / "p.txt.gz", tmp_path / "t.txt", input_format="matrix")


@pytest.mark.parametrize("line", ["1 0", "1 0 1 1", "1 x 0", "0,5 0 1"])
def test_a_line_that_is_no_row(tmp_path, line):
    refused(4, "line 2.*3 numbers", save(tmp_path / "p.txt", ["1 0 0", line]), TRUTH[:2], input_format="matrix")

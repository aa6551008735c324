"""Row numbers count live rows, however a file is cut."""

from itertools import pairwise

import deltalake
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import mlbatch
from mlbatch.sources.formats.logged import open_logged
from mlbatch.sources.projection import Projection
from mlbatch.sources.table import Partition, read_chunks
from tests.support import write
from tests.tables.support import some_rows
from tests.tables.writers import DELETION_VECTORS, delta_delete, delta_files


def with_deletions(folder, rows, deleted, row_group):
    """Writes a table of one file, and returns its live rows."""
    deltalake.convert_to_deltalake(write(folder, rows, row_group=row_group), configuration=DELETION_VECTORS)
    delta_delete(folder, delta_files(folder)[0], deleted)
    return pl.DataFrame(rows)[np.setdiff1d(range(len(rows)), deleted)].to_arrow()


@pytest.mark.parametrize("deleted", [[0, 1, 11], [3, 4, 5, 6, 7, 8], [1, 3, 5, 7, 9]])
def test_every_range_of_rows(tmp_path, deleted):
    columns = {
        "id": range(12),
        "ids": pa.array([range(row % 4) for row in range(12)], pa.list_(pa.int8())),
        "scores": pa.array([[row / 2] * (row % 3) for row in range(12)], pa.large_list(pa.float64())),
        "view": pa.array("abcdefghijkl", pa.string_view()),
        "gaps": [[None, row] if row % 5 else None for row in range(12)],
    }
    live = with_deletions(tmp_path, pa.table(columns), deleted, row_group=4).to_pylist()
    table = open_logged(str(tmp_path), "delta")
    (file,) = table.files
    assert table.format.blocks(file) == [len(set(range(*ends)) - set(deleted)) for ends in pairwise((0, 4, 8, 12))]
    for stop in range(len(live) + 1):
        for start in range(stop + 1):
            chunks = read_chunks(table.format, Partition(file, start, stop), Projection(tuple(columns), most_rows=3))
            assert [row for chunk in chunks for row in pa.table(chunk.columns).to_pylist()] == live[start:stop]


def test_pairing_by_position(tmp_path, tiny_tasks):
    live = with_deletions(tmp_path / "table", some_rows(rows=200), [0, *range(35, 90), 199], row_group=20)
    labels = write(tmp_path / "labels", live.select(["y_true"]), cuts=[33, 100])
    options = {"input_format": "delta", "truth_format": "parquet", "by_position": True}
    result = mlbatch.evaluate(tmp_path / "table", labels, **options)
    assert (result.rows, result.metrics) == (143, mlbatch.evaluate(live).metrics)


def test_label_names_that_are_read_as_codes(tmp_path):
    rows = pa.concat_tables([some_rows().drop_columns("id")] * 400)
    live = with_deletions(tmp_path, rows, list(range(0, len(rows), 7)), row_group=12_000)
    assert mlbatch.evaluate(tmp_path, input_format="delta").metrics == mlbatch.evaluate(live).metrics

"""Rows for tables, and comparisons with what each table's own library reads."""

import pyarrow as pa

import mlbatch
from mlbatch.sources.formats.logged import open_logged
from mlbatch.sources.projection import Projection
from mlbatch.sources.table import Partition, read_chunks
from tests.support import named, stable, synthetic


def some_rows(first=0, rows=60, days=("mon", "tue")):
    columns = synthetic(rows, seed=first)
    return pa.table(
        {
            "id": pa.array(range(first, first + rows), pa.int32()),
            "day": [days[row * len(days) // rows] for row in range(rows)],
            "y_true": named(columns["y_true"]),
            "y_pred": named(columns["y_pred"]),
        }
    )


def with_answers(rows):
    """The predictions again, deep inside structs, a list and a map."""
    item = pa.struct({"tag": pa.string(), "rank": pa.int32()})
    kind = pa.struct({"tags": pa.list_(item), "notes": pa.map_(pa.string(), item)})
    items = [[{"tag": tag, "rank": rank} for rank, tag in enumerate(tags)] for tags in rows["y_pred"].to_pylist()]
    answers = [{"tags": tags, "notes": [("first", tags[0])] if tags else None} for tags in items]
    return rows.append_column("answer", pa.array(answers, kind))


def rows_read(path, format):
    """Every column, at the level of the reader. Keys are text."""
    table = open_logged(str(path), format)
    names = tuple(table.format.describe(table.files[0]).schema.names)
    return [
        row | file.keys
        for file in table.files
        for chunk in read_chunks(table.format, Partition(file), Projection(names))
        for row in pa.table(chunk.columns).to_pylist()
    ]


def assert_same_rows(path, format, expected):
    ours, keys = rows_read(path, format), open_logged(str(path), format).key_types
    theirs = [row | {key: None if row[key] is None else str(row[key]) for key in keys} for row in expected.to_pylist()]
    assert sorted(repr(sorted(row.items())) for row in ours) == sorted(repr(sorted(row.items())) for row in theirs)


def assert_same_figures(path, format, expected, run=None, **options):
    """`run` holds the options that only the table's run gets. Returns the numbers of files read and reused."""
    ours = mlbatch.evaluate(path, input_format=format, **options, **run or {})
    theirs = stable(mlbatch.evaluate(expected, **options))
    for part in ("rows", "metrics", "slices"):
        assert stable(ours).get(part) == theirs.get(part)
    assert ours.rows
    return ours.run.provenance["files_read"], ours.run.provenance["files_reused"]

"""Seeded synthetic inputs. Labels follow Zipf's law, and a model that is right about two times in three."""

import gzip
import os
import shutil
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

DISTINCT_FILES = 12  # One table's further files are hard links to these.


@dataclass(frozen=True)
class Data:
    layout: str
    rows: int
    labels: int = 1000
    per_row: int = 4
    file_rows: int = 1_000_000
    format: str = "parquet"
    slices: int = 0
    weighted: bool = False
    row_group: int | None = None
    compression: str = "snappy"
    dictionary: bool = True
    delta: bool = False
    timed: bool = False  # Whether each file is a day, with a column of timestamps and one of dates.
    pairing: str = ""  # For two tables: shuffled, ordered, uuid, long, hot, position, days or sampled days.
    ids: str = ""  # For one table: rising, shuffled or uuid.

    def folder(self, root: Path) -> Path:
        return root / "-".join(str(getattr(self, field.name)) for field in fields(self))

    def tiny(self) -> "Data":
        return replace(self, rows=1000, file_rows=1000, slices=min(self.slices, 40))


def zipf(random: np.random.Generator, labels: int, size: int) -> np.ndarray:
    return np.minimum(np.exp(random.random(size) * np.log(2 * labels + 1)) / 2 - 0.5, labels - 1).astype(np.int32)


def label_sets(data: Data, random: np.random.Generator, rows: int) -> tuple[pa.Array, pa.Array]:
    owners = np.repeat(
        np.arange(rows), 1 + random.poisson(data.per_row * (1.2 if data.labels < 50 else 1.05) - 1, rows)
    )
    true = zipf(random, data.labels, len(owners))
    predicted = np.where(random.random(len(true)) < 0.67, true, zipf(random, data.labels, len(true)))

    def lists(owners: np.ndarray, labels: np.ndarray) -> pa.Array:
        cells = np.sort(owners * data.labels + labels)
        cells = cells[np.diff(cells, prepend=-1) != 0]
        return pa.ListArray.from_arrays(
            np.searchsorted(cells, np.arange(rows + 1) * data.labels), (cells % data.labels).astype(np.int32)
        )

    moved = np.where(random.random(len(owners)) < 0.1, random.integers(0, rows, len(owners)), owners)
    return lists(owners, true), lists(moved, predicted)


def named(lists: pa.Array, labels: int) -> pa.Array:
    names = pl.select(pl.format("label_{}", pl.int_range(labels))).to_series().to_arrow()
    return pa.ListArray.from_arrays(lists.offsets, names.cast(pa.string()).take(lists.values))


def hot(lists: pa.Array, labels: int) -> np.ndarray:
    matrix = np.zeros((len(lists), labels), np.int8)
    matrix[lists.value_parent_indices().to_numpy(), lists.values.to_numpy()] = 1
    return matrix


def vectors(matrix: np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(np.arange(len(matrix) + 1) * matrix.shape[1], matrix.ravel())


def spark_vectors(lists: pa.Array, labels: int) -> pa.Array:
    ones = pa.ListArray.from_arrays(lists.offsets, np.ones(len(lists.values)))
    fields = [np.zeros(len(lists), np.int8), np.full(len(lists), labels, np.int32), lists, ones]
    return pa.StructArray.from_arrays(fields, ["type", "size", "indices", "values"])


def scored(random: np.random.Generator, is_true: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(2 - 2.5 * is_true.astype(np.float32) - random.standard_normal(is_true.shape, np.float32)))


def top_k(data: Data, random: np.random.Generator, truth: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Forty distinct labels a row, best first, with the row's first true label among them."""
    rows, first = len(truth), truth.values.to_numpy()[truth.offsets.to_numpy()[:-1]]
    steps = np.cumsum(1 + zipf(random, data.labels // 45, rows * 40).reshape(rows, 40), axis=1)
    labels = ((first[:, None] + steps - steps[:, :1]) % data.labels).astype(np.int32)
    scores = scored(random, np.broadcast_to(np.arange(40) == 0, labels.shape))
    order = np.argsort(-scores, axis=1)
    return vectors(np.take_along_axis(labels, order, 1)), np.take_along_axis(scores, order, 1)


def uuid_texts(ids: np.ndarray) -> pa.Array:
    factors = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9)
    halves = np.stack([ids.astype(np.uint64) * np.uint64(factor) for factor in factors], axis=1)
    text = pl.Series(pa.Array.from_buffers(pa.binary(16), len(ids), [None, pa.py_buffer(halves)])).bin.encode("hex")
    return text.str.replace(r"(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-").to_arrow()


def columns(data: Data, part: int, rows: int) -> dict:
    random = np.random.default_rng([7, part])
    truth, pred = label_sets(data, random, rows)
    sets, made = {"y_true": truth, "y_pred": pred}, {}
    if data.layout in ("ids", "names", "cells", "json cells"):
        made = sets if data.layout == "ids" else {name: named(lists, data.labels) for name, lists in sets.items()}
        if "cells" in data.layout:
            template, joiner = ("{}", ",") if data.layout == "cells" else ('["{}"]', '", "')
            cells = {
                name: pl.select(pl.format(template, pl.Series(lists).list.join(joiner))) for name, lists in made.items()
            }
            made = {name: frame.to_series().replace('[""]', "[]").to_arrow() for name, frame in cells.items()}
    elif data.layout == "nested":
        made = {"row": pa.StructArray.from_arrays([named(lists, data.labels) for lists in sets.values()], list(sets))}
    elif data.layout == "answers":
        answers = pl.DataFrame({"labels": named(pred, data.labels)}).to_struct().struct.json_encode()
        made = {"y_true": named(truth, data.labels), "answer": answers.to_arrow()}
    elif data.layout == "spark":
        made = {name: spark_vectors(lists, data.labels) for name, lists in sets.items()}
    elif data.layout == "multihot":
        made = {name: vectors(hot(lists, data.labels)) for name, lists in sets.items()}
    elif data.layout in ("wide", "wide scores"):
        sides = {"true": hot(truth, data.labels)}
        sides["p"] = hot(pred, data.labels) if data.layout == "wide" else scored(random, sides["true"])
        made = {
            f"{side}_{label}": column for side, matrix in sides.items() for label, column in enumerate(matrix.T.copy())
        }
    elif data.layout in ("dense", "tied"):
        scores = scored(random, hot(truth, data.labels))
        made = {
            "y_true": truth,
            "y_score": vectors(scores if data.layout == "dense" else np.sort(scores.round(1), axis=0)),
        }
    elif data.layout == "struct":
        scores = scored(random, hot(truth, data.labels))
        fields = [f"label_{label}" for label in range(data.labels)]
        made = {
            "y_true": named(truth, data.labels),
            "y_score": pa.StructArray.from_arrays(list(scores.T.copy()), fields),
        }
    else:
        top, scores = top_k(data, random, truth)
        made = {"y_true": truth, "top": top, "y_score": vectors(scores)}
        if data.layout == "ranked":
            made = {"y_true": truth, "y_pred": top}
        elif data.layout == "pairs":
            pairs = pa.StructArray.from_arrays([top.values, scores.ravel()], ["label", "score"])
            made = {"y_true": truth, "y_score": pa.ListArray.from_arrays(top.offsets, pairs)}
        elif data.layout == "map":
            pairs = pa.MapArray.from_arrays(top.offsets, named(top, data.labels).values, pa.array(scores.ravel()))
            made = {"y_true": named(truth, data.labels), "y_score": pairs}
    if data.slices:
        made["slice"] = (
            pl.select(pl.format("s{}", pl.Series(random.integers(0, data.slices, rows)))).to_series().to_arrow()
        )
    if data.timed:
        made["time"] = (
            np.datetime64("2027-01-01T00:00:00", "us")
            + (part * 86_400 + np.sort(random.integers(0, 86_400, rows))) * 10**6
        )
        made["day"] = made["time"].astype("datetime64[D]")
    if data.ids:
        ids = np.arange(part * data.file_rows, part * data.file_rows + rows)
        ids = ids if data.ids == "rising" else random.permutation(ids * 1_000_000_007 % data.rows)
        made["id"] = uuid_texts(ids) if data.ids == "uuid" else ids
    if data.weighted:
        made["w"] = random.random(rows)
    return made


def write(data: Data, table: pa.Table, path: Path) -> None:
    if data.format == "parquet":
        dictionary = [
            f"{name}{leaf}" for name in table.column_names if name != "y_score" for leaf in ("", ".list.element")
        ]
        dictionary = data.dictionary and (data.layout in ("map", "nested") or dictionary)
        pq.write_table(
            table,
            path,
            row_group_size=data.row_group,
            compression=data.compression,
            use_dictionary=dictionary,
            write_page_checksum=True,
        )
        return
    frame = pl.DataFrame(table)
    with _create(path) as sink:
        if data.format.partition(".")[0] in ("csv", "tsv"):
            frame.write_csv(sink, separator="\t" if data.format == "tsv" else ",")
        elif data.format == "jsonl":
            frame.write_ndjson(sink)
        elif data.format == "arrow":
            with pa.ipc.new_file(sink, table.schema) as writer:
                writer.write_table(table, 65_536)
        elif data.format == "npy":
            np.save(sink, _as_matrix(table, 0))
        elif data.format == "json":
            frame.write_json(sink)
        elif data.format == "xlsx":
            _write_workbook(frame, sink)
        elif data.format == "npz":
            np.savez_compressed(sink, **{name: _as_matrix(table, name) for name in table.column_names})
        elif data.format == "sparse.npz":
            _write_sparse(table.column(0).chunk(0), data.labels, sink)
        elif data.format == "matrix":
            np.savetxt(sink, _as_matrix(table, 0))
        else:
            sink.write(_header(data, frame).encode())
            sink.flush()
            _as_lines(data, frame).write_csv(sink, include_header=False, quote_style="never")


@contextmanager
def _create(path: Path) -> Iterator[IO[bytes]]:
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive, archive.open(path.stem, "w") as sink:
            yield sink
    else:
        create = pa.output_stream if path.suffix in (".zst", ".bz2") else lambda path: path.open("wb")
        with gzip.open(path, "wb", 1) if path.suffix == ".gz" else create(path) as sink:
            yield sink


def _as_matrix(table: pa.Table, column: int | str) -> np.ndarray:
    return table.column(column).chunk(0).values.to_numpy().reshape(len(table), -1)


def _write_workbook(frame: pl.DataFrame, sink: IO[bytes]) -> None:
    import xlsxwriter

    with xlsxwriter.Workbook(sink) as book:
        sheet = book.add_worksheet()
        for place, column in enumerate(frame):
            sheet.write_column(0, place, [column.name, *column])


def _write_sparse(lists: pa.Array, labels: int, sink: IO[bytes]) -> None:
    from scipy import sparse

    parts = np.ones(len(lists.values), np.float32), lists.values.to_numpy(), lists.offsets.to_numpy()
    sparse.save_npz(sink, sparse.csr_array(parts, shape=(len(lists), labels)))


def _header(data: Data, frame: pl.DataFrame) -> str:
    if data.format.endswith("arff"):
        return "@relation bench\n" + "".join(f"@attribute {name} {{0,1}}\n" for name in frame.columns) + "@data\n"
    return f"id\t{frame.columns[0]}\n" if data.format == "ragged.tsv" else ""


def _as_lines(data: Data, frame: pl.DataFrame) -> pl.DataFrame:
    if data.format == "arff":
        return frame
    if data.format == "sparse.arff":
        entries = [pl.when(pl.nth(place) == 1).then(pl.lit(f"{place} 1")) for place in range(frame.width)]
        return frame.select("{" + pl.concat_str(entries, separator=",", ignore_nulls=True) + "}")
    if data.format == "ragged.tsv":
        return frame.select(pl.format("{}\t{}", "id", pl.first().list.join("\t")))
    if data.format == "lists.jsonl":
        return frame.select(pl.format("[{}]", pl.first().list.eval('"' + pl.element() + '"').list.join(",")))
    if data.format == "fasttext":
        labels = pl.first().list.eval("__label__" + pl.element()).list.join(" ")
        text = " how do i keep a sauce from splitting when it cools down ?" if "y_true" in frame.columns else ""
        return frame.select(labels + text)
    if data.format == "svm":
        labels = pl.first().cast(pl.List(pl.String)).list.join(",")
        return frame.select(pl.format("{} 1:0.5 7:0.25 19:1" if "y_true" in frame.columns else "{}", labels))
    frame = frame.with_row_index("id")
    if "y_true" in frame.columns:
        return frame.explode("y_true").select(pl.format("{} 0 d{} 1", "id", "y_true"))
    return frame.explode("top", "y_score").select(pl.format("{} Q0 d{} 1 {} run", "id", "top", "y_score"))


def write_pair(data: Data, pool: pa.Table, part: int, folder: Path) -> None:
    """Each side holds the ids 0 to rows - 1 in its own order. An id's labels are those of one row of the pool."""
    places = np.arange(part * data.file_rows, min((part + 1) * data.file_rows, data.rows))
    for side, stride in (("predictions", 1_000_000_007), ("labels", 998_244_353)):
        ids = (
            places
            if data.pairing in ("ordered", "position")
            else np.random.default_rng(stride + part).permutation(places * stride % data.rows)
        )
        table = (
            pool.select(["y_true"] if side == "labels" else pool.column_names[1:])
            .take(ids % len(pool))
            .combine_chunks()
        )
        if data.pairing == "long":
            lists = table.column(0).chunk(0)
            table = pa.table({"id": ids[lists.value_parent_indices().to_numpy()], "label": lists.values})
        elif data.pairing == "uuid":
            table = table.append_column("id", uuid_texts(ids))
        elif data.pairing != "position":
            table = table.append_column(
                "id", pa.array(np.where(ids % 4 == 0, 0, ids) if data.pairing == "hot" else ids)
            )
        write(data, table, folder / side / f"part-{part}.{data.format}")


def write_day(data: Data, pool: pa.Table, part: int, folder: Path) -> None:
    """Each side has the day's ids in its own order, and the labels perhaps only a twentieth of them."""
    random, day = np.random.default_rng([11, part]), np.datetime64("2027-01-01") + part
    for side in ("predictions", "labels"):
        ids = part * data.file_rows + random.permutation(data.file_rows)
        ids = ids[: len(ids) // 20] if side == "labels" and data.pairing == "sampled days" else ids
        table = pool.select(["y_true"] if side == "labels" else pool.column_names[1:]).take(ids % len(pool))
        (folder / side / f"day={day}").mkdir()
        write(data, table.append_column("id", pa.array(ids)), folder / side / f"day={day}/part-0.parquet")


def build(data: Data, root: Path) -> list[str]:
    """The paths to evaluate, made if they are not there yet."""
    folder, parts = data.folder(root), range(-(-data.rows // data.file_rows))
    if not (folder / "_SUCCESS").exists():
        shutil.rmtree(folder, ignore_errors=True)
        for side in ("predictions", "labels") if data.pairing else ("",):
            (folder / side).mkdir(parents=True)
        rows = min(data.rows, data.file_rows)
        with ThreadPoolExecutor(2) as threads:
            if data.pairing:
                pool = pa.table(columns(data, 0, min(rows, 1_000_000)))
                write_part = write_day if data.pairing.endswith("days") else write_pair
                list(threads.map(lambda part: write_part(data, pool, part, folder), parts))
            else:
                distinct = len(parts) if data.ids or data.timed else DISTINCT_FILES
                paths = [folder / f"part-{part}.{data.format}" for part in parts]
                list(
                    threads.map(
                        lambda part: write(data, pa.table(columns(data, part, rows)), paths[part]),
                        parts[:distinct],
                    )
                )
                for part in parts[distinct:]:
                    os.link(paths[part % DISTINCT_FILES], paths[part])
        if data.delta:
            import deltalake

            deltalake.convert_to_deltalake(folder)
        (folder / "_SUCCESS").touch()
    return [str(folder / side) for side in ("predictions", "labels")] if data.pairing else [str(folder)]

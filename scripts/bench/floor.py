"""The floor: decode the same files on every core, with the fastest parser for each, and do nothing else."""

import os
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv, json


def parquet(path: Path) -> None:
    file = pq.ParquetFile(path)
    group, leaves = file.metadata.row_group(0), range(file.metadata.num_columns)
    texts = [
        leaf
        for leaf in leaves
        if group.column(leaf).physical_type == "BYTE_ARRAY" and "." in group.column(leaf).path_in_schema
    ]
    cells = sum(group.column(leaf).num_values for leaf in leaves) // group.num_rows
    coded = texts if group.num_rows > 5000 else None
    file = pq.ParquetFile(
        path,
        metadata=file.metadata,
        read_dictionary=coded,
        pre_buffer=False,
        buffer_size=1 << 18,
        page_checksum_verification=True,
    )
    rows = max(min(2**20 // cells, 2**17), 1600 * (len(leaves) > 100))
    for groups in [[each] for each in range(file.num_row_groups)] if coded else [None]:
        for batch in file.iter_batches(rows, groups, use_threads=False):
            split_cells(batch)


def split_cells(batch: pa.RecordBatch) -> None:
    """A cell that lists labels is not parsed until it is split."""
    for name in {"y_true", "y_pred"} & set(batch.schema.names):
        if batch[name].type in (pa.string(), pa.large_string()):
            pc.split_pattern(batch[name], ",")


def decode(path: Path) -> None:
    ending = path.name.partition(".")[2].removesuffix(".gz").removesuffix(".zst").removesuffix(".bz2")
    if ending == "parquet":
        parquet(path)
    elif ending in ("csv", "tsv"):
        for batch in csv.open_csv(path, parse_options=csv.ParseOptions(delimiter="," if ending == "csv" else "\t")):
            split_cells(batch)
    elif ending == "csv.zip":
        with zipfile.ZipFile(path) as archive, archive.open(path.stem) as member:
            for batch in csv.open_csv(member):
                split_cells(batch)
    elif ending == "ragged.tsv":
        pl.scan_lines(path).select(pl.col("line").str.split("\t")).collect()
    elif ending == "json":
        pl.read_json(path)
    elif ending == "lists.jsonl":
        pl.scan_lines(path).select(pl.col("line").str.json_decode(pl.List(pl.String))).collect()
    elif ending == "xlsx":
        import fastexcel

        split_cells(fastexcel.read_excel(path).load_sheet(0).to_arrow())
    elif ending.endswith("npz"):
        dict(np.load(path))
    elif ending == "matrix":
        pl.read_csv(path, has_header=False, separator=" ")
    elif ending == "arff":
        pl.read_csv(path, has_header=False, comment_prefix="@")
    elif ending == "sparse.arff":
        words = pl.col("line").str.strip_chars("{}").str.replace_all(",", " ", literal=True).str.split(" ")
        pl.scan_lines(path).select(words.cast(pl.List(pl.Int32), strict=False)).collect()
    elif ending == "fasttext":
        pl.scan_lines(path).select(pl.col("line").str.extract_all(r"__label__\S+")).collect()
    elif ending == "jsonl":
        for _ in json.open_json(path):
            pass
    elif ending == "arrow":
        pa.ipc.open_file(pa.OSFile(str(path))).read_all()
    elif ending == "npy":
        np.load(path)
    elif ending == "trec":
        pl.read_csv(path, has_header=False, separator=" ")
    else:
        labels = pl.col("line").str.extract(r"^(\S*)").str.split(",").cast(pl.List(pl.Int32), strict=False)
        pl.scan_lines(path).select(labels).collect()


if __name__ == "__main__":
    started = time.perf_counter()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        list(threads.map(decode, [path for folder in sys.argv[1:] for path in Path(folder).rglob("part-*")]))
    print(f'{{"seconds": {time.perf_counter() - started}, "metrics": {{}}}}')

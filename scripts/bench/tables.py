"""Times whole runs on Delta and Iceberg tables, beside the floor: decoding the same files, deleted rows and all."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts.bench.__main__ import median, table_row

# A child's peak memory starts from its parent's, so the data is made in another process.
BUILD = "from scripts.bench.tables import Path, build; print(build({!r}, {}, Path({!r})))"
FILE_ROWS, TINY = 1_000_000, 1000
DELETED_SHARE = 0.05  # Scattered through every file, which is the costly case.


def parts(rows: int) -> list:
    import pyarrow as pa

    from scripts.bench.data import Data, columns

    sizes = [min(FILE_ROWS, rows - start) for start in range(0, rows, FILE_ROWS)]
    return [pa.table(columns(Data("names", rows), part, size)) for part, size in enumerate(sizes)]


def some_of(rows: int, seed: int) -> list[int]:
    import numpy as np

    return np.flatnonzero(np.random.default_rng(seed).random(rows) < DELETED_SHARE).tolist()


def delta_with_deletion_vectors(folder: Path, rows: int) -> tuple[str, int]:
    import deltalake

    from tests.tables.writers import DELETION_VECTORS, delta_delete, delta_files

    for part in parts(rows):
        deltalake.write_deltalake(folder, part, mode="append", configuration=DELETION_VECTORS)
    for seed, add in enumerate(delta_files(folder)):
        deleted = some_of(json.loads(add["stats"])["numRecords"], seed)
        delta_delete(folder, add, deleted)
        rows -= len(deleted)
    return str(folder), rows


def delta_with_column_mapping(folder: Path, rows: int) -> tuple[str, int]:
    import deltalake

    for part in parts(rows):
        deltalake.write_deltalake(folder, part, mode="append", configuration={"delta.columnMapping.mode": "name"})
    return str(folder), rows


def iceberg_with_position_deletes(folder: Path, rows: int) -> tuple[str, int]:
    from tests.tables.writers import iceberg_delete, iceberg_files, sqlite_catalogue

    tables = parts(rows)
    table = sqlite_catalogue(folder).create_table("db.rows", tables[0].schema)
    for part in tables:
        table.append(part)
    for seed, file in enumerate(iceberg_files(table)):
        deleted = some_of(file.record_count, seed)
        iceberg_delete(table, {file: deleted})
        rows -= len(deleted)
    return table.metadata_location, rows


CASES = {
    "tables: Delta, deletion vectors": ("delta", delta_with_deletion_vectors),
    "tables: Delta, column mapping": ("delta", delta_with_column_mapping),
    "tables: Iceberg, position deletes": ("iceberg", iceberg_with_position_deletes),
}


def link_for_the_floor(folder: Path) -> None:
    """It tells the data files by their names."""
    files = [path for path in folder.rglob("*.parquet") if not path.name.startswith("deletes-")]
    (folder / "floor").mkdir()
    for number, path in enumerate(files):
        os.link(path, folder / f"floor/part-{number}.parquet")


def build(name: str, rows: int, root: Path) -> str:
    """As JSON: the folder, the path to evaluate, and the live rows. The table is made if it is not there yet."""
    write = CASES[name][1]
    folder = root.absolute() / f"{write.__name__}-{rows}"
    if not (folder / "_SUCCESS").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        path, live_rows = write(folder, rows)
        link_for_the_floor(folder)
        (folder / "_SUCCESS").write_text(json.dumps([str(folder), path, live_rows]))
    return (folder / "_SUCCESS").read_text()


def measure(name: str, rows: int, root: Path, repeats: int) -> dict:
    (folder, path, live_rows), (_, tiny, _) = (
        json.loads(subprocess.check_output([sys.executable, "-c", BUILD.format(name, size, str(root))]))
        for size in (rows, TINY)
    )
    command = ["-m", "mlbatch", "evaluate", "--input-format", CASES[name][0], "--format", "json"]
    start_up, ours = median([*command, tiny], 3), median([*command, path], repeats)
    if ours.printed["rows"] != live_rows:
        raise RuntimeError(f"{name}: mlbatch counts {ours.printed['rows']} of {live_rows} live rows")
    return {
        "name": name,
        "rows": rows,
        "seconds": ours.seconds,
        "megabytes": ours.megabytes,
        "start_up": start_up.seconds,
        "floor": median(["-m", "scripts.bench.floor", f"{folder}/floor"], repeats).printed["seconds"],
        "peers": {},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run the cases whose names hold one of these; default: all")
    parser.add_argument(
        "--data", type=Path, default=Path(tempfile.gettempdir()) / "mlbatch-bench", help="where inputs are kept"
    )
    parser.add_argument("--rows", type=int, default=12_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| Case | Rows | Seconds | Peak MB | Floor, s | Over floor | Peers |\n|:--|--:|--:|--:|--:|--:|:--|")
    for name in CASES:
        if not options.names or any(part in name for part in options.names):
            print(table_row(measure(name, options.rows, options.data, options.repeats)), flush=True)


if __name__ == "__main__":
    main()

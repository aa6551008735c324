"""Days of predictions with labels for some of them, as plain rows and as Hive folders."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import named, synthetic

BY_DAY = {"id": ["day", "id"], "missing_truth": "skip"}
COLUMNS = {"predictions": ("id", "y_pred", "y_score", "country"), "labels": ("id", "y_true")}


def day_name(number):
    return str(np.datetime64("2026-12-27") + number)


def day_of(number, rows=60, *, seed=0, skill=1.0):
    """Every day uses the same ids."""
    columns = synthetic(rows, labels=5, seed=1000 * seed + number, skill=skill, levels=20)
    columns |= {name: named(columns[name]) for name in ("y_true", "y_pred")}
    columns["y_score"] = [{f"L{label:03}": score for label, score in enumerate(row)} for row in columns["y_score"]]
    return pa.table(columns | {"day": [day_name(number)] * rows})


def some_of(table, share, seed=0):
    """In another order."""
    return table.take(np.random.default_rng(seed).permutation(len(table))[: round(share * len(table))])


def put(root, side, number, table, name="part-0", columns=None):
    folder = root / side / f"day={day_name(number)}"
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.select(columns or COLUMNS[side]), folder / f"{name}.parquet")
    return folder / f"{name}.parquet"


def write_days(root, shares, rows=60):
    """Returns both tables' paths, all the rows, and the labelled ones."""
    days = [day_of(number, rows) for number in range(len(shares))]
    labelled = [some_of(day, share, number) for number, (day, share) in enumerate(zip(days, shares))]
    for number, (day, some) in enumerate(zip(days, labelled)):
        put(root, "predictions", number, day)
        if len(some):
            put(root, "labels", number, some)
    return (root / "predictions", root / "labels"), pa.concat_tables(days), pa.concat_tables(labelled)

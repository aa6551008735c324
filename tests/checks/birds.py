"""Thirty rows about three birds, and ways to write them down. Scores of 0.5 and over are the predictions."""

import csv
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.metrics import f1_score

NAMES = ["owl", "tit", "wren"]
TRUE = [["owl"], ["owl", "wren"], ["tit", "wren"], ["tit"], ["owl", "tit", "wren"], ["owl"]] * 5
PRED = [["owl", "tit"], ["wren"], ["tit", "wren"], [], ["owl", "tit"], ["owl"]] * 5
IDS = list(range(101, 131))
TRUE_HOT, PRED_HOT = (np.array([np.isin(NAMES, row) for row in rows], int) for rows in (TRUE, PRED))
SCORES = PRED_HOT * 0.5 + np.array([0.125, 0.375, 0.25])
RIGHT = {"rows": 30} | {f"f1_{mean}": f1_score(TRUE_HOT, PRED_HOT, average=mean) for mean in ("micro", "macro")}


def cells(rows, mark=",", empty="", spell=str):
    return [mark.join(map(spell, row)) or empty for row in rows]


def respelt(rows, spell):
    return [list(map(spell, row)) for row in rows]


def long(rows):
    return {"id": [key for key, row in zip(IDS, rows) for _ in row], "label": [name for row in rows for name in row]}


def save(path, content):
    """Columns are written in the format that the ending names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_bytes(content.encode())
    elif path.suffix == ".npy":
        np.save(path, content)
    elif path.suffix == ".parquet":
        pq.write_table(pa.table(content), path)
    elif path.suffix == ".jsonl":
        rows = (dict(zip(content, row)) for row in zip(*content.values()))
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        text = io.StringIO()
        csv.writer(text, delimiter="\t" if path.suffix == ".tsv" else ",").writerows([content, *zip(*content.values())])
        path.write_bytes(text.getvalue().encode())
    return path

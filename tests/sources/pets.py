"""A few rows that the tests of the formats spell in many ways, and scikit-learn's figures for them."""

import numpy as np
import pytest
from sklearn.metrics import f1_score

import mlbatch

NAMES = ["cat", "dog", "sea eel"]
_random = np.random.default_rng(3)
TRUTH = (_random.random((30, 3)) < 0.45).astype(int)
SCORES = np.round(0.3 * TRUTH + 0.7 * _random.random(TRUTH.shape), 3)
PRED = (SCORES >= 0.5).astype(int)
TRUE_SETS, PRED_SETS = ([[NAMES[at] for at in np.flatnonzero(row)] for row in each] for each in (TRUTH, PRED))
RECORDS = [{"id": at, "y_true": row[0], "y_pred": row[1]} for at, row in enumerate(zip(TRUE_SETS, PRED_SETS))]
CSV = "id,y_true,y_pred\n" + "".join(f"{r['id']},{';'.join(r['y_true'])},{';'.join(r['y_pred'])}\n" for r in RECORDS)
_RIGHT = {f"f1_{how}": f1_score(TRUTH, PRED, average=how, zero_division=0) for how in ("micro", "macro", "samples")}


def is_right(*inputs, **options):
    result = mlbatch.evaluate(*inputs, metric=list(_RIGHT), **options)
    return result.rows == len(TRUTH) and list(result.metrics.values()) == pytest.approx(list(_RIGHT.values()))


def save(path, content):
    """Bytes, text, or lines of text."""
    if not isinstance(content, str | bytes):
        content = "".join(line + "\n" for line in content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path

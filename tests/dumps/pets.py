"""Rows that the tests spell in many ways, and scikit-learn's figures for any sets."""

import json

import pytest
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

NAMES = ["cat", "dog", "eel"]
TRUE = [["cat", "dog"], ["cat"], ["eel"], ["dog", "eel"], ["cat"], []] * 5
PRED = [["cat"], ["cat"], ["dog", "eel"], ["dog", "eel"], [], ["dog"]] * 5
SCORES = [[0.9 - place / 20 if name in row else 0.1 + place / 9 for place, name in enumerate(NAMES)] for row in PRED]
IDS = list(range(2**60, 2**60 + len(TRUE)))  # No float holds these.
METRICS = ["f1_micro", "f1_macro", "jaccard_samples"]


def right(truth=TRUE, pred=PRED, classes=None):
    binarizer = MultiLabelBinarizer(classes=classes).fit([*truth, *pred])
    both = binarizer.transform(truth), binarizer.transform(pred)
    values = [metrics.f1_score(*both, average=average, zero_division=0) for average in ("micro", "macro")]
    values.append(metrics.jaccard_score(*both, average="samples", zero_division=0))
    return pytest.approx(dict(zip(METRICS, values)), abs=1e-12)


def figures(result):
    return {name: result.metrics[name] for name in METRICS}


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path

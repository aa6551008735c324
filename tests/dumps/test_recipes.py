"""Each command in docs/recipes.md, on an imitation of its tool's files."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from tests.dumps.pets import IDS, METRICS, NAMES, PRED, SCORES, TRUE, right, write_lines
from tests.support import cli_json

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
COMMANDS = dict(re.findall(r"^## (.+?)\n.*?^```bash\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))
HOT = [[int(name in row) for name in NAMES] for row in TRUE]
PREFIXED = [f"__label__{name}" for name in NAMES]


def write_text(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines))


def kaggle():
    for name, rows in (("submission.csv", PRED), ("solution.csv", TRUE)):
        write_text(name, ["image_name,tags", *(f"test_{key},{' '.join(row)}" for key, row in zip(IDS, rows))])


def vertex():
    predictions = ({"ids": ["71", "72", "73"], "displayNames": NAMES, "confidences": row} for row in SCORES)
    write_lines(
        Path("vertex.jsonl"), [{"instance": {"key": key}, "prediction": each} for key, each in zip(IDS, predictions)]
    )


def sagemaker():
    outputs = ({"label": PREFIXED, "prob": row} for row in SCORES)
    write_lines(Path("input.jsonl.out"), [{"id": key, "SageMakerOutput": each} for key, each in zip(IDS, outputs)])


def chat_batch():
    """The rows that predict nothing do so by failing."""
    write_text("labels.txt", NAMES)
    lines = []
    for key, row in zip(IDS, PRED):
        content = (
            f"```json\n{json.dumps({'labels': [name.title() for name in row]})}\n```" if row else '{"labels": ["ca'
        )
        body = {"choices": [{"index": 0, "message": {"role": "assistant", "content": content}}], "usage": {"total": 9}}
        has_failed = not row and key % 4 == 0
        response, error = (None, {"code": "timeout"}) if has_failed else ({"status_code": 200, "body": body}, None)
        lines.append({"id": f"request {key}", "custom_id": str(key), "response": response, "error": error})
    write_lines(Path("batch.jsonl"), lines[::-1])


def label_studio():
    def annotation(row):
        choices = [{"type": "choices", "from_name": "pets", "value": {"choices": row}}] if row else []
        return {"id": 1, "result": [{"type": "rating", "value": {"rating": 4}}, *choices]}

    tasks = [
        {"id": n, "data": {"id": key}, "annotations": [annotation(row)]} for n, (key, row) in enumerate(zip(IDS, TRUE))
    ]
    Path("export.json").write_text(json.dumps([*tasks, {"id": 99, "data": {"id": 7}, "annotations": []}], indent=2))
    write_lines(
        Path("predictions.jsonl"), [{"id": key, "y_pred": row} for key, row in zip([*IDS, 7], [*PRED, ["cat"]])]
    )


def pipeline():
    pairs = ([{"label": name, "score": score} for name, score in zip(NAMES, row)] for row in SCORES)
    write_lines(Path("pipeline.jsonl"), [sorted(row, key=lambda pair: -pair["score"]) for row in pairs])


def mulan():
    attributes = ["@attribute size numeric", *(f"@attribute {name} {{0,1}}" for name in NAMES)]
    write_text("pets.arff", ["@relation pets", *attributes, "@data", *(",".join(map(str, [0.5, *row])) for row in HOT)])
    labels = (f'<label name="{name}"></label>' for name in NAMES)
    write_text("pets.xml", ['<labels xmlns="http://mulan.sourceforge.net/labels">', *labels, "</labels>"])
    write_text("scores.csv", [",".join(map(str, row)) for row in (NAMES, *SCORES)])


def pecos():
    for name, matrix in (("Y.pred.npz", SCORES), ("Y.tst.npz", HOT)):
        sparse.save_npz(name, sparse.csr_matrix(np.array(matrix, np.float32)), compressed=False)


def fasttext():
    write_text("predicted.txt", (" ".join(f"{name} {score}" for name, score in zip(PREFIXED, row)) for row in SCORES))
    write_text("test.txt", (" ".join([*(f"__label__{name}" for name in row), "some words"]) for row in TRUE))


TOOLS = [kaggle, vertex, sagemaker, chat_batch, label_studio, pipeline, mulan, pecos, fasttext]


@pytest.mark.parametrize(("title", "write_files"), list(zip(COMMANDS, TOOLS, strict=True)))
def test_a_recipe(tmp_path, monkeypatch, title, write_files):
    monkeypatch.chdir(tmp_path)
    write_lines(Path("truth.jsonl"), [{"id": key, "labels": row} for key, row in zip(IDS, TRUE)])
    write_files()
    document = cli_json(*shlex.split(COMMANDS[title].replace("\\\n", " "))[1:])
    assert {name: document["metrics"][name] for name in METRICS} == right() and document["rows"] == len(TRUE)

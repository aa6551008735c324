"""Input that could be misread stops the run, and the message's advice, followed, leads to the right value."""

import json
import re
import shlex
from dataclasses import dataclass, field

import numpy as np
import pytest

from tests.checks.birds import IDS, NAMES, PRED, PRED_HOT, RIGHT, SCORES, TRUE, TRUE_HOT, cells, long, respelt, save
from tests.support import cli, cli_json

SETS = {"y_true": TRUE, "y_pred": PRED}
HOT = {"y_true": TRUE_HOT, "y_pred": PRED_HOT}
TEXT = {name: cells(rows) for name, rows in SETS.items()}
PREDICTIONS, LABELS = {"id": IDS, "y_pred": PRED}, {"id": IDS, "y_true": TRUE}
EVERY_PAIR = long([NAMES] * 30)


@dataclass
class Refusal:
    """`advice` is the first that the message gives: options to add, or words that ask for the `mended` files."""

    files: dict
    advice: str
    options: str = ""
    check: str | None = None
    mended: dict = field(default_factory=dict)
    filled_in: str = ""  # What the user supplies, where the advice names only the option.
    right: dict = field(default_factory=lambda: RIGHT)


def in_csv(advice, check="syntax", **style):
    return Refusal({"a.csv": {name: cells(rows, **style) for name, rows in SETS.items()}}, advice, check=check)


def printed(spell):
    columns = {name: [spell(row) for row in rows] for name, rows in SETS.items()}
    as_json = {name: list(map(json.dumps, rows)) for name, rows in SETS.items()}
    return Refusal({"a.csv": columns}, "Write each cell as JSON", check="syntax", mended={"a.csv": as_json})


def misspelt(check, spell, truth=str):
    columns = {"y_true": respelt(TRUE, truth), "y_pred": respelt(PRED, spell)}
    return Refusal({"a.parquet": columns}, "the same way", check=check, mended={"a.parquet": SETS})


def rewritten(advice, truth, check=None, options=""):
    files = {"p.npy": SCORES, "t.npy": truth}
    return Refusal(files, advice, options, check, mended={"t.npy": TRUE_HOT})


def unquoted(mark, *columns):
    return "".join(mark.join(row) + "\n" for row in [("note", "y_true", "y_pred"), *zip(*columns)])


def stacked(*tables):
    return {name: [cell for table in tables for cell in table[name]] for name in tables[0]}


CODE = dict(zip(NAMES, (71, 82, 1093))).get
SPEECH = ['"Hark', "a", 'lark"', "b", "c", "d"] * 5
SEMICOLONS = [cells(rows, ";") for rows in SETS.values()]
SOFTMAX = np.array([[0.4, 0.3, 0.3], [0.2, 0.7, 0.1], [0.35, 0.25, 0.4]] * 10)
HALF = {name: column[:15] for name, column in PREDICTIONS.items()}
REFUSALS = {
    **{
        f"joined by {mark!r}": in_csv(f"--separator {mark.strip() or mark!r}", mark=mark)
        for mark in [*"#/+&:_- 、.", " / "]
    },
    **{
        f"{word} for nothing": in_csv(f"--ignore-label='{word}'", empty=word)
        for word in ("NA", "NaN", "None", "null", "NULL", "\\N", "<NA>", "#N/A", "n/a", "-", "(none)", "#VALUE!", ".")
    },
    "R's vectors": printed(lambda row: f"c({', '.join(map(json.dumps, row))})"),
    "Scala's arrays": printed(lambda row: f"WrappedArray({', '.join(row)})"),
    "a frozen set's repr": printed(lambda row: f"frozenset({row})"),
    "angle brackets": printed(lambda row: "".join(f"<{name}>" for name in row)),
    "quotes with no brackets": printed(lambda row: ", ".join(map(repr, row))),
    "a plain prefix": misspelt("disjoint", "is{}".format),
    "the repr of bytes": misspelt("disjoint", lambda name: repr(name.encode())),
    "a prefix on one label": misspelt("lookalike", lambda name: name.replace("owl", "__label__owl")),
    "numbered labels": Refusal(
        {"a.parquet": SETS | {"y_pred": respelt(PRED, lambda name: f"LABEL_{NAMES.index(name)}")}},
        "Write the names",
        check="disjoint",
        mended={"a.parquet": SETS},
    ),
    "bits with dashes": Refusal(
        {"a.csv": {name: cells(hot, "-") for name, hot in HOT.items()}},
        "write a comma between the digits",
        check="vector",
        mended={"a.csv": {name: cells(hot) for name, hot in HOT.items()}},
    ),
    "a flag in a long table's folders": Refusal(
        {"p.jsonl": PREDICTIONS}
        | {
            f"t/ok={flag}/a.csv": {
                name: np.array(column)[TRUE_HOT.ravel() == flag] for name, column in EVERY_PAIR.items()
            }
            for flag in (0, 1)
        },
        "--relevance 'ok'",
        check="unused",
    ),
    **{
        f"a name with a space, beside {kind}": Refusal(
            {"a.csv": {"y_true": ["barn owl", "tit"], "y_pred": predicted}},
            "--separator ','",
            check="syntax",
            right={"rows": 2, "f1_micro": 0.8},
        )
        for kind, predicted in (("commas", ["barn owl", "tit,wren"]), ("JSON", ['["barn owl"]', '["tit", "wren"]']))
    },
    "a separator for each side": Refusal(
        {"a.csv": TEXT | {"y_true": cells(TRUE, "#")}},
        "write ',' between the labels",
        check="syntax",
        mended={"a.csv": TEXT},
    ),
    "a long softmax": Refusal(
        {"p.csv": EVERY_PAIR | {"score": SOFTMAX.ravel()}, "t.csv": {"id": IDS, "label": ["owl", "tit", "tit"] * 10}},
        "--top-k 1",
        check="single-label",
        right={"rows": 30, "f1_micro": 2 / 3},
    ),
    "every label listed beside its score": Refusal(
        {"a.jsonl": {"y_true": TRUE, "y_pred": [NAMES] * 30, "scores": SCORES.tolist()}, "v.txt": "\n".join(NAMES)},
        "--score-labels y_pred",
        options="--vocabulary v.txt",
        check="unused",
    ),
    "a stray quote beside real line breaks in a TSV": Refusal(
        {"a.tsv": unquoted("\t", [*SPEECH[:-1], '"a\nb"'], *TEXT.values())},
        "could each be a row",
        mended={"a.tsv": TEXT},
    ),
    "a prefix": misspelt("disjoint", "LABEL_{}".format),
    "two prefixes": misspelt("disjoint", "pred:{}".format, truth="gold:{}".format),
    "a suffix": misspelt("disjoint", "{}.wav".format),
    "upper case": misspelt("disjoint", str.upper),
    "leading zeros": misspelt("disjoint", lambda name: f"{CODE(name):05}", truth=lambda name: str(CODE(name))),
    "some leading zeros": misspelt("lookalike", lambda name: f"{CODE(name):04}", truth=lambda name: str(CODE(name))),
    "one label's case": misspelt("lookalike", lambda name: name.replace("owl", "Owl")),
    "a trailing space": misspelt("lookalike", lambda name: name.replace("owl", "owl\u00a0")),
    "an underscore": misspelt(
        "lookalike", lambda name: name.replace("owl", "barn_owl"), lambda name: name.replace("owl", "barn owl")
    ),
    "ids beside names": Refusal(
        {"a.csv": TEXT | {"y_pred": cells(PRED, spell=lambda name: str(NAMES.index(name)))}, "v.txt": "\n".join(NAMES)},
        "--vocabulary",
        check="disjoint",
        filled_in="v.txt",
    ),
    "yes and no": Refusal(
        {"a.csv": {"y_true": cells(np.where(TRUE_HOT, "Yes", "No")), "y_score": cells(SCORES)}},
        "--truth-layout multihot",
    ),
    "bit strings": Refusal(
        {"a.csv": {name: cells(hot, "") for name, hot in HOT.items()}},
        "write a comma between the digits",
        check="vector",
        mended={"a.csv": {name: cells(hot) for name, hot in HOT.items()}},
    ),
    "masks of 255": Refusal(
        {"p.npy": PRED_HOT * 255, "t.npy": TRUE_HOT * 255},
        "Write 1 where a label applies",
        check="vector",
        mended={"p.npy": PRED_HOT, "t.npy": TRUE_HOT},
    ),
    "masks of 255 beside scores": rewritten("Write 1 where a label applies", TRUE_HOT * 255),
    "votes": rewritten("Write 1 where a label applies", TRUE_HOT * [1, 2, 1], "vector"),
    "plus and minus one": rewritten("If it means no, write 0", 2 * TRUE_HOT - 1),
    "minus one, ignored": rewritten("If it means no, write 0", 2 * TRUE_HOT - 1, options="--ignore-label=-1"),
    "masked cells, ignored": rewritten(
        "write 0", np.where(TRUE_HOT + PRED_HOT, TRUE_HOT, -100), options="--ignore-label=-100"
    ),
    "padded ids": Refusal(
        {"p.npy": PRED_HOT, "t.npy": np.array([[*np.flatnonzero(row), -1, -1][:3] for row in TRUE_HOT])},
        "--ignore-label=-1",
    ),
    "two labels": Refusal(
        {"a.jsonl": {"y_true": [[0, 1], [1, 0]], "y_pred": [[0, 1], [0, 1]]}},
        "--truth-layout multihot",
        options="--pred-layout multihot",
        check="vector",
        right={"rows": 2, "f1_micro": 0.5},
    ),
    "scores as text in a column of predictions": Refusal(
        {"a.csv": {"y_true": cells(map(np.flatnonzero, TRUE_HOT)), "y_pred": cells(SCORES)}},
        "--score",
        check="vector",
        filled_in="y_pred",
    ),
    **{
        f"a long table with {kind}": Refusal(
            {"p.jsonl": PREDICTIONS, name: EVERY_PAIR | {"present": flags.ravel().tolist()}},
            "--relevance 'present'",
            check="unused",
        )
        for kind, name, flags in (
            ("zeros", "t.parquet", TRUE_HOT),
            ("false", "t.jsonl", TRUE_HOT == 1),
            ("no", "t.csv", np.where(TRUE_HOT, "yes", "no")),
        )
    },
    **{
        f"confidences beside the labels in {name}": Refusal(
            {name: {"y_true": spell(TRUE), "predicted": spell([NAMES] * 30), "sure": spell(SCORES.tolist())}},
            "--score 'sure' --score-labels 'predicted'",
            check="unused",
        )
        for name, spell in (("a.parquet", list), ("a.csv", cells))
    },
    "top-k scores": Refusal(
        {
            "a.parquet": {
                "y_true": TRUE_HOT.tolist(),
                "top": np.argsort(-SCORES).tolist(),
                "scores": (-np.sort(-SCORES)).tolist(),
            }
        },
        "--score-labels top",
        check="unused",
    ),
    "two models' long scores": Refusal(
        {
            "p.csv": stacked(
                *(EVERY_PAIR | {"score": s.ravel(), "model": [m] * 90} for m, s in (("a", SCORES), ("b", 1 - SCORES)))
            ),
            "t.jsonl": LABELS,
        },
        "--where",
        check="unused",
        filled_in="model='a'",
    ),
    "unsorted top-k scores": Refusal(
        {"a.parquet": {"y_true": TRUE_HOT.tolist(), "top": [[2, 0, 1]] * 30, "scores": SCORES[:, [2, 0, 1]].tolist()}},
        "--score-labels top",
        check="unused",
    ),
    "a long table's chances": Refusal(
        {"p.csv": EVERY_PAIR | {"sim": SCORES.ravel()}, "t.jsonl": LABELS}, "--score 'sim'", check="unused"
    ),
    **{
        f"a long table with {no!r}": Refusal(
            {"p.jsonl": PREDICTIONS, "t.csv": EVERY_PAIR | {"ok": np.where(TRUE_HOT, yes, no).ravel()}},
            "--where",
            check="unused",
            filled_in=f"ok='{yes}'",
        )
        for yes, no in (("Y", "N"), ("t", "f"), ("present", "absent"), ("x", ""), ("1", ""), ("0.9", "0.1"))
    },
    "a filter that leaves an id no entry": Refusal(
        {"p.csv": EVERY_PAIR | {"chosen": PRED_HOT.ravel()}, "t.jsonl": LABELS},
        "--missing-pred empty",
        "--where chosen=1",
    ),
    "whole percentages": Refusal(
        {"a.jsonl": {"y_true": respelt(TRUE, NAMES.index), "y_pred": (100 * SCORES).astype(int).tolist()}},
        "--score 'y_pred' --raw-scores",
        check="vector",
        filled_in="--threshold 50",
    ),
    "flags in place of a long table's labels": Refusal(
        {"a.csv": {"id": EVERY_PAIR["id"], "bird": NAMES * 30, "y_true": TRUE_HOT.ravel(), "y_pred": PRED_HOT.ravel()}},
        "--relevance",
        options="--truth-layout long --pred-layout long",
        check="vector",
        filled_in="y_true --truth bird --score y_pred",
    ),
    "fastText's labels": Refusal(
        {"a.csv": {name: cells(rows, " ", spell="__label__{}".format) for name, rows in SETS.items()}},
        "--separator ' '",
        check="syntax",
    ),
    "several labels in one quoted entry": Refusal(
        {"a.csv": {name: [json.dumps([cell] if cell else []) for cell in column] for name, column in TEXT.items()}},
        "an entry of its own",
        check="syntax",
        mended={"a.csv": TEXT},
    ),
    "another file's header": Refusal(
        {"a.csv": stacked(TEXT, {"y_true": ["labels"], "y_pred": ["predictions"]})},
        "the same header",
        check="syntax",
        mended={"a.csv": TEXT},
    ),
    "a header in the vocabulary": Refusal(
        {"a.csv": TEXT, "v.txt": "\n".join(["label", *NAMES])},
        "remove that line",
        options="--vocabulary v.txt",
        check="syntax",
        mended={"v.txt": "\n".join(NAMES)},
    ),
    "R's exponents": misspelt(
        "lookalike", lambda name: name.replace("owl", "1e+05"), lambda name: name.replace("owl", "100000")
    ),
    "a softmax": Refusal(
        {"p.npy": SOFTMAX, "t.npy": np.eye(3, dtype=int)[[0, 1, 1] * 10]},
        "--top-k 1",
        check="single-label",
        right={"rows": 30, "f1_micro": 2 / 3},
    ),
    "percentages": Refusal({"p.npy": 100 * SCORES, "t.npy": TRUE_HOT}, "--raw-scores", filled_in="--threshold 50"),
    "no threshold for raw scores": Refusal(
        {"p.npy": 100 * SCORES, "t.npy": TRUE_HOT}, "--threshold", options="--raw-scores", filled_in="50"
    ),
    "logits": Refusal({"p.npy": np.log(SCORES / (1 - SCORES)), "t.npy": TRUE_HOT}, "--logits"),
    "speech in a TSV": Refusal({"a.tsv": unquoted("\t", SPEECH, *TEXT.values())}, "--quote none"),
    "speech in a CSV": Refusal({"a.csv": unquoted(",", SPEECH, *SEMICOLONS)}, "--quote none"),
    "a quote that never closes": Refusal(
        {"a.tsv": unquoted("\t", ['"x'] + ["y"] * 29, *TEXT.values())}, "--quote none"
    ),
    "quotes that open every line": Refusal({"a.tsv": unquoted("\t", ['"x'] * 30, *TEXT.values())}, "--quote none"),
    "another encoding": Refusal(
        {"a.csv": unquoted(",", "x" * 30, *SEMICOLONS).encode("utf-16").decode("latin-1")},
        "Save it as UTF-8",
        mended={"a.csv": TEXT},
    ),
    "null rows": Refusal({"a.jsonl": SETS | {"y_pred": [row or None for row in PRED]}}, "--nulls empty"),
    "ids with nothing predicted": Refusal({"p.csv": long(PRED), "t.jsonl": LABELS}, "--missing-pred empty"),
    "ids that nobody labelled": Refusal(
        {"p.jsonl": stacked(PREDICTIONS, {"id": [7], "y_pred": [NAMES]}), "t.jsonl": LABELS}, "--missing-truth skip"
    ),
    "a shard written twice": Refusal({"p.jsonl": stacked(PREDICTIONS, HALF), "t.jsonl": LABELS}, "--duplicates first"),
    "a long table by another name": Refusal(
        {"p.jsonl": PREDICTIONS, "t.csv": {"id": long(TRUE)["id"], "y_true": long(TRUE)["label"]}},
        "--truth-layout long",
    ),
    "two models in two tables": Refusal(
        {
            "p.jsonl": stacked(LABELS | {"y_pred": TRUE, "m": "b" * 30}, LABELS | PREDICTIONS | {"m": "a" * 30}),
            "t.jsonl": LABELS,
        },
        "--where",
        filled_in="m='a'",
    ),
    "ids that start again": Refusal({"a.parquet": SETS | {"id": list(range(5)) * 6}}, "--id none"),
    "a long table of both sides": Refusal(
        {"a.csv": {"id": [1, 1], "y_true": ["a", "b"], "y_pred": ["b", "a"]}},
        "--pred-layout long",
        options="--truth-layout long",
        right={"rows": 1, "f1_micro": 1},
    ),
    "joined labels with a vocabulary": Refusal(
        {"a.csv": {name: cells(rows, "#") for name, rows in SETS.items()}, "v.txt": "\n".join(NAMES)},
        "--separator '#'",
        options="--vocabulary v.txt",
    ),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_the_first_advice_leads_to_the_right_value(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    refusal = REFUSALS[name]
    for file, content in refusal.files.items():
        save(tmp_path / file, content)
    metrics = [metric for metric in refusal.right if metric != "rows"]
    command = [
        "evaluate",
        *dict.fromkeys(file.partition("/")[0] for file in refusal.files if file != "v.txt"),
        "-m",
        ",".join(metrics),
    ]
    command += shlex.split(refusal.options)
    message = cli(*command, code=2 if name.startswith("no threshold") else 4).stderr
    assert refusal.advice in message and "damaged" not in message
    if refusal.check:
        accepted = cli_json(*command, *(f"--accept={check}" for check in re.findall(r"--accept ([\w-]+)", message)))
        assert refusal.check in accepted["audit"]["accepted"]
    for file, content in refusal.mended.items():
        save(tmp_path / file, content)
    if not refusal.mended:
        assert re.search(r"--[a-z][\w-]+", message)[0] == re.match(r"[\w-]+", refusal.advice)[0], message
        command += [*shlex.split(refusal.advice), *refusal.filled_in.split()]
    found = cli_json(*command)
    assert found["metrics"] | {"rows": found["rows"]} == pytest.approx(refusal.right, rel=1e-12)
    assert not found["audit"]["accepted"]

"""The text formats of MEKA, MULAN and fastText."""

import numpy as np
import pytest

import mlbatch
from tests.sources.pets import NAMES, PRED_SETS, SCORES, TRUE_SETS, TRUTH, is_right, save
from tests.support import refused

WIDE = {"id": range(30)} | dict(zip(NAMES, SCORES.T))
LABELS = [f"@attribute '{name}' {{0,1}}" for name in NAMES]
XML = '<labels xmlns="http://mulan.sourceforge.net/labels"><label name="cat"><label name="dog"/></label>{}</labels>'
NOTES = ["'it\\'s 5%, or so'", '"a, \'b"', "?", "plain"]


def dense(at):
    return f"{at}, {NOTES[at % 4]} , {' ?' if at % 2 else 0.5}," + ",".join(map(str, TRUTH[at])) + " % it's a row"


def sparse(at):
    entries = [f"0 {at}", f"1 {NOTES[at % 4]}", "2 ?", *(f"{3 + label} 1" for label in np.flatnonzero(TRUTH[at]))]
    return "{" + ", ".join(entries[at == 0 :]) + "}"


def arff(relation, rows, labels=LABELS):
    features = ["@ATTRIBUTE id INTEGER % a key", "@attribute note\tstring", '@attribute "the size" real']
    return ["% Pets", f"@relation {relation}", "", *features, *labels, "@DATA", "% rows", *rows]


@pytest.mark.parametrize("spell", [dense, sparse, lambda at: (dense if at % 3 else sparse)(at)])
def test_arff_labels_by_option_xml_or_name(tmp_path, spell):
    rows, path = [spell(at) for at in reversed(range(30))], tmp_path / "pets-test.arff"
    assert is_right(WIDE, save(path, arff("'pets: -C -3 -split 5'", rows)), score="*")
    slices = mlbatch.evaluate(WIDE, path, score="*", by="note").slices
    assert set(slices["note"]) == {"it's 5%, or so", "a, 'b", None, "plain"}
    refused(2, "Give --truth", WIDE, save(path, arff("pets", rows)), score="*")
    assert is_right(WIDE, path, score="*", truth=",".join(NAMES))
    save(tmp_path / "pets.xml", XML.format('<label name="sea eel"/>'))
    assert is_right(WIDE, path, score="*")
    refused(4, "different labels", WIDE, save(path, arff("'pets: -C 3'", rows)), score="*")
    save(tmp_path / "pets.xml", XML.format('<label name="fox"/>'))
    refused(4, "names 'fox'", WIDE, path, score="*")


def test_a_sparse_row_omits_the_first_nominal_value(tmp_path):
    rows = ["{" + ",".join(f"{at} 0" for at in np.flatnonzero(1 - row)) + "}" for row in TRUTH]
    header = ["@relation 'pets: -C 3'", *(line.replace("{0,1}", "{1, 0}") for line in LABELS), "@data"]
    assert is_right(WIDE, save(tmp_path / "t.arff", header + rows), score=",".join(NAMES), by_position=True)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,a,2,0,1", "line 12.*6 values"),
        ("1,a,2,0,1,1,{2}", "no weight"),
        ("1,'a,2,0,1,x", "line 12.*types"),
        ("1,a,2,0,1,?", "sea eel"),
        ("{0 1, 5 ?}", "sea eel"),
        ("{0 1, 6 1}", "below 6"),
        ("{0 1, 3 1, 3 0}", "rising"),
        ("{0 1, 3 1}, {2}", "line 12"),
        ("{0 1, 3 1", "line 12"),
    ],
)
def test_bad_arff_rows(tmp_path, row, message):
    path = save(tmp_path / "t.arff", arff("'pets: -C -3'", [row]))
    refused(4, message, WIDE, path, score="*", missing_truth="skip")


def marked(names):
    return [f"__label__{name.replace(' ', '-')}" for name in names]


def test_fasttext(tmp_path):
    lines = ["  ".join([*marked(row[:1]), "a not__label__cat\tword", *marked(row[1:])]) for row in TRUE_SETS]
    paths = tmp_path / "p.txt", save(tmp_path / "t.txt", lines)
    save(paths[0], [" ".join(marked(row)) for row in PRED_SETS])
    assert is_right(*paths, input_format="fasttext")
    certain = np.where(SCORES > 0.8, 1.00001, SCORES)
    save(paths[0], [" ".join(f"{name} {score}" for name, score in zip(marked(NAMES), row)) for row in certain])
    assert is_right(*paths, input_format="fasttext")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["__label__a", "__label__a 0.5"], "line 2.*labels alone"),
        (["__label__a 0.5", "__label__a"], "line 2.*in turn"),
        (["__label__a 0.5", "__label__a __label__b"], "line 2.*in turn"),
        (["__label__a 0.5", "__label__a word"], "line 2.*in turn"),
        (["a", "b"], "no word that starts with"),
    ],
)
def test_bad_fasttext(tmp_path, lines, message):
    refused(4, message, save(tmp_path / "p.txt", lines), [["a"], ["b"]], input_format="fasttext")

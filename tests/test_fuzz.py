"""The parsers that the project wrote give a result or a message, whatever they are given."""

import os
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlbatch
from tests.support import sets_of

fuzzed = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 150)))
LIST_PIECES = [
    *"[](){},;|:'\" \\\n\t#.-",
    "a",
    "é",
    "1",
    "0",
    "0.5",
    "1e9",
    "nan",
    "True",
    "None",
    "np.str_(",
    "set()",
    "\\u12",
    "\\ud800",
]
LIST_PIECES += ['"label"', '"score"', "'a'", "...", "\ufeff", "\0", "99999999999999999999", "[0, 1, 0]", '{"a": 0.5}']
LINE_PIECES = [
    *',;\t|" \n\n\r\\#',
    "y_true",
    "y_pred",
    "id",
    "score",
    "label",
    "a",
    "1",
    "0.5",
    "\ufeff",
    '""',
    "\x1f",
    "Total",
]
NUMBER_PIECES = [
    *" \t,:#\n\n+-",
    "0",
    "1",
    "3",
    "0.5",
    "qid",
    "Q0",
    "nan",
    "a",
    "2 3",
    "99999999999",
    "1:0.5",
    "q 0 d 1\n",
    "q Q0 d 1 2 t\n",
]
GATE_PIECES = [
    *"()<>=.@ -",
    "delta(",
    "lower(",
    "each_slice(",
    "each_label(",
    "f1_micro",
    "recall",
    "rows",
    "f2",
    "map",
    "0",
    "1e999",
    ">=1",
]
SQL_PIECES = [
    *"()'\",.*/%-+[]",
    "n",
    "s",
    "y_true",
    "1",
    "0.5",
    "'a'",
    "'2026-01-01'",
    "NULL",
    "=",
    "<",
    "::",
    "||",
    "1e999",
    "9" * 40,
]
SQL_PIECES += [
    "AND",
    "OR",
    "NOT",
    "IN",
    "IS",
    "LIKE",
    "BETWEEN",
    "CASE",
    "WHEN",
    "THEN",
    "END",
    "CAST(",
    "AS",
    "DATE",
    "INT",
    "TEXT",
    "INTERVAL",
    "DAY",
    "len(",
    "year(",
    "substr(",
    "abs(",
    "coalesce(",
    "regexp_matches(",
]


def texts(pieces, most=12, joiner=""):
    return st.lists(st.sampled_from(pieces), max_size=most).map(joiner.join)


def survives(*inputs, **options):
    with suppress(mlbatch.DataError, mlbatch.UsageError, mlbatch.NoRowsError):
        assert mlbatch.evaluate(*inputs, **options).to_dict()["rows"] > 0


@fuzzed
@given(
    st.lists(st.one_of(texts(LIST_PIECES), texts(LIST_PIECES, 8).map("[{}]".format)), min_size=1, max_size=3),
    st.sampled_from(["y_pred", "y_score"]),
    st.sampled_from(
        [{}, {}, {"separator": " "}, {"separator": "]"}, {"pred_layout": "multihot"}, {"vocabulary": ["a", "1"]}]
    ),
)
def test_cells(cells, column, options):
    survives({"y_true": ["1"] * len(cells), column: cells}, **options)


@fuzzed
@given(
    st.sampled_from(["", "y_true,y_pred\n", "id\ty_true\tscore\n"]),
    texts(LINE_PIECES, 25),
    st.sampled_from([{}, {"quote": "none"}, {"quote": "backslash"}, {"pred_columns": "y_true,y_pred"}, {"truth": "*"}]),
)
def test_headers_and_quotes(tmp_path_factory, start, text, options):
    path = tmp_path_factory.getbasetemp() / "fuzzed.csv"
    path.write_bytes((start + text).encode())
    survives(path, **options)


@pytest.mark.parametrize("format", ["libsvm", "trec"])
@fuzzed
@given(texts(NUMBER_PIECES), texts(NUMBER_PIECES))
def test_libsvm_and_trec(tmp_path_factory, format, predictions, labels):
    paths = [tmp_path_factory.getbasetemp() / name for name in ("fuzzed-predictions", "fuzzed-labels")]
    for path, text in zip(paths, (predictions, labels)):
        path.write_text(text)
    survives(*paths, input_format=format)


TABLE = sets_of(("a", "a"), ("b", "a")) | {"n": [1, None], "s": ["a", "2"]}


@pytest.fixture(scope="module")
def baseline():
    return mlbatch.evaluate(TABLE, by="s", ci=True)


@fuzzed
@given(texts(GATE_PIECES, 6), st.integers(0, 3))
def test_gates(baseline, gate, brackets):
    for text in (gate, f"{gate}{')' * brackets}>=0"):
        survives(TABLE, gate=text, by="s", ci=True, baseline=baseline)


@fuzzed
@given(texts(SQL_PIECES, 7, " "))
def test_conditions(where):
    survives(TABLE, where=where)

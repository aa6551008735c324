"""A condition keeps the rows that it keeps in DuckDB, or is refused."""

import datetime as dt
import random
import uuid
from decimal import Decimal
from functools import cache

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mlbatch
from tests.support import refused, sets_of, write

ROWS = 24
NOON = dt.datetime(2026, 1, 9, 12)
CHOICES = {
    "n": (pa.int32(), [-7, -1, 0, 1, 2, 3, 10]),
    "big": (pa.int64(), [2**53, 2**53 + 1, -3, 30]),
    "x": (pa.float64(), [-2.5, 0.1, 0.3, 0.7, 1.0, 2.5, 1e10]),
    "f": (pa.float32(), [0.1, 0.3, 0.7, 2.0]),
    "price": (pa.decimal128(6, 2), [Decimal(text) for text in ("0.10", "0.30", "2.50", "-2.50", "3.00")]),
    "s": (pa.string(), ["de", "DE", "fr", "1.1", "1.10", "10", "9", "straße", " a ", "a_c", "é"]),
    "flag": (pa.bool_(), [True, False]),
    "d": (pa.date32(), [dt.date(2026, 1, day) for day in (8, 9, 10)] + [dt.date(1969, 12, 31)]),
    "ts": (pa.timestamp("ms"), [NOON + dt.timedelta(hours=hours) for hours in (-12, 0, 11.5, 12)]),
    "utc": (pa.timestamp("us", "UTC"), [NOON + dt.timedelta(hours=hours) for hours in (-12, 0, 12)]),
    "gone": (pa.string(), []),
}
LITERALS = {
    "number": ["0", "1", "2", "3", "-1", "0.1", "0.3", "0.7", "2.5", "1e0", "7e-1", "9007199254740993", "'2'", "NULL"],
    "text": ["'de'", "'fr'", "'1.1'", "'1.10'", "'9'", "'a'", "'STRASSE'", "''", "NULL"],
    "time": [
        *("'2026-01-09'", "DATE '2026-01-10'", "'2026-01-09 12:00:00'", "TIMESTAMP '2026-01-09 23:30:00'"),
        *("'2026-01-09T12:00:00'", "TIMESTAMPTZ '2026-01-09 13:00:00+01'", "'2026-1-9'"),
    ],
}
FORMS = {
    "number": [
        *("n", "big", "x", "f", "price", "n", "x", "({number} + {number})", "({number} - {number})", "-n", "abs(x)"),
        *("(n * {number})", "({number} / 10)", "(3 / n)", "(n % 3)", "(n // 2)", "length({text})", "year({time})"),
        *("extract(day FROM {time})", "coalesce({number}, {number})", "floor({number})", "ceil({number})"),
        *("round({number})", "CAST({number} AS DOUBLE)", "TRY_CAST(s AS DOUBLE)", "CAST(flag AS INT)"),
        "CASE WHEN {test} THEN {number} ELSE {number} END",
    ],
    "text": [
        *("s", "s", "s", "gone", "lower({text})", "upper({text})", "trim(s)", "left(s, 2)", "right(s, 1)"),
        *("substr(s, 2, 2)", "({text} || {text})", "CAST(n AS TEXT)", "CAST(d AS TEXT)", "coalesce(gone, {text})"),
    ],
    "time": ["d", "ts", "utc", "d", "ts", "CAST(ts AS DATE)", "(d + 1)", "(ts - INTERVAL 12 HOUR)", "utc::date"],
}
SIGNS = ("=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM")
FORMS["test"] = [
    *(f"{{{kind}}} {sign} {{{kind}}}" for kind in LITERALS for sign in SIGNS),
    *(f"{{{kind}}} {test}" for kind in LITERALS for test in ("IS NULL", "IS NOT NULL")),
    *(f"{{{kind}}} {no}IN ({{{kind}}}, {{{kind}}})" for kind in LITERALS for no in ("", "NOT ")),
    *(f"{{{kind}}} BETWEEN {{{kind}}} AND {{{kind}}}" for kind in LITERALS),
    *("flag", "NOT flag", "flag IS NOT TRUE", "flag = false", "{text} = {number}", "{time} > {number}"),
    *("{text} LIKE '1._%'", "s NOT LIKE 'a_c'", "s ILIKE 'D%'", "starts_with(s, {text})", "regexp_matches(s, '^\\d')"),
    *["{test} AND {test}", "{test} OR {test}", "NOT ({test})", "({test}) AND ({test})"] * 4,
]


def random_sql(chance, kind="test", depth=0):
    class Parts(dict):
        def __missing__(self, kind):
            return random_sql(chance, kind, depth + 1)

    if kind != "test" and chance.random() < 0.35:
        return chance.choice(LITERALS[kind])
    forms = [form for form in FORMS[kind] if depth < 2 or "{" not in form]
    return chance.choice(forms).format_map(Parts())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each row's one label is its number, so the labels of a result are the rows that passed."""
    chance, folder = random.Random(0), tmp_path_factory.mktemp("where")
    columns = {name: pa.array(chance.choices([*some, None], k=ROWS), kind) for name, (kind, some) in CHOICES.items()}
    labels = list(range(100, 100 + ROWS))
    pq.write_table(pa.table(columns | {"y_true": labels, "y_pred": labels}), folder / "a.parquet")
    duckdb.sql(f"COPY (SELECT * EXCLUDE (utc, f, gone) FROM '{folder}/a.parquet') TO '{folder}/a.csv'")
    return folder


def kept_rows(path, where):
    try:
        return mlbatch.evaluate(path, where=where, metric="f1_micro").run.labels.spelt_out().to_list()
    except mlbatch.NoRowsError:
        return []


@cache
def duckdb_table(path):
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    connection.sql("SET TimeZone = 'UTC'")
    connection.sql(f"CREATE TABLE t AS FROM '{path}'")
    return connection


def duckdb_rows(path, where):
    return [label for (label,) in duckdb_table(path).sql(f"SELECT y_true FROM t WHERE {where} ORDER BY 1").fetchall()]


@pytest.mark.parametrize(("name", "count"), [("a.parquet", 500), ("a.csv", 200)])
def test_random_conditions(folder, name, count):
    chance, agreed = random.Random(name), 0
    for _ in range(count):
        where = random_sql(chance)
        try:
            ours = kept_rows(folder / name, where)
            theirs = duckdb_rows(folder / name, where)
        except (mlbatch.UsageError, mlbatch.DataError, duckdb.Error):
            continue
        assert ours == theirs, where
        agreed += 1
    assert agreed > count / 2


@pytest.mark.parametrize(
    "where",
    [
        *("s IS NOT NULL", "s NOT IN ('fr', 'de')", "d > '2026-01-09'", "s = '1.10'", "f = 0.7", "-n % 3 = -1"),
        *("n / 10 = 0.3", "n * 0.1 = 0.3", "big = 9007199254740993", "gone IS NULL AND n > 1 OR s = gone"),
        *("utc >= '2026-01-09T13:00:00+01:00'", "ts::date = d", '"N" > 1', "price = x"),
    ],
)
def test_everyday_conditions_are_not_refused(folder, where):
    assert kept_rows(folder / "a.parquet", where) == duckdb_rows(folder / "a.parquet", where) != []


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("d > 2026-01-09", "write '2026-01-09'"),
        ("0 < n < 3", "0 < n AND n < 3"),
        ("s > 5", "text with a number"),
        ("d > '09/01/2026'", "is not a date"),
        ('s = "de"', "single quotes"),
        ("n > 1 n < 3", "not a SQL condition|stray word"),
        ("random() < 0.5", "not among the operators"),
        ("n > 1; DROP TABLE t", "not among the operators"),
    ],
)
def test_slips(folder, where, message):
    refused(2, message, folder / "a.parquet", where=where)


def test_all_of_several_conditions_hold(folder):
    assert kept_rows(folder / "a.parquet", ["n > 0", "n < 3 OR flag"]) == duckdb_rows(
        folder / "a.parquet", "n > 0 AND (n < 3 OR flag)"
    )


def test_uuids_lists_structs_and_far_dates(tmp_path):
    key = uuid.UUID(int=7 << 100)
    columns = sets_of(("a", "a"), ("bc", "b")) | {
        "key": pa.array([key.bytes, bytes(16)], pa.uuid()),
        "meta": [{"lang": "de"}, {"lang": None}],
        "until": pa.array([dt.datetime(9999, 12, 31), NOON]),
    }
    write(tmp_path, columns, use_deprecated_int96_timestamps=True)
    for where in (
        f"key = '{key}'",
        "meta.lang = 'de'",
        "len(y_true) = 1",
        "list_contains(y_true, 'a')",
        "until > '3000-01-01'",
    ):
        assert kept_rows(tmp_path, where) == ["a"], where


def test_a_column_that_is_null_in_one_file(tmp_path):
    write(tmp_path / "a", sets_of(("a", "a")) | {"u": [None], "v": [1]})
    write(tmp_path / "b", sets_of(("b", "b")) | {"u": [2.5], "v": [1]})
    assert (kept_rows(tmp_path, "u > v"), kept_rows(tmp_path, "coalesce(u, 0) < v")) == (["b"], ["a"])


@pytest.mark.parametrize("place", [1, 3000])
def test_a_csv_column_is_typed_by_all_its_cells(tmp_path, place):
    def with_cell(cell):
        cells = ["9"] * 3001
        cells[place] = cell
        (tmp_path / "a.csv").write_text("y_true,y_pred,u,v\n" + "".join(f"a,a,{each},10\n" for each in cells))
        return tmp_path / "a.csv"

    assert mlbatch.evaluate(with_cell("10.5"), where="u > v").rows == 1
    assert mlbatch.evaluate(with_cell("9.0"), by="u").slices["u", "rows"].rows() == [(9, 3001)]
    assert mlbatch.evaluate(with_cell("NA"), where="u = 'NA'").rows == 1
    refused(4, "'NA', which is not a number.*TRY_CAST", with_cell("NA"), where="u < v")
    refused(4, "one way as text.*TRY_CAST", with_cell("NA"), where="u < '10'")
    assert mlbatch.evaluate(with_cell("NA"), where="TRY_CAST(u AS DOUBLE) < v").rows == 3000


def test_folder_keys(tmp_path):
    for label, (day, month, version) in zip("abc", [(2, "02", "1.1"), (9, "09", "1.10"), (10, "10", "1.2")]):
        write(tmp_path / f"day={day}/month={month}/v={version}", sets_of((label, label)) | {"DAY": [-1]})
    for where in ("day >= '9'", "day > 2", "month > 2", "month >= '09'", "v <> '1.1'", "day LIKE '1%' OR day = 9"):
        assert kept_rows(tmp_path, where) == ["b", "c"], where
    assert mlbatch.evaluate(tmp_path, by="v").slices["v"].to_list() == ["1.1", "1.10", "1.2"]
    assert mlbatch.evaluate(tmp_path / "day=9", by="day", where="day = 9").slices["day"].to_list() == [9]


def test_on_a_long_table_it_removes_entries_and_never_ids():
    scores = {"id": [1, 1, 2], "label": list("aba"), "score": [0.9, 0.6, 0.1]}
    labels = {"id": [1, 2], "label": list("aa")}
    high = mlbatch.evaluate(scores, labels, where="score >= 0.7", threshold=0)
    assert (high.rows, high.metrics["recall_micro"], high.metrics["precision_micro"]) == (2, 0.5, 1)
    assert (
        mlbatch.evaluate(scores | {"true": [1, 0, 1]}, relevance="true", where="score >= 0.7").metrics == high.metrics
    )
    only_b = mlbatch.evaluate(scores, labels, where="label = 'b'")
    assert (only_b.rows, only_b.metrics["exact_match"]) == (2, 0.5)


def test_a_label_column_of_both_tables_must_be_told_apart():
    logits, truth = {"id": [1, 2, 3], "cat": [2.0, -1.0, 3.0]}, {"id": [1, 2, 3], "cat": [1, 1, -1]}
    options = {"score": "*", "truth": "*", "logits": True}
    refused(2, 'labels."cat" or predictions."cat"', logits, truth, where="cat >= 0", **options)
    assert mlbatch.evaluate(logits, truth, where='labels."cat" >= 0', **options).metrics["recall_micro"] == 0.5


@pytest.mark.parametrize("cell", ["25/02/2026", "2026/01/05", "2026-1-5", "2026-01-01 09:00:00 UTC", "5 Jan 2026"])
def test_dates_in_other_spellings_are_not_compared_as_text(tmp_path, cell):
    (tmp_path / "a.csv").write_text(f"y_true,y_pred,d\na,a,{cell}\n")
    for where in ("d >= '2026-01-01'", "d <> '2026-01-05'", "d NOT IN ('2026-01-05')", "d > '01/01/2026'"):
        refused(4, "no date like", tmp_path, where=where)
    assert kept_rows(tmp_path, f"CAST(d AS TEXT) = '{cell}'") == ["a"]


def test_decimal_commas(tmp_path):
    (tmp_path / "a.csv").write_text("y_true;y_pred;c\na;a;0,9\nb;b;0,125\nc;c;1\n")
    assert kept_rows(tmp_path, "c > 0.5") == ["a", "c"]
    refused(4, "decimal point", tmp_path, where="TRY_CAST(c AS DOUBLE) > 0.5")


def test_times_in_json_are_times(tmp_path):
    rows = [
        f'{{"y_true": "{label}", "y_pred": "{label}", "t": "2026-01-09T{hour}:00:00"}}'
        for label, hour in (("a", "08"), ("b", 13))
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(rows))
    for where in ("t > '2026-01-09 12:00:00'", "t > TIMESTAMP '2026-01-09 12:00:00'", "hour(t) = 13"):
        assert kept_rows(tmp_path, where) == ["b"]


def test_long_numbers_in_a_csv_stay_apart(tmp_path):
    (tmp_path / "a.csv").write_text("y_true,y_pred,k\na,a,9223372036854775809\nb,b,9223372036854775810\n")
    assert len(mlbatch.evaluate(tmp_path, by="k").slices) == 2 and kept_rows(tmp_path, "k = '9223372036854775810'") == [
        "b"
    ]

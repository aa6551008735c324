"""Excel workbooks."""

import datetime

import pytest
import xlsxwriter

import mlbatch
from tests.sources.pets import NAMES, RECORDS, SCORES, TRUTH, is_right
from tests.support import refused


def workbook(path, *sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for rows in sheets:
            sheet = book.add_worksheet()
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
    return path


@pytest.mark.parametrize("above", [[], [[], []], [["Pets in March"], []]])
def test_one_sheet_with_data(tmp_path, above):
    rows = [[row["id"], ", ".join(row["y_true"]), *scores] for row, scores in zip(RECORDS, SCORES.tolist())]
    assert is_right(
        workbook(tmp_path / "a.xlsx", [], [*above, ["id", "y_true", *NAMES], [], *rows]), truth="y_true", score="*"
    )


@pytest.mark.parametrize("above", [[], [[], ["A title"], []]])
def test_numbers_read_as_typed(tmp_path, above):
    day = datetime.date(2026, 3, 1)
    rows = [[123456789012345, 401.9, 0.5, day], [7, "038.90", 0.4999999999999, day], ["a", 250, 1e-12, day]]
    path = workbook(tmp_path / "a.xlsx", [*above, ["id", "code", "p", "day"], *rows])
    truth = {"id": ["123456789012345", "7", "a"], "y_true": [["401.9"], ["038.90"], ["250"]]}
    assert mlbatch.evaluate(path, truth, pred="code").metrics["exact_match"] == 1
    scores = mlbatch.evaluate(path, truth, score="p", score_labels="code", threshold=0.5, where="p > 0")
    assert scores.metrics["recall_micro"] == 1 / 3


def test_a_formulas_error_is_no_empty_cell(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["y_true", "a", "b"])
        sheet.write_column(0, 1, ["y_pred", "a"])
        sheet.write_formula(2, 1, "=NA()", None, "#N/A")
    refused(4, "#N/A", tmp_path / "a.xlsx")


def test_refusals(tmp_path):
    path, rows = tmp_path / "a.xlsx", [["y_true", "y_pred"], *TRUTH[:, :2].tolist()]
    refused(4, "sheets 'Sheet1', 'Sheet2'", workbook(path, rows, rows))
    refused(5, "no rows", workbook(path, []))
    refused(4, "more than one column named", workbook(path, [["y_true", "y_pred", "y_pred"], ["a", "a", "b"]]))
    refused(4, "limit is 100,000,000 cells", workbook(path, [*rows, *[[]] * 10_000, [None] * 16_000 + [1]]))
    path.write_bytes(workbook(path, rows).read_bytes()[:-40])
    refused(4, "half-written", path)

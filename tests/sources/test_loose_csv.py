"""CSV and TSV with ragged rows, comments and spaces before quotes."""

import pytest

from tests.sources.pets import NAMES, PRED_SETS, SCORES, TRUE_SETS, is_right, save
from tests.support import refused

PREDICTIONS = {"id": range(30), "y_pred": PRED_SETS}


@pytest.mark.parametrize("mark", ",\t;")
@pytest.mark.parametrize("cell", ["{}", '"{}"', " {} "])
def test_ragged(tmp_path, mark, cell):
    rows = [mark.join(map(cell.format, [at, "x", *labels])) for at, labels in enumerate(TRUE_SETS)]
    path = save(tmp_path / "t.csv", ["Pets", "", f"id{mark}note{mark}tags{mark}", *rows, ""])
    assert is_right(PREDICTIONS, path, ragged=True)
    assert is_right(PREDICTIONS, save(path, "\r\n".join(rows)), ragged=True, truth_columns="id,note,tags")


def test_ragged_leaves_a_regular_table_as_it_is(tmp_path):
    scores = ["id," + ",".join(NAMES), *(f"{at}," + ",".join(map(str, row)) for at, row in enumerate(SCORES))]
    truth = ["id,note,tags", *(f'{at}, "a, ""b""", "{",".join(row)}"' for at, row in enumerate(TRUE_SETS))]
    assert is_right(save(tmp_path / "p.csv", scores), save(tmp_path / "t.csv", truth), score="*", ragged=True)


def test_ragged_refusals(tmp_path):
    path = tmp_path / "t.csv"
    refused(4, "give --ragged", PREDICTIONS, save(path, ["id,tags", "0,a", "1,a", "2,a,b"]))
    refused(4, "too few cells", PREDICTIONS, save(path, ["id,note,tags", "0,x,a", "1"]), ragged=True)
    refused(4, "both between", PREDICTIONS, save(path, ["id,tags", '0,"a,b",c']), ragged=True)
    refused(4, "several lines", PREDICTIONS, save(path, ["id,tags", '0,"a', 'b",c']), ragged=True)


@pytest.mark.parametrize(
    ("names", "options"),
    [("YTID, start, end, positive_labels", {"id": "id=YTID", "truth": "positive_labels"}), ("id, a, b, tags", {})],
)
def test_comments_and_spaces_before_quotes(tmp_path, names, options):
    header = ["# Segments csv created Sun Mar  5", "# num_ytids=30, num_segs=30, labels=3, positive=41", f"# {names}"]
    rows = [f'{at}, 0.000, 10.000,  "{",".join(labels)}"' for at, labels in enumerate(TRUE_SETS)]
    assert is_right(PREDICTIONS, save(tmp_path / "t.csv", header + rows), **options)

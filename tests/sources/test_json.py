"""One JSON array, and JSON Lines of lists."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlbatch.sources.formats import json_array
from mlbatch.sources.listing import list_files
from tests.sources.pets import NAMES, PRED_SETS, RECORDS, SCORES, TRUE_SETS, TRUTH, is_right, save
from tests.support import refused

PIPELINE = [[{"label": name, "score": score} for name, score in zip(NAMES, row)] for row in SCORES.tolist()]
SPELLINGS = {
    "compact": json.dumps,
    "pretty": lambda rows: "\ufeff\r\n" + json.dumps(rows, indent=2).replace("\n", "\r\n") + "\r\n",
    "an item a line": lambda rows: "[" + "\n,".join(map(json.dumps, rows)) + "]",
    "lines": lambda rows: "\n\n".join(map(json.dumps, rows)),
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_content_tells_an_array_from_lines(tmp_path, spell):
    assert is_right(save(tmp_path / "a.json", spell(RECORDS)))
    assert is_right(
        save(tmp_path / "a.txt", spell([{"row": row} for row in RECORDS])),
        input_format="json",
        truth="row.y_true",
        pred="row.y_pred",
    )
    truth = save(tmp_path / "t.json", spell(TRUE_SETS))
    assert is_right(save(tmp_path / "p.json", spell(PRED_SETS)), truth)
    assert is_right(save(tmp_path / "p.json", spell(PIPELINE)), truth)
    assert is_right(save(tmp_path / "p.json", spell([[row] for row in PIPELINE])), truth, score="score.0")
    assert is_right(save(tmp_path / "p.json", spell(SCORES.tolist())), save(truth, spell(TRUTH.tolist())))


TEXTS = st.text('[]{}",\\ \nxé', max_size=5)
VALUES = st.recursive(
    TEXTS | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=5
)


@settings(max_examples=60, deadline=None)
@given(
    st.lists(st.lists(VALUES, max_size=2) | st.dictionaries(TEXTS, VALUES, max_size=2), max_size=4),
    st.sampled_from([None, 1]),
    st.integers(1, 9),
)
def test_items_survive_any_cut(tmp_path_factory, items, indent, size):
    path = save(tmp_path_factory.getbasetemp() / "cut.json", json.dumps(items, indent=indent, ensure_ascii=False))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_array, "_HEAD", size)
        text = b"".join(json_array.array_blocks(list_files(str(path)).files[0], "utf-8", size))
    assert [json.loads(line) for line in text.splitlines()] == items


ROW = '{"y_true": ["a"], "y_pred": ["a"]}'


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", f"[{ROW}, {ROW}", "never closed"),
        ("a.json", f"[{ROW} {ROW}]", "commas between"),
        ("a.json", f"[{ROW}, 3]", "an object or a list for each row"),
        ("a.json", f"[{ROW}][{ROW}]", "goes on after its array"),
        ("a.json", f'[{ROW}, {{"y_true": [1 2]}}]', "item 2"),
        ("a.json", f"[{ROW}, [1]]", "item 2"),
        ("a.json", json.dumps({"rows": RECORDS}, indent=1), "no object around it"),
        ("a.jsonl", json.dumps(RECORDS), "give --input-format json"),
        ("a.jsonl", json.dumps(RECORDS, indent=1), "give --input-format json"),
        ("a.jsonl", f"[1]\n{ROW}\n", "line 2.*one whole list"),
    ],
)
def test_broken_json(tmp_path, name, text, message):
    refused(4, message, save(tmp_path / name, text))

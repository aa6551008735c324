"""--relabel and --label-map give what the respelt data would, in every layout."""

import pyarrow as pa
import pytest

import mlbatch
from tests.dumps.pets import NAMES, PRED, SCORES, TRUE, figures, right
from tests.support import refused, stable, write

MAPS = {
    "renamed": {"eel": "ant"},
    "merged": {"cat": "pet", "dog": "pet"},
    "dropped": {"dog": ""},
    "swapped": {"cat": "dog", "dog": "cat"},
}


def as_ids(rows):
    return [list(map(NAMES.index, row)) for row in rows]


def as_vectors(rows):
    return [[int(name in row) for name in NAMES] for row in rows]


def as_columns(prefix, matrix):
    return {prefix + name: column for name, column in zip(NAMES, map(list, zip(*matrix)))}


DECLARED = {"vocabulary": NAMES}
PAIRS = [[{"label": name, "score": score} for name, score in zip(NAMES, row)] for row in SCORES]
LAYOUTS = {
    "names": ({"y_true": TRUE, "y_score": PAIRS}, {}),
    "declared names": ({"y_true": TRUE, "y_score": PAIRS}, DECLARED),
    "text": ({"y_true": list(map(",".join, TRUE)), "y_score": PAIRS}, {}),
    "ids": ({"y_true": as_ids(TRUE), "y_score": SCORES}, DECLARED),
    "vectors": ({"y_true": as_vectors(TRUE), "y_score": SCORES}, DECLARED),
    "wide": (as_columns("t_", as_vectors(TRUE)) | as_columns("s_", SCORES), {"truth": "t_*", "score": "s_*"}),
    "names and wide": ({"y_true": TRUE} | as_columns("s_", SCORES), {"score": "s_*"}),
}


def mapped(rows, mapping):
    return [sorted({mapping.get(name, name) for name in row} - {""}) for row in rows]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", MAPS)
def test_a_map_in_every_layout(layout, name):
    (columns, options), mapping = LAYOUTS[layout], MAPS[name]
    result = mlbatch.evaluate(columns, label_map=mapping, **options)
    assert figures(result) == right(mapped(TRUE, mapping), mapped(PRED, mapping))
    (labels,) = mapped([NAMES], mapping)
    best = [
        [max(score for old, score in zip(NAMES, row) if mapping.get(old, old) == new) for new in labels]
        for row in SCORES
    ]
    by_hand = mlbatch.evaluate({"y_true": mapped(TRUE, mapping), "y_score": best}, vocabulary=labels)
    assert [result.metrics[each] for each in ("roc_auc_macro", "map")] == [
        by_hand.metrics[each] for each in ("roc_auc_macro", "map")
    ]
    assert sorted(result.per_label["label"]) == labels


def test_sql_comes_first_and_the_map_after_it(tmp_path, client):
    columns = {"id": range(30), "y_pred": [[f"__label__{name.upper()}" for name in row] for row in PRED]}
    inputs = (
        write(tmp_path / "p", columns, [9]),
        write(tmp_path / "t", pa.table({"id": range(30), "y_true": TRUE})[::-1]),
    )
    (tmp_path / "map.csv").write_text("\ufeffFrom;To\r\ncat; pet\r\ndog;pet\r\neel;\r\n")
    options = {"relabel": "lower(replace(label, '__label__', ''))", "label_map": tmp_path / "map.csv", "ci": True}
    mapping = {"cat": "pet", "dog": "pet", "eel": ""}
    result = mlbatch.evaluate(*inputs, **options)
    assert (
        result.metrics == mlbatch.evaluate({"y_true": mapped(TRUE, mapping), "y_pred": mapped(PRED, mapping)}).metrics
    )
    assert stable(result) == stable(mlbatch.evaluate(*inputs, scheduler=client, **options))


@pytest.mark.parametrize("pred", [as_ids(PRED), [",".join(map(str, row)) for row in as_ids(PRED)]])
def test_ids_may_become_names_or_other_ids(pred):
    assert figures(mlbatch.evaluate({"y_true": TRUE, "y_pred": pred}, label_map=dict(enumerate(NAMES)))) == right()
    result = mlbatch.evaluate({"y_true": as_ids(TRUE), "y_pred": pred}, label_map={0: 10, 1: 10})
    assert result.per_label["label"].to_list() == [2, 10]
    assert figures(result) == right(mapped(TRUE, MAPS["merged"]), mapped(PRED, MAPS["merged"]))
    by_sql = mlbatch.evaluate(
        {"y_true": as_ids(TRUE), "y_pred": pred}, relabel="CASE WHEN label::int < 2 THEN 'low' ELSE label END"
    )
    assert figures(by_sql) == figures(result)


def test_two_wide_tables_that_spell_their_columns_apart():
    truth, scores = (
        as_columns("", as_vectors(TRUE)),
        {f"P({name})": column for name, column in as_columns("", SCORES).items()},
    )
    options = {"truth": "*", "score": "*", "by_position": True, "relabel": "replace(replace(label, 'P(', ''), ')', '')"}
    assert figures(mlbatch.evaluate(scores, truth, **options)) == right()


@pytest.mark.parametrize("ignored", ["eel", "EEL"])
def test_a_label_is_ignored_under_either_spelling(ignored):
    for columns, options in LAYOUTS.values():
        result = mlbatch.evaluate(columns, relabel="upper(label)", ignore_label=ignored, **options)
        assert figures(result) == right(mapped(TRUE, {"eel": ""}), mapped(PRED, {"eel": ""}))


@pytest.mark.parametrize(
    ("options", "code", "problem"),
    [
        ({"relabel": "lower(name)"}, 2, "must use `label`"),
        ({"relabel": "max(label)"}, 2, "each row alone"),
        ({"relabel": "CASE WHEN label = 'cat' THEN 'pet' END"}, 4, "null for 'dog', 'eel'"),
        ({"relabel": "label::int"}, 4, "--relabel fails"),
        ({"label_map": {"from": ["cat", "cat"], "to": ["a", "b"]}}, 2, "takes 'cat' to both"),
        ({"label_map": dict.fromkeys(NAMES, ""), "vocabulary": NAMES}, 4, "leave none"),
    ],
)
def test_what_is_refused(options, code, problem):
    refused(code, problem, {"y_true": TRUE, "y_pred": PRED}, **options)


def test_they_are_in_the_caches_key_and_the_conventions(tmp_path):
    data, cache = write(tmp_path / "data", {"y_true": TRUE, "y_pred": PRED}), tmp_path / "cache"
    steps = [{}, {"relabel": "left(label, 1)"}, *({"label_map": mapping} for mapping in MAPS.values())]
    runs = [
        mlbatch.evaluate(data, cache=cache, output=tmp_path / str(place), **step) for place, step in enumerate(steps)
    ]
    assert not any(run.run.provenance["files_reused"] for run in runs)
    for place, step in enumerate(steps[1:], 1):
        mlbatch.evaluate(data, baseline=tmp_path / str(place), **step)
        refused(4, "differ in their conventions", data, baseline=tmp_path / str(place - 1), **step)


@pytest.mark.parametrize("step", [{"relabel": "lower(label)"}, {"label_map": {"x": "y"}}])
@pytest.mark.parametrize(
    "spell",
    [
        lambda row: ",".join("Yes" if value else "No" for value in row),
        lambda row: [255 * value for value in row],
        lambda row: row[:2],
        lambda row: "".join(map(str, row)),
    ],
    ids=["words", "0 and 255", "two places", "bits"],
)
def test_vectors_do_not_pass_for_sets_by_being_respelt(step, spell):
    columns = {name: list(map(spell, as_vectors(rows))) for name, rows in (("y_true", TRUE), ("y_pred", PRED))}
    refused(4, "--truth-layout", columns, **step)

"""A language model's answers, and other untidy cells."""

import json

import pyarrow as pa
import pytest

import mlbatch
from tests.dumps.pets import IDS, NAMES, PRED, SCORES, TRUE, figures, right, write_lines
from tests.support import cli, refused, stable, write

MADE_UP = [[*row, *[[], ["unicorn"], ["yeti", "unicorn", "yeti"]][place % 3]] for place, row in enumerate(PRED)]
BROKEN = ['["cat", "do', "I cannot help with that.", '["cat", ["dog"]]', '["cat", null]', '{"cat": 1}', "[cat, ...]"]


def test_made_up_labels_are_dropped_or_wrong():
    columns, options = {"y_true": TRUE, "y_pred": MADE_UP}, {"vocabulary": NAMES}
    refused(4, "'unicorn' is not among.*--outside-vocabulary", columns, **options)
    refused(2, "needs the labels to be declared", columns, outside_vocabulary="drop")
    assert figures(mlbatch.evaluate(columns, outside_vocabulary="drop", **options)) == right()
    result = mlbatch.evaluate(columns, outside_vocabulary="wrong", confusions=9, **options)
    assert figures(result) == pytest.approx(right(pred=MADE_UP).expected | {"f1_macro": right().expected["f1_macro"]})
    errors = sum(len(set(true) ^ set(pred)) for true, pred in zip(TRUE, MADE_UP))
    assert result.metrics["hamming_loss"] == errors / (len(TRUE) * 3) and result.per_label["label"].to_list() == NAMES
    assert (result.audit["outside_labels"], result.audit["predicted_labels"]) == (40, sum(map(len, MADE_UP)))
    assert "40 predicted labels outside the vocabulary (53.3%)" in " ".join(result.render().split())
    refused(4, "column 'y_true'", {"y_true": MADE_UP, "y_pred": PRED}, outside_vocabulary="wrong", **options)


def test_in_a_join_with_slices_on_a_cluster(tmp_path, client, tiny_tasks):
    inputs = (
        write(tmp_path / "p", {"id": IDS, "y_pred": MADE_UP}, [7, 20]),
        write(tmp_path / "t", pa.table({"id": IDS, "y_true": TRUE, "k": [key % 2 for key in IDS]})[::-1]),
    )
    options = {"vocabulary": NAMES, "outside_vocabulary": "wrong", "by": "k", "ci": True}
    result = mlbatch.evaluate(*inputs, scheduler=client, **options)
    assert stable(result) == stable(mlbatch.evaluate(*inputs, **options))
    assert result.slices["f1_micro"][0] == pytest.approx(right(TRUE[::2], MADE_UP[::2]).expected["f1_micro"])


def test_a_made_up_label_takes_a_place_in_a_ranking():
    ranking = {"y_true": [["cat"], ["dog"]], "y_pred": [["yeti", "cat"], ["dog", "yeti"]]}
    scores = {"y_true": ranking["y_true"], "y_score": [{"yeti": 0.9, "cat": 0.6}, {"yeti": 0.2, "dog": 0.7}]}
    for columns, more in ((ranking, {"ranked": True}), (scores, {})):
        for policy, mrr in (("wrong", 0.75), ("drop", 1)):
            assert (
                mlbatch.evaluate(columns, vocabulary=NAMES, outside_vocabulary=policy, metric="mrr", **more).metrics[
                    "mrr"
                ]
                == mrr
            )
    assert mlbatch.evaluate(scores, vocabulary=NAMES, outside_vocabulary="wrong").metrics["precision_micro"] == 2 / 3
    refused(2, "cannot count made-up labels", scores, vocabulary=NAMES, outside_vocabulary="wrong", metric="brier")


def test_words_and_large_numbers_among_ids():
    columns = {"y_true": [[0], [1]], "y_pred": ["0, 7", "1, banana"]}
    assert mlbatch.evaluate(columns, num_labels=3, outside_vocabulary="wrong").metrics["precision_micro"] == 0.5
    refused(4, "negative id -1", columns | {"y_pred": [[0, -1], [1]]}, num_labels=2, outside_vocabulary="drop")


def test_a_policy_does_not_excuse_a_misread_column():
    shouted = [[name.upper() for name in row] for row in PRED]
    refused(
        4, "No predicted label is in", {"y_true": TRUE, "y_pred": shouted}, vocabulary=NAMES, outside_vocabulary="drop"
    )
    mostly_broken = [json.dumps({"labels": row}) if place < 5 else "{" for place, row in enumerate(PRED)]
    refused(4, "25 of 30 predictions", {"y_true": TRUE, "out": mostly_broken}, pred="out.labels", unparsable="empty")


SPELLINGS = {
    "JSON": ("y_pred", json.dumps, BROKEN),
    "a fence": ("y_pred", lambda row: f"Here you are:\n```json\n{json.dumps(row)}\n```\n", BROKEN),
    "a field": (
        "y_pred.labels",
        lambda row: f"```\n{json.dumps({'labels': row})}```",
        [*BROKEN, '{"labels": [["cat"]]}'],
    ),
    "commas": ("y_pred", ", ".join, ["Sorry,\nI cannot; no.", '["cat"]']),
}


@pytest.mark.parametrize("name", SPELLINGS)
@pytest.mark.parametrize("cuts", [(), (1, 2, 3, 17, 29)])
def test_unparsable_cells_are_empty_and_counted(tmp_path, name, cuts):
    column, spell, broken = SPELLINGS[name]
    assert figures(mlbatch.evaluate({"y_true": TRUE, "y_pred": list(map(spell, PRED))}, pred=column)) == right()
    cells = [*broken, *map(spell, PRED[len(broken) :])]
    data = write(tmp_path, {"y_true": TRUE, "y_pred": cells}, cuts)
    refused(4, "", data, pred=column)
    result = mlbatch.evaluate(data, pred=column, unparsable="empty")
    assert figures(result) == right(pred=[[]] * len(broken) + PRED[len(broken) :])
    assert (result.audit["unparsable_rows"], result.audit["null_rows"]) == (len(broken), 0)
    assert f"{len(broken)} unparsable predictions" in " ".join(result.render().split())


def test_unparsable_scores_and_true_labels():
    cells = ["[0.9, 0.1", *map(json.dumps, SCORES[1:])]
    result = mlbatch.evaluate({"y_true": TRUE, "y_score": cells}, vocabulary=NAMES, unparsable="empty")
    assert figures(result) == right(pred=[[], *PRED[1:]])
    refused(4, "column 'y_true'", {"y_true": ['["cat', *map(json.dumps, TRUE[1:])], "y_pred": PRED}, unparsable="empty")


@pytest.mark.parametrize(
    "form", ["tensor({})", "tensor({}, device='cuda:0', grad_fn=<SigmoidBackward0>)", "array({}, dtype=float32)"]
)
def test_printed_tensors(form):
    vectors = [[float(name in row) for name in NAMES] for row in TRUE]
    columns = {
        "y_true": [form.format(row).replace(".0", ".") for row in vectors],
        "y_score": list(map(form.format, SCORES)),
    }
    assert figures(mlbatch.evaluate(columns)) == right()


def test_each_side_has_its_own_separator(tmp_path):
    rows = "".join(f'"{" ".join(true)}","{"/".join(pred)}"\n' for true, pred in zip(TRUE, PRED))
    (tmp_path / "a.csv").write_text("y_true,y_pred\n" + rows)
    assert figures(mlbatch.evaluate(tmp_path / "a.csv", separator="/", truth_separator=" ")) == right()


@pytest.mark.parametrize("is_tiny", [False, True])
def test_the_last_row_of_an_id_may_stand(tmp_path, request, is_tiny):
    if is_tiny:
        request.getfixturevalue("tiny_tasks")
    labels = write(
        tmp_path / "t", {"id": IDS * 3 + IDS[:9], "y_true": PRED * 2 + [["eel"]] * 9 + TRUE[9:] + TRUE[:9]}, [30, 70]
    )
    predictions = write(tmp_path / "p", {"id": IDS, "y_pred": PRED})
    assert "--duplicates last" in cli("evaluate", predictions, labels, code=4).stderr
    assert figures(mlbatch.evaluate(predictions, labels, duplicates="last")) == right()
    assert mlbatch.evaluate(predictions, labels, duplicates="first").metrics["exact_match"] == 1


def test_ids_or_lists_do_not_lose_to_a_few_words_or_to_prose():
    options = {"vocabulary": NAMES, "unparsable": "empty", "outside_vocabulary": "wrong"}
    refused(
        4,
        "Most predicted labels are numbers",
        {"y_true": [["dog"]] * 9, "y_pred": ["[1]"] * 8 + ['["dog"]']},
        **options,
    )
    refused(
        4,
        "6 of 10 predictions",
        {"y_true": [["cat"]] * 10, "y_pred": ['["cat"]'] * 4 + ["Sorry"] * 5 + ["cat"]},
        **options,
    )


def test_an_empty_answer_is_unparsable_and_no_null():
    columns = {"y_true": [["a"]] * 4, "out": ['{"labels": ["a"]}'] * 3 + [" "]}
    assert mlbatch.evaluate(columns, pred="out.labels", unparsable="empty", nulls="skip").metrics["exact_match"] == 0.75


@pytest.mark.parametrize("plain_rows", [3, 300])
def test_json_lines_with_a_list_inside_a_list(tmp_path, plain_rows):
    answers = [["[a]"]] * plain_rows + [[["[a]"]], [{"n": "[a]"}]]
    data = write_lines(tmp_path / "a.jsonl", [{"y_true": ["[a]"], "y_pred": answer} for answer in answers])
    refused(4, "y_pred", data)
    result = mlbatch.evaluate(data, unparsable="empty")
    assert (result.metrics["precision_micro"], result.audit["unparsable_rows"]) == (1, 2)


def test_the_last_row_is_unknown_in_a_table_with_a_log(tmp_path):
    import deltalake

    deltalake.write_deltalake(tmp_path, pa.table({"id": IDS, "y_true": TRUE, "y_pred": PRED}))
    refused(2, "does not keep", tmp_path, input_format="delta", duplicates="last")

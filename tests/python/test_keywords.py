"""Messages name keywords in Python, and flags on the command line."""

import pickle

import pytest

import mlbatch
from mlbatch.keywords import reworded
from tests.support import cli, sets_of, write


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("give --top-k 1; or --threshold 0.5.", "give top_k=1; or threshold=0.5."),
        ("the row's logits need --logits, as 'x' does", "the row's logits need logits=True, as 'x' does"),
        ("give --ignore-label=-1 or --separator '|'.", "give ignore_label=-1 or separator='|'."),
        ("--where leaves no file; give --id none.", "`where` leaves no file; give id='none'."),
        ("give --accept single-label. Evaluate with -m.", "give accept='single-label'. Evaluate with `metric`."),
        ("--nulls needs a value (see --ci-unit)", "`nulls` needs a value (see `ci_unit`)"),
        ("""has '--by', "it's --ci", a/--ci/b, x--ci, --ci.csv and --other""", None),
    ],
)
def test_rewording(flags, keywords):
    assert reworded(flags) == (keywords or flags)


def test_errors_and_notes(tmp_path, caplog):
    predictions = write(tmp_path / "p", {"id": [1, 2], "y_score": [[0.1, 0.7], [0.2, 0.3]]})
    labels = write(tmp_path / "t", {"id": [1], "y_true": [[1]]})
    with pytest.raises(mlbatch.DataError, match="give missing_truth='skip'") as caught:
        mlbatch.evaluate(predictions, labels)
    error = pickle.loads(pickle.dumps(caught.value))
    assert "--" not in str(error) and error.with_flags in cli("evaluate", predictions, labels, code=4).stderr

    result = mlbatch.evaluate(predictions, labels, missing_truth="skip", logits=True, output=tmp_path / "run")
    assert result.notes[0].startswith("logits=True is set") and result.notes[0] in caplog.text
    assert "Note: --logits is set" in cli("report", tmp_path / "run").stderr


def test_users_text_is_left_alone(tmp_path):
    folder = write(tmp_path / "run --ci 1", sets_of(("a", "a")))
    with pytest.raises(mlbatch.UsageError) as caught:
        mlbatch.evaluate(folder, by="x --logits")
    assert str(caught.value).startswith(f"`by`: no column 'x --logits' in {folder}.")

    write(tmp_path / "plain" / "old --ci run", {"y_true": [["a"], None], "y_pred": [["a"], ["a"]]})
    with pytest.raises(mlbatch.DataError, match=r"old --ci run/part-0\.parquet.*nulls='empty'"):
        mlbatch.evaluate(tmp_path / "plain")

    def own(tp, fp, fn, tn):
        raise ValueError("run me with --logits")

    with pytest.raises(mlbatch.UsageError, match="run me with --logits"):
        mlbatch.evaluate(folder, metric=own)

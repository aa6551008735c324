"""Users' own metrics."""

import importlib
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import balanced_accuracy_score

import mlbatch
from mlbatch.fingerprint import fingerprint
from tests.metrics import own_metrics
from tests.metrics.own_metrics import SQUARES, confidence, informedness
from tests.support import cli, cli_json, process, refused, sets_of, stable, synthetic, write

COLUMNS = synthetic(600)
TABLE = pa.table(COLUMNS)
TRUTH, PRED = (np.array([np.isin(range(7), row) for row in COLUMNS[name]]) for name in ("y_true", "y_pred"))
OPTIONS = {"metric": [informedness, confidence], "by": "country", "weight": "w", "ci": True, "id": "id"}
NAMED = ("-m", "tests.metrics.own_metrics:informedness,tests.metrics.own_metrics:confidence")


def by_hand(rows):
    truth, pred, weights = TRUTH[rows], PRED[rows], np.array(COLUMNS["w"])[rows]
    squares = np.array(COLUMNS["y_score"])[rows] ** 2

    def adjusted(true, predicted, weight):
        return balanced_accuracy_score(true, predicted, sample_weight=weight, adjusted=True)

    return {
        "informedness_micro": adjusted(truth.ravel(), pred.ravel(), weights.repeat(7)),
        "informedness_macro": np.mean([adjusted(*column, weights) for column in zip(truth.T, pred.T)]),
        "confidence": np.average(squares, weights=truth * weights[:, None]),
    }


def test_slices_weights_intervals_and_gates_come_for_free(tiny_tasks):
    result = mlbatch.evaluate(TABLE, gate="each_slice(lower(confidence))>0.3", **OPTIONS)
    assert result.passed and result.metrics == pytest.approx(by_hand(slice(None)), rel=1e-13)
    for entry in result.to_dict()["slices"]:
        assert entry["metrics"] == pytest.approx(by_hand(np.array(COLUMNS["country"]) == entry["by"]["country"]))
        assert (
            entry["intervals"]["confidence"][0] < entry["metrics"]["confidence"] < entry["intervals"]["confidence"][1]
        )


@pytest.mark.parametrize("average", ["samples", "micro", "macro", "weighted"])
@pytest.mark.parametrize("zero_division", [0, 1, "skip"])
def test_a_function_of_counts_gives_what_the_catalog_does(average, zero_division):
    mine = mlbatch.counts_metric(lambda tp, fp, fn, tn: tp / (tp + fp), average, name="mine", bounds=(0, 1))
    options = {"metric": [mine, f"precision_{average}"], "zero_division": zero_division, "num_labels": 9}
    ours, theirs = mlbatch.evaluate(TABLE.drop_columns("y_score"), **options).metrics.values()
    assert ours == pytest.approx(theirs, rel=1e-15)


def test_merging_and_comparing(tmp_path):
    whole = mlbatch.evaluate(TABLE, **OPTIONS)
    for name, rows in (("a", TABLE[:250]), ("b", TABLE[250:])):
        mlbatch.evaluate(rows, output=tmp_path / name, **OPTIONS)
    merged = cli_json("merge", tmp_path / "a", tmp_path / "b", *NAMED)
    assert merged["slices"] == whole.to_dict()["slices"] and merged["intervals"] == whole.intervals
    assert "name its code" in cli("merge", tmp_path / "a", tmp_path / "b", code=4).stderr


def test_a_saved_run_opens_and_compares_without_the_code(tiny_tasks, tmp_path):
    models = [pa.table(synthetic(200, skill=skill)) for skill in (1, 2)]
    runs = [mlbatch.evaluate(model, output=tmp_path / name, **OPTIONS) for name, model in zip("ab", models)]
    assert "own_metrics" not in (tmp_path / "a/statistics/mlbatch-run.json").read_text()
    mlbatch.load(tmp_path / "a").save(tmp_path / "again")
    for name in ("a", "again"):
        loaded = stable(mlbatch.load(tmp_path / name))
        assert (loaded["intervals"], loaded["slices"]) == (runs[0].intervals, stable(runs[0])["slices"])
    gate = "each_slice(lower(delta(confidence)))>0"
    saved = cli_json("compare", tmp_path / "a", tmp_path / "b", "--gate", gate)
    assert saved == mlbatch.compare(*runs, gate=gate).to_dict() and saved["gates"][0]["passed"]
    # Under other rules the saved figures no longer hold.
    assert "name its code" in cli("report", tmp_path / "a", "--zero-division", "1", code=2).stderr


def test_from_the_working_folder_through_the_cache_and_on_a_cluster(client, tmp_path):
    """The workers cannot import the module."""
    module = Path(shutil.copy(own_metrics.__file__, tmp_path / "mine.py"))
    write(tmp_path / "data", TABLE, [100, 300])
    arguments = ["evaluate", "data", "-m", "mine:confidence", "--weight", "w", "--cache", "cache", "--format", "json"]

    def run(*more):
        printed = process(*arguments, *more, cwd=tmp_path)
        assert printed.returncode == 0, printed.stderr
        document = json.loads(printed.stdout)
        return document["metrics"]["confidence"], document["run"]["files_reused"]

    expected = mlbatch.evaluate(TABLE, metric=confidence, weight="w").metrics["confidence"]
    assert [run("--scheduler", client.scheduler.address), run()] == [(expected, 0), (expected, 3)]
    module.write_text(module.read_text().replace("**self.power", "**self.power / 2"))
    assert run() == (pytest.approx(expected / 2), 0)


def test_slices_are_finished_on_a_cluster(client, tiny_tasks, tmp_path):
    on_cluster = mlbatch.evaluate(write(tmp_path / "data", TABLE, [200]), scheduler=client, scratch=tmp_path, **OPTIONS)
    assert on_cluster.run.slices[0].held is None and stable(on_cluster) == stable(mlbatch.evaluate(TABLE, **OPTIONS))


def with_facts(facts, **schema):
    @dataclass(frozen=True)
    class Mine(mlbatch.Statistic):
        def count(self, rows):
            return facts

    Mine.schema = mlbatch.Schema(**schema or {"counts": ("n",)})
    return mlbatch.Metric(name="mine", statistics=(Mine(),), formula=lambda view: view.weight)


@dataclass(frozen=True)
class Largest(own_metrics.TrueScores):
    def merge(self, parts):
        return pl.concat(parts).max()


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("no_such_module:metric", "Importing.*No module named"),
        ("math:pi", "A metric is a name, a function"),
        (lambda tp, fp, fn, tn: tp, "cannot be named.*counts_metric"),
        (replace(confidence, name="f2_macro"), "has a metric named 'f2_macro' already"),
        ([confidence, replace(confidence, formula=lambda view: view.weight)], "Two different metrics"),
        (mlbatch.counts_metric(lambda tp, fp: tp, "micro", name="two"), "'two' raised TypeError"),
        (replace(confidence, formula=lambda view: view.counts(SQUARES, "score").sum()), "one value for each group"),
        (replace(confidence, statistics=()), "not among the metric's statistics"),
        (replace(confidence, bounds=(0, 0.1)), "outside its bounds"),
        (replace(confidence, statistics=(Largest(),)), "must merge by adding up"),
        (with_facts({"n": [1]}), "must give a Polars frame"),
        (with_facts(pl.DataFrame({"n": [1]})), "1 facts for 600 rows"),
        (with_facts(pl.DataFrame({"row": [0], "m": [1]})), "its schema has 'n'"),
        (with_facts(pl.DataFrame({"row": [600], "n": [1]})), "'row' that is not in the batch"),
        (with_facts(pl.DataFrame({"row": [0], "n": [0.5]})), "under `fractions`"),
        (with_facts(pl.DataFrame({"row": [0], "n": [np.nan]}), fractions=("n",)), "finite numbers"),
        (with_facts(pl.DataFrame({"row": [0], "slice": [1]}), counts=("slice",)), "columns other than"),
    ],
)
def test_mistakes_are_named(metric, message):
    refused(2, message, TABLE, metric=metric)


def test_a_statistic_with_no_facts_or_only_their_number():
    @dataclass(frozen=True)
    class Misses(mlbatch.Statistic):
        inputs = frozenset({mlbatch.Input.PRED})
        schema = mlbatch.Schema(counts=("weight",))

        def count(self, rows):
            return pl.DataFrame({"row": np.flatnonzero(rows.sizes.hits == 0)})

    misses = mlbatch.Metric(name="misses", statistics=(Misses(),), formula=lambda view: view.total(Misses(), "weight"))
    columns = sets_of(("a", "a"), ("a", "b"), ("b", "")) | {"k": [1, 2, 2]}
    result = mlbatch.evaluate(columns, metric=misses, by="k")
    assert (result.metrics, result.slices["misses"].to_list()) == ({"misses": 2}, [0, 2])
    assert mlbatch.evaluate(columns, metric=misses, where="k = 1", ci=True).metrics == {"misses": 0}


def scores_above(cut, name="above", parameter=None):
    """The cut is hidden in a closure, or else taken from the parameter."""

    @dataclass(frozen=True)
    class Above(mlbatch.Statistic):
        parameter: object
        inputs = frozenset({mlbatch.Input.SCORES})
        schema = mlbatch.Schema(counts=("rows",))

        def count(self, rows):
            least = cut if self.parameter is None else float(np.max(self.parameter.to_numpy()))
            return pl.DataFrame({"row": rows.scores.entry_rows}).filter(rows.scores.entry_scores > least)

    above = Above(parameter)
    return mlbatch.Metric(name=name, statistics=(above,), formula=lambda view: view.total(above, "rows"))


def count_above(cut):
    return (np.array(COLUMNS["y_score"]) > cut).sum()


@pytest.mark.parametrize("kind", [pl.Series, pl.DataFrame, pd.Series, pa.array])
def test_fields_that_print_alike_are_told_apart(kind):
    metrics = [scores_above(0, f"above_{n}", kind([0.0] * 99 + [n / 10] + [0.0] * 99)) for n in (5, 9)]
    assert list(mlbatch.evaluate(TABLE, metric=metrics).metrics.values()) == [count_above(0.5), count_above(0.9)]


def test_other_code_under_one_name_is_never_taken_for_the_same(tmp_path):
    folder, (low, high) = write(tmp_path / "data", TABLE), map(scores_above, (0.5, 0.9))
    refused(2, "count differently", TABLE, metric=[low, scores_above(0.9, "other")])
    for name, metric, cut, reused in (("a", low, 0.5, 0), ("b", high, 0.9, 0), ("c", scores_above(0.5), 0.5, 1)):
        result = mlbatch.evaluate(folder, metric=[metric, "map"], cache=tmp_path / "cache", output=tmp_path / name)
        assert (result.metrics["above"], result.run.provenance["files_reused"]) == (count_above(cut), reused)
    assert "above" in mlbatch.compare(tmp_path / "a", tmp_path / "c").metrics
    comparison = mlbatch.compare(tmp_path / "a", tmp_path / "b")
    assert list(comparison.metrics) == ["map"] and "different code" in comparison.notes[0]
    refused(2, "needs a baseline evaluated with", TABLE, metric=high, baseline=tmp_path / "a", gate="delta(above)>0")
    for attempt in (
        partial(mlbatch.load, tmp_path / "a"),
        partial(mlbatch.merge, tmp_path / "a", mlbatch.evaluate(TABLE, metric=high)),
    ):
        with pytest.raises(mlbatch.UsageError, match="other code counted them"):
            attempt(metric=high)


def test_a_version_follows_the_code_in_memory_through_helpers_and_constants(tmp_path, monkeypatch):
    (tmp_path / "helping.py").write_text("CUT = 0.5\ndef passes(x):\n    return x > CUT\n")
    (tmp_path / "asking.py").write_text("import helping\nasks = lambda x: helping.passes(x) in {'a', 'b', True}\n")
    monkeypatch.syspath_prepend(tmp_path)
    asking, helping = map(importlib.import_module, ("asking", "helping"))
    before = fingerprint(asking.asks)
    program = "import asking, mlbatch.fingerprint as f; print(f.fingerprint(asking.asks), end='')"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == before
    (tmp_path / "helping.py").write_text("CUT = 0.9")
    assert fingerprint(asking.asks) == before
    helping.CUT = 0.9
    assert fingerprint(asking.asks) != before


def test_huge_counts_do_not_wrap_round():
    huge = with_facts(pl.DataFrame({"n": [2**62] * 600}))
    mean = replace(huge, formula=lambda view: view.total(huge.statistics[0], "n") / view.weight)
    assert mlbatch.evaluate(TABLE, metric=mean).metrics == {"mine": 2**62}

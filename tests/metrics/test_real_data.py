"""Published figures, each from one command on the files as they lie."""

import csv
import json

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import f1_score

import mlbatch
from mlbatch.decode.entries import entries_of
from mlbatch.decode.faults import BadCell
from mlbatch.metrics.lookup import find_metric
from mlbatch.sources.formats.parquet import ParquetFormat
from mlbatch.sources.listing import list_files
from mlbatch.sources.projection import Projection
from mlbatch.sources.table import Partition, read_chunks
from tests.support import cli_json

WIDE = ("--truth", "*", "--by-position")
CHOU = {"aiming": "aiming", "coverage": "chou_coverage", "accuracy": "chou_accuracy"}


def expected_in(folder):
    document = json.loads((folder / "expected.json").read_text())
    return next((value for key, value in document.items() if key.startswith("scikit-learn")), None), document


def assert_reproduces(expected, *arguments):
    expected = {find_metric(name).name: value for name, value in expected.items() if not isinstance(value, dict)}
    found = cli_json("evaluate", *arguments, "-m", ",".join(expected))["metrics"]
    assert found == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("name", ["scene", "yeast"])
def test_libsvm_kernels(real_data, name):
    runs = expected_in(real_data / "libsvm" / name)[1]["runs"]
    slices = cli_json("evaluate", real_data / "libsvm" / name / "parquet", "--by", "kernel")["slices"]
    assert [entry["by"]["kernel"] for entry in slices] == ["linear", "poly", "rbf", "sigmoid"]
    for entry in slices:
        run = runs[entry["by"]["kernel"]]
        expected = {find_metric(CHOU.get(key, key)).name: value for key, value in run["chou"].items()}
        expected |= {"f1_micro": run["micro_f"], "f1_macro": run["macro_f"]}
        assert {key: entry["metrics"][key] for key in expected} == pytest.approx(expected, abs=1e-12)


def test_ptbxl(real_data):
    folder = real_data / "ptbxl"
    expected, document = expected_in(folder)
    arguments = (folder / "scores.parquet", folder / "truth.parquet", "--score", "*", *WIDE)
    assert_reproduces(expected | expected["at_0.5"], *arguments)
    assert cli_json("evaluate", *arguments)["metrics"]["roc_auc_macro"] == pytest.approx(
        document["published"]["macro_auc"], abs=2e-16
    )


def test_bibtex(real_data):
    folder = real_data / "bibtex"
    expected, document = expected_in(folder)
    precisions = {name.replace("P", "precision"): value for name, value in document["numpy"].items()}
    assert_reproduces(expected | expected["at_0.5"] | precisions, folder / "dense.parquet")
    at_k = precisions | {name: value for name, value in expected.items() if "@" in name}
    assert_reproduces(at_k, folder / "top10.txt", folder / "test_xc.txt", "--input-format", "libsvm")


@pytest.mark.parametrize("threshold", [0.5, 0.3])
def test_goemotions(real_data, threshold):
    folder = real_data / "goemotions"
    expected = expected_in(folder)[0]
    options = ("--threshold", threshold, "--vocabulary", folder / "labels.txt")
    assert_reproduces(expected | expected[f"at_{threshold}"], folder / "scores.parquet", folder / "truth.tsv", *options)


def test_ecg(real_data, tmp_path):
    folder = real_data / "ecg-ribeiro"
    expected, document = expected_in(folder)
    measures, _, *published = csv.reader((folder / "published_scores.csv").read_text().splitlines())
    checked = 0
    for place, name in enumerate(["dnn", "cardiology_residents", "emergency_residents", "medical_students"]):
        arguments = (folder / f"{name}.csv", folder / "gold_standard.csv", "--pred", "*", *WIDE)
        assert_reproduces(expected[name], *arguments)
        table = {row["label"]: row for row in cli_json("evaluate", *arguments, "--per-label")["per_label"]}
        for row in published:
            for column in range(1 + place, 17, 4):
                assert table[row[0]][measures[column].split()[0].lower()] == pytest.approx(
                    float(row[column]), abs=5.01e-4
                )
                checked += 1
    assert checked == 96
    (tmp_path / "t.json").write_text(json.dumps(document["thresholds_strict_gt"]))
    scores = (folder / "dnn_scores.csv", "--score", "*", *WIDE)
    assert_reproduces(
        {"exact_match": 1}, *scores, folder / "dnn.csv", "--thresholds", tmp_path / "t.json", "--strict-threshold"
    )
    assert_reproduces(expected["dnn_scores"], *scores, folder / "gold_standard.csv")


def test_trec(real_data):
    files = (real_data / "trec/results.test", real_data / "trec/qrels.test", "--input-format", "trec")
    found = cli_json("evaluate", *files, "-m", "map,precision@10,ndcg@10,r_precision")["metrics"]
    assert list(found.values()) == pytest.approx([0.1785, 0.3000, 0.3016, 0.2174], abs=5e-5)
    assert "f1_micro" not in cli_json("evaluate", *files)["metrics"]


def test_every_list_column_of_parquet_testing_comes_out_as_pyarrow_reads_it(real_data):
    flat = 0
    for file in list_files(str(real_data / "parquet-testing/*.parquet")).files:
        table = pq.read_table(file.name)
        for name in (field.name for field in table.schema if "list<" in str(field.type) or "map<" in str(field.type)):
            chunks = list(read_chunks(ParquetFormat(), Partition(file), Projection((name,), coded=frozenset([name]))))
            assert [row for chunk in chunks for row in chunk.column(name).to_pylist()] == table[name].to_pylist()
            if str(table[name].type).count("<") == 1 and "list<" in str(table[name].type):
                try:
                    entries = entries_of(chunks[0].column(name))
                except BadCell:
                    assert any(None in row for row in table[name].to_pylist() if row)
                    continue
                items = entries.items.to_pylist()
                assert [items[a:b] for a, b in zip(entries.offsets, entries.offsets[1:])] == [
                    row or [] for row in table[name].to_pylist()
                ]
                flat += 1
    assert flat >= 6
    arguments = ("--truth", "Int32_list", "--pred", "Int32_list")
    assert (
        cli_json("evaluate", real_data / "parquet-testing/repeated_primitive_no_list.parquet", *arguments)["metrics"][
            "exact_match"
        ]
        == 1
    )


def test_ptbxl_by_fold(real_data):
    scores, truth = (pl.read_parquet(real_data / f"ptbxl/{name}.parquet") for name in ("scores", "truth"))
    folds = np.arange(len(truth)) % 5
    result = mlbatch.evaluate(scores, truth.with_columns(fold=folds), score="*", truth="*", by_position=True, by="fold")
    true, predicted = truth.to_numpy(), scores.to_numpy() >= 0.5
    expected = [f1_score(true[folds == n], predicted[folds == n], average="macro", zero_division=0) for n in range(5)]
    assert result.slices["f1_macro"].to_list() == pytest.approx(expected, rel=1e-12)


def test_ptbxl_probabilities(real_data):
    """The figures are from scikit-learn and NumPy."""
    expected = {"brier": 0.016432999, "log_loss": 0.061571016, "ece": 0.008829939, "ece@3": 0.091581889}
    expected |= {"lwlrap": 0.820012978, "f1_of_means": 0.311289643}
    paths = (real_data / f"ptbxl/{name}.parquet" for name in ("scores", "truth"))
    found = mlbatch.evaluate(*paths, score="*", truth="*", by_position=True, metric=list(expected)).metrics
    assert found == pytest.approx(expected, abs=6e-10)

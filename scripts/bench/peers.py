"""The other ways to get the same numbers. `python -m scripts.bench.peers NAME LABELS PATH...` runs one.

Each imports only what it needs, and prints its metrics under mlbatch's names.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np


def files(folder: str) -> list[str]:
    return sorted(map(str, Path(folder).glob("part-*")))


def from_counts(sizes: np.ndarray, counts: np.ndarray) -> dict:
    """`sizes` has rows of (true, predicted, hits, rows); `counts` of (true, predicted, hits) for each label."""

    def share(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
        return top / np.maximum(bottom, 1)

    t, p, i, n = sizes.astype(float).T
    rows = {"precision_samples": share(i, p), "recall_samples": share(i, t), "jaccard_samples": share(i, t + p - i)}
    rows |= {
        "exact_match": t + p == 2 * i,
        "hamming_loss": (t + p - 2 * i) / len(counts),
        "f1_samples": share(2 * i, t + p),
    }
    metrics = {name: np.average(values, weights=n) for name, values in rows.items()}
    for average, (t, p, i) in (("micro", counts.sum(axis=0)), ("macro", counts.T)):
        ratios = {"precision": share(i, p), "recall": share(i, t), "f1": share(2 * i, t + p)}
        metrics |= {f"{name}_{average}": np.mean(values) for name, values in ratios.items()}
    return metrics


def polars(paths: list[str], _: int) -> dict:
    """File by file, with four group-bys in one streaming pass: several times faster than one query over all."""
    import polars as pl

    if len(paths) == 1:
        frames = map(pl.scan_parquet, files(paths[0]))
    else:
        joined = (
            pl.scan_parquet(files(paths[0])).join(pl.scan_parquet(files(paths[1])), on="id", validate="1:1").collect()
        )
        frames = (part.lazy() for part in joined.iter_slices(1_000_000))
    return _polars_sets(frames)


def polars_by_day(paths: list[str], _: int) -> dict:
    """Joins each day's folders. It checks no ids."""
    import polars as pl

    days = sorted(folder.name for folder in Path(paths[1]).iterdir())
    sides = ([pl.scan_parquet(files(f"{path}/{day}"), hive_partitioning=False) for path in paths] for day in days)
    return _polars_sets(predictions.join(labels, on="id").collect().lazy() for predictions, labels in sides)


def _polars_sets(frames) -> dict:
    import polars as pl

    parts, columns = [], ("y_true", "y_pred", "hits")
    for frame in frames:
        frame = frame.with_columns(hits=pl.col("y_true").list.set_intersection("y_pred"))
        sizes = frame.group_by(pl.col(name).list.len() for name in columns).len()
        counts = [frame.select(pl.col(name).explode().alias("label")).group_by("label").len(name) for name in columns]
        parts.append(pl.collect_all([sizes, *counts], engine="streaming"))
    sizes, *counts = map(pl.concat, zip(*parts))
    labels = pl.concat(counts, how="diagonal").group_by("label").agg(pl.all().cast(pl.Int64).sum())
    return from_counts(sizes.to_numpy(), labels.select(columns).to_numpy())


def polars_micro_by_slice(paths: list[str], _: int) -> dict:
    """One streaming query."""
    import polars as pl

    def size(lists: pl.Expr) -> pl.Expr:
        return lists.list.len().cast(pl.Int64)

    true, predicted = pl.col("y_true"), pl.col("y_pred")
    rows = pl.scan_parquet(files(paths[0])).select(
        "slice", hits=size(true.list.set_intersection(predicted)), labels=size(true) + size(predicted)
    )
    totals = rows.group_by("slice").sum().collect(engine="streaming")
    by_slice = totals.select("slice", f1_micro=2 * pl.col("hits") / pl.col("labels"))
    return {"f1_micro": 2 * totals["hits"].sum() / totals["labels"].sum(), "slices": by_slice}


def polars_macro_by_slice(paths: list[str], _: int) -> dict:
    """Over the labels that occur in each slice."""
    import polars as pl

    rows = pl.scan_parquet(files(paths[0])).with_columns(hits=pl.col("y_true").list.set_intersection("y_pred"))
    entries = pl.concat(
        rows.select("slice", label=name, is_hit=pl.lit(name == "hits")).explode("label")
        for name in ("y_true", "y_pred", "hits")
    )
    counts = entries.group_by("slice", "label").agg(hits=pl.col("is_hit").sum(), entries=pl.len())
    counts = counts.collect(engine="streaming")
    macro = (2 * pl.col("hits") / (pl.col("entries") - pl.col("hits"))).mean().alias("f1_macro")
    whole = counts.group_by("label").agg(pl.col("hits", "entries").sum()).select(macro).item()
    return {"f1_macro": whole, "slices": counts.group_by("slice").agg(macro)}


def duckdb(paths: list[str], _: int) -> dict:
    import duckdb

    tables = " JOIN ".join(
        f"read_parquet('{path}/part-*') t{side}" for side, path in enumerate(paths)
    ) + " USING (id)" * (len(paths) > 1)
    duckdb.sql("SET enable_progress_bar = false; SET preserve_insertion_order = false")
    duckdb.sql(
        f"CREATE {'TABLE' if paths[1:] else 'VIEW'} r AS "
        f"SELECT y_true, y_pred, list_filter(y_true, lambda x: list_contains(y_pred, x)) hits FROM {tables}"
    )
    sizes = duckdb.sql("SELECT len(y_true), len(y_pred), len(hits), count(*) FROM r GROUP BY ALL").fetchall()
    each = [
        f"(SELECT label, count(*) n FROM (SELECT unnest({name}) AS label FROM r) GROUP BY label) {name}"
        for name in ("y_true", "y_pred", "hits")
    ]
    query = f"SELECT ifnull(y_true.n, 0), ifnull(y_pred.n, 0), ifnull(hits.n, 0) FROM {each[0]}"
    query += "".join(f" FULL JOIN {counts} USING (label)" for counts in each[1:])
    return from_counts(np.array(sizes), np.array(duckdb.sql(query).fetchall()))


def column(paths: list[str], name: str):
    import pyarrow as pa
    import pyarrow.parquet as pq

    return pa.concat_tables(pq.ParquetFile(file).read([name]) for file in files(paths[0]))[name].combine_chunks()


def sparse_matrix(lists, labels: int):
    from scipy.sparse import csr_array

    codes = np.from_dlpack(lists.values)
    return csr_array((np.ones(len(codes), np.int8), codes, np.from_dlpack(lists.offsets)), shape=(len(lists), labels))


def scikit_learn_sets(truth, pred) -> dict:
    from sklearn import metrics as sk

    metrics = {"exact_match": sk.accuracy_score(truth, pred), "hamming_loss": sk.hamming_loss(truth, pred)}
    metrics["jaccard_samples"] = sk.jaccard_score(truth, pred, average="samples", zero_division=0)
    for average in ("samples", "micro", "macro"):
        values = sk.precision_recall_fscore_support(truth, pred, average=average, zero_division=0)
        metrics |= {f"{name}_{average}": value for name, value in zip(("precision", "recall", "f1"), values)}
    return metrics


def scikit_learn(paths: list[str], labels: int) -> dict:
    return scikit_learn_sets(*(sparse_matrix(column(paths, name), labels) for name in ("y_true", "y_pred")))


def dense(paths: list[str], labels: int) -> tuple[np.ndarray, np.ndarray]:
    return sparse_matrix(column(paths, "y_true"), labels).toarray(), np.from_dlpack(
        column(paths, "y_score").values
    ).reshape(-1, labels)


def scikit_learn_curves(paths: list[str], labels: int) -> dict:
    from sklearn import metrics as sk

    truth, scores = dense(paths, labels)
    return {
        "average_precision_macro": sk.average_precision_score(truth, scores),
        "roc_auc_macro": sk.roc_auc_score(truth, scores),
    }


def dense_files(paths: list[str], labels: int):
    """Each file's truth and scores, flat."""
    import pyarrow.parquet as pq

    for file in files(paths[0]):
        truth, scores = (lists.combine_chunks() for lists in pq.ParquetFile(file).read(["y_true", "y_score"]))
        is_true = np.zeros((len(truth), labels), bool)
        is_true[np.from_dlpack(truth.value_parent_indices()), np.from_dlpack(truth.values)] = True
        yield is_true.ravel(), np.from_dlpack(scores.values)


def numpy_losses(paths: list[str], labels: int) -> dict:
    sums = np.zeros(3)
    for is_true, scores in dense_files(paths, labels):
        right = np.where(is_true, scores, 1 - scores)
        sums += len(right), np.square(1 - right).sum(), -np.log(right.clip(2**-52)).sum()
    return {"brier": sums[1] / sums[0], "log_loss": sums[2] / sums[0]}


def numpy_calibration(paths: list[str], labels: int) -> dict:
    gaps, cells = np.zeros(10), 0
    for is_true, scores in dense_files(paths, labels):
        gaps += np.bincount((scores * 10).astype(np.int64).clip(max=9), scores - is_true, 10)
        cells += len(scores)
    return {"ece": np.abs(gaps).sum() / cells}


def rapidstats(paths: list[str], labels: int) -> dict:
    from rapidstats.metrics import roc_auc

    truth, scores = (np.ascontiguousarray(matrix.T) for matrix in dense(paths, labels))
    return {"roc_auc_macro": np.mean([roc_auc(true.view(bool), score) for true, score in zip(truth, scores)])}


def torchmetrics(paths: list[str], labels: int) -> dict:
    import torch
    from torchmetrics import MetricCollection
    from torchmetrics import classification as tm

    options = {"num_labels": labels, "validate_args": False}
    metrics = {f"f1_{average}": tm.MultilabelF1Score(average=average, **options) for average in ("micro", "macro")}
    collection = MetricCollection(metrics | {"exact_match": tm.MultilabelExactMatch(**options)})
    truth, pred = (
        torch.from_numpy(np.from_dlpack(column(paths, name).values).reshape(-1, labels).copy())
        for name in ("y_true", "y_pred")
    )
    for predicted, true in zip(pred.split(16_384), truth.split(16_384)):
        collection.update(predicted, true)
    return collection.compute()


def napkinxc(paths: list[str], _: int) -> dict:
    """It takes lists in rank order, so it is spared the scores, and all but the first five labels."""
    import pyarrow.compute as pc
    from napkinxc import metrics as xc

    truth, top = column(paths, "y_true").to_pylist(), pc.list_slice(column(paths, "top"), 0, 5).to_pylist()
    return {f"{name}@5": getattr(xc, f"{name}_at_k")(truth, top, k=5)[-1] for name in ("precision", "recall", "ndcg")}


def spark(paths: list[str], _: int) -> dict:
    """MLlib's metrics, called on the DataFrame so that no row passes through Python. It has no macro averages."""
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    from pyspark.sql import SparkSession

    settings = {
        "ui.enabled": "false",
        "driver.host": "127.0.0.1",
        "driver.bindAddress": "127.0.0.1",
        "driver.memory": "8g",
    }
    builder = SparkSession.builder.master("local[*]").config(
        map={f"spark.{name}": value for name, value in settings.items()}
    )
    with builder.getOrCreate() as session:
        frame = session.read.parquet(paths[0]).selectExpr(
            "cast(y_pred as array<double>)", "cast(y_true as array<double>)"
        )
        found = session._jvm.org.apache.spark.mllib.evaluation.MultilabelMetrics(frame._jdf)
        return {
            "f1_micro": found.microF1Measure(),
            "exact_match": found.subsetAccuracy(),
            "jaccard_samples": found.accuracy(),
        }


if __name__ == "__main__":
    found = globals()[sys.argv[1].replace("-", "_")](sys.argv[3:], int(sys.argv[2]))
    slices = found.pop("slices").write_json() if "slices" in found else "[]"
    metrics = json.dumps({name: float(value) for name, value in found.items()})
    print(f'{{"metrics": {metrics},\n  "intervals": {{}},\n  "slices": {slices}}}')

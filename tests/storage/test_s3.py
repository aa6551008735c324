"""Object storage: listings, outputs and passing faults."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

import mlbatch
from mlbatch.engine.threads import ThreadEngine
from mlbatch.sources.formats.parquet import ParquetFormat
from mlbatch.sources.listing import list_files
from mlbatch.storage import locations
from tests.storage.conftest import SECRET
from tests.support import cli, local_cluster, only, refused, sets_of, stable, synthetic

TABLE = pa.table(synthetic(200))


def test_more_than_a_page_of_keys_with_folder_markers(bucket):
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(lambda n: bucket.put(f"run1/day={n // 20}/{n}.parquet", sets_of(("a", "ab"[n % 2]))), range(1040))
        )
    for marker in ("run1/", "run1/day=0/", "run1/day=0_$folder$", "run1/_SUCCESS"):
        bucket.put(marker)
    bucket.put("run10/other.parquet", sets_of(("z", "z")))
    result = mlbatch.evaluate(bucket / "run1", where="day >= 50 OR day = 0", by="day")
    assert (result.slices["day", "rows"].rows(), result.metrics["exact_match"]) == ([(0, 20), (50, 20), (51, 20)], 0.5)
    assert len(list_files(bucket / "run1/").files) == 1040
    assert mlbatch.evaluate(bucket / "run1/day=5?/*1.parquet").rows == 4


def test_input_output_cache_and_scratch_with_no_credential_anywhere(bucket, monkeypatch):
    bucket.put("p/0.parquet", TABLE.select(["id", "y_score"])[::-1])
    bucket.put("t/0.parquet", TABLE.select(["id", "y_true"]))
    graphs, original = [], ThreadEngine.compute
    monkeypatch.setattr(
        ThreadEngine,
        "compute",
        lambda self, stage, graph, keys: graphs.append(pickle.dumps(graph)) or original(self, stage, graph, keys),
    )
    inputs, expected = (bucket / "p", bucket / "t"), stable(mlbatch.evaluate(TABLE, pred="none"))
    for reused in (0, 2):
        result = mlbatch.evaluate(*inputs, output=bucket / "p/run", cache=bucket / "cache", scratch=bucket / "scratch")
        assert (stable(mlbatch.load(bucket / "p/run")), result.run.provenance["files_reused"]) == (expected, reused)
    assert set(bucket.objects("scratch")) <= {"scratch/"}
    assert not any(SECRET.encode() in data for data in (*graphs, *bucket.objects("").values()))
    for uri in (
        f"s3://test:{SECRET}@{bucket.name}/p",
        f"s3://test:a/{SECRET}@{bucket.name}/p",
        bucket / f"p?secret_key={SECRET}",
    ):
        assert SECRET not in cli("evaluate", uri, code=2).output
    with local_cluster() as client:
        assert stable(mlbatch.evaluate(*inputs, scheduler=client, scratch=bucket / "scratch")) == expected


def test_dropped_connections_are_retried(bucket, proxy):
    bucket.put("a.parquet", only(TABLE, "y_true", "y_pred"))
    expected = stable(mlbatch.evaluate(bucket / "a.parquet"))
    proxy.drops = 6  # More than PyArrow retries by itself.
    assert stable(mlbatch.evaluate(bucket / "a.parquet")) == expected and proxy.drops == 0
    proxy.drops = 1000
    refused(1, "Input or output failed", bucket / "a.parquet")
    proxy.drops = 0


def test_an_object_replaced_within_the_second(bucket, monkeypatch, tmp_path):
    for predicted, right in (("a", 1), ("b", 0)):
        bucket.put("a.parquet", sets_of(("a", predicted)))
        assert mlbatch.evaluate(bucket / "a.parquet", cache=tmp_path).metrics["exact_match"] == right
    original = ParquetFormat.read

    def replacing(self, partition, wanted):
        yield from original(self, partition, wanted)
        bucket.put("a.parquet", sets_of(("a", "c")))

    monkeypatch.setattr(ParquetFormat, "read", replacing)
    refused(1, "changed during the run", bucket / "a.parquet")
    refused(2, "does not exist", bucket / "typo")


def test_a_delta_log_is_read_from_the_tables_own_endpoint(delta, proxy):
    proxy.unavailable = b"/"  # The default endpoint.
    try:
        result = mlbatch.evaluate(
            f"{delta}?endpoint_override=127.0.0.1:{proxy.target[1]}&scheme=http", input_format="delta"
        )
    finally:
        proxy.unavailable = b""
    assert (result.rows, result.metrics["exact_match"]) == (2, 1)


def test_a_failed_probe_for_a_log_does_not_pass_for_no_log(delta, bucket, proxy, monkeypatch):
    monkeypatch.setattr(locations, "_RETRY_PAUSES", ())
    a_file = next(key for key in bucket.objects("table/part"))
    refused(4, "Delta table", bucket / a_file)
    proxy.unavailable = b"_delta_log"
    try:
        refused(1, "Input or output failed", bucket / a_file)
    finally:
        proxy.unavailable = b""


def test_a_key_with_two_slashes(bucket):
    bucket.put("d/a.parquet", sets_of(("a", "a")))
    bucket.put("d//b.parquet", sets_of(("a", "b")))
    for path, code in (("d", 4), ("d/*", 4), ("d//b.parquet", 2)):
        refused(code, "'//'", bucket / path)

"""Credentials with rights to a prefix, and to neither the bucket nor the prefix's parents."""

import io

import pyarrow as pa
import pytest
from pyarrow import feather

import mlbatch
from tests.storage.conftest import DENIED
from tests.support import local_cluster, only, refused, sets_of, stable, synthetic

TABLE = pa.table(synthetic(200))
ROWS = sets_of(("a", "a"))


def test_input_output_cache_and_scratch(bucket, proxy):
    bucket.put("dumps/p/0.parquet", TABLE.select(["id", "y_score"])[::-1])
    bucket.put("dumps/t/0.parquet", TABLE.select(["id", "y_true"]))
    proxy.scope_to("teams/ours/", "runs/today/", read_only=("dumps/p/", "dumps/t/"))
    expected, output = stable(mlbatch.evaluate(TABLE, pred="none")), bucket / "runs/today"
    with local_cluster() as client:
        for scheduler, cache, reused in ((None, "a", 0), (client, "b", 0), (client, "b", 2)):
            places = {"output": output, "cache": bucket / f"teams/ours/{cache}", "scratch": bucket / "teams/ours/tmp"}
            result = mlbatch.evaluate(bucket / "dumps/p", bucket / "dumps/t/*.parquet", scheduler=scheduler, **places)
            assert (stable(mlbatch.load(output)), result.run.provenance["files_reused"]) == (expected, reused)
    assert set(bucket.objects("teams/ours/tmp")) <= {"teams/ours/tmp/"}
    assert not [key for key in bucket.objects("") if "probe" in key]


def test_a_miss_does_not_list_the_cache(bucket, proxy):
    for part in range(6):
        bucket.put(f"ours/data/{part}.parquet", ROWS)
    proxy.scope_to("ours/")
    for reused in (0, 6):
        result = mlbatch.evaluate(bucket / "ours/data", cache=bucket / "ours/cache")
        assert result.run.provenance["files_reused"] == reused
    listings = [request for request in proxy.requests if request.query.get("prefix") == "ours/cache/"]
    assert len(listings) == 2  # Each run looks once for entries to drop.


@pytest.mark.parametrize(("option", "flag"), [("output", "-o"), ("cache", "--cache"), ("scratch", "--scratch")])
def test_a_destination_that_cannot_be_written_is_refused_before_the_work(bucket, proxy, option, flag):
    bucket.put("theirs/data/a.parquet", only(TABLE, "y_true", "y_score"))
    proxy.scope_to(read_only=("theirs/",))
    stages = []
    options = {option: bucket / "theirs/out", "progress": lambda stage, *_: stages.append(stage)}
    refused(2, f"{flag}: cannot write to .*theirs/out. Access is denied", bucket / "theirs/data", **options)
    assert not stages


def test_a_missing_file_is_told_from_a_denied_one(bucket, proxy):
    bucket.put("ours/secret.parquet", ROWS)
    proxy.scope_to("ours/")
    scoped = proxy.refusal
    proxy.refusal = lambda request: DENIED if "secret" in request.key else scoped(request)
    refused(2, "typo.parquet does not exist", bucket / "ours/typo.parquet")
    refused(2, "Access is denied.*secret.parquet", bucket / "ours/secret.parquet")
    refused(2, "Access is denied", bucket / "theirs/a.parquet")


def test_a_delta_table_is_read_and_recognised(bucket, proxy, delta):
    proxy.scope_to(read_only=("table/",))
    assert mlbatch.evaluate(delta, input_format="delta").rows == 2
    files = list(bucket.objects("table/part"))
    refused(4, "Delta table", bucket / files[0])
    for key in files:
        bucket.client.delete_object(Bucket=bucket.name, Key=key)
    refused(4, "which is not there", delta, input_format="delta")


@pytest.mark.parametrize(("allowed", "path"), [("ours/", "ours"), ("ours/a.arrow", "ours/a.arrow")])
def test_arrow_files_whose_manifest_cannot_be_asked_for(bucket, proxy, allowed, path):
    feather.write_feather(pa.table(ROWS), buffer := io.BytesIO())
    bucket.client.put_object(Bucket=bucket.name, Key="ours/a.arrow", Body=buffer.getvalue())
    proxy.scope_to(read_only=(allowed,))
    assert mlbatch.evaluate(bucket / path).rows == 1

"""Only a fault that a retry may mend gives exit 1."""

import os
import shutil
import subprocess

import pyarrow as pa
import pytest

from mlbatch.engine.cluster import ClusterEngine
from mlbatch.errors import RunError, UsageError
from mlbatch.storage import locations
from mlbatch.storage.locations import Location
from tests.storage.conftest import DENIED
from tests.support import COMMAND, local_cluster, refused, sets_of, write

ROWS = sets_of(("a", "a"), ("a", "b"))


@pytest.mark.parametrize(
    ("refusal", "code", "cause"),
    [
        (DENIED, 2, "Access is denied.*a.parquet"),
        ((403, "InvalidAccessKeyId"), 2, "credentials are not valid"),
        ((403, "SignatureDoesNotMatch"), 2, "credentials are not valid"),
        ((400, "InvalidToken"), 2, "credentials are not valid"),
        ((301, "PermanentRedirect"), 2, "another region"),
        ((400, "ExpiredToken"), 1, "ExpiredToken"),
    ],
)
def test_a_store_that_refuses_every_request(bucket, proxy, monkeypatch, refusal, code, cause):
    monkeypatch.setattr(locations, "_RETRY_PAUSES", ())
    bucket.put("a.parquet", ROWS)
    proxy.refusal = lambda _: refusal
    refused(code, cause, bucket / "a.parquet")


def test_a_missing_bucket(proxy, tmp_path):
    refused(2, "bucket.* does not exist", "s3://no-such-bucket/data")
    for option in ("output", "cache"):
        refused(2, "bucket does not exist", write(tmp_path, ROWS), **{option: "s3://no-such-bucket/run"})


def test_a_file_that_only_a_worker_reads_is_denied(bucket, proxy):
    for part in range(9):
        bucket.put(f"data/{part}.parquet", ROWS)
    proxy.refusal = lambda request: DENIED if request[:2] == ("GET", "data/1.parquet") else None
    with local_cluster(1, silence_logs=100) as client:
        for scheduler in (None, client):
            refused(2, "Access is denied.*data/1.parquet", bucket / "data", scheduler=scheduler)


def test_a_worker_that_is_refused_is_not_taken_for_blind(bucket, proxy):
    location = Location.parse(bucket / "a.parquet")
    with local_cluster(1, silence_logs=100) as client:
        for refusal, kind, cause in (
            ((403, "InvalidAccessKeyId"), UsageError, "not valid"),
            ((400, "ExpiredToken"), RunError, "Expired"),
        ):
            proxy.refusal = lambda _, refusal=refusal: refusal
            with pytest.raises(kind, match=f"The worker .* cannot reach the data.*{cause}"):
                ClusterEngine(client, 30, None).check_visible(location, "the data")


def test_a_file_that_a_delta_log_lists_is_missing(bucket, delta, tmp_path):
    for file in tmp_path.glob("part*"):
        file.unlink()
        bucket.client.delete_object(Bucket=bucket.name, Key=f"table/{file.name}")
    for table in (delta, tmp_path):
        refused(4, "lists .*parquet, which is not there", table, input_format="delta")


def test_a_file_where_a_folder_should_be(tmp_path):
    write(tmp_path, ROWS | {"y_score": [[0.5], [0.2]], "y_true": [[0], []], "y_pred": [[0], [0]]})
    file = tmp_path / "part-0.parquet"
    for option in ("output", "cache", "scratch"):
        for folder in (file, file / "below"):
            refused(2, "part-0.parquet", file, metric="all", **{option: folder})


@pytest.mark.parametrize(
    ("closed", "arguments"),
    [
        ("data", ["data"]),
        ("data/part-1.parquet", ["data"]),
        ("table/_delta_log", ["table", "--input-format", "delta"]),
        ("folder", ["data", "--cache", "folder/cache"]),
    ],
)
def test_local_rights(tmp_path, closed, arguments):
    import deltalake

    # Root passes over rights unless it gives up these powers.
    as_a_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    if as_a_user and not shutil.which("setpriv"):
        pytest.skip("needs setpriv, or a user other than root")
    write(tmp_path / "data", ROWS, [1])
    deltalake.write_deltalake(tmp_path / "table", pa.table(ROWS))
    (tmp_path / "folder").mkdir()
    (tmp_path / closed).chmod(0)
    outcome = subprocess.run(
        [*as_a_user, *COMMAND, "evaluate", *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    (tmp_path / closed).chmod(0o700)
    assert outcome.returncode == 2 and "Permission denied" in outcome.stderr, outcome.stderr

"""No file is lost or counted twice: links, copies, and folders whose log says which files are data."""

import json
import shutil
from urllib.parse import quote

import pyarrow as pa
import pytest

import mlbatch
from tests.support import refused, sets_of, write

RIGHT, WRONG = sets_of(("a", "a")), sets_of(("a", "b"))


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "d", sets_of(("a", "a"), ("a", "b")), [1])


def test_a_link_to_a_file_beside_it(folder, tmp_path):
    (folder / "newest.parquet").symlink_to("part-1.parquet")
    refused(4, "are one file, through a link.*glob", folder)
    assert mlbatch.evaluate(folder / "part-*").rows == 2
    (folder / "newest.parquet").unlink()
    (folder / "more.parquet").symlink_to(write(tmp_path / "elsewhere", RIGHT) / "part-0.parquet")
    assert mlbatch.evaluate(folder).rows == 3


@pytest.mark.parametrize(
    "name",
    [
        *("part-0.parquet.bak", "part-0.parquet~", "part-0.parquet.tmp", "part-0.parquet.1", "part-0.old"),
        *("part-0 (1).parquet", "part-0 copy.parquet", "part-0 - Copy (2).parquet", "Copy of part-0.parquet"),
        *("part-0_backup.parquet", "part-0.bak.parquet"),
    ],
)
def test_copies(folder, name):
    shutil.copy(folder / "part-0.parquet", folder / name)
    refused(4, "(copy of|may be a backup).*glob", folder)
    assert mlbatch.evaluate(folder / "part-?.parquet").metrics["exact_match"] == 0.5


def test_a_copied_folder_and_names_that_only_resemble_copies(tmp_path):
    for name in ("model=bert", "model=bert_old", "site=data.crc", "threshold", "thresh"):
        write(tmp_path / name, RIGHT)
    assert mlbatch.evaluate(tmp_path).rows == 5
    shutil.copytree(tmp_path / "model=bert", tmp_path / "model=bert.bak")
    refused(4, "seems to be a copy", tmp_path)


@pytest.mark.parametrize("name", ["a.csv.gz", "b.csv.xz", "b.csv.1"])
def test_text_that_would_be_lost_or_doubled(tmp_path, name):
    for each in ("a.csv", "a.csv.md5", name):
        (tmp_path / each).write_text("y_true,y_pred\na,a\n")
    refused(4, name, tmp_path)
    (tmp_path / name).unlink()
    assert mlbatch.evaluate(tmp_path).rows == 1


@pytest.mark.parametrize(("link", "path"), [("x.parquet", ""), ("x.parquet", "*.parquet"), ("sub", "**/*.parquet")])
def test_a_broken_link_is_never_passed_over(folder, link, path):
    (folder / link).symlink_to("unmounted")
    refused(2, link, folder / path)


def test_a_hugging_face_folder_is_what_its_state_lists(tmp_path):
    for name, columns in (("data-0.arrow", RIGHT), ("data-1.arrow", WRONG), ("cache-9f.arrow", RIGHT)):
        with pa.ipc.new_stream(tmp_path / name, pa.table(columns).schema) as writer:
            writer.write(pa.table(columns))
    (tmp_path / "dataset_info.json").write_text("{}")
    assert mlbatch.evaluate(tmp_path).rows == 2
    (tmp_path / "state.json").write_text(json.dumps({"_data_files": [{"filename": f"data-{n}.arrow"} for n in (0, 1)]}))
    assert mlbatch.evaluate(tmp_path).rows == mlbatch.evaluate(tmp_path / "*.arrow").rows == 2
    (tmp_path / "data-1.arrow").unlink()
    refused(4, "lists data-1.arrow", tmp_path)


def test_a_spark_stream_is_what_its_log_commits(tmp_path):
    def commit(batch, *parts):
        entries = [{"path": "hdfs://nn/moved/" + quote(f"k=a%2Fb/part-{n}.parquet"), "action": "add"} for n in parts]
        (tmp_path / "_spark_metadata" / batch).write_text("\n".join(["v1", *map(json.dumps, entries)]))

    folder = write(tmp_path / "k=a%2Fb", sets_of(("a", "a"), ("a", "b"), ("a", "a"), ("a", "a")), [1, 2, 3])
    (tmp_path / "_spark_metadata").mkdir()
    commit("0", 0)
    commit("9.compact", 0, 2)
    commit("10", 3)
    for path in (tmp_path, folder, tmp_path / "*/*.parquet"):
        result = mlbatch.evaluate(path)
        assert (result.rows, result.metrics["exact_match"]) == (3, 1)
    commit("11", 4)
    refused(4, "part-4.parquet, which is not in the folder", tmp_path)


def test_a_metadata_folder_that_is_not_icebergs(tmp_path):
    (tmp_path / "metadata").mkdir()
    (tmp_path / "metadata/classifier.metadata.json").write_text("{}")
    assert mlbatch.evaluate(write(tmp_path / "runs/3", RIGHT)).rows == mlbatch.evaluate(tmp_path).rows == 1


def test_a_folder_of_backups_and_a_misnamed_part(tmp_path):
    (tmp_path / "backup").mkdir()
    for name in ("1.csv", "2.txt", "backup/1.csv"):
        (tmp_path / name).write_text("y_true,y_pred\na,a\n")
    refused(4, "2.txt starts like", tmp_path)
    (tmp_path / "2.txt").write_text("Notes on the run\n")
    refused(4, "backup/1.csv seems to be a copy", tmp_path)

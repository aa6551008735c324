"""The command line, config files and the examples in `configs`."""

import os
import pty
import shlex
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

from tests.support import COMMAND, cli, cli_json, named, only, process, sets_of, synthetic, write, write_scheduler_file

CONFIGS = Path(__file__).parents[2] / "configs"
DATA = synthetic(600, skill=2)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write(tmp_path / "data", DATA, [200])


def test_demo_shows_the_command_that_gives_its_output(folder):
    command, _, output = cli("demo").stdout.partition("\n\n")
    assert output == cli(*command.split()[2:]).stdout and "Absolute-True" in output
    assert cli("demo").exit_code == 0 and "not empty" in cli("demo", folder, code=2).stderr


def test_inspect_and_metrics(folder):
    table = cli_json("inspect", folder)["tables"][0]
    assert (table["files"], table["rows"], table["roles"]["truth"]["layout"]) == (2, 600, "lists of ids")
    assert "dense float64 vectors of length 7" in cli("inspect", folder).stdout
    assert "also absolute_false): lower is better" in cli("metrics").stdout
    assert all(entry["formula"] for entry in cli_json("metrics"))


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["--workers", "0"], 2),
        (["--format", "xml"], 2),
        (["--memory-limit", "5"], 2),
        (["--logits", "--raw-scores"], 2),
        (["--no-such-flag"], 2),
        (["--gate", "map>1"], 3),
        (["--num-labels", "3"], 4),
        (["--where", "id < 0"], 5),
        (["--scratch", "data/part-0.parquet/x"], 2),
    ],
)
def test_exit_codes(folder, arguments, code):
    outcome = cli("evaluate", folder, *arguments, code=code)
    assert outcome.stderr and "Traceback" not in outcome.stderr and bool(outcome.stdout) == (code == 3)


def test_flags_beat_variables_which_beat_the_file(folder):
    Path("job.toml").write_text(
        '\ufeffpredictions = "data"\nzero-division = 1\nmetric = ["map"]\nci = true\nthreshold = 0.1\n'
    )
    variables = {"MLBATCH_METRIC": '["aiming", "mrr"]', "MLBATCH_THRESHOLD": "0.2", "MLBATCH_PORT": "tcp://service"}
    found = cli_json("evaluate", "-c", "job.toml", "--threshold", "0.3", "--no-ci", env=variables)
    assert (list(found["metrics"]), found["intervals"]) == (["precision_samples", "mrr"], {})
    assert only(found["conventions"], "zero_division", "threshold") == {"zero_division": 1, "threshold": 0.3}
    Path("job.toml").write_text("treshold = 0.1")
    assert "Did you mean 'threshold'" in cli("evaluate", folder, "-c", "job.toml", code=2).stderr
    assert "MLBATCH_GATE'" in cli("evaluate", folder, env={"MLBATCH_GATES": "map>1"}, code=2).stderr


def test_the_example_configs(folder, client):
    assert {path.stem for path in CONFIGS.iterdir()} == {"nightly", "gated", "cluster", "top-k"}
    write(Path("predictions/day=1"), pa.table(DATA).drop_columns("y_score"))
    cli("evaluate", "predictions", "--id", "id", "--by", "country", "--ci", "-o", "runs/accepted")
    assert 'mlbatch_gate_passed{gate="f1_macro>=0.6"} 1' in cli("evaluate", "-c", CONFIGS / "gated.toml").stdout
    write(Path("scores"), only(DATA, "id", "y_score"))
    write(Path("labels"), pa.table(only(DATA, "id", "y_true", "country"))[::-1])
    write_scheduler_file(client, Path("scheduler.json"))
    assert cli_json("evaluate", "-c", CONFIGS / "cluster.toml")["metrics"]["roc_auc_macro"] > 0.9
    write(
        Path("top-k"),
        {"y_true": named(DATA["y_true"]), "top_labels": named([range(7)] * 600), "top_scores": DATA["y_score"]},
    )
    Path("train-counts.csv").write_text("label,count\nL000,500\nL001,20\n")
    assert cli_json("evaluate", "-c", CONFIGS / "top-k.toml")["metrics"]["psp@5"] > 0.9


def imported(*arguments):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], capture_output=True, text=True, check=True
    )
    return {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}


def test_start_up_imports_nothing_needless(folder):
    assert imported("evaluate", "--help").isdisjoint({"numpy", "polars", "pyarrow", "numba", "dask"})
    Path("a.csv").write_text('id,y_true,y_pred\n1,"a,b",a\n')
    for path in (folder, "a.csv"):
        process("evaluate", path, "--by", "id", "--ci")  # Compiling a kernel does import SciPy.
        assert imported("evaluate", path, "--by", "id", "--ci").isdisjoint(
            {"pandas", "distributed", "matplotlib", "scipy.linalg"}
        )


@pytest.mark.parametrize("plain", [False, True])
def test_a_terminal_gets_progress_and_colour(tmp_path, plain):
    write(tmp_path, sets_of(("a", "a")))
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": "1" * plain}
    with subprocess.Popen(
        [*COMMAND, "evaluate", tmp_path, "--gate", "f1_micro>0"], stdout=theirs, stderr=theirs, env=environment
    ):
        os.close(theirs)
        screen = b""
        with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
            while True:
                screen += terminal.read(4096)
    assert b"Counting" in screen and (b"\x1b[32mpassed" in screen) != plain
    assert cli("evaluate", tmp_path).stderr == ""


@pytest.mark.parametrize(
    "twice", ["--threshold 0.2 --threshold=0.3", "--format json --format csv", "--ci --no-ci", "-o a --output b"]
)
def test_a_single_option_given_twice(folder, twice):
    assert "more than once" in cli("evaluate", folder, *twice.split(), code=2).stderr
    assert cli_json("evaluate", folder, "--top-k", "2", "--top-k=2", "--ci", "--ci")["conventions"]["top_k"] == 2


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_standard_output_that_is_full_or_closed(folder, unbuffered):
    command = shlex.join([*COMMAND, "evaluate", str(folder), "--format", "json", "--per-label"])
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    subprocess.run(f"{command} > /dev/null", shell=True, check=True)  # So that the limit meets no kernel being cached.
    for line in (f"ulimit -f 1; {command} > cut.json", f"{command} > /dev/full", f"{command} >&-"):
        outcome = subprocess.run(["bash", "-c", line], env=environment, capture_output=True, text=True)
        assert (outcome.returncode, outcome.stderr[:6], outcome.stderr.count("\n")) == (1, "Error:", 1), line

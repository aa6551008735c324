"""The stand-ins for LIBSVM's scripts, against what the originals print."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import cli, cli_json

# Where the original crashes or misreads: the right (exact match, micro F, macro F), or the exit code.
MENDED = {
    "duplicate_label": ("1.0", "1.0", "1.0"),
    "space_after_comma": ("1.0", "1.0", "1.0"),
    "no_true_positive": ("0.0", "0.0", "0.0"),
    "nothing_predicted": ("0.0", "0.0", "0.0"),
    "float_class": ("1.0", "1.0", "1.0"),
    "crlf_empty_class": ("1.0", "1.0", "1.0"),
    "one_char_last_line_no_newline": ("1.0", "1.0", "1.0"),
    "b1_header": ("1.0", "1.0", "0.5"),
    "line_count_differs": 4,
    "class_out_of_range": 4,
    "negative_class": 4,
}


def written(folder, **texts):
    for name, text in texts.items():
        (folder / name).write_bytes(text.encode())
    return [folder / name for name in texts]


def test_encode_then_measure(tmp_path):
    inputs = written(tmp_path, train="9,10 1:1  2:3\n 1:2\n10,9 1:3\n", test="7 1:1\n9,10 2:1\n")
    assert (
        cli("libsvm", "encode", *inputs, "-o", tmp_path).stdout == "Number of training classes (sets of labels) is 2\n"
    )
    expected = {"tmp_train": "0 1:1 2:3\n1 1:2\n0 1:3\n", "tmp_test": "2 1:1\n0 2:1\n", "tmp_class": "10,9\n\n"}
    assert {name: (tmp_path / name).read_text() for name in expected} == expected
    files = (inputs[1], *written(tmp_path, result="0\n0\n"), tmp_path / "tmp_class")
    outcome = cli("libsvm", "measure", *files)
    assert outcome.stdout.splitlines()[:3] == [
        "number of labels = 2",
        "Exact match ratio: 0.5",
        "Microaverage F-measure: 0.666666666667",
    ]
    assert "1 true label (1 distinct)" in outcome.stderr
    assert cli_json("libsvm", "measure", *files, "-m", "aiming")["metrics"] == {"precision_samples": 0.5}
    cli("libsvm", "encode", *written(tmp_path, bad="1 2 3\n"), "-o", tmp_path, code=4)
    assert (tmp_path / "tmp_train").read_text() == expected["tmp_train"]


def test_edge_cases(real_data, tmp_path):
    cases = json.loads((real_data / "libsvm/edge_cases.json").read_text())
    for name, case in cases["measure"].items():
        files, right = (
            written(tmp_path, test=case["test"], result=case["result"], classes=case["tmp_class"]),
            MENDED.get(name),
        )
        printed = cli("libsvm", "measure", *files, code=4 if right == 4 else 0).stdout
        if right is None:
            assert printed == case["stdout"], name
        elif right != 4:
            assert tuple(line.split()[-1] for line in printed.splitlines()[1:]) == right, name
    case = cases["trans_class"]
    assert (
        cli("libsvm", "encode", *written(tmp_path, tr=case["tr"], te=case["te"]), "-o", tmp_path).stdout
        == case["stdout"]
    )
    assert all((tmp_path / name).read_text() == case[name] for name in ("tmp_train", "tmp_test", "tmp_class"))


@pytest.mark.parametrize("name", ["scene", "yeast"])
def test_the_published_figures(real_data, name):
    folder = real_data / "libsvm" / name
    expected = json.loads((folder / "expected.json").read_text())
    for run in expected["runs"].values():
        printed = cli("libsvm", "measure", folder / f"{name}.t.gz", folder / run["file"], folder / "tmp_class").stdout
        assert printed == (run["measure_stdout"] or run["measure_stdout_header_removed"])
    if not shutil.which("svm-train"):
        pytest.skip("the whole pipeline needs LIBSVM's svm-train and svm-predict")
    script = Path(__file__).parents[2] / "scripts/libsvm-pipeline"
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    printed = subprocess.check_output(
        [script, folder / f"{name}.gz", folder / f"{name}.t.gz"], text=True, env=environment
    )
    kernels = (
        f"\n{kernel}\n{expected['runs'][kernel]['measure_stdout']}" for kernel in ("linear", "poly", "rbf", "sigmoid")
    )
    assert printed == expected["trans_class_stdout"] + "".join(kernels)

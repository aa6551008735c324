"""The manual's examples run, each page in a folder of its own. `bash` and `text` blocks are not run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from mlbatch.settings import Settings, flag_name

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run(command, folder):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    outcome = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stderr
    return outcome.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_and_links(page, tmp_path):
    run(["bash", "-ec", "".join(blocks(page, "sh"))], tmp_path)
    run([sys.executable, "-c", "".join(blocks(page, "python"))], tmp_path)
    for block in blocks(page, "console"):
        command, _, output = block.partition("\n")
        assert run(["bash", "-ec", f"mlbatch demo > /dev/null; {command.removeprefix('$ ')}"], tmp_path) == output
    for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_every_option_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    short = {"metric": "`-m`", "output": "`-o"}
    assert not [name for name in Settings.__dataclass_fields__ if short.get(name, flag_name(name)) not in manual]


def test_the_cron_line_shows_a_failed_run(tmp_path):
    (line,) = re.findall(r"^0 4 \* \* \* (.*)", (ROOT / "docs/jobs.md").read_text(), re.MULTILINE)
    line = line.replace("/srv/eval", ".").replace("/var/lib/node_exporter", ".")
    (tmp_path / "nightly.toml").write_text((ROOT / "configs/nightly.toml").read_text())
    for before, code in (("true", 2), (blocks(ROOT / "docs/jobs.md", "sh")[0], 0)):
        run(["sh", "-c", f"{before}\n{line}"], tmp_path)
        families = text_string_to_metric_families((tmp_path / "nightly.prom").read_text())
        samples = [sample for family in families for sample in family.samples]
        assert (samples[-1].name, samples[-1].value) == ("mlbatch_exit_code", code)
        assert {sample.labels["name"] for sample in samples} == {"nightly"} and (len(samples) > 1) == (code == 0)

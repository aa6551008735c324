"""Small helpers that many tests share."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import mlbatch
from mlbatch.cli.commands import app

COMMAND = [sys.executable, "-m", "mlbatch"]


def write(folder, columns, cuts=(), row_group=None, **options):
    """Writes columns as Parquet files, cut before the given rows."""
    table = columns if isinstance(columns, pa.Table) else pa.table(columns)
    folder.mkdir(parents=True, exist_ok=True)
    for part, (start, stop) in enumerate(pairwise([0, *sorted(cuts), len(table)])):
        pq.write_table(table[start:stop], folder / f"part-{part}.parquet", row_group_size=row_group, **options)
    return folder


def sets_of(*rows):
    """Columns from (truth, prediction) pairs such as ("ab", "a")."""
    names = pa.list_(pa.string())
    return {name: pa.array([list(row[side]) for row in rows], names) for side, name in enumerate(("y_true", "y_pred"))}


def synthetic(rows=400, labels=7, seed=0, levels=None, skill=1.0):
    """Truth, scores and all that a run can use, as lists. With `levels`, scores are heavily tied."""
    random, noise = np.random.default_rng(seed), np.random.default_rng([seed, int(skill * 100)])
    truth = random.random((rows, labels)) < np.linspace(0.5, 0.15, labels)
    scores = 1 / (1 + np.exp(-(skill * (2 * truth - 1) + noise.normal(size=truth.shape))))
    scores = np.round(scores * levels) / levels if levels else scores
    return {
        "id": list(range(rows)),
        "y_true": [np.flatnonzero(row).tolist() for row in truth],
        "y_pred": [np.flatnonzero(row >= 0.5).tolist() for row in scores],
        "y_score": scores.tolist(),
        "country": random.choice(["de", "fr", "jp"], rows).tolist(),
        "w": random.integers(0, 5, rows).tolist(),
    }


def named(lists):
    return pa.array([[f"L{label:03}" for label in row] for row in lists], pa.list_(pa.string()))


def only(columns, *names):
    return {name: columns[name] for name in names}


def stable(result):
    """All of a result that must not depend on how the rows were stored or scheduled."""
    return {key: value for key, value in result.to_dict().items() if key != "run"}


def refused(code, pattern, *inputs, **options):
    """The pattern is matched against the message as the command line gives it."""
    with pytest.raises(mlbatch.MlbatchError) as caught:
        mlbatch.evaluate(*inputs, **options)
    assert re.search(pattern, caught.value.with_flags), caught.value.with_flags
    assert caught.value.exit_code == code, caught.value
    if code == 4:
        follow_advice(caught.value.with_flags, inputs, options)


_ADVICE = re.compile(
    r"[Gg]ive (?:--(?P<switch>logits)|--(?P<option>nulls|missing-\w+|duplicates|id|\w+-layout|quote|separator|top-k"
    r"|ignore-label|score-labels|relevance|input-format|accept)[ =](?P<value>'[^']+'|-?\w[\w-]*))"
)


def follow_advice(message, inputs, options):
    """The first option that a refusal spells out must get past it. `checks/test_advice.py` holds the values too."""
    if (advice := _ADVICE.search(message.partition("\n")[0])) is None:
        return
    added = {"logits": True} if advice["switch"] else {advice["option"].replace("-", "_"): advice["value"].strip("'")}
    try:
        mlbatch.evaluate(*inputs, **options | added | {"output": None})
    except mlbatch.MlbatchError as error:
        assert error.with_flags.partition("\n")[0] != message.partition("\n")[0], f"{added} did not help"


def cli(*arguments, code=0, env=None):
    outcome = CliRunner().invoke(app, [str(argument) for argument in arguments], env=env, catch_exceptions=False)
    assert outcome.exit_code == code, outcome.output
    return outcome


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--format", "json", **options).stdout)


def process(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=180, **options)


@contextmanager
def local_cluster(workers=2, **options):
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", **options
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def write_scheduler_file(client, path):
    path.write_text(json.dumps({"address": client.scheduler.address}))

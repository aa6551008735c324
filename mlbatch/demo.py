"""A small synthetic sample: the true and predicted topics of news articles in three languages."""

import numpy as np
import polars as pl

from mlbatch.errors import UsageError
from mlbatch.stats.parts import parquet_bytes
from mlbatch.storage.locations import Location, reporting_faults

_TOPICS = (
    "politics sport business tech health science culture travel food climate education crime "
    "music film energy housing space fashion games religion"
)
_SKILL = {"de": 2.6, "en": 3.0, "fr": 2.1}
_ROWS, _FILES = 2000, 2
_MARKER = "_mlbatch_demo"


@reporting_faults()
def write_sample(path: str) -> None:
    folder, random, topics = Location.parse(path), np.random.default_rng(0), np.array(_TOPICS.split())
    if folder.info().is_file or (folder.children() and not (folder / _MARKER).exists()):
        raise UsageError(f"{folder} is not empty. Name another folder for the sample.")
    folder.make_folder()
    (folder / _MARKER).write(b"")
    shares = 0.45 / np.arange(1, len(topics) + 1) ** 0.9
    for language, skill in _SKILL.items():
        (folder / f"language={language}").make_folder()
        for part in range(_FILES):
            truth = random.random((_ROWS, len(topics))) < shares
            truth[~truth.any(axis=1), 0] = True
            signal = skill * (truth - 0.5) + random.normal(size=truth.shape)
            logits = skill * signal + np.log(
                shares / (1 - shares)
            )  # Bayes' rule, with each topic's share as its prior.
            sets = {
                name: [topics[row].tolist() for row in matrix]
                for name, matrix in (("y_true", truth), ("y_pred", logits > 0))
            }
            frame = pl.DataFrame(sets, dict.fromkeys(sets, pl.List(pl.String)))
            (folder / f"language={language}/part-{part}.parquet").write(parquet_bytes(frame))

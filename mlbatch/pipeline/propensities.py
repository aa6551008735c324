"""Reads `--propensities`: how often each label is true in the training set."""

from collections.abc import Mapping

import pyarrow as pa

from mlbatch.arrays import normalised, plain, to_polars
from mlbatch.decode.faults import BadCell
from mlbatch.decode.numbers import as_weights
from mlbatch.errors import DataError
from mlbatch.pipeline.small_tables import SmallTable
from mlbatch.settings import Settings


def read_training_counts(settings: Settings) -> dict[str, float]:
    source = settings.propensities
    if isinstance(source, Mapping):
        source = {"label": [str(label) for label in source], "count": list(source.values())}
    small = SmallTable(source, ("label", "count"), settings, "--propensities")
    table, (label, count) = small.table, small.columns
    counts: dict[str, float] = {}
    rows = 0
    for chunk in small.chunks():
        try:
            numbers = as_weights(chunk.column(count)).tolist()
        except BadCell as fault:
            raise fault.located(chunk, count) from None
        counts.update(zip(normalised(to_polars(plain(chunk.column(label)).cast(pa.large_string()))).to_list(), numbers))
        rows += chunk.rows
    if len(counts) < rows or None in counts or not rows:
        raise DataError(f"--propensities: {table.name} must list each label once, with its count.")
    if max(counts.values()) > (settings.train_rows or 0):
        raise DataError(f"--propensities: {table.name} has a count above --train-rows.")
    return counts

"""Reads `--propensities`: how often each label is true in the training set."""

from collections.abc import Mapping

import pyarrow as pa

from mlbatch.arrays import normalised, plain, to_polars
from mlbatch.decode.faults import BadCell
from mlbatch.decode.numbers import as_weights
from mlbatch.errors import DataError
from mlbatch.infer.columns import find_column
from mlbatch.settings import Settings
from mlbatch.sources.opening import Opener
from mlbatch.sources.projection import Projection
from mlbatch.sources.table import Partition, read_chunks


def read_training_counts(settings: Settings) -> dict[str, float]:
    source = settings.propensities
    if isinstance(source, Mapping):
        source = {"label": [str(label) for label in source], "count": list(source.values())}
    table = Opener(Settings(encoding=settings.encoding), usual_names=("count", "label")).open(source, is_truth=False)
    label, count = (find_column(name, table, "--propensities") for name in ("label", "count"))
    counts: dict[str, float] = {}
    rows = 0
    for file in table.files:
        for chunk in read_chunks(table.format, Partition(file), Projection((label, count))):
            try:
                numbers = as_weights(chunk.column(count)).tolist()
            except BadCell as fault:
                raise fault.located(chunk, count) from None
            counts.update(
                zip(normalised(to_polars(plain(chunk.column(label)).cast(pa.large_string()))).to_list(), numbers)
            )
            rows += chunk.rows
    if len(counts) < rows or None in counts or not rows:
        raise DataError(f"--propensities: {table.name} must list each label once, with its count.")
    if max(counts.values()) > (settings.train_rows or 0):
        raise DataError(f"--propensities: {table.name} has a count above --train-rows.")
    return counts

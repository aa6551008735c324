"""Between the codes that a task counts by and the labels and slices that they stand for."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from mlbatch.decode.codes import Codebook
from mlbatch.decode.names import Names
from mlbatch.stats.schema import SLICE, Schema


@dataclass(frozen=True)
class Coding:
    codebook: Codebook
    slice_names: Names | None = None

    def with_labels(self, frame: pl.DataFrame, schema: Schema) -> pl.DataFrame:
        return frame.with_columns(self.codebook.labels(frame[name].to_numpy()).alias(name) for name in schema.labels)

    def decoded(self, frame: pl.DataFrame, schema: Schema) -> pl.DataFrame:
        """As it may leave this process."""
        frame = self.with_labels(frame, schema)
        if self.slice_names is None:
            return frame
        return frame.with_columns(self.slice_names.texts(frame[SLICE].to_numpy()).alias(SLICE))

    def encoded(self, frame: pl.DataFrame, schema: Schema) -> pl.DataFrame:
        assert self.slice_names is not None
        codes = {name: self.codebook.codes_of(frame[name]) for name in schema.labels}
        codes[SLICE] = self.slice_names.codes(frame[SLICE])
        return frame.with_columns(pl.Series(name, own.astype(np.int32)) for name, own in codes.items())

    def local_names(self, schema: Schema) -> dict[str, Names]:
        """The columns whose codes mean nothing to another process."""
        assert self.slice_names is not None
        labels = () if self.codebook.is_portable else schema.labels
        return {SLICE: self.slice_names} | dict.fromkeys(labels, self.codebook.names)

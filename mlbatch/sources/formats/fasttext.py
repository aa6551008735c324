"""fastText's text: `__label__x some words` as truth, and what `predict` and `predict-prob` print."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from mlbatch.arrays import to_arrow, to_numpy
from mlbatch.errors import DataError
from mlbatch.settings import LayoutOption
from mlbatch.sources.boundary import Trust
from mlbatch.sources.formats.matrices import role_of
from mlbatch.sources.formats.streams import numbered_lines, refuse_lines
from mlbatch.sources.formats.words import Words
from mlbatch.sources.projection import Projection
from mlbatch.sources.table import Description, File, Format, Partition

_PREFIX = "__label__"
_HIGHEST_SCORE = 1.00002  # fastText adds 0.00001 to each probability, so a certain label has 1.00001.


@dataclass(frozen=True)
class FastTextFormat(Format):
    is_truth: bool
    encoding: str
    trust = Trust.ALL

    def describe(self, file: File) -> Description:
        is_scored = self._is_scored(file)
        role = role_of(self.is_truth, is_scored)
        item = pa.struct({"label": pa.large_string(), "score": pa.float64()}) if is_scored else pa.large_string()
        implied = {role: (role,), "by_position": True, f"{role}_layout": LayoutOption.SET}
        return Description(pa.schema({role: pa.large_list(item)}), implied)

    def _is_scored(self, file: File) -> bool:
        """By the first line that has a label. `read` holds every line to it."""
        has_words = False
        for block in numbered_lines(file, self.encoding, 1 << 16):
            lines = block["line"]
            for line in lines.filter(lines.str.contains(_PREFIX, literal=True)).head(1):
                return not self.is_truth and not all(word.startswith(_PREFIX) for word in line.split())
            has_words |= lines.str.contains(r"\S").any()
        if has_words:
            raise DataError(f"{file.name} has no word that starts with {_PREFIX}. Check --input-format.")
        return False

    def read(self, partition: Partition, projection: Projection) -> Iterator[pa.RecordBatch]:
        file = partition.file
        is_scored = self._is_scored(file)
        for lines in numbered_lines(file, self.encoding):
            words = Words.of(lines["line"])
            is_label = to_numpy(pc.starts_with(words.texts, _PREFIX))
            labels = words.keep(is_label)
            items = _without_prefix(labels.texts)
            if is_scored:
                items = pa.StructArray.from_arrays([items, _scores(words, is_label, lines, file)], ["label", "score"])
            elif not self.is_truth:
                refuse_lines(lines.filter(labels.counts != words.counts), file, "labels alone, as on other lines")
            column = pa.LargeListArray.from_arrays(to_arrow(labels.offsets), items)
            yield projection.batch_of({role_of(self.is_truth, is_scored): column}, len(lines))


def _without_prefix(labels: pa.Array) -> pa.Array:
    return pc.binary_replace_slice(labels, 0, len(_PREFIX), "")


def _scores(words: Words, is_label: np.ndarray, lines: pl.DataFrame, file: File) -> pa.Array:
    expected = f"{_PREFIX}name and a probability in turn, as predict-prob prints them"
    refuse_lines(lines.filter(words.counts % 2 == 1), file, expected)
    if not is_label[::2].all() or is_label[1::2].any():
        refuse_lines(lines[words.line_of_first(is_label == (np.arange(len(is_label)) % 2 == 1))], file, expected)
    scores = words.keep(~is_label).numbers(lines, file, expected)
    return to_arrow(np.where((scores > 1) & (scores <= _HIGHEST_SCORE), 1.0, scores))

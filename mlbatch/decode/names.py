"""Small integer codes for texts: label names and slice values."""

import threading
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from mlbatch.arrays import Array, extent
from mlbatch.batch import hashed
from mlbatch.decode.ids import as_bytes


def text_hashes(texts: pl.Series) -> Array:
    """The same in every process and release."""
    return hashed(as_bytes(texts.cast(pl.String).to_arrow()))


class Names:
    """A growing list of texts, shared by a process's threads. Its codes mean nothing to another process."""

    def __init__(self) -> None:
        self._kind = pl.Categorical(pl.Categories.random())
        self._alive = pl.Series([""], dtype=self._kind)  # So that code 0 exists, and Polars keeps the categories.
        self._recent = threading.local()
        self._adding: set[threading.Lock] = set()
        self._hashes = np.empty(0, np.uint64)
        self.origin = uuid.uuid4().hex
        self.imported: dict[str, Array] = {}  # By origin: our codes for another process's.

    def __reduce__(self) -> tuple[Any, ...]:
        return Names, ()

    def codes(self, texts: pl.Series) -> Array:
        with (adding := threading.Lock()):
            self._adding.add(adding)
            try:
                return texts.cast(self._kind).to_physical().to_numpy().view(np.int32)
            finally:
                self._adding.discard(adding)

    def texts(self, codes: Array) -> pl.Series:
        return pl.Series(codes.astype(np.uint32)).cat.to(self._kind).cast(pl.String)

    def first_texts(self, count: int, skipping: int = 0) -> pl.Series:
        for adding in self._adding.copy():  # Another thread may have taken one of these codes, but not yet its text.
            with adding:
                pass
        return self.texts(np.arange(skipping, count)).fill_null("")  # Polars may leave a code unused.

    def hashes_of(self, codes: Array) -> Array:
        """A hash of each code's text, which every process agrees on."""
        if len(hashes := self._hashes) < extent(codes):
            new_texts = self.first_texts(extent(codes), skipping=len(hashes))
            self._hashes = hashes = np.concatenate([hashes, text_hashes(new_texts)])
        return hashes[codes]

    def remembered(self, key: str, dictionary: pa.Array, translate: Callable[[pa.Array], Array]) -> Array:
        """A row group's batches all come with the same dictionary, which is worth translating only once."""
        last, codes = getattr(self._recent, key, (None, None))
        if last is None or not last.equals(dictionary):
            codes = translate(dictionary)
            setattr(self._recent, key, (dictionary, codes))
        return np.asarray(codes)

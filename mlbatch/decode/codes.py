"""Small integer codes for labels and slice values."""

import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from mlbatch.arrays import Array, dictionary_of, extent, is_text, to_arrow, to_numpy, to_polars, to_texts
from mlbatch.batch import hashed, look_up
from mlbatch.decode.faults import BadCell, Surprise, first_true
from mlbatch.decode.ids import as_bytes
from mlbatch.decode.numbers import as_whole_numbers
from mlbatch.errors import quoted

WHOLE_NUMBER = r"^(?:0|-?[1-9]\d{0,18})$"
WHOLE_DOUBLE = r"^(?:0|-?[1-9]\d{0,14})\.0$"  # As pandas writes a column of ids that once held a NaN.
DIRECT_IDS = 1 << 21  # Undeclared ids below this are their own codes.
IGNORED, _UNKNOWN = -1, -2


class Names:
    """A growing table of texts, shared by a process's threads. Its codes mean nothing to another process."""

    def __init__(self) -> None:
        self._kind = pl.Categorical(pl.Categories.random())
        self._alive = pl.Series([], dtype=self._kind)  # Polars forgets the categories that no series uses.
        self._recent = threading.local()
        self._adding: set[threading.Lock] = set()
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

    def first_texts(self, count: int) -> pl.Series:
        for adding in self._adding.copy():  # Another thread may have taken one of these codes, but not yet its text.
            with adding:
                pass
        return self.texts(np.arange(count)).fill_null("")  # Polars may leave a code unused.

    def remembered(self, key: str, dictionary: pa.Array, translate: Callable[[pa.Array], Array]) -> Array:
        """A row group's batches all come with the same dictionary, which is worth translating only once."""
        last, table = getattr(self._recent, key, (None, None))
        if last is None or not last.equals(dictionary):
            table = translate(dictionary)
            setattr(self._recent, key, (dictionary, table))
        return np.asarray(table)


@dataclass(frozen=True)
class Vocabulary:
    """The run's labels where they are fixed beforehand: declared, or the columns of a dense layout."""

    size: int
    names: tuple[str, ...] = ()  # Empty for the ids 0 to size - 1.

    @cached_property
    def texts(self) -> pl.Series:
        return (
            pl.Series(self.names, dtype=pl.String)
            if self.names
            else pl.int_range(self.size, eager=True).cast(pl.String)
        )

    @cached_property
    def is_numeric(self) -> bool:
        return not self.names or are_whole(self.texts)


def are_whole(texts: pl.Series) -> bool:
    return bool((texts.str.contains(WHOLE_NUMBER) & texts.cast(pl.Int64, strict=False).is_not_null()).all())


class Codebook:
    """Turns labels into codes and back. With a vocabulary, a code is a place in it, less the ignored labels."""

    def __init__(self, vocabulary: Vocabulary | None, numeric: bool, direct: bool, ignored: tuple[str, ...]) -> None:
        self.vocabulary, self.numeric, self.direct, self.ignored = vocabulary, numeric, direct, ignored
        self.names = Names()
        self._ignored_ids = [int(label) for label in ignored if are_whole(pl.Series([label]))]
        self._order = np.empty(0, np.int32)
        self._hashes = np.empty(0, np.uint64)

    def __reduce__(self) -> tuple[Any, ...]:
        return Codebook, (self.vocabulary, self.numeric, self.direct, self.ignored)

    def __repr__(self) -> str:
        return repr(self.__reduce__()[1])

    @property
    def is_portable(self) -> bool:
        """Whether the codes mean the same in every process."""
        return self.direct or self.vocabulary is not None

    @cached_property
    def kept_places(self) -> Array | None:
        """The places in the vocabulary that are not ignored; None if that is all of them."""
        if self.vocabulary is None or not self.ignored:
            return None
        keep = ~self.vocabulary.texts.is_in(self.ignored).to_numpy()
        if not self.vocabulary.is_numeric:
            keep[[label for label in self._ignored_ids if 0 <= label < len(keep)]] = False
        return None if keep.all() else np.flatnonzero(keep)

    @cached_property
    def fixed_labels(self) -> pl.Series | None:
        if self.vocabulary is None:
            return None
        labels = self.vocabulary.texts if self.vocabulary.names else pl.int_range(self.vocabulary.size, eager=True)
        labels = labels.cast(pl.Int64) if self.vocabulary.is_numeric else labels
        return labels if self.kept_places is None else labels.gather(self.kept_places)

    @cached_property
    def _code_of_place(self) -> Array:
        assert self.vocabulary is not None
        if self.kept_places is None:
            return np.arange(self.vocabulary.size, dtype=np.int32)
        codes = np.full(self.vocabulary.size, IGNORED, np.int32)
        codes[self.kept_places] = np.arange(len(self.kept_places))
        return codes

    @cached_property
    def _code_of_name(self) -> Array:
        assert self.vocabulary is not None
        known = self.names.codes(self.vocabulary.texts)
        codes = np.full(extent(known) + 1, _UNKNOWN, np.int32)
        codes[known] = self._code_of_place
        return codes

    def from_places(self, places: Array) -> Array:
        """Codes for checked places in a dense vector."""
        places = places.astype(np.int32, copy=False)
        return places if self.kept_places is None else look_up(self._code_of_place, places)

    def encode(self, labels: pa.Array, column: str, as_ids: bool) -> Array:
        """Codes, with -1 for an ignored label."""
        if not len(labels):
            return np.empty(0, np.int32)
        if labels.null_count:
            raise BadCell(first_true(to_numpy(labels.is_null())), "found a null in place of a label")
        if not is_text(labels.type):
            if not as_ids:
                raise BadCell(0, "found numbers where other files have names. Write every file the same way")
            ids = as_whole_numbers(labels, "label ids", ". If these are scores, name the column with --score")
            return self._check(self._from_ids(ids), labels)
        if not as_ids and not pa.types.is_dictionary(labels.type):
            return self._check(self._from_texts(labels, column, as_ids), labels)
        dictionary, indices = dictionary_of(labels)
        table = self.names.remembered(
            f"{as_ids}{column}", dictionary, lambda texts: self._from_texts(texts, column, as_ids)
        )
        codes = look_up(table, indices)
        return codes if table.min() > _UNKNOWN else self._check(codes, labels)

    def _from_texts(self, dictionary: pa.Array, column: str, as_ids: bool) -> Array:
        texts = to_texts(dictionary)
        if not as_ids:
            return self.from_names(texts)
        unused = texts.is_in(["", *self.ignored])  # A dictionary may hold the blank that an empty cell left behind.
        ids = texts.filter(~unused).str.strip_suffix(".0")
        if not are_whole(ids):
            raise Surprise(f"names:{column}")
        codes = np.full(len(texts), IGNORED, np.int32)
        if len(ids):
            codes[~unused.to_numpy()] = self._from_ids(ids.cast(pl.Int64).to_numpy())
        return codes

    def from_names(self, texts: pl.Series) -> Array:
        codes = self.names.codes(texts)
        if self.vocabulary is not None:
            codes = self._code_of_name.take(codes, mode="clip")
        return np.where(texts.is_in(self.ignored).to_numpy(), np.int32(IGNORED), codes) if self.ignored else codes

    def _from_ids(self, ids: Array) -> Array:
        vocabulary = self.vocabulary
        if not self.direct if vocabulary is None else vocabulary.names and vocabulary.is_numeric:
            distinct, indices = dictionary_of(to_arrow(ids))
            table = self.from_names(to_polars(distinct).cast(pl.String))
            odd = (to_numpy(distinct) < 0) | (to_numpy(distinct) >= 2**63) if vocabulary is None else False
            return look_up(np.where(odd & (table != IGNORED), np.int32(_UNKNOWN), table), indices)
        limit = DIRECT_IDS if vocabulary is None else vocabulary.size
        unsigned = ids.view(f"u{ids.itemsize}") if ids.itemsize >= 4 else ids.astype(np.int32).view(np.uint32)
        if not self.ignored and unsigned.max() < limit:  # One pass finds negative ids too.
            return ids.astype(np.int32, copy=False)
        ignored = np.isin(ids, self._ignored_ids) if len(self._ignored_ids) != 1 else ids == self._ignored_ids[0]
        outside = (unsigned >= limit) & ~ignored
        if vocabulary is None and outside.any() and ids[outside].min() >= 0:
            raise Surprise("large ids")
        codes = ids.astype(np.int32)
        codes[ignored | outside] = 0
        codes = self.from_places(codes)
        codes[ignored], codes[outside] = IGNORED, _UNKNOWN
        return codes

    def _check(self, codes: Array, labels: pa.Array) -> Array:
        if codes.min() > _UNKNOWN:
            return codes
        entry = first_true(codes == _UNKNOWN)
        label = labels[entry].as_py()
        if str(label).startswith("-") and str(label)[1:2].isdigit():
            raise BadCell(
                entry, f"found the negative id {label}. If it is padding, give --ignore-label={int(float(label))}"
            )
        known = f"the {self.vocabulary.size:,} known labels" if self.vocabulary else "the ids below 2^63"
        raise BadCell(
            entry, f"the label {quoted(label)} is not among {known}. Add it to --vocabulary, or give --ignore-label"
        )

    def labels(self, codes: Array) -> pl.Series:
        if self.fixed_labels is not None:
            return self.fixed_labels.gather(codes)
        if self.direct:
            return pl.Series(codes.astype(np.int64))
        return self.names.texts(codes).cast(pl.Int64 if self.numeric else pl.String)

    def all_labels(self, count: int) -> pl.Series:
        """The labels of the first `count` codes, as text."""
        if self.is_portable:
            return self.labels(np.arange(count)).cast(pl.String)
        return self.names.first_texts(count)

    def order(self, count: int) -> Array:
        """Each code's place in label order: declared, else sorted."""
        if len(order := self._order) < count:
            if self.is_portable:
                order = np.arange(count, dtype=np.int32)
            else:
                labels = self.all_labels(count).cast(pl.Int64 if self.numeric else pl.String, strict=False)
                order = labels.rank("ordinal").fill_null(0).to_numpy().astype(np.int32)
            self._order = order
        return order

    def hashes(self, count: int) -> Array:
        """A hash of each code's label that every process agrees on."""
        if len(hashes := self._hashes) < count:
            self._hashes = hashes = hashed(as_bytes(self.all_labels(count).to_arrow()))
        return hashes

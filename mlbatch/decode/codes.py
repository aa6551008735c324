"""Small integer codes for labels."""

import re
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from mlbatch.arrays import (
    Array,
    dictionary_of,
    extent,
    is_text,
    normalised,
    places_in,
    plain,
    to_arrow,
    to_numpy,
    to_polars,
    to_texts,
)
from mlbatch.batch import look_up
from mlbatch.decode.faults import BadCell, first_true
from mlbatch.decode.names import Names, text_hashes
from mlbatch.decode.numbers import as_whole_numbers
from mlbatch.decode.reading import Role
from mlbatch.decode.respelling import Memo, Respelling
from mlbatch.decode.vocabulary import Vocabulary, are_whole, text_ids
from mlbatch.errors import quoted
from mlbatch.settings import Outside

DIRECT_IDS = 1 << 21  # Undeclared ids below this are their own codes.
IGNORED, _UNKNOWN = -1, -2
_IF_MADE_UP = ". If the model made it up, give --outside-vocabulary wrong or drop"
_IF_NOT_IDS = {
    Role.TRUTH: ". If these are soft labels, round them to 0 and 1",
    Role.PRED: ". If these are scores, name the column with --score",
    Role.SCORE: "",
}


def _unsigned(ids: Array) -> Array:
    """So that one comparison finds the negative ids with the large ones."""
    return ids.view(f"u{ids.itemsize}") if ids.itemsize >= 4 else ids.astype(np.int32).view(np.uint32)


class Codebook:
    """Turns labels into codes and back. With a vocabulary, a code is a place among its labels as they are respelt and
    less the ignored ones. Codes past those stand for predicted labels that are outside it.
    """

    def __init__(
        self,
        vocabulary: Vocabulary | None,
        numeric: bool,
        direct: bool,
        ignored: tuple[str, ...],
        respelling: Respelling | None = None,
        outside: Outside = Outside.ERROR,
    ) -> None:
        self.vocabulary, self.numeric, self.direct, self.ignored = vocabulary, numeric, direct, ignored
        self.respelling, self.outside = respelling, outside
        self.names = Names()
        self._spellings, self._by_spelling, self._by_id = Names(), Memo(), Memo()  # Of labels as they are read.
        self._ignored_ids = [int(label) for label in ignored if are_whole(pl.Series([label]))]
        if vocabulary is not None and vocabulary.is_indexed and vocabulary.is_numeric:
            self._ignored_ids = [label for label in self._ignored_ids if label < 0]  # The others are names.
        self._order = np.empty(0, np.int32)
        self._hashes = np.empty(0, np.uint64)

    def __reduce__(self) -> tuple[Any, ...]:
        return Codebook, (self.vocabulary, self.numeric, self.direct, self.ignored, self.respelling, self.outside)

    def __repr__(self) -> str:
        return repr(self.__reduce__()[1])

    @property
    def is_portable(self) -> bool:
        """Whether the codes mean the same in every process."""
        return self.direct or self.vocabulary is not None

    @property
    def code_limit(self) -> int:
        """Every label's code is below this."""
        if self.vocabulary is None:
            return 2**31
        return self.vocabulary.size if self.kept_places is None or self.fixed_labels is None else len(self.fixed_labels)

    @property
    def labels_are_codes(self) -> bool:
        if self.vocabulary is None:
            return self.direct
        return not self.vocabulary.names and self.kept_places is None

    def respelt(self, labels: pl.Series) -> pl.Series:
        """Blank for a label that is dropped, or ignored under its old spelling."""
        if self.respelling is None:
            return labels
        return self.respelling.applied_to(labels.replace(list(self.ignored), "") if self.ignored else labels)

    @cached_property
    def _label_of_place(self) -> pl.Series:
        assert self.vocabulary is not None
        return self.respelt(self.vocabulary.texts)

    @cached_property
    def kept_places(self) -> Array | None:
        """The places in the vocabulary that are not ignored or dropped; None if each place is its own code."""
        if self.vocabulary is None or not (self.ignored or self.respelling):
            return None
        keep = np.ones(self.vocabulary.size, bool)
        if self.vocabulary.names or self.respelling:
            keep &= ~self._label_of_place.is_in(["", *self.ignored]).to_numpy()
        if not self.vocabulary.names or not self.vocabulary.is_numeric:  # Then an ignored id is a place.
            keep[[label for label in self._ignored_ids if 0 <= label < len(keep)]] = False
        return None if keep.all() and not self.respelling else np.flatnonzero(keep)

    @cached_property
    def fixed_labels(self) -> pl.Series | None:
        if self.vocabulary is None:
            return None
        has_texts = self.vocabulary.names or self.respelling
        labels = self._label_of_place if has_texts else pl.int_range(self.vocabulary.size, eager=True)
        labels = labels if self.kept_places is None else labels.gather(self.kept_places)
        labels = labels.unique(maintain_order=True) if self.respelling else labels
        return labels.cast(pl.Int64) if self.numeric else labels

    @cached_property
    def _code_of_place(self) -> Array:
        assert self.vocabulary is not None and self.fixed_labels is not None
        if self.kept_places is None:
            return np.arange(self.vocabulary.size, dtype=np.int32)
        codes = np.full(self.vocabulary.size, IGNORED, np.int32)
        if self.respelling is None:
            codes[self.kept_places] = np.arange(len(self.kept_places))
        else:
            kept_labels = self._label_of_place.gather(self.kept_places)
            codes[self.kept_places] = places_in(kept_labels, self.fixed_labels.cast(pl.String))
        return codes

    @cached_property
    def _code_of_name(self) -> Array:
        known = self.names.codes(self._label_of_place)
        # A name that is met later gets a higher code, which `_from_names` clips to the spare place at the end.
        codes = np.full(extent(known) + 1, _UNKNOWN, np.int32)
        np.maximum.at(codes, known, self._code_of_place)  # Several places may be respelt as one name.
        return codes

    def from_places(self, places: Array) -> Array:
        """Codes for checked places in a dense vector."""
        places = places.astype(np.int32, copy=False)
        return places if self.kept_places is None else look_up(self._code_of_place, places)

    def encode(self, labels: pa.Array, role: Role, as_ids: bool) -> Array:
        """Codes, with -1 for an ignored or blank label."""
        if not len(labels):
            return np.empty(0, np.int32)
        if labels.null_count:
            raise BadCell(first_true(to_numpy(labels.is_null())), "found a null in place of a label")
        if is_text(labels.type):
            return self._encode_texts(labels, role, as_ids)
        if not as_ids:
            raise BadCell(0, "found numbers where other files have names. Write every file the same way")
        ids = as_whole_numbers(labels, "label ids", _IF_NOT_IDS[role])
        if self._are_codes(ids):
            return ids.astype(np.int32, copy=False)
        return self._check(self._from_ids(ids), labels, role, as_ids)

    def _encode_texts(self, labels: pa.Array, role: Role, as_ids: bool) -> Array:
        if not as_ids and not pa.types.is_dictionary(labels.type):
            return self._check(self._from_names(to_texts(labels)), labels, role, as_ids)
        # Each distinct text is translated once. One that is unknown is a fault only if an entry uses it.
        dictionary, indices = dictionary_of(labels)
        translate = self._from_id_texts if as_ids else self._from_names
        code_of_text = self.names.remembered(f"{role} {as_ids}", dictionary, lambda texts: translate(to_texts(texts)))
        codes = look_up(code_of_text, indices)
        return codes if code_of_text.min() > _UNKNOWN else self._check(codes, labels, role, as_ids)

    def names_to_codes(self, labels: tuple[str, ...], as_ids: bool) -> Array:
        texts = pl.Series(labels, dtype=pl.String)
        codes = self._from_id_texts(texts) if as_ids else self._from_names(texts)
        return codes[codes >= 0]

    def _from_id_texts(self, texts: pl.Series) -> Array:
        """A text that is no id is unknown. If a row uses it, the column is read again as names."""
        unused = texts.is_in(["", *self.ignored]).to_numpy()
        ids = text_ids(texts)
        is_id = ids.is_not_null().to_numpy() & ~unused
        if self.vocabulary is not None and not self.vocabulary.is_numeric:
            is_id &= ~texts.is_in(self.vocabulary.texts.implode()).to_numpy()
        codes = np.where(unused, np.int32(IGNORED), np.int32(_UNKNOWN))
        if is_id.any():
            codes[is_id] = self._from_ids(ids.filter(is_id).to_numpy())
        return codes

    def _from_names(self, texts: pl.Series) -> Array:
        if self.respelling is None:
            return self._from_final_names(normalised(texts))

        def of_new(spellings: Array) -> Array:
            return self._from_final_names(self.respelt(normalised(self._spellings.texts(spellings))))

        return self._by_spelling.codes(self._spellings.codes(texts), of_new)

    def _from_final_names(self, texts: pl.Series) -> Array:
        codes = self.names.codes(texts)
        if self.vocabulary is not None:
            codes = self._code_of_name.take(codes, mode="clip")
        # A blank is what `"".split(",")` leaves in a list.
        unused = texts.is_in(["", *self.ignored]) if self.ignored else texts.str.len_bytes() == 0
        return np.where(unused.to_numpy(), np.int32(IGNORED), codes) if unused.any() else codes

    @cached_property
    def _id_limit(self) -> int | None:
        """Ids below this are places. None where they are names."""
        if self.vocabulary is None:
            return DIRECT_IDS if self.direct else None
        return None if self.vocabulary.matches_ids_by_name else self.vocabulary.size

    def _are_codes(self, ids: Array) -> bool:
        """Whether the ids can serve as they are, with no look-up."""
        return (
            self._id_limit is not None
            and not (self.ignored or self.respelling)
            and _unsigned(ids).max() < self._id_limit
        )

    def _from_ids(self, ids: Array) -> Array:
        if self._id_limit is None and _unsigned(ids).max() < DIRECT_IDS:
            return self._by_id.codes(ids, self._from_ids_as_names)
        if self._id_limit is None:
            return self._from_ids_as_names(ids)
        return self._from_ids_as_places(ids, self._id_limit)

    def _from_ids_as_names(self, ids: Array) -> Array:
        distinct, indices = dictionary_of(to_arrow(ids))
        code_of_id = self._from_names(to_polars(distinct).cast(pl.String))
        if self.vocabulary is None:  # Any name then gets a code, even one that is no valid id.
            is_invalid = (to_numpy(distinct) < 0) | (to_numpy(distinct) >= 2**63)
            code_of_id = np.where(is_invalid & (code_of_id != IGNORED), np.int32(_UNKNOWN), code_of_id)
        return look_up(code_of_id, indices)

    def _from_ids_as_places(self, ids: Array, limit: int) -> Array:
        ignored = np.isin(ids, self._ignored_ids) if len(self._ignored_ids) != 1 else ids == self._ignored_ids[0]
        outside = (_unsigned(ids) >= limit) & ~ignored
        codes = ids.astype(np.int32)
        codes[ignored | outside] = 0  # The look-up checks no bounds, so these pass through it as place 0.
        codes = self.from_places(codes)
        codes[ignored], codes[outside] = IGNORED, _UNKNOWN
        return codes

    def _check(self, codes: Array, labels: pa.Array, role: Role, as_ids: bool) -> Array:
        """The codes, unless one is unknown. If a policy allows that, it gets a code past the vocabulary's."""
        if codes.min() > _UNKNOWN:
            return codes
        entries = np.flatnonzero(codes == _UNKNOWN)
        if role is not Role.TRUTH and self.outside is not Outside.ERROR and self.vocabulary is not None:
            texts = to_texts(plain(labels.take(to_arrow(entries))))
            ids = text_ids(texts)
            # Padding is no made-up label, and a name among ids means that the column must be read as names.
            is_fault = (ids < 0).fill_null(as_ids and not self.vocabulary.is_numeric).to_numpy()
            if not is_fault.any():
                codes[entries] = self.code_limit + self.names.codes(self.respelt(normalised(texts)))
                return codes
            entries = entries[is_fault]
        label = labels[int(entries[0])].as_py()
        advice = (
            "" if role is Role.TRUTH or self.outside is not Outside.ERROR or self.vocabulary is None else _IF_MADE_UP
        )
        raise BadCell(int(entries[0]), self._why_unknown(label) + advice)

    def _why_unknown(self, label: object) -> str:
        if negative := re.fullmatch(r"(-[0-9]+)(?:\.0*)?", str(label)):
            return f"found the negative id {label}. If it is padding, give --ignore-label={negative[1]}"
        if self.vocabulary is None:
            return f"the label {quoted(label)} is not among the ids below 2^63. Write the labels as text"
        known = set(self.vocabulary.names)
        problem = f"the label {quoted(label)} is not among the {self.vocabulary.size:,} known labels"
        if isinstance(label, str):
            for mark in dict.fromkeys(re.findall(r"[\W_]", label)):
                if known.issuperset(label.split(mark)):
                    return f"{problem}, but its parts are. Give --separator {mark!r}"
            if alike := [name for name in known if name.casefold() == label.strip().casefold()]:
                return f"{problem}, but {quoted(min(alike))} is. Spell it one way, or give --relabel 'lower(label)'"
            if any(label in map(str.strip, re.split("[,;|]", name)) for name in known):
                return f"{problem}, but is part of one. If each cell is one label, give --separator none"
        return f"{problem}. If it is a label, add it to --vocabulary; if it is padding, give --ignore-label"

    def labels(self, codes: Array) -> pl.Series:
        if self.labels_are_codes:
            return pl.Series(codes.astype(np.int64))
        if self.fixed_labels is not None:
            return self.fixed_labels.gather(codes)
        return self.names.texts(codes).cast(pl.Int64 if self.numeric else pl.String)

    def codes_of(self, labels: pl.Series) -> Array:
        """The inverse of `labels`."""
        if self.labels_are_codes:
            return labels.to_numpy()
        if self.fixed_labels is not None:
            return places_in(labels, self.fixed_labels)
        return self.names.codes(labels.cast(pl.String))

    def all_labels(self, count: int) -> pl.Series:
        """The labels of the first `count` codes, as text."""
        if self.is_portable:
            own = self.labels(np.arange(min(count, self.code_limit))).cast(pl.String)
            return own.extend_constant("", count - len(own))  # For those outside the vocabulary.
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
            self._hashes = hashes = text_hashes(self.all_labels(count))
        return hashes

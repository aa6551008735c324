"""A model's untidy answers: text that cannot be read, and labels that are outside the vocabulary."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from mlbatch.arrays import Array, any_of, filled_cells, to_numpy, to_polars
from mlbatch.batch import Lists, numbered
from mlbatch.decode.audit_keys import AuditKey
from mlbatch.decode.codes import Codebook
from mlbatch.decode.decoders import Decoded, decode
from mlbatch.decode.faults import BadCell, first_true
from mlbatch.decode.reading import Reading
from mlbatch.decode.vocabulary import text_ids
from mlbatch.errors import quoted
from mlbatch.settings import Outside, Unparsable
from mlbatch.sources.paths import are_json
from mlbatch.sources.table import Chunk

_EXAMPLES = 5
_IF_UNPARSABLE = "To count such a row as predicting nothing, give --unparsable empty"


@dataclass(frozen=True)
class Answers:
    codebook: Codebook
    unparsable: Unparsable
    note: Callable[[str, int, list[str]], None]

    def decode(self, reading: Reading, chunk: Chunk) -> Decoded:
        """Predictions or scores, with the policies applied."""
        try:
            decoded = decode(reading, chunk, self.codebook)
        except BadCell as fault:
            if fault.unparsable is None:
                raise
            raise BadCell(fault.index, f"{fault.problem}. {_IF_UNPARSABLE}", fault.column) from None
        unparsable = any_of(decoded.unparsable, *(self._dead_ends(name, chunk) for name in reading.all_columns))
        if self.unparsable is Unparsable.EMPTY:
            decoded = self._emptied(decoded, unparsable, filled_cells(chunk.column(reading.columns[0])))
        if self.codebook.outside is Outside.ERROR or not reading.lists_labels:
            return decoded
        return replace(decoded, lists=self._settle_outside(decoded.lists))

    def _dead_ends(self, column: str, chunk: Chunk) -> Array | None:
        ends = chunk.dead_ends(column)
        if ends.null_count == chunk.rows:
            return None
        marked = to_numpy(ends.is_valid())
        if self.unparsable is Unparsable.ERROR:
            row = first_true(marked)
            raise BadCell(row, f"{quoted(ends[row].as_py())} is not JSON with this field. {_IF_UNPARSABLE}", column)
        return marked

    def _emptied(self, decoded: Decoded, unparsable: Array | None, is_filled: Array) -> Decoded:
        """Such rows arrive as nulls, but are not left to --nulls."""
        if unparsable is None:
            self.note(AuditKey.PARSED_ROWS, int(is_filled.sum()), [])
            return decoded
        self.note(AuditKey.PARSED_ROWS, int((is_filled & ~unparsable).sum()), [])
        self.note(AuditKey.UNPARSABLE_ROWS, int(unparsable.sum()), [])
        lists = decoded.lists.take(np.where(unparsable, -1, np.arange(len(unparsable))))
        return replace(decoded, lists=lists, nulls=None if decoded.nulls is None else decoded.nulls & ~unparsable)

    def _settle_outside(self, lists: Lists) -> Lists:
        """They arrive with codes past the vocabulary's, which only this process knows.

        They are dropped, or each row's own are numbered from the vocabulary's end. Only which are the same matters.
        """
        limit, codes = self.codebook.code_limit, lists.entry_codes
        self.note(AuditKey.PREDICTED_LABELS, len(codes), [])
        if lists.extent <= limit:
            return lists
        is_outside = codes >= limit
        names = codes[is_outside] - limit
        distinct, uses = np.unique(names, return_counts=True)
        texts = self.codebook.names.texts(distinct)
        self.note(AuditKey.OUTSIDE_LABELS, len(names), sorted(texts, key=lambda text: (len(text), text))[:_EXAMPLES])
        if not self.codebook.numeric:
            self.note(AuditKey.OUTSIDE_IDS, int(uses[text_ids(texts).is_not_null().to_numpy()].sum()), [])
        if self.codebook.outside is Outside.DROP:
            return lists.keep(~is_outside)
        # Pairs are numbered in the order of first sight, so a row's start at the number of its first entry.
        rows = lists.entry_rows[is_outside]
        numbers, _ = numbered(rows, names)
        codes = codes.copy()
        codes[is_outside] = limit + numbers - numbers[np.searchsorted(rows, rows)]
        return Lists(lists.offsets, codes, lists.scores)


def prove_json(chunk: Chunk, columns: Iterable[str]) -> None:
    """In any other column, JSON that lacks a nested field gives a null, and text that is no JSON stops the run."""
    for name in columns:
        if (ends := chunk.dead_ends(name)).null_count < chunk.rows:
            texts = to_polars(ends)
            if len(rows := ((texts.str.strip_chars() != "") & ~are_json(texts)).arg_true()):
                raise BadCell(rows[0], f"{quoted(texts[rows[0]])} is not JSON").located(chunk, name)

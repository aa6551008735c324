"""Drops the predictions that have no labels as they are read, so that they need not be spilt and joined.

The sieve passes every id that the labels have, and up to about one other in a thousand, which the join then finds
missing as usual.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mlbatch.align.audit import MOST_EXAMPLES, Audit
from mlbatch.align.repeats import IdHashes, IdOrder
from mlbatch.align.shards import RowSpill
from mlbatch.arrays import Array
from mlbatch.decode.audit_keys import AuditKey
from mlbatch.decode.gaps import Gap, NoteGap
from mlbatch.decode.ids import id_text
from mlbatch.decode.rows import Rows
from mlbatch.decode.side import Side
from mlbatch.kernels.sieve import add_hashes, mark_added

_IDS_A_WORD = 3
_MOST_WORDS = 1 << 28


def sieve_words(ids: int, budget: int) -> int:
    """A power of two. Where the budget keeps it small, the sieve only passes more."""
    needed = 1 << (ids // _IDS_A_WORD).bit_length()
    that_fit = 1 << (budget // 32).bit_length()  # Up to half of the budget.
    return min(needed, that_fit, _MOST_WORDS)


def sieve_of(words: int, spills: Sequence[RowSpill]) -> Array:
    sieve = np.zeros(words, np.uint64)
    for spill in spills:
        add_hashes(spill.id_hashes(), sieve)
    return sieve


def merge_sieves(sieves: Sequence[Array]) -> Array:
    return np.bitwise_or.reduce(sieves)


@dataclass(frozen=True, kw_only=True)
class Sifter:
    """Each dropped row is counted as one id. Their order or their hashes must then prove that none repeats."""

    sieve: Array
    side: Side
    audit: Audit
    note_gap: NoteGap
    id_order: IdOrder
    id_hashes: IdHashes | None

    def sifted(self, stream: Iterable[Rows]) -> Iterator[Rows]:
        for rows in stream:
            hashes, passes = rows.batch.id_hashes, np.empty(rows.size, bool)
            mark_added(hashes, self.sieve, passes)
            is_dropped = ~passes if rows.live is None else rows.live & ~passes
            self._note_missing(rows, is_dropped)
            self.id_order.see(rows.batch, folder=0)
            if self.id_hashes is not None:
                self.id_hashes.held.append(hashes[is_dropped])
            yield rows.only(passes)

    def _note_missing(self, rows: Rows, is_dropped: Array) -> None:
        examples: list[str] = []
        if AuditKey.MISSING_TRUTH not in self.audit.examples:
            first = np.flatnonzero(is_dropped)[:MOST_EXAMPLES]
            ids = self.side.whole_ids(tuple(column.take(first) for column in rows.batch.ids))
            examples = [id_text(ids, self.side.id_kinds, row) for row in range(len(first))]
        self.audit.note(AuditKey.MISSING_TRUTH, int(np.count_nonzero(is_dropped)), examples)
        self.note_gap(Gap.UNLABELLED, rows.batch.per_row, rows.of_live_rows(is_dropped))

"""What reading and pairing counted beside the statistics: missing, repeated and null ids, and the watches' signs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mlbatch.batch import Batch, slice_field
from mlbatch.decode.audit_keys import AuditKey, disagreeing_key
from mlbatch.decode.side import Side
from mlbatch.settings import Duplicates, Policy

MOST_EXAMPLES = 5


@dataclass(frozen=True)
class Policies:
    missing_pred: Policy
    missing_truth: Policy
    duplicates: Duplicates
    nulls: Policy

    def for_missing(self, key: AuditKey) -> Policy:
        return {AuditKey.MISSING_PRED: self.missing_pred, AuditKey.MISSING_TRUTH: self.missing_truth}[key]


@dataclass
class Audit:
    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)

    def note(self, kind: str, count: int, examples: list[str]) -> None:
        self.counts[kind] += count
        if examples:
            every = {*self.examples.get(kind, ()), *examples}
            self.examples[kind] = sorted(every, key=lambda text: (len(text), text))[:MOST_EXAMPLES]

    def absorb(self, other: "Audit") -> None:
        for kind, count in other.counts.items():
            self.note(kind, count, other.examples.get(kind, []))


def note_disagreeing_slices(sides: Sequence[Side], paired: Batch, audit: Audit) -> None:
    for spare in (each for side in sides for each in side.slices if each.is_spare):
        differ = paired.per_row[spare.field] != paired.per_row[slice_field(spare.name)]
        audit.note(disagreeing_key(spare.name), int(np.count_nonzero(differ)), [])

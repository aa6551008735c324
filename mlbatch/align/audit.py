"""What reading and pairing counted beside the statistics: missing, repeated and null ids, and the watches' signs."""

from collections import Counter
from dataclasses import dataclass, field

from mlbatch.decode.audit_keys import AuditKey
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

"""What pairing found wrong with the ids, and whether that stops the run."""

from collections import Counter
from dataclasses import dataclass, field

from mlbatch.errors import DataError, counted

_EXAMPLES = 5


@dataclass(frozen=True)
class Policies:
    missing_pred: str
    missing_truth: str
    duplicates: str
    nulls: str


@dataclass
class Audit:
    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)

    def note(self, kind: str, count: int, examples: list[str]) -> None:
        self.counts[kind] += count
        self.examples[kind] = sorted({*self.examples.get(kind, ()), *examples}, key=lambda text: (len(text), text))[
            :_EXAMPLES
        ]

    def absorb(self, other: "Audit") -> None:
        for kind, count in other.counts.items():
            self.note(kind, count, other.examples.get(kind, []))


def enforce(audit: Audit, policies: Policies, maybe_long: bool, pruned: bool) -> None:
    """Raises one error for all that the policies do not allow."""
    unread = " (--where left files of one table unread, which may hold them)" if pruned else ""
    long = " If an id's labels stand on several rows, give --truth-layout long or --pred-layout long." * maybe_long
    problems = {
        "missing_pred": (
            policies.missing_pred == "error",
            "id",
            f"with no prediction{unread}",
            "--missing-pred empty or skip.",
        ),
        "missing_truth": (
            policies.missing_truth == "error",
            "id",
            f"with no labels{unread}",
            "--missing-truth empty or skip.",
        ),
        "duplicate_ids": (policies.duplicates == "error", "repeated id", "", f"--duplicates first.{long}"),
        "null_ids": (policies.nulls != "skip", "row", "with a null id", "--nulls skip."),
        "unweighted_ids": (True, "id", "missing from the table with the weights", "--missing-* skip."),
        "conflicting_ids": (
            True,
            "id",
            "whose rows differ in a column of --by, --weight or --ci-unit",
            "each id one value.",
        ),
    }
    lines = [
        f"{counted(audit.counts[kind], noun)} {what}".strip()
        + f", such as {'; '.join(audit.examples[kind])}. Give {way_out}"
        for kind, (stops, noun, what, way_out) in problems.items()
        if stops and audit.counts[kind]
    ]
    if lines:
        raise DataError("\n".join(lines))

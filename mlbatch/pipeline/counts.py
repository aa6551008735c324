"""What a counting task returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from mlbatch.align.audit import Audit
from mlbatch.align.repeats import IdHashes, IdOrder
from mlbatch.stats.score_runs import ScoreRun
from mlbatch.stats.statistics import Statistics, merged


@dataclass
class Counts:
    statistics: Statistics = field(default_factory=dict)
    audit: Audit = field(default_factory=Audit)
    id_order: IdOrder = field(default_factory=IdOrder)
    id_hashes: IdHashes = field(default_factory=IdHashes)
    score_runs: list[ScoreRun] = field(default_factory=list)
    reused: set[str] = field(default_factory=set)  # Files that came from the cache.

    def __sizeof__(self) -> int:
        """Dask goes by this when it decides what to spill."""
        return int(sum(frame.estimated_size() for frame in self.statistics.values())) + self.id_hashes.nbytes


def merge_counts(parts: Sequence[Counts]) -> Counts:
    total = Counts(merged([part.statistics for part in parts]))
    for part in parts:
        total.audit.absorb(part.audit)
        total.id_order.absorb(part.id_order)
        total.id_hashes.absorb(part.id_hashes)
        total.score_runs += part.score_runs
        total.reused |= part.reused
    return total

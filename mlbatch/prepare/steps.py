"""The steps that a batch goes through before it is counted. Each takes a batch and gives one."""

from dataclasses import dataclass, replace

from mlbatch.batch import Batch
from mlbatch.decode.codes import Codebook
from mlbatch.decode.reading import Role
from mlbatch.decode.side import Scale
from mlbatch.prepare.decisions import ByLabel, Decision
from mlbatch.prepare.matching import distinct


@dataclass(frozen=True, kw_only=True)
class Preparation:
    """All that the steps, and the facts drawn from their result, depend on."""

    decision: Decision | None = None  # None where the predicted sets are given, or not needed.
    scale: Scale = Scale.PROBABILITIES
    score_type: str = "float64"
    inverse_propensities: ByLabel | None = None

    def applied_to(self, batch: Batch, codebook: Codebook) -> Batch:
        batch = _without_repeated_scores(batch)
        if self.decision is not None:
            batch = _decided(batch, self.decision, codebook)
        return batch


def code_count(batch: Batch) -> int:
    """How many slots an array needs for the batch's label codes to index it."""
    return max(1, *(lists.extent for lists in batch.lists.values()))


def _without_repeated_scores(batch: Batch) -> Batch:
    if Role.SCORE not in batch.lists:
        return batch
    return replace(batch, lists=batch.lists | {Role.SCORE: distinct(batch.lists[Role.SCORE], code_count(batch))})


def _decided(batch: Batch, decision: Decision, codebook: Codebook) -> Batch:
    predicted = decision.decide(batch.lists[Role.SCORE], codebook, code_count(batch))
    return replace(batch, lists=batch.lists | {Role.PRED: predicted})

"""A prepared batch. Each of its facts is computed when a statistic first asks for it, and only once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlbatch.arrays import Array
from mlbatch.batch import Batch, Field, Lists
from mlbatch.decode.codes import Codebook
from mlbatch.decode.reading import Role
from mlbatch.decode.side import Scale
from mlbatch.kernels.sets import match_sets
from mlbatch.prepare.matching import best, distinct, members
from mlbatch.prepare.steps import Preparation, code_count


@dataclass(frozen=True)
class Sizes:
    """For each row, how many distinct labels are true, predicted, and both."""

    true: Array
    predicted: Array
    hits: Array
    has_repeats: bool  # Whether any row lists a label twice on one side.


class Prepared:
    """Labels are small integer codes here, which mean nothing outside this process."""

    def __init__(self, as_read: Batch, preparation: Preparation, codebook: Codebook) -> None:
        self.as_read, self.preparation, self.codebook = as_read, preparation, codebook
        self.batch = preparation.applied_to(as_read, codebook)
        self.code_count = code_count(as_read)
        self.weights = as_read.per_row.get(Field.WEIGHT)
        self._sizes: Sizes | None = None
        self._best: dict[int, Lists] = {}

    def __len__(self) -> int:
        return self.batch.rows

    @cached_property
    def listed_truth(self) -> Lists:
        """With any repeats."""
        return self.batch.lists[Role.TRUTH]

    @cached_property
    def listed_pred(self) -> Lists:
        """With any repeats. Every row is empty in a run that has no predicted sets."""
        if Role.PRED not in self.batch.lists:
            return Lists.empty(len(self))
        return Lists(self.batch.lists[Role.PRED].offsets, self.batch.lists[Role.PRED].entry_codes)

    @cached_property
    def truth(self) -> Lists:
        return distinct(self.listed_truth, self.code_count) if self.sizes.has_repeats else self.listed_truth

    @cached_property
    def pred(self) -> Lists:
        return distinct(self.listed_pred, self.code_count) if self.sizes.has_repeats else self.listed_pred

    @property
    def scores(self) -> Lists:
        return self.batch.lists[Role.SCORE]

    @property
    def sizes(self) -> Sizes:
        if self._sizes is None:
            return self.match(tally=np.empty(0, np.int64), first_cells=np.empty(0, np.int32))
        return self._sizes

    def match(self, *, tally: Array, first_cells: Array) -> Sizes:
        """Finds the sizes, and in the same loop adds each label's outcome to `tally`, unless that is empty."""
        truth, pred = self.listed_truth, self.listed_pred
        weights = self.weights if len(tally) else None
        sizes, stamps = np.empty((3, len(self)), np.int32), np.zeros(self.code_count, np.int32)
        both_sides = (truth.offsets, truth.entry_codes, pred.offsets, pred.entry_codes)
        repeats = match_sets(*both_sides, first_cells, stamps, sizes, tally, weights)
        self._sizes = Sizes(true=sizes[0], predicted=sizes[1], hits=sizes[2], has_repeats=repeats > 0)
        return self._sizes

    def is_true(self, lists: Lists) -> Array:
        """For each entry, whether its label is true in its row."""
        return members(lists, self.truth, self.code_count)

    @cached_property
    def score_is_true(self) -> Array:
        return self.is_true(self.scores)

    @cached_property
    def unscored_truth(self) -> Lists:
        """The true labels that their row gives no score."""
        if self.scores.codes is None:
            return self.truth.keep(self.truth.spread(self.scores.lengths == 0))
        return self.truth.keep(~members(self.truth, self.scores, self.code_count))

    @cached_property
    def probabilities(self) -> Array:
        """For each entry of `scores`."""
        return self.as_probabilities(self.scores.entry_scores)

    def as_probabilities(self, scores: Array) -> Array:
        if self.preparation.scale is not Scale.LOGITS:
            # A score outside these bounds voids the metrics of probabilities, but only once all rows are counted.
            return np.clip(scores, 0, 1, dtype=np.float64)
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-scores.astype(np.float64)))

    def best(self, count: int) -> Lists:
        """Each row's best scores, best first. Ties go by label order."""
        if count not in self._best:
            self._best[count] = best(self.scores, count, self.codebook.order(self.code_count))
        return self._best[count]

    @cached_property
    def uncounted(self) -> dict[str, Lists]:
        """Lists whose labels are among the run's, though they may add to no label's counts."""
        counted: set[str] = set()
        if self.weights is None:  # Else a label may occur only in rows that weigh nothing.
            counted = {Role.TRUTH, Role.PRED} if self.preparation.decision is None else {Role.TRUTH}
        return {name: lists for name, lists in self.as_read.lists.items() if name not in counted}

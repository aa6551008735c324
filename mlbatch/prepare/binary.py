"""A binary classifier's one score to its predicted class."""

from dataclasses import dataclass

import numpy as np

from mlbatch.batch import Lists
from mlbatch.decode.codes import Codebook
from mlbatch.prepare.decisions import Decision


@dataclass(frozen=True, kw_only=True)
class BinaryDecision(Decision):
    """The threshold is the positive class's. The negative one is predicted wherever that is not."""

    def decide(self, scores: Lists, codebook: Codebook, code_count: int) -> Lists:
        passing = super().decide(scores, codebook, code_count)
        classes = np.zeros(len(scores), np.int32)
        classes[passing.entry_rows[passing.entry_codes == 1]] = 1
        return Lists(np.arange(len(scores) + 1, dtype=scores.offsets.dtype), classes)

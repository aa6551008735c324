"""Scores to predicted sets. The threshold moves into the scores' type and space; the scores are left alone."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from mlbatch.arrays import Array
from mlbatch.batch import Lists
from mlbatch.decode.codes import Codebook
from mlbatch.decode.side import Scale
from mlbatch.prepare.matching import best


@dataclass
class ByLabel:
    """A number for each label, by the label's text."""

    numbers: dict[str, float]
    default: float
    _by_code: Array = field(default_factory=lambda: np.empty(0), repr=False)

    def by_code(self, codebook: Codebook, code_count: int) -> Array:
        if len(by_code := self._by_code) < code_count:
            labels = pl.Series(list(self.numbers), dtype=pl.String)
            numbers = pl.Series(list(self.numbers.values()), dtype=pl.Float64)
            found = codebook.all_labels(code_count).replace_strict(
                labels, numbers, default=self.default, return_dtype=pl.Float64
            )
            self._by_code = by_code = found.to_numpy()
        return by_code[:code_count]

    def __reduce__(self) -> tuple[type, tuple[dict[str, float], float]]:
        return ByLabel, (self.numbers, self.default)  # Codes mean nothing in another process.


@dataclass(frozen=True, kw_only=True)
class Decision:
    """How scores become a predicted set."""

    thresholds: ByLabel | None
    top_k: int | None
    strict: bool
    scale: Scale
    score_type: str

    def moved(self, thresholds: Array) -> Array:
        """The thresholds in the scores' space and type."""
        with np.errstate(divide="ignore", over="ignore"):
            if self.scale is Scale.LOGITS:
                thresholds = np.log(thresholds) - np.log1p(-thresholds)
            return as_stored(thresholds, self.score_type)

    def decide(self, scores: Lists, codebook: Codebook, code_count: int) -> Lists:
        if self.top_k is not None:
            scores = best(scores, self.top_k, codebook.order(code_count))
        if self.thresholds is None:
            return scores
        passes = np.greater if self.strict else np.greater_equal
        if not self.thresholds.numbers:
            is_kept = passes(scores.entry_scores, self.moved(np.array([self.thresholds.default]))[0])
        else:
            thresholds = self.moved(self.thresholds.by_code(codebook, code_count))
            if scores.codes is None:
                is_kept = passes(scores.entry_scores.reshape(-1, code_count), thresholds).reshape(-1)
            else:
                is_kept = passes(scores.entry_scores, thresholds[scores.codes])
        return Lists(scores.offsets, scores.codes).keep(is_kept)


def as_stored(numbers: Array, score_type: str) -> Array:
    """Rounded as a score of that type is. A batch holds half floats as single ones."""
    return numbers.astype(score_type).astype(np.promote_types(score_type, np.float32))

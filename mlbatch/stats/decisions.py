"""Scores to predicted sets. The threshold moves into the scores' type and space; the scores are left alone."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from mlbatch.arrays import Array
from mlbatch.batch import Lists
from mlbatch.decode.codes import Codebook
from mlbatch.stats.matching import best


@dataclass
class ByLabel:
    """A number for each label, by the label's text."""

    values: dict[str, float]
    default: float
    _table: Array = field(default_factory=lambda: np.empty(0), repr=False)

    def of(self, labels: pl.Series) -> Array:
        keys, numbers = (
            pl.Series(list(self.values), dtype=pl.String),
            pl.Series(list(self.values.values()), dtype=pl.Float64),
        )
        return (
            labels.cast(pl.String)
            .replace_strict(keys, numbers, default=self.default, return_dtype=pl.Float64)
            .to_numpy()
        )

    def by_code(self, codebook: Codebook, count: int) -> Array:
        if len(table := self._table) < count:
            self._table = table = self.of(codebook.all_labels(count))
        return table

    def __reduce__(self) -> tuple[type, tuple[dict[str, float], float]]:
        return ByLabel, (self.values, self.default)  # Codes mean nothing in another process.


@dataclass(frozen=True)
class Rule:
    thresholds: ByLabel | None
    top_k: int | None
    strict: bool
    logits: bool
    score_type: str

    def moved(self, thresholds: Array) -> Array:
        with np.errstate(divide="ignore", over="ignore"):
            scaled = np.log(thresholds) - np.log1p(-thresholds) if self.logits else thresholds
            return scaled.astype(self.score_type).astype(np.float64 if self.score_type == "float64" else np.float32)

    def decide(self, scores: Lists, codebook: Codebook, labels: int) -> Lists:
        if self.top_k is not None:
            scores = best(scores, self.top_k, codebook.order(labels))
        if self.thresholds is None:
            return scores
        passes = np.greater if self.strict else np.greater_equal
        if not self.thresholds.values:
            mask = passes(scores.entry_scores, self.moved(np.array([self.thresholds.default]))[0])
        elif scores.codes is None:
            mask = passes(
                scores.entry_scores.reshape(-1, labels), self.moved(self.thresholds.by_code(codebook, labels))
            ).reshape(-1)
        else:
            mask = passes(scores.entry_scores, self.moved(self.thresholds.by_code(codebook, labels))[scores.codes])
        return Lists(scores.offsets, scores.codes).keep(mask)

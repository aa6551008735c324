"""Metrics as a user would write them."""

from dataclasses import dataclass

import numpy as np
import polars as pl

import mlbatch


def informedness(tp, fp, fn, tn):
    """Recall plus specificity, less 1."""
    return 2 * np.mean([tp / (tp + fn), tn / (tn + fp)]) - 1


@dataclass(frozen=True)
class TrueScores(mlbatch.Statistic):
    power: int = 1

    inputs = frozenset({mlbatch.Input.SCORES})
    schema = mlbatch.Schema(keys=("label",), labels=("label",), counts=("weight",), fractions=("score",))

    def count(self, rows):
        scores = rows.scores
        facts = {"row": scores.entry_rows, "label": scores.entry_codes, "score": scores.entry_scores**self.power}
        return pl.DataFrame(facts).filter(rows.score_is_true)


SQUARES = TrueScores(power=2)
confidence = mlbatch.Metric(
    name="confidence",
    statistics=(SQUARES,),
    formula=lambda view: view.total(SQUARES, "score") / view.total(SQUARES, "weight"),
    bounds=(0, 1),
)

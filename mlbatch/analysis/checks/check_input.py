"""What the checks look at."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from mlbatch.align.audit import Audit
from mlbatch.decode.codes import Codebook
from mlbatch.decode.reading import Reading, Role
from mlbatch.decode.side import Side
from mlbatch.stats.label_counts import LabelCounts
from mlbatch.stats.overlaps import Overlaps
from mlbatch.stats.repeats import Repeats
from mlbatch.stats.schema import Frames
from mlbatch.stats.seen_labels import SeenLabels


@dataclass(frozen=True)
class CheckInput:
    """How the tables were read, and what was counted in all their rows."""

    sides: Sequence[Side]
    unused_columns: Sequence[list[str]]  # For each table.
    codebook: Codebook
    statistics: Frames  # Of the whole run.
    audit: Audit
    decides: bool  # Whether the predicted sets come from the scores.

    @cached_property
    def readings(self) -> dict[Role, Reading]:
        return {reading.role: reading for side in self.sides for reading in side.readings}

    @property
    def has_free_names(self) -> bool:
        """Whether the labels are text that nothing declares."""
        return self.codebook.vocabulary is None and not self.codebook.numeric

    @cached_property
    def rows(self) -> int:
        return int(self.statistics[Overlaps().name]["rows"].sum())

    @cached_property
    def true_labels(self) -> pl.Series:
        return self.statistics[LabelCounts().name].filter(pl.col("support") > 0)["label"].unique()

    @cached_property
    def predicted_labels(self) -> pl.Series:
        return self.statistics[LabelCounts().name].filter(pl.col("tp") + pl.col("fp") > 0)["label"].unique()

    @cached_property
    def model_labels(self) -> pl.Series:
        """Those that the model predicts or scores."""
        if SeenLabels().name not in self.statistics:
            return self.predicted_labels
        scored = self.statistics[SeenLabels().name].filter("in_model")["label"]
        return pl.concat([self.predicted_labels, scored]).unique()

    def labels_of(self, role: Role) -> pl.Series:
        if role is Role.TRUTH:
            return self.true_labels
        return self.predicted_labels if role is Role.PRED and not self.decides else self.model_labels

    def sizes(self, role: Role) -> Counter[int]:
        """How many rows have sets of each size."""
        size = "true_size" if role is Role.TRUTH else "pred_size"
        return Counter(dict(self.statistics[Overlaps().name].group_by(size).agg(pl.col("rows").sum()).iter_rows()))

    def repeats(self, role: Role) -> list[tuple[int, int, int]]:
        """(entries, distinct labels, rows) for the lists that hold a label more than once."""
        if Repeats().name not in self.statistics:
            return []
        return (
            self.statistics[Repeats().name].filter(pl.col("role") == str(role)).select("length", "size", "rows").rows()
        )

"""Labels that are among an undeclared run's though they may have no counts, such as those that are only scored."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from mlbatch.arrays import Array
from mlbatch.decode.reading import Role
from mlbatch.prepare.prepared import Prepared
from mlbatch.stats.running_sum import RunningSum
from mlbatch.stats.schema import Schema
from mlbatch.stats.statistic import Statistic
from mlbatch.stats.tally import Tally


class _NewLabelsTally(Tally):
    """Passes on only what this task has not seen before, which soon is next to nothing."""

    def __init__(self, statistic: Statistic, sums: Mapping[int, RunningSum], budget: int) -> None:
        super().__init__(statistic, sums, budget)
        self._is_new: dict[bool, Array] = {}  # By `in_model`, then by code.

    def facts_of(self, rows: Prepared) -> Iterator[pl.DataFrame]:
        for facts in super().facts_of(rows):
            if len(facts):
                in_model, codes = facts["in_model"][0], facts["label"].to_numpy()
                is_new = self._is_new.get(in_model, np.ones(0, bool))
                if len(is_new) < rows.code_count:
                    is_new = np.pad(is_new, (0, rows.code_count - len(is_new)), constant_values=True)
                self._is_new[in_model] = is_new
                new_codes = codes[is_new.take(codes)]
                is_new[new_codes] = False
                yield pl.DataFrame({"label": new_codes}).with_columns(in_model=in_model)


@dataclass(frozen=True)
class SeenLabels(Statistic):
    schema = Schema(keys=("label", "in_model"), labels=("label",), is_grouped=False)
    is_saved = False
    tally = _NewLabelsTally

    def count(self, rows: Prepared) -> Iterator[pl.DataFrame]:
        for name, lists in rows.uncounted.items():
            in_model = name not in (Role.TRUTH, Role.TRUTH.listed)
            yield pl.DataFrame({"label": lists.entry_codes}).with_columns(in_model=in_model)

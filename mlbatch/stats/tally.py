"""Takes one statistic's facts to its sums: weighs them, and gives them the keys of their row's groups."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from mlbatch.arrays import Array
from mlbatch.batch import look_up
from mlbatch.prepare.prepared import Prepared
from mlbatch.stats.fixed_point import digits_of
from mlbatch.stats.running_sum import RunningSum
from mlbatch.stats.schema import ROW, WEIGHT
from mlbatch.stats.users_code import checked_facts

if TYPE_CHECKING:
    from mlbatch.stats.statistic import Statistic

GroupKeys = dict[str, Array]  # Each row's slice and bucket, as far as a grouping has them.


class Tally:
    def __init__(self, statistic: "Statistic", sums: Mapping[int, RunningSum], budget: int) -> None:
        """`sums` has one for each grouping: the whole run, or a --by. `budget` is in bytes."""
        self.statistic, self.sums, self.budget = statistic, sums, budget

    def add(self, rows: Prepared, groupings: Mapping[int, GroupKeys]) -> None:
        self.add_facts(rows, {by: groupings[by] for by in self.sums})

    def add_facts(self, rows: Prepared, groupings: Mapping[int, GroupKeys]) -> None:
        for facts in self.facts_of(rows):
            row_numbers = facts[ROW].cast(pl.Int32).to_numpy() if ROW in facts.columns else None
            columns = self._weighed(facts, row_numbers, rows.weights)
            for by, group_keys in groupings.items():
                keys = group_keys if self.statistic.schema.is_grouped else {}
                if row_numbers is not None:
                    keys = {name: look_up(key, row_numbers) for name, key in keys.items()}
                self.sums[by].add_facts(pl.DataFrame(keys | columns))

    def facts_of(self, rows: Prepared) -> Iterator[pl.DataFrame]:
        if not self.statistic.is_built_in:
            yield from checked_facts(self.statistic, rows)
        elif isinstance(facts := self.statistic.count(rows), pl.DataFrame):
            yield facts
        else:
            yield from facts

    def held_counters(self, by: int) -> int:
        """Counters that are not yet in the sums."""
        return 0

    def finish(self) -> None:
        """Puts those in the sums."""

    def _weighed(
        self, facts: pl.DataFrame, row_numbers: Array | None, weights: Array | None
    ) -> dict[str, Array | pl.Series]:
        schema = self.statistic.schema
        keys: dict[str, Array | pl.Series] = {name: facts[name] for name in schema.keys}
        amounts = {name: facts[name].to_numpy() for name in schema.counts if name in facts.columns}
        for name in schema.fractions:
            amounts |= digits_of(name, facts[name].cast(pl.Float64).to_numpy())
        if weights is not None and schema.is_weighted:
            own_weights = weights if row_numbers is None else weights[row_numbers]
            amounts = {name: amount * own_weights for name, amount in amounts.items()}
            if WEIGHT in schema.counts:
                amounts[WEIGHT] = own_weights
        if not keys and not amounts:  # With no column at all, a frame would forget how many facts it has.
            amounts = {schema.counts[0]: np.ones(len(facts), np.int8)}
        return keys | amounts

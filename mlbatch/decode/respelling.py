"""--relabel and then --label-map: each label's new spelling, which is blank if it is dropped."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from mlbatch.arrays import Array, extent, normalised
from mlbatch.batch import look_up
from mlbatch.decode.vocabulary import are_whole
from mlbatch.errors import DataError, listed
from mlbatch.sources.expressions import Expression

_NOT_YET = np.iinfo(np.int32).min


@dataclass(frozen=True, kw_only=True)
class Respelling:
    expression: Expression | None = None
    mapping: dict[str, str] = field(default_factory=dict)

    @property
    def keeps_ids(self) -> bool:
        """Whether ids are sure to become ids."""
        return self.expression is None and are_whole(
            pl.Series(list(filter(None, self.mapping.values())), dtype=pl.String)
        )

    def applied_to(self, labels: pl.Series) -> pl.Series:
        if self.expression is not None:
            labels = self._relabelled(self.expression, labels)
        if not self.mapping:
            return labels
        return labels.replace(
            *(pl.Series(list(side), dtype=pl.String) for side in (self.mapping, self.mapping.values()))
        )

    def _relabelled(self, expression: Expression, labels: pl.Series) -> pl.Series:
        """A blank is no label, and stays one."""
        places = (labels != "").arg_true()
        filled = labels.gather(places)
        try:
            new = expression.values([filled] * len(expression.columns), len(filled)).cast(pl.String)
        except pl.exceptions.PolarsError as error:
            raise DataError(f"--relabel fails: {expression.cause_of(error)}.") from None
        if new.has_nulls():
            raise DataError(
                f"--relabel gives a null for {listed(filled.filter(new.is_null()).sort(), 3)}. "
                "To keep such a label, write coalesce(..., label); to drop it, coalesce(..., '')."
            )
        return labels.clone().scatter(places, normalised(new))


class Memo:
    """A code for each small number, worked out when the number is first met. Threads may share it."""

    def __init__(self) -> None:
        self._codes = np.empty(0, np.int32)

    def codes(self, numbers: Array, work_out: Callable[[Array], Array]) -> Array:
        known, numbers = self._codes, numbers.astype(np.int32, copy=False)
        if len(known) < (needed := extent(numbers)):
            self._codes = known = np.pad(known, (0, 2 * needed - len(known)), constant_values=_NOT_YET)
        codes = look_up(known, numbers)
        if codes.min(initial=0) > _NOT_YET:
            return codes
        new = np.unique(numbers[codes == _NOT_YET])
        known[new] = work_out(new)
        return look_up(known, numbers)

"""`--where`: SQL conditions on single rows."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations

import polars as pl
import pyarrow as pa

from mlbatch.arrays import Array, text_array, to_polars
from mlbatch.errors import DataError, NoRowsError, UsageError
from mlbatch.sources.table import Table, spelt_as


@dataclass(frozen=True, repr=False)
class Condition:
    """One of the terms that the outermost ANDs join, so that each table and each path can apply its own."""

    expression: pl.Expr
    columns: dict[str, str]  # As the SQL spells them, and as the table does.
    casts: dict[str, pl.DataType]  # For text that the SQL treats as numbers, dates or booleans.

    def __repr__(self) -> str:
        return f"Condition({_tree(self.expression)}, {self.columns}, {self.casts})"

    def bound(self, names: list[str]) -> "Condition | None":
        """The condition on a table with these columns, if it has all that are needed."""
        found = {name: spelling for name in self.columns if (spelling := spelt_as(name, names))}
        return replace(self, columns=found) if len(found) == len(self.columns) else None

    def typed(self, column: Callable[[str], pa.Array]) -> "Condition":
        """Settles, from a sample, which text columns (CSV cells, Hive keys) the condition takes for other types."""
        frame, tree = self._frame(column), _tree(self.expression)
        guesses = {name: kind for name in self.columns if (kind := _guess_type(frame[name])) is not None}
        choices = [
            dict(some) for size in range(len(guesses) + 1) for some in combinations(list(guesses.items())[:6], size)
        ]
        # Polars compares text with 5.5 as text, so parsing comes first wherever the condition may mean numbers.
        numeric = re.search('"(Float|Decimal|Boolean)', tree)
        cause = "it compares text with a number"
        for casts in reversed(choices) if numeric or len(guesses) > 1 else choices:
            try:
                candidate = replace(self, casts=casts)
                typed = candidate._frame(column)
                result = typed.select(self.expression)
            except pl.exceptions.PolarsError as error:
                cause = str(error).partition("\n")[0]
                continue
            if result.dtypes != [pl.Boolean]:
                raise UsageError("--where must be true or false for each row.")
            if not self.expression.meta.is_row_separable(schema=typed.schema):
                raise UsageError("--where must test each row alone, with no aggregate or window function.")
            if not (numeric and set(typed.dtypes) == {pl.String} and not re.search('"(String|Cast)', tree)):
                return candidate
        raise UsageError(f"--where does not fit the columns {dict(frame.schema)}: {cause}.")

    def mask(self, column: Callable[[str], pa.Array], rows: int, file: str) -> Array:
        try:
            passed = self._frame(column).select(self.expression.fill_null(False)).to_series()
        except pl.exceptions.PolarsError as error:
            raise DataError(f"{file}: --where fails on its rows: {str(error).partition(chr(10))[0]}") from None
        return (passed if self.columns else passed.new_from_index(0, rows)).to_numpy()

    def _frame(self, column: Callable[[str], pa.Array]) -> pl.DataFrame:
        def series(name: str) -> pl.Series:
            array = column(self.columns[name])
            values = to_polars(array.dictionary_decode() if pa.types.is_dictionary(array.type) else array)
            if name in self.casts and values.dtype == pl.String:
                return _parsed(values, self.casts[name])
            return values.fill_nan(None) if values.dtype.is_float() else values  # Polars ranks NaN above all.

        return pl.DataFrame({name: series(name) for name in self.columns})


def _parsed(texts: pl.Series, kind: pl.DataType) -> pl.Series:
    if kind == pl.Boolean:
        return texts.str.to_lowercase().replace_strict({"true": True, "false": False})
    if kind == pl.Float64:
        whole = texts.cast(pl.Int64, strict=False)  # Doubles would blur large ids.
        return whole if whole.null_count() == texts.null_count() else texts.cast(kind).fill_nan(None)
    return texts.str.to_date("%Y-%m-%d")


def _guess_type(texts: pl.Series) -> pl.DataType | None:
    for kind in (pl.Float64(), pl.Boolean(), pl.Date()) if texts.dtype == pl.String else ():
        try:
            _parsed(texts, kind)
            return kind
        except pl.exceptions.PolarsError:
            continue
    return None


def _tree(expression: pl.Expr) -> str:
    return expression.meta.serialize(format="json")


def parse_where(sql: str | None) -> list[Condition]:
    if sql is None:
        return []
    try:
        terms = _conjuncts(pl.sql_expr(sql))
    except pl.exceptions.PolarsError as error:
        raise UsageError(f"--where is not a SQL condition: {error}") from None
    return [Condition(term, {name: name for name in term.meta.root_names()}, {}) for term in terms]


def _conjuncts(expression: pl.Expr) -> list[pl.Expr]:
    tree = json.loads(_tree(expression))
    if "Alias" in tree:
        raise UsageError(
            "--where has a stray word at its end. Put text in single quotes, and join terms with AND or OR."
        )
    if isinstance(tree, dict) and tree.get("BinaryExpr", {}).get("op") == "And":
        return [term for side in expression.meta.pop() for term in _conjuncts(side)]
    return [expression]


def pruned(table: Table, conditions: list[Condition]) -> Table:
    """The table less the files whose Hive keys fail a condition."""
    for condition in conditions:
        if condition.columns and (bound := condition.bound(table.keys)):
            keys = {key: text_array([file.key(key) for file in table.files]) for key in bound.columns.values()}
            passed = bound.typed(keys.__getitem__).mask(keys.__getitem__, len(table.files), table.name)
            if not passed.any():
                raise NoRowsError(f"--where leaves no file of {table.name}.")
            if not passed.all():
                table = replace(
                    table, files=tuple(file for file, keep in zip(table.files, passed) if keep), pruned=True
                )
    return table

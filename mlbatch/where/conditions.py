"""A condition, as the rest of the package uses it. The SQL parser is imported only by a run that has one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pyarrow as pa

from mlbatch.arrays import Array, text_array, to_polars
from mlbatch.errors import DataError, NoRowsError, quoted
from mlbatch.sources.projection import spelt_as
from mlbatch.sources.table import Chunk, File
from mlbatch.sources.text_types import TextType

TABLE_NAMES = ("predictions", "labels")  # As in `labels.country`, where there are two tables.


@dataclass(frozen=True)
class Condition:
    """One of the terms that the outermost ANDs join, so that each table and each path can apply its own."""

    sql: str  # The whole option.
    term: int
    columns: dict[str, str]  # As the SQL spells them, and as the table does.
    tables: tuple[str, ...] = ()  # Those that the term names.
    has_table_names: bool = False
    has_dates_as_text: bool = False  # In the table that it is bound to, as in JSON.

    def bound(self, names: Sequence[str], table: int) -> "Condition | None":
        """The condition on a table with these columns, if it has all that are needed."""
        found = {name: spelling for name in self.columns if (spelling := spelt_as(name, names))}
        applies = len(found) == len(self.columns) and set(self.tables) <= {TABLE_NAMES[table]}
        return replace(self, columns=found) if applies else None

    def mask(
        self, column: Callable[[str], pa.Array], text_types: Mapping[str, TextType], rows: int, file: str
    ) -> Array:
        from mlbatch.where.translation import translate

        # The frame's columns go by number, since Polars takes a name like `*` for a pattern.
        frame = pl.DataFrame({str(at): _series(column(name)) for at, name in enumerate(self.columns.values())})
        untyped: dict[pl.DataType, TextType] = {pl.String(): TextType.TEXT} if self.has_dates_as_text else {}
        types = tuple(
            (name, dtype, text_types.get(spelling, untyped.get(dtype)))
            for (name, spelling), dtype in zip(self.columns.items(), frame.dtypes)
        )
        test, doubts = translate(self.sql, self.term, self.has_table_names, types)
        try:
            for doubt in doubts:
                if len(values := frame.select(doubt.values).to_series().drop_nulls()):
                    raise DataError(f"{file}: --where meets the value {quoted(values[0])}, {doubt.problem}.")
            passed = frame.select(test.fill_null(False)).to_series()
        except pl.exceptions.PolarsError as error:
            raise DataError(f"{file}: --where fails on its rows: {str(error).partition(chr(10))[0]}") from None
        return np.broadcast_to(passed.to_numpy(), rows)


def passing(conditions: Sequence[Condition], chunk: Chunk, text_types: Mapping[str, TextType]) -> Array:
    """The rows for which every condition is true."""
    passed = np.ones(chunk.rows, bool)
    if not chunk.rows:
        return passed
    for condition in conditions:
        # A folder's keys are the same in every row, so one row answers for all.
        is_on_folders = not chunk.columns.keys() & condition.columns.values()
        tested = replace(chunk, rows=1) if is_on_folders else chunk
        passed &= condition.mask(tested.column, text_types, tested.rows, chunk.partition.file.name)
    return passed


def _series(array: pa.Array) -> pl.Series:
    return to_polars(array.dictionary_decode() if pa.types.is_dictionary(array.type) else array)


def parse_where(options: Sequence[str], two_tables: bool) -> list[Condition]:
    if not options:
        return []
    from mlbatch.where.parsing import references_in, terms_of

    conditions = []
    for sql in options:
        for number, term in enumerate(terms_of(sql)):
            references = references_in(term, has_table_names=two_tables)
            conditions.append(
                Condition(
                    sql=sql,
                    term=number,
                    columns={reference.column: reference.column for reference in references},
                    tables=tuple(sorted({reference.table for reference in references if reference.table})),
                    has_table_names=two_tables,
                )
            )
    return conditions


def pruned_files(
    conditions: Sequence[Condition], table: int, name: str, files: list[File], key_types: dict[str, TextType]
) -> frozenset[str]:
    """The names of the files whose folder keys fail a condition."""
    kept = np.ones(len(files), bool)
    for condition in conditions:
        if condition.columns and (bound := condition.bound(list(key_types), table)):
            kept &= bound.mask(lambda key: text_array([file.key(key) for file in files]), key_types, len(files), name)
    if not kept.any():
        raise NoRowsError(f"--where leaves no file of {name}.")
    return frozenset(file.name for file, is_kept in zip(files, kept) if not is_kept)

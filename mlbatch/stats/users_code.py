"""Runs a user's statistic or formula, and checks what it gives, since the rest trusts its facts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import polars as pl

from mlbatch.errors import MlbatchError, UsageError, listed
from mlbatch.prepare.prepared import Prepared
from mlbatch.stats.schema import ROW, ROWS, WEIGHT, Schema

if TYPE_CHECKING:
    from mlbatch.stats.statistic import Statistic


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """The traceback stays with the error, as its cause."""
    try:
        yield
    except (MlbatchError, MemoryError):
        raise
    except Exception as error:
        raise UsageError(f"{culprit} raised {type(error).__name__}: {error}") from error


def checked_facts(statistic: "Statistic", rows: Prepared) -> Iterator[pl.DataFrame]:
    culprit = f"{type(statistic).__name__}.count"
    with blaming(culprit):
        counted: Any = statistic.count(rows)
        for facts in counted if isinstance(counted, Iterator | list) else [counted]:
            if problem := _problem_with(facts, statistic.schema, rows):
                raise UsageError(f"{culprit} {problem}.")
            yield _in_stored_types(facts, statistic.schema)
    # Even a statistic that never has a fact needs its columns.
    yield _in_stored_types(pl.DataFrame(schema=[ROW, *_columns_of_facts(statistic.schema)]), statistic.schema)


def _columns_of_facts(schema: Schema) -> list[str]:
    return [name for name in (*schema.keys, *schema.counts, *schema.fractions) if name not in (ROWS, WEIGHT)]


def _problem_with(facts: object, schema: Schema, rows: Prepared) -> str | None:
    if not isinstance(facts, pl.DataFrame):
        return f"must give a Polars frame, not {type(facts).__name__}"
    expected = set(_columns_of_facts(schema))
    if set(facts.columns) - {ROW} != expected:
        return f"gave the columns {listed(facts.columns)}, but its schema has {listed(sorted(expected))}"
    if ROW not in facts.columns and len(facts) != len(rows):
        return f"gave {len(facts):,} facts for {len(rows):,} rows. Add a column 'row' that says whose each is"
    limits = {ROW: len(rows)} | dict.fromkeys(schema.labels, rows.code_count)
    for column in facts if len(facts) else ():
        is_whole = column.dtype.is_integer() or column.dtype == pl.Boolean
        if column.has_nulls() or not (is_whole or (column.dtype.is_float() and column.is_finite().all())):
            return f"must give finite numbers in {column.name!r}"
        if not is_whole and column.name not in schema.fractions:
            return f"must give whole numbers in {column.name!r}. To sum real numbers, list it under `fractions`"
        if column.name in limits and not column.is_between(0, limits[column.name] - 1).all():
            return f"gave a {column.name!r} that is not in the batch"
    return None


def _in_stored_types(facts: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    """The same in every batch, whatever an empty list or a sum made of them."""
    types: dict[str, type[pl.DataType]] = dict.fromkeys(facts.columns, pl.Int64)
    types |= dict.fromkeys(schema.labels, pl.Int32)
    # Doubles hold whole numbers exactly up to 2^53, and past that round where integers would wrap.
    types |= {name: pl.Float64 for name in (*schema.counts, *schema.fractions) if name in types}
    return facts.select(pl.col(name).cast(kind) for name, kind in types.items())

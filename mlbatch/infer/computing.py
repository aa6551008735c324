"""Gives each table the columns that the options call for but no file holds: nested fields, and those of --derive."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import polars as pl
import pyarrow as pa

from mlbatch.arrays import is_text
from mlbatch.decode.entries import is_list
from mlbatch.errors import DataError, UsageError, quoted
from mlbatch.infer.columns import UnknownColumn
from mlbatch.infer.sample import Sampler
from mlbatch.settings import Settings
from mlbatch.sources.computed import Derived, Nested
from mlbatch.sources.expressions import Expression
from mlbatch.sources.paths import NoSuchField, follow, split_path
from mlbatch.sources.projection import Computed, Projection, spelt_as
from mlbatch.sources.table import Chunk, Partition, Table, read_chunks
from mlbatch.sources.text_types import TextType, narrowest_type
from mlbatch.where.conditions import TABLE_NAMES, Condition

_SEARCHED_ROWS = 1_000_000  # Past this, a field that no row has is taken for a typing error.
_FEW_ROWS = 64


def parse_derive(options: Sequence[str]) -> list[tuple[str, Expression]]:
    derived = []
    for option in options:
        name, equals, sql = option.partition("=")
        if not equals or not name.strip() or not sql.strip():
            raise UsageError(f"--derive {quoted(option)} is not NAME=SQL, such as 'size=length(text)'.")
        derived.append((name.strip(), Expression.parse(sql, "--derive")))
    return derived


def with_computed_columns(tables: Sequence[Table], settings: Settings, conditions: Sequence[Condition]) -> list[Table]:
    """Each goes to every table that it can be had from. Any that the tables have from an earlier plan are made anew."""
    tables = [replace(table, computed=(), computed_types={}, from_json=frozenset()) for table in tables]
    for name, expression in parse_derive(settings.derive):
        tables = _with_derived(tables, name, expression)
    for table, names in zip(range(len(tables)), _named_for_each(len(tables), settings, conditions)):
        tables[table] = _with_nested(tables[table], names)
    tables[0] = _with_siblings(tables[0], (*settings.pred, *settings.score))
    return tables


def _named_for_each(tables: int, settings: Settings, conditions: Sequence[Condition]) -> list[list[str]]:
    """The names that the options may mean in each table."""
    of_either = [*settings.id, *settings.by, settings.time, settings.weight, settings.ci_unit]
    of_either += [name for condition in conditions for name in condition.columns]
    of_predictions = [*settings.pred, *settings.score, settings.score_labels]
    of_labels = [*settings.truth, settings.relevance]
    options = [[*of_predictions, *of_labels]] if tables == 1 else [of_predictions, of_labels]
    parts = (
        [part for each in (*own, *of_either) if each for part in each.replace("=", ",").split(",")] for own in options
    )
    return [[name.strip() for name in names] for names in parts]


def _with_nested(table: Table, names: Iterable[str]) -> Table:
    """A name that leads nowhere is left for its option to refuse, since the other table may have it."""
    for name in names:
        if "." in name and spelt_as(name, table.columns) is None and (path := split_path(name, table.stored_columns)):
            table = _with_field(
                table, Nested(name=name, sources=path[:1], steps=path[1], must_exist=table.format.has_schema)
            )
    return table


def _with_field(table: Table, field: Nested) -> Table:
    if field.must_exist:
        try:
            found = follow(pa.nulls(0, table.type_of(field.sources[0])), field.steps)
        except NoSuchField:
            return table
        if found.dead_ends is None and not pa.types.is_null(found.values.type):
            return _added(table, field, found.values.type)
    # Only the rows can tell what JSON holds.
    for chunk in _chunks(replace(table, computed=(*table.computed, replace(field, must_exist=False))), field.name):
        if (values := chunk.columns[field.name]).null_count < chunk.rows:
            is_from_json = is_text(values.type) and len(chunk.columns) > 1
            table = replace(table, from_json=table.from_json | {field.name}) if is_from_json else table
            return _added(table, field, values.type)
    return table


def _chunks(table: Table, name: str) -> Iterator[Chunk]:
    searched = 0
    for file in table.files:
        for chunk in read_chunks(
            table.format, Partition(file), Projection((name,), computed=table.computed, most_rows=4096)
        ):
            yield chunk
            searched += chunk.rows
            if searched > _SEARCHED_ROWS:
                return


def _added(table: Table, column: Computed, kind: pa.DataType) -> Table:
    return replace(table, computed=(*table.computed, column), computed_types=table.computed_types | {column.name: kind})


def _with_siblings(table: Table, names: Iterable[str]) -> Table:
    """The lists beside a nested prediction, so that the checks can tell if they are its scores or its labels."""
    for name in (name for name in names if name in table.nested):
        parent = name.rpartition(".")[0]
        with_parent = _with_nested(table, [parent])
        if (spelling := spelt_as(parent, with_parent.columns)) and pa.types.is_struct(
            kind := with_parent.type_of(spelling)
        ):
            table = _with_nested(table, (f"{parent}.{field.name}" for field in kind if is_list(field.type)))
    return table


def _with_derived(tables: list[Table], name: str, expression: Expression) -> list[Table]:
    outcomes = [
        _derived_in(table, place if len(tables) > 1 else None, name, expression) for place, table in enumerate(tables)
    ]
    if not any(outcomes):
        for column in expression.columns:
            if not any(_sources_in(table, place, [column])[1] for place, table in enumerate(tables)):
                raise UnknownColumn.named(column, tables, "--derive")
        raise UsageError(f"--derive {name} uses columns of both tables, but must keep to one.")
    return [outcome or table for outcome, table in zip(outcomes, tables)]


def _sources_in(table: Table, place: int | None, columns: Sequence[str]) -> tuple[Table, tuple[str, ...] | None]:
    """With two tables, `place` is this one's, and a column may be named like `labels.x`."""
    if place is not None:
        prefix = f"{TABLE_NAMES[place]}."
        columns = [name[len(prefix) :] if name.lower().startswith(prefix) else name for name in columns]
    table = _with_nested(table, columns)
    found = tuple(spelling for name in columns if (spelling := spelt_as(name, table.columns)))
    return table, found if len(found) == len(columns) else None


def _derived_in(table: Table, place: int | None, name: str, expression: Expression) -> Table | None:
    table, sources = _sources_in(table, place, expression.columns)
    if sources is None:
        return None
    if spelt_as(name, table.keys):
        raise UsageError(f"--derive {name} has the name of a folder key. Give it another.")
    typed = [source for source, as_text in zip(sources, expression.as_text) if not as_text]
    name = spelt_as(name, table.columns) or name
    column = Derived(name=name, sources=sources, expression=expression, text_types=_text_types(table, typed))
    table = replace(_added(table, column, pa.null()), from_json=table.from_json - {name})
    try:
        kinds = Sampler(replace(table, late_rows=())).sample([name], rows=_FEW_ROWS).types(name)
    except DataError as error:
        if "--derive" not in str(error):
            raise
        raise UsageError(str(error)) from None
    kind = next((kind for kind in kinds if not pa.types.is_null(kind)), pa.null())
    return replace(table, computed_types=table.computed_types | {name: kind})


def _text_types(table: Table, columns: Sequence[str]) -> dict[str, TextType]:
    """As --where types them. A later cell that does not fit comes back in `late_texts`."""
    types = {name: table.key_types[name] for name in columns if name in table.key_types}
    if stored := [name for name in columns if name not in types and table.arrives_as_text(name)]:
        sample = Sampler(replace(table, late_rows=())).sample(stored)
        for name in stored:
            late = pl.Series([text for column, text in table.late_texts if column == name], dtype=pl.String)
            types[name] = narrowest_type(pl.concat([sample.texts(name), late]))
    return types

"""Polars SQL expressions that give one value for each row: those of --derive and --relabel."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import polars as pl

from mlbatch.errors import UsageError, quoted

_LONGEST_SQL = 100_000
_OF_TEXT = (  # The parser's names for the functions whose first argument is text.
    *(
        "Left",
        "Right",
        "Substring",
        "Lower",
        "Upper",
        "Trim",
        "Length",
        "Replace",
        "SplitPart",
        "StringToArray",
        "Split",
    ),
    *("Like", "ILike", "StartsWith", "EndsWith", "RegexpReplace", "RegexpExtract", "RegexpLike"),
)


@dataclass(frozen=True, kw_only=True)
class Expression:
    """Its columns go by number, so that their names need no quoting, and may be nested paths."""

    sql: str
    columns: tuple[str, ...]  # As the user spelt them. One that is used both as text and otherwise stands twice.
    as_text: tuple[bool, ...]

    def __repr__(self) -> str:
        return repr((self.sql, self.columns, self.as_text))

    @classmethod
    def parse(cls, sql: str, option: str) -> "Expression":
        from sqlglot import exp  # A run with no SQL need not wait for the import.

        tree = _tree_of(sql, option)
        nodes = sorted(tree.find_all(exp.Column), key=lambda node: node.parts[0].meta["start"])
        uses = [(".".join(part.name for part in node.parts), _is_used_as_text(node)) for node in nodes]
        distinct, numbered = list(dict.fromkeys(uses)), sql
        for node, use in zip(nodes[::-1], uses[::-1]):
            start, end = node.parts[0].meta["start"], node.parts[-1].meta["end"]
            numbered = f'{numbered[:start]}"{distinct.index(use)}"{numbered[end + 1 :]}'
        return cls(
            sql=numbered, columns=tuple(name for name, _ in distinct), as_text=tuple(is_text for _, is_text in distinct)
        )

    def values(self, columns: Sequence[pl.Series], rows: int) -> pl.Series:
        """It raises Polars' errors."""
        frame = pl.DataFrame(
            {str(place): column for place, column in enumerate(columns)} or {"": pl.zeros(rows, eager=True)}
        )
        # As a query, unlike as a bare expression, it knows the columns' types. The line break ends any comment.
        values = frame.lazy().sql(f"SELECT ({self.sql}\n) AS value FROM self").collect(engine="in-memory").to_series()
        return values if len(values) == rows else values.new_from_index(0, rows)

    def cause_of(self, error: Exception) -> str:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        for place, name in enumerate(self.columns):
            cause = cause.replace(f"column '{place}'", f"column {name!r}").replace(f'col("{place}")', name)
        return cause


def _is_used_as_text(column: Any) -> bool:
    """There a CSV's `401.10` must not become the number 401.1 first."""
    from sqlglot import exp

    user = column.parent
    while isinstance(user, exp.Paren | exp.Coalesce) or (
        isinstance(user, exp.Case | exp.If) and column.arg_key != "this"
    ):
        column, user = user, user.parent  # These pass their value on.
    if isinstance(user, exp.Cast):
        return bool(user.to.is_type(*exp.DataType.TEXT_TYPES))
    if isinstance(user, exp.Concat | exp.ConcatWs | exp.DPipe):
        return True
    return type(user).__name__ in _OF_TEXT and column.arg_key == "this"


def _tree_of(sql: str, option: str) -> Any:
    import sqlglot
    from sqlglot import exp

    if len(sql) > _LONGEST_SQL:
        raise UsageError(f"{option} is over {_LONGEST_SQL:,} characters long.")
    tree = None
    with suppress(Exception):  # The parser lets errors of any type through on odd text.
        (tree,) = sqlglot.parse(sql, dialect="duckdb")
    if tree is None or isinstance(tree, exp.Alias | exp.Command):
        raise UsageError(
            f"{option}: {quoted(sql)} is not one SQL expression. Put text in single quotes, and in double quotes any "
            "name with a space or a number between dots."
        )
    for node in tree.walk():
        if isinstance(node, exp.AggFunc | exp.Window | exp.Query | exp.Star | exp.Rand) or (
            isinstance(node, exp.Func) and _mixes_rows(node)
        ):
            raise UsageError(f"{option} must work on each row alone, but has {quoted(node.sql(dialect='duckdb'))}.")
    return tree


def _mixes_rows(call: Any) -> bool:
    """Polars has aggregates that the parser does not know. One that needs types to be understood is none of them."""
    with suppress(pl.exceptions.PolarsError):
        about = pl.sql_expr(call.sql(dialect="duckdb")).meta
        return not about.is_row_separable() or not (about.is_length_preserving() or about.is_scalar())
    return False

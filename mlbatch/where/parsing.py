"""SQL text, as trees."""

import logging
import re
from dataclasses import dataclass
from functools import cache

import sqlglot
from sqlglot import exp

from mlbatch.errors import UsageError
from mlbatch.where.conditions import TABLE_NAMES

Node = exp.Expr
COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE)
_LONGEST_SQL = 1 << 20
logging.getLogger("sqlglot").addHandler(logging.NullHandler())  # What it warns of, we refuse.


@dataclass(frozen=True)
class Reference:
    table: str | None
    column: str  # Perhaps the path of a nested field.


@cache
def terms_of(sql: str) -> list[Node]:
    if len(sql) > _LONGEST_SQL:
        raise UsageError("--where is over a million characters long. Put the ids in a table of labels instead.")
    try:
        tree = sqlglot.parse_one(sql, dialect="duckdb")
    except sqlglot.errors.ParseError as error:
        cause = "".join(f" near {each['highlight']!r}" for each in error.errors[:1])
        raise UsageError(
            f"--where is not a SQL condition{cause}. Put text in single quotes, and names in double."
        ) from None
    except Exception:  # The parser lets other errors through on odd text.
        raise UsageError("--where is not a SQL condition. Check its quotes and brackets.") from None
    for node in tree.walk():
        _refuse_slips(node)
    unread, terms = [tree], []
    while unread:
        node = unread.pop().unnest()
        if isinstance(node, exp.And):
            unread += [node.right, node.left]
        else:
            terms.append(node)
    return terms


def _refuse_slips(node: Node) -> None:
    if isinstance(node, exp.Alias | exp.Aliases):
        raise UsageError("--where has a stray word. Put text in single quotes, and join terms with AND or OR.")
    if isinstance(node, exp.AggFunc | exp.Window | exp.Query):
        raise UsageError("--where must test each row alone, with no aggregate, window function or query.")
    if isinstance(node, COMPARISONS) and any(isinstance(side, COMPARISONS) for side in (node.left, node.right)):
        raise UsageError("--where chains comparisons, which SQL does not. Write it like '0 < n AND n < 3'.")
    if isinstance(node, exp.Sub | exp.Div) and isinstance(node.right, exp.Literal):
        written = node.sql().replace(" ", "")
        if date := re.fullmatch(r"(\d{4})[-/](\d\d?)[-/](\d\d?)", written):
            year, month, day = date.groups()
            raise UsageError(f"--where: {written} is arithmetic. For a date, write '{year}-{month:0>2}-{day:0>2}'.")


def reference_of(column: exp.Column, has_table_names: bool) -> Reference:
    first, *rest = [part.name for part in column.parts]
    if has_table_names and rest and first.lower() in TABLE_NAMES:
        return Reference(first.lower(), ".".join(rest))
    return Reference(None, ".".join([first, *rest]))


def references_in(term: Node, has_table_names: bool) -> list[Reference]:
    return [reference_of(column, has_table_names) for column in term.find_all(exp.Column)]

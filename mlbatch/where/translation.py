"""A term's tree, as a Polars expression over columns of known types. What is not listed here is refused."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import polars as pl
from sqlglot import exp

from mlbatch.errors import UsageError, quoted
from mlbatch.sources.text_types import TextType
from mlbatch.where import functions
from mlbatch.where.functions import on_text, truth
from mlbatch.where.parsing import Node, reference_of, terms_of
from mlbatch.where.values import (
    NULL,
    Doubt,
    Kind,
    Mismatch,
    Value,
    compared,
    derived,
    is_iso_date,
    number_literal,
    unified,
    value_of,
    value_of_text,
)

ColumnType = tuple[str, pl.DataType, TextType | None]  # The last is for a CSV column or a folder key.
_UNKNOWN = "it is not among the operators and functions that the manual lists"


@lru_cache(maxsize=256)
def translate(
    sql: str, term: int, has_table_names: bool, types: tuple[ColumnType, ...]
) -> tuple[pl.Expr, tuple[Doubt, ...]]:
    columns = {
        name: value_of(pl.col(str(at)), dtype) if text_type is None else value_of_text(pl.col(str(at)), text_type)
        for at, (name, dtype, text_type) in enumerate(types)
    }
    translator = _Translator(columns, has_table_names)
    tree = terms_of(sql)[term]
    try:
        test = truth(translator.value(tree))
    except Mismatch as problem:
        raise _refusal(tree, problem) from None
    except RecursionError:
        raise UsageError("--where is nested too deeply. Write many alternatives with IN.") from None
    return test.expression, test.doubts


def _refusal(node: Node, problem: Mismatch) -> UsageError:
    return UsageError(f"--where cannot take {quoted(node.sql(dialect='duckdb'))}: {problem}.")


def _comparison(test: functions.Operator) -> Callable[[Value, Value], Value]:
    return lambda left, right: compared(test, *unified([left, right]))


def _logic(combine: Callable[..., pl.Expr]) -> Callable[..., Value]:
    def apply(*values: Value) -> Value:
        tests = [truth(value) for value in values]
        return derived(combine(*(test.expression for test in tests)), Kind.BOOLEAN, *tests)

    return apply


def _between(value: Value, low: Value, high: Value) -> Value:
    value, low, high = unified([value, low, high])
    return _logic(operator.and_)(compared(operator.ge, value, low), compared(operator.le, value, high))


def _among(*values: Value) -> Value:
    value, *choices = unified(values)
    if not choices:
        raise Mismatch("IN takes a list of values in round brackets")
    if all(choice.literal is not None for choice in values[1:]) and not any(map(is_iso_date, choices)):
        constants = pl.concat([pl.select(choice.expression).to_series() for choice in choices])
        return derived(value.expression.is_in(constants.implode()), Kind.BOOLEAN, value)
    return _logic(pl.any_horizontal)(*(compared(operator.eq, value, choice) for choice in choices))


def _is(value: Value, other: Value) -> Value:
    if other.kind is Kind.NULL:
        return derived(value.expression.is_null(), Kind.BOOLEAN, value)
    return _logic(pl.Expr.eq_missing)(value, other)


def _one_of(pick: Callable[[list[pl.Expr]], pl.Expr], choices: list[Value], *others: Value) -> Value:
    choices = unified(choices)
    expression, digits = pick([choice.expression for choice in choices]), max(choice.digits for choice in choices)
    return derived(expression, choices[0].kind, *choices, *others, scale=choices[0].scale, digits=digits)


def _if(test: Value, then: Value, otherwise: Value = NULL) -> Value:
    test = truth(test)
    return _one_of(lambda pair: pl.when(test.expression).then(pair[0]).otherwise(pair[1]), [then, otherwise], test)


_ONE, _TWO = ("this",), ("this", "expression")
# For each kind of node: its arguments, and what to do with their values.
_OPERATIONS: dict[type, tuple[tuple[str, ...], Callable[..., Value]]] = {
    exp.Paren: (_ONE, lambda value: value),
    exp.And: (_TWO, _logic(operator.and_)),
    exp.Or: (_TWO, _logic(operator.or_)),
    exp.Not: (_ONE, _logic(operator.inv)),
    exp.EQ: (_TWO, _comparison(operator.eq)),
    exp.NEQ: (_TWO, _comparison(operator.ne)),
    exp.GT: (_TWO, _comparison(operator.gt)),
    exp.GTE: (_TWO, _comparison(operator.ge)),
    exp.LT: (_TWO, _comparison(operator.lt)),
    exp.LTE: (_TWO, _comparison(operator.le)),
    exp.NullSafeEQ: (_TWO, _comparison(pl.Expr.eq_missing)),
    exp.NullSafeNEQ: (_TWO, _comparison(pl.Expr.ne_missing)),
    exp.Is: (_TWO, _is),
    exp.In: (("this", "expressions"), _among),
    exp.Between: (("this", "low", "high"), _between),
    exp.Coalesce: (("this", "expressions"), lambda *values: _one_of(pl.coalesce, list(values))),
    exp.If: (("this", "true", "false"), _if),
    exp.Add: (_TWO, partial(functions.summed, operator.add)),
    exp.Sub: (_TWO, partial(functions.summed, operator.sub)),
    exp.Mul: (_TWO, functions.product),
    exp.Div: (_TWO, functions.quotient),
    exp.Mod: (_TWO, partial(functions.truncated, operator.mod)),
    exp.IntDiv: (_TWO, partial(functions.truncated, operator.floordiv)),
    exp.Neg: (_ONE, functions.negated),
    exp.Abs: (_ONE, functions.absolute),
    exp.Floor: (_ONE, functions.floor),
    exp.Ceil: (_ONE, lambda value: functions.negated(functions.floor(functions.negated(value)))),
    exp.Round: (_ONE, functions.rounded),
    exp.Like: (_TWO, functions.like),
    exp.ILike: (_TWO, partial(functions.like, any_case=True)),
    exp.RegexpLike: (_TWO, on_text(Kind.BOOLEAN, lambda texts, pattern: texts.str.contains(pattern))),
    exp.StartsWith: (_TWO, on_text(Kind.BOOLEAN, lambda texts, start: texts.str.starts_with(start))),
    exp.EndsWith: (_TWO, on_text(Kind.BOOLEAN, lambda texts, end: texts.str.ends_with(end))),
    exp.Contains: (_TWO, functions.contains),
    exp.DPipe: (_TWO, on_text(Kind.TEXT, pl.concat_str)),
    exp.Lower: (_ONE, on_text(Kind.TEXT, functions.lower)),
    exp.Upper: (_ONE, on_text(Kind.TEXT, functions.upper)),
    exp.Trim: (_ONE, on_text(Kind.TEXT, lambda texts: texts.str.replace_all(r"^\p{Zs}+|\p{Zs}+$", ""))),
    exp.Substring: (("this", "start", "length"), functions.substring),
    exp.Left: (_TWO, functions.left_part),
    exp.Right: (_TWO, functions.right_part),
    exp.Length: (_ONE, functions.length),
    exp.ArraySize: (_ONE, functions.list_length),
    exp.ArrayContains: (_TWO, functions.list_contains),
    exp.Date: (_ONE, partial(functions.cast, kind=Kind.DATE)),
    **{
        node: (_ONE, partial(functions.date_part, node.__name__.lower()))
        for node in (exp.Year, exp.Quarter, exp.Month, exp.Week, exp.Day, exp.Hour, exp.Minute, exp.Second)
    },
}
_TYPES = {
    **dict.fromkeys(("TINYINT", "SMALLINT", "INT", "BIGINT"), Kind.EXACT),
    **dict.fromkeys(("TEXT", "VARCHAR"), Kind.TEXT),
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMPNTZ", "DATETIME"), Kind.TIMESTAMP),
    "TIMESTAMPTZ": Kind.ZONED,
    "DATE": Kind.DATE,
    "FLOAT": Kind.FLOAT,
    "DOUBLE": Kind.DOUBLE,
    "BOOLEAN": Kind.BOOLEAN,
    "UUID": Kind.BYTES,
}


@dataclass(frozen=True)
class _Translator:
    columns: dict[str, Value]
    has_table_names: bool

    def value(self, node: Node) -> Value:
        try:
            value = self._operation(node) if type(node) in _OPERATIONS else self._special(node)
            return _logic(operator.inv)(value) if node.args.get("negate") else value
        except Mismatch as problem:
            raise _refusal(node, problem) from None

    def _operation(self, node: Node) -> Value:
        names, apply = _OPERATIONS[type(node)]
        # Flags are the parser's notes on the dialect. Any other argument would change the meaning.
        extras = [each for name, each in node.args.items() if name not in names and not isinstance(each, bool)]
        if any(extras) or node.args.get("symmetric"):
            raise Mismatch("it has more arguments than the manual lists")
        arguments: list[Any] = []
        for each in map(node.args.get, names):
            arguments += each if isinstance(each, list) else [each]
        values = [self.value(argument) for argument in arguments if argument is not None]
        try:
            return apply(*values)
        except TypeError:
            raise Mismatch("it lacks an argument") from None

    def _special(self, node: Node) -> Value:
        match node:
            case exp.Column():
                return self._column(node)
            case exp.Literal() if node.is_string:
                return Value(pl.lit(node.name, pl.String), Kind.TEXT, literal=node.name)
            case exp.Literal():
                return number_literal(node.name)
            case exp.Boolean():
                return Value(pl.lit(node.this), Kind.BOOLEAN)
            case exp.Null():
                return NULL
            case exp.Case():
                return self._case(node)
            case exp.Interval() if isinstance(node.this, exp.Literal):
                return functions.interval(node.this.name, node.text("unit"))
            case exp.Extract():
                return functions.date_part(node.this.name.lower(), self.value(node.expression))
            case exp.Cast() if isinstance(node.to.this, exp.DType) and node.to.this.name in _TYPES:
                cast = functions.try_cast if isinstance(node, exp.TryCast) else functions.cast
                return cast(self.value(node.this), _TYPES[node.to.this.name])
        raise Mismatch(_UNKNOWN)

    def _column(self, node: exp.Column) -> Value:
        return self.columns[reference_of(node, self.has_table_names).column]

    def _case(self, node: exp.Case) -> Value:
        result = self.value(node.args["default"]) if node.args.get("default") else NULL
        for branch in reversed(node.args["ifs"]):
            test = self.value(branch.this)
            if node.this is not None:
                test = _comparison(operator.eq)(self.value(node.this), test)
            result = _if(test, self.value(branch.args["true"]), result)
        return result

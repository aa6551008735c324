"""The settings of a run. Each is declared once, and serves as flag, variable, config key and keyword."""

import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any

from mlbatch.errors import UsageError, suggestion

INPUT_FORMATS = (
    *("parquet", "arrow", "csv", "tsv", "jsonl", "json", "xlsx", "npy", "npz", "matrix"),
    *("libsvm", "arff", "fasttext", "trec", "delta", "iceberg"),
)
OUTPUT_FORMATS = ("table", "json", "markdown", "csv", "html", "prometheus")
ONLY_FOR_TRENDS = ("time", "every", "window", "alert", "min_change", "false_alarms")
NOT_FOR_TUNING = (
    *("pred", "ranked", "thresholds", "top_k", "propensities", "train_rows", "propensity_a", "propensity_b"),
    *("metric", "by", "per_label", "confusions", "ci", "ci_level", "ci_unit", "gate", "baseline", "output"),
    *("name", *ONLY_FOR_TRENDS),
)
NOT_FOR_TRENDS = ("per_label", "confusions", "gate", "baseline")
MOST_LABELS = 50_000_000
_LEAST_MEMORY = 512 * 10**6


class Policy(StrEnum):
    """What becomes of a row that lacks its labels or its prediction."""

    ERROR = "error"
    EMPTY = "empty"
    SKIP = "skip"


class Duplicates(StrEnum):
    """What becomes of the rows of a repeated id."""

    ERROR = "error"
    FIRST = "first"
    LAST = "last"


class Outside(StrEnum):
    """What becomes of a predicted label that is not declared."""

    ERROR = "error"
    WRONG = "wrong"
    DROP = "drop"


class Unparsable(StrEnum):
    """What becomes of a prediction whose text cannot be read."""

    ERROR = "error"
    EMPTY = "empty"


class ZeroRule(StrEnum):
    """What 0/0 is worth."""

    ZERO = "0"
    ONE = "1"
    SKIP = "skip"  # The row or label is left out of the mean.


class Quote(StrEnum):
    """How a CSV or TSV file writes a quote inside a quoted cell."""

    DOUBLE = "double"
    BACKSLASH = "backslash"
    NONE = "none"  # No cell is quoted.


class LayoutOption(StrEnum):
    """What --truth-layout and --pred-layout can say about a column."""

    SET = "set"
    MULTIHOT = "multihot"
    LONG = "long"  # One label on each row, and the rows of an id are gathered.


class Check(StrEnum):
    """The checks on the merged statistics, which --accept can overrule."""

    DISJOINT = "disjoint"
    LOOKALIKE = "lookalike"
    SYNTAX = "syntax"
    VECTOR = "vector"
    UNUSED = "unused"
    SINGLE_LABEL = "single-label"


class Every(StrEnum):
    """How long a trend's periods are."""

    HOUR = "hour"
    DAY = "day"
    WEEK = "week"
    MONTH = "month"


Parser = Callable[[Any], Any]


def text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike | int) or isinstance(value, bool):
        raise ValueError("expected text")
    if value == "":
        raise ValueError("it is empty")
    str(value).encode()  # Refuses the bytes of another encoding, which Python keeps as surrogates.
    return str(value)


def texts(value: Any) -> tuple[str, ...]:
    many = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(map(text, value)) if many else (text(value),)


def label_names(value: Any) -> tuple[str, ...]:
    return tuple(unicodedata.normalize("NFC", name) for name in texts(value))


def words(value: Any) -> tuple[str, ...]:
    return tuple(word.strip() for item in texts(value) for word in item.split(",") if word.strip())


def metric_choices(value: Any) -> tuple[Any, ...]:
    """Names, which may share one text between commas, and users' own objects."""
    many = isinstance(value, Iterable) and not isinstance(value, str)
    choices: list[Any] = []
    for item in value if many else [value]:
        choices += words(item) if isinstance(item, str | int) else [item]
    return tuple(choices)


def switch(value: Any) -> bool:
    spelling = str(value).lower()
    if spelling not in ("true", "1", "yes", "false", "0", "no"):
        raise ValueError("expected true or false")
    return spelling in ("true", "1", "yes")


def number(low: float = -math.inf, high: float = math.inf) -> Parser:
    def parse(value: Any) -> float:
        if isinstance(value, bool) or not low < float(value) < high:
            bounds = f"above {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
            raise ValueError("expected a number" if low == -math.inf else f"expected a number {bounds}")
        return float(value)

    return parse


def at_least_zero(value: Any) -> float:
    if (size := float(number()(value))) < 0:
        raise ValueError("expected 0 or more")
    return size


def whole(low: int, high: int) -> Parser:
    def parse(value: Any) -> int:
        if not re.fullmatch(r"\d{1,19}", str(value)) or not low <= int(value) <= high:
            raise ValueError(f"expected a whole number from {low:,} to {high:,}")
        return int(value)

    return parse


def choice(options: tuple[str, ...]) -> Parser:
    def parse(value: Any) -> str:
        spelling = str(value).lower().removesuffix(".0")
        if spelling not in options:
            raise ValueError(f"expected one of {', '.join(options)}")
        return spelling

    return parse


def member(kind: type[StrEnum]) -> Parser:
    return lambda value: kind(choice(tuple(kind))(value))


def checks(value: Any) -> tuple[Check, ...]:
    return tuple(member(Check)(word.replace("_", "-")) for word in words(value))


def memory_size(value: Any) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", str(value).lower())
    if not match:
        raise ValueError("expected a size such as 1GB or 800MiB")
    size = int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))
    if size < _LEAST_MEMORY:
        raise ValueError("the least is 512MB, since the libraries alone take about half of that")
    return size


def path_or_object(value: Any) -> Any:
    return text(value) if isinstance(value, str | os.PathLike) else value


def option(parse: Parser, metavar: str, help: str, default: Any = None, short: str = "") -> Any:
    return field(default=default, metadata={"parse": parse, "metavar": metavar, "help": help, "short": short})


def one_of(options: tuple[str, ...], help: str, default: str | None = None) -> Any:
    return option(choice(options), "|".join(options) if len(options) < 4 else "NAME", help, default)


def member_of(kind: type[StrEnum], help: str, default: StrEnum | None = None) -> Any:
    return option(member(kind), "|".join(kind), help, default)


def flag(help: str) -> Any:
    return option(switch, "", help, False)


@dataclass(frozen=True)
class Settings:
    truth: tuple[str, ...] = option(texts, "COL", "True labels: a column, a list, or 'true_*'.", ())
    pred: tuple[str, ...] = option(texts, "COL", "Predicted labels; 'none' to use none.", ())
    score: tuple[str, ...] = option(texts, "COL", "Scores; 'none' to use none.", ())
    score_labels: str | None = option(text, "COL", "The labels that the scores belong to.")
    ranked: bool = flag("The order of the predicted lists is a ranking.")
    truth_layout: LayoutOption | None = member_of(LayoutOption, "Where the data leaves it open.")
    pred_layout: LayoutOption | None = member_of(LayoutOption, "Where the data leaves it open.")
    separator: str | None = option(text, "S", "Between labels in a text cell; 'none' for one label.")
    truth_separator: str | None = option(text, "S", "The true labels' own separator.")
    unparsable: Unparsable = member_of(Unparsable, "A prediction whose text cannot be read.", Unparsable.ERROR)
    relevance: str | None = option(text, "COL", "In a long truth table, only rows above 0 are true.")
    weight: str | None = option(text, "COL", "Row weights.")

    input_format: str | None = one_of(INPUT_FORMATS, f"{', '.join(INPUT_FORMATS)}. Default: by ending.")
    truth_format: str | None = one_of(INPUT_FORMATS, "The labels' format, where it differs.")
    pred_columns: tuple[str, ...] = option(words, "A,B", "Column names for a file with no header.", ())
    truth_columns: tuple[str, ...] = option(words, "A,B", "The same for the labels' file.", ())
    encoding: str = option(text, "NAME", "Text encoding of CSV and TSV files.", "utf-8")
    quote: Quote | None = member_of(Quote, "How a CSV or TSV file quotes its cells.")
    ragged: bool = flag("A CSV's or TSV's last column takes the rest of the line, as labels.")
    derive: tuple[str, ...] = option(texts, "NAME=SQL", "A new column, from one table's others. Repeatable.", ())
    where: tuple[str, ...] = option(texts, "SQL", "Keep the rows that match. Repeatable.", ())
    accept: tuple[Check, ...] = option(checks, "CHECK", f"Overrule one of: {', '.join(Check)}. Repeatable.", ())

    vocabulary: Any = option(path_or_object, "FILE", "The declared labels, one a line, in order.")
    num_labels: int | None = option(whole(1, MOST_LABELS), "N", "Declare the ids 0 to N-1.")
    ignore_label: tuple[str, ...] = option(label_names, "L", "Drop this label from both sides.", ())
    relabel: str | None = option(text, "SQL", "Respell each label on both sides, as in 'lower(label)'.")
    label_map: Any = option(path_or_object, "FILE", "A table of from,to. An empty 'to' drops the label.")
    outside_vocabulary: Outside = member_of(Outside, "A predicted label that is not declared.", Outside.ERROR)
    nulls: Policy = member_of(Policy, "A null in place of a row's labels.", Policy.ERROR)

    id: tuple[str, ...] = option(words, "COL", "A row's key; A=B where the tables name it apart; 'none' for none.", ())
    by_position: bool = flag("Pair two tables row by row.")
    missing_pred: Policy = member_of(Policy, "An id that only the labels have.", Policy.ERROR)
    missing_truth: Policy = member_of(Policy, "An id that only the predictions have.", Policy.ERROR)
    duplicates: Duplicates = member_of(Duplicates, "A repeated id.", Duplicates.ERROR)

    threshold: float | None = option(number(), "X", "Predict scores >= X. Default: 0.5.")
    thresholds: Any = option(path_or_object, "FILE", "JSON object of label to threshold.")
    top_k: int | None = option(whole(1, 100_000), "K", "Predict each row's K best labels.")
    strict_threshold: bool = flag("Use > in place of >=.")
    logits: bool = flag("Scores are logits; thresholds are probabilities.")
    raw_scores: bool = flag("Scores and thresholds have their own scale.")
    propensities: Any = option(path_or_object, "FILE", "Training counts (label, count) for psp@k.")
    train_rows: int | None = option(whole(3, 2**62), "N", "Rows in the training set.")
    propensity_a: float = option(number(0), "A", "The propensity model's A.", 0.55)
    propensity_b: float = option(number(0), "B", "The propensity model's B.", 1.5)

    metric: tuple[Any, ...] = option(
        metric_choices, "NAME", "A metric, 'chou', 'all', or your own as package.module:name. Repeatable.", (), "-m"
    )
    zero_division: ZeroRule = member_of(ZeroRule, "The value of 0/0.", ZeroRule.ZERO)
    both_empty: ZeroRule | None = member_of(ZeroRule, "0/0 with nothing true and nothing predicted.")
    by: tuple[str, ...] = option(texts, "COL[,COL]", "Slice by a column or a cross. Repeatable.", ())
    per_label: bool = flag("Give the per-label table and the long tail too.")
    confusions: int | None = option(whole(1, 100_000), "N", "The N commonest missed/wrong pairs.")
    ci: bool = flag("Confidence intervals.")
    ci_level: float = option(number(0, 1), "P", "Their level.", 0.95)
    ci_unit: str | None = option(text, "COL", "Rows with the same value depend on each other.")

    time: str | None = option(text, "COL", "When each row was predicted; or several, as in year,month,day.")
    every: Every | None = member_of(Every, "The length of a period. Default: day.")
    window: int = option(whole(1, 1000), "N", "Give each period the metrics of the last N together.", 1)
    alert: tuple[str, ...] = option(words, "METRIC", "Exit 3 if this stands worse than before. Repeatable.", ())
    min_change: float = option(at_least_zero, "X", "The least change that counts.", 0.01)
    false_alarms: float = option(number(1e-12, 1), "P", "The chance of an alert on healthy data.", 0.01)

    gate: tuple[str, ...] = option(texts, "EXPR", "Exit 3 unless, say, 'f1_macro>=0.8'. Repeatable.", ())
    baseline: Any = option(path_or_object, "RUN", "The saved run that delta(...) compares with.")
    name: str | None = option(text, "NAME", "Names the job in every output.")
    output: str | None = option(text, "FOLDER", "Save the run.", None, "-o")
    cache: str | None = option(text, "FOLDER", "Keep each file's statistics for reruns.")
    cache_days: float = option(number(0), "N", "Drop the cache's entries that go unused this long.", 30)
    workers: int | None = option(whole(1, 4096), "N", "Threads. Default: the usable cores.")
    memory_limit: int | None = option(memory_size, "SIZE", "Budget for a process's buffers and spills.")
    scratch: str | None = option(text, "FOLDER", "Where spills go. Default: the temporary folder.")
    scheduler: Any = option(path_or_object, "ADDRESS", "A Dask scheduler's address or file.")
    scheduler_timeout: float = option(number(0), "SECONDS", "Wait for a scheduler or workers.", 30.0)

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> "Settings":
        parsers = {item.name: item.metadata["parse"] for item in fields(cls)}
        values = {}
        for name, value in options.items():
            if name not in parsers:
                raise UsageError(f"Unknown option {name!r}.{suggestion(name, parsers)}")
            if value is not None:
                values[name] = parsed(name, parsers[name], value)
        return cls(**values)

    def __post_init__(self) -> None:
        for first, second in (("logits", "raw_scores"), ("id", "by_position"), ("vocabulary", "num_labels")):
            if self._given(first) and self._given(second):
                raise UsageError(f"{flag_name(first)} and {flag_name(second)} exclude each other.")
        if self._given("propensities") and not self._given("train_rows"):
            raise UsageError("--propensities needs --train-rows.")
        if self._given("ci_unit") and not self.has_buckets:
            raise UsageError("--ci-unit needs --ci.")

    def _given(self, name: str) -> bool:
        value = getattr(self, name)
        return value is not None and value is not False and not (isinstance(value, tuple) and value in ((), ("none",)))

    @property
    def has_buckets(self) -> bool:
        """A trend needs some intervals to tell a change from chance."""
        return self.ci or self.time is not None

    @property
    def sets_threshold(self) -> bool:
        return self.threshold is not None or self.thresholds is not None


def parsed(name: str, parse: Parser, value: Any) -> Any:
    try:
        return parse(value)
    except (TypeError, ValueError) as error:
        raise UsageError(f"Bad value {value!r} for {flag_name(name)}: {error}.") from None


def flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")

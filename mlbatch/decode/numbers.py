"""Any column as numbers: integers, floats, booleans, decimals, or text as people write it."""

import numpy as np
import polars as pl
import pyarrow as pa

from mlbatch.arrays import Array, is_text, null_mask, plain, to_numpy, to_polars
from mlbatch.decode.faults import BadCell, first_true
from mlbatch.errors import quoted

_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
# These are never read as values, since each has other meanings. They only raise suspicion.
OTHER_NO = ("n", "f", "absent", "negative", "neg", "rejected", "falsch", "faux", "falso", "nein", "non")
OTHER_YES = ("y", "t", "present", "positive", "pos", "wahr", "vrai", "verdadero", "vero", "ja", "oui")
NOTHING = (
    r"^(?:NA|na|n/a|N/A|\\+N|-+|[.?–—]|NaT|#N/A|#NV|#[A-Z/0]+[!?]|(?i:nan|none|null|nil|undefined|no[ _]labels?)"
    r"|(?i:[<(]\s*(?:na|null|none|nil|empty|blank)\s*[>)]))$"
)
_GROUPED = r"^[-+]?[1-9]\d{0,2},\d{3}$"


def as_numbers(array: pa.Array) -> Array:
    """Refuses nulls, and text that is no number."""
    array = plain(array)
    if (nulls := null_mask(array)) is not None:
        raise BadCell(first_true(nulls), "found a null where a number must be")
    kind = array.type
    if pa.types.is_null(kind):
        return np.empty(0, np.int32)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return to_numpy(array)
    if pa.types.is_decimal(kind):
        array = array.cast(pa.string())  # By way of text, a decimal 0.7 becomes the same double as a typed 0.7.
    elif not is_text(kind):
        raise BadCell(0, f"found {kind} values where numbers must be")
    return _from_text(array)


def _from_text(array: pa.Array) -> Array:
    if array.type == pa.string() and len(array):
        ends = np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, 4 * array.offset)
        if ends[-1] - ends[0] == len(array):  # As in tables of 0 and 1, where parsing would take most of the time.
            # Any byte but a digit ends above 9, since the subtraction wraps round.
            digits = np.frombuffer(array.buffers()[2], np.uint8, len(array), ends[0]) - np.uint8(ord("0"))
            if digits.max() <= 9 and (ends[1:] != ends[:-1]).all():
                return digits
    try:
        return to_numpy(array.cast(pa.float64()))
    except pa.ArrowException:
        texts = to_polars(array.cast(pa.large_string())).str.strip_chars()
    numbers = parsed_loosely(texts)
    if numbers.has_nulls():
        entry = first_true(numbers.is_null().to_numpy())
        raise BadCell(entry, f"found {quoted(texts[entry])} where a number must be")
    commas = texts.str.contains(",", literal=True)
    if commas.any() and (
        texts.filter(commas).str.contains(_GROUPED).all() or texts.str.contains(".", literal=True).any()
    ):
        entry = first_true(commas.to_numpy())
        raise BadCell(
            entry, f"the comma in {quoted(texts[entry])} may mark decimals or thousands. Write a decimal point"
        )
    return numbers.to_numpy()


def parsed_loosely(texts: pl.Series) -> pl.Series:
    """Null where the text is no number."""
    cleaned = texts.str.strip_chars().str.to_lowercase().replace(_WORDS)
    return cleaned.str.replace_many([",", "−"], [".", "-"]).cast(pl.Float64, strict=False)


def are_prose(texts: pl.Series) -> pl.Series:
    """The texts that are no number, and no word for yes, no or nothing either."""
    trimmed = texts.str.strip_chars()
    is_word = trimmed.str.to_lowercase().is_in([*OTHER_NO, *OTHER_YES]) | trimmed.str.contains(NOTHING)
    return parsed_loosely(texts).is_null() & ~is_word


def as_whole_numbers(array: pa.Array, what: str, hint: str = "") -> Array:
    """Integers of any width; Spark writes them as doubles, and Snowflake as decimals."""
    array = plain(array)
    if pa.types.is_decimal(array.type) and array.type.scale == 0 and not array.null_count:
        return to_numpy(array.cast(pa.int64()))
    numbers = as_numbers(array)
    if numbers.dtype.kind != "f":
        return numbers.view(np.uint8) if numbers.dtype == bool else numbers
    with np.errstate(invalid="ignore"):
        whole = numbers.astype(np.int64)
    largest_exact = 2 ** (np.finfo(numbers.dtype).nmant + 1)  # Past it, two ids may have been rounded to one.
    odd = (whole != numbers) | (np.abs(whole) > largest_exact)
    if odd.any():
        entry = first_true(odd)
        raise BadCell(entry, f"found {numbers[entry]}, but {what} must be exact whole numbers{hint}")
    return whole


def as_scores(array: pa.Array, kind: str) -> Array:
    """Floats of the run's one type. Half floats widen exactly."""
    numbers = as_numbers(array)
    if len(numbers) and numbers.dtype.kind == "f" and numbers.dtype != kind:
        raise BadCell(
            0, f"found {numbers.dtype} scores where other files have {kind}, so ties would differ. Use one type"
        )
    scores = numbers.astype(np.float64 if np.dtype(kind) == np.float64 else np.float32, copy=False)
    if len(scores) and np.isnan(scores.min()):
        raise BadCell(first_true(np.isnan(scores)), "found a NaN score, which has no rank")
    return scores


def as_weights(array: pa.Array) -> Array:
    weights = as_numbers(array).astype(np.float64, copy=False)
    if len(weights) and not 0 <= weights.min() <= weights.max() <= 1e30:
        row = first_true(~((weights >= 0) & (weights <= 1e30)))
        raise BadCell(row, f"found the weight {weights[row]}; weights must lie between 0 and 1e30")
    return weights

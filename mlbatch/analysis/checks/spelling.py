"""`disjoint` and `lookalike`: one label under two spellings."""

import re
from collections.abc import Iterator

import polars as pl

from mlbatch.analysis.checks.check_input import CheckInput
from mlbatch.analysis.lookalikes import folded, lookalikes
from mlbatch.decode.reading import Role
from mlbatch.errors import listed

_MANY_LABELS = 10
_FEW_ROWS = 64  # A batch in a training loop may well miss every label of a large space.
_MARKED_PREFIX = re.compile(r"__|[:/#=]")


def disjoint_sides(data: CheckInput) -> Iterator[str]:
    if data.codebook.vocabulary is not None:
        return
    true, predicted = data.true_labels, data.model_labels
    if true.is_empty() or predicted.is_empty() or true.is_in(predicted.implode()).any():
        return
    true, predicted = true.cast(pl.String).sort(), predicted.cast(pl.String).sort()
    advice = "Spell the labels the same way on both sides"
    if _are_numbers_beside_names(true, predicted) or _are_numbers_beside_names(predicted, true):
        advice = "If the numbers are ids, give the names in order with --vocabulary; if they are scores, use --score"
    elif _are_numbered(true, predicted) or _are_numbered(predicted, true):
        advice = "Write the names in place of the numbered labels"
    elif not (_differ_only_in_spelling(true, predicted) or _wrap(true, predicted) or _are_many(data, true, predicted)):
        return
    yield f"The truth has {listed(true, 3)}, and the predictions {listed(predicted, 3)}: they share no label. {advice}."


def _are_numbers_beside_names(numbers: pl.Series, names: pl.Series) -> bool:
    if numbers.cast(pl.Float64, strict=False).has_nulls():
        return False
    values = names.cast(pl.Float64, strict=False)
    are_ids_beside_fractions = (
        len(names) >= 5 and not numbers.str.contains(r"\.").any() and names.str.contains(r"\.").all()
    )
    return values.null_count() == len(names) or are_ids_beside_fractions


def _are_numbered(numbered: pl.Series, names: pl.Series) -> bool:
    """Such as LABEL_0, from a model that was never told the names."""
    return bool(numbered.str.contains(r"(?i)^(?:label|class)[_ -]?\d+$").all() and not names.str.contains(r"\d$").any())


def _wrap(true: pl.Series, predicted: pl.Series) -> bool:
    """Whether most of one side's labels stand inside labels of the other, as cat does in b'cat' and 3_cat."""
    for inner, outer in ((true, predicted), (predicted, true)):
        stems = folded(inner.filter(inner.str.len_chars() >= 3).head(1000))
        found = folded(outer.head(1000)).str.extract_many(stems.to_list() or ["\0"], overlapping=True)
        holders = found.filter(found.list.len() > 0)
        matched = min(holders.explode().n_unique(), len(holders))
        if matched >= 2 and 2 * matched > min(len(inner), len(outer)):
            return True
    return False


def _differ_only_in_spelling(true: pl.Series, predicted: pl.Series) -> bool:
    """By case, leading zeros, or a prefix or a suffix that all of one side's labels have."""
    for ours, our_affix in _stems(true):
        for theirs, their_affix in _stems(predicted):
            shared = _loosely(ours).is_in(_loosely(theirs).implode()).sum()
            affixes = our_affix + their_affix
            # One match by a plain prefix may be chance: toxic, and not_toxic.
            matches_needed = 1 if not affixes or _MARKED_PREFIX.search(affixes) else 2
            if shared >= matches_needed:
                return True
    return False


def _stems(labels: pl.Series) -> Iterator[tuple[pl.Series, str]]:
    """The labels whole, and without what they all start or end with, up to a mark or a digit."""
    yield labels, ""
    first, last = labels[0], labels[-1]  # They are sorted, so what these two start with, all do.
    for prefix in {first[: mark.end()] for mark in re.finditer(r"[\W_]+|\D(?=\d)", first)}:
        if prefix != first and last.startswith(prefix):
            yield labels.str.strip_prefix(prefix), prefix
    if (suffix := re.search(r"[\W_]+[^\W_]*$", first)) and labels.str.ends_with(suffix[0]).all():
        yield labels.str.strip_suffix(suffix[0]), suffix[0]


def _loosely(labels: pl.Series) -> pl.Series:
    """Also without leading zeros, a plus sign, and the choice among space, hyphen and underscore."""
    text = pl.lit(folded(labels)).str.strip_prefix("__label__")
    whole = text.cast(pl.Float64, strict=False).cast(pl.Int64, strict=False).cast(pl.String)
    text = pl.coalesce(pl.when(text.str.contains(r"^\d(?:\.\d+)?e\+\d\d$")).then(whole), text)  # R's 1e+05.
    return pl.select(text.str.replace(r"^\+?0*(\d+)(?:\.0)?$", "$1").str.replace_all(r"[\s_-]+", " ")).to_series()


def _are_many(data: CheckInput, true: pl.Series, predicted: pl.Series) -> bool:
    uses = sum(size * rows for size, rows in data.sizes(Role.TRUTH).items())
    has_enough_rows = data.rows > _FEW_ROWS or uses >= 2 * len(true)
    return min(len(true), len(predicted)) >= _MANY_LABELS and has_enough_rows


def lookalike_labels(data: CheckInput) -> Iterator[str]:
    if not data.has_free_names:
        return
    true, predicted = data.true_labels, data.model_labels
    only_true = true.filter(~true.is_in(predicted.implode()))
    only_predicted = predicted.filter(~predicted.is_in(true.implode()))
    if len(only_true) == len(true) and any(disjoint_sides(data)):
        return  # One cause needs one --accept.
    one_sided = pl.concat([only_true, only_predicted])
    if one_sided.is_empty():
        return
    groups = lookalikes(pl.concat([true, only_predicted]), among=one_sided)
    if alike := groups or _loosely_alike(only_true, only_predicted):
        yield (
            f"These labels look alike, but would count as different ones: {'; '.join(map(listed, alike[:3]))}. "
            "Spell each the same way everywhere, or declare them all with --vocabulary."
        )


def _loosely_alike(only_true: pl.Series, only_predicted: pl.Series) -> list[list[str]]:
    """Looser likenesses count only where each side has its own spelling."""
    if only_true.is_empty() or only_predicted.is_empty():
        return []
    labels = pl.concat([only_true, only_predicted])
    keyed = pl.DataFrame({"label": labels, "key": _loosely(labels)})
    if not keyed["key"].is_duplicated().any():
        return []
    pairs = keyed[: len(only_true)].join(keyed[len(only_true) :], "key").select("label", "label_right")
    return [list(pair) for pair in pairs.sort(pairs.columns).head(3).rows()]

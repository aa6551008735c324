"""Set operations on each row of canonical lists."""

import numpy as np

from mlbatch.arrays import Array, offsets_of
from mlbatch.batch import Lists
from mlbatch.kernels import ranks, sets


def distinct(lists: Lists, stamps: Array) -> Lists:
    """Without repeats; a repeated label keeps its best score. `stamps` comes in zeroed, and leaves marked."""
    if lists.codes is None:
        return lists
    first = np.empty(len(lists.codes), bool)
    sets.mark_firsts(lists.offsets, lists.codes, stamps, first)
    if first.all():
        return lists
    if lists.scores is None:
        return lists.keep(first)
    rows = lists.spread(np.arange(len(lists)))
    affected = np.flatnonzero(np.isin(rows, rows[~first], kind="table"))
    order = np.arange(len(rows))
    order[affected] = affected[np.lexsort((-lists.scores[affected], rows[affected]))]
    ordered = Lists(lists.offsets, lists.codes[order], lists.scores[order])
    sets.mark_firsts(ordered.offsets, ordered.entry_codes, np.zeros_like(stamps), first)
    return ordered.keep(first)


def members(lists: Lists, others: Lists, labels: int) -> Array:
    """For each entry, whether the same row of `others` has its label."""
    if lists.codes is None:
        member = np.zeros(lists.offsets[-1], bool)
        member[dense_entries(lists, others).entry_codes] = True
        return member
    member = np.empty(len(lists.codes), bool)
    sets.mark_members(
        lists.offsets, lists.codes, others.offsets, others.entry_codes, np.zeros(labels, np.int32), member
    )
    return member


def dense_entries(dense: Lists, others: Lists) -> Lists:
    """Where in the dense scores each of the others' labels stands."""
    entries = Lists(others.offsets, others.spread(dense.offsets[:-1]) + others.entry_codes)
    filled = dense.lengths > 0
    return entries if filled.all() else entries.keep(others.spread(filled))


def true_scores(scores: Lists, truth: Lists, labels: int) -> Lists:
    if scores.codes is None:
        entries = dense_entries(scores, truth)
        return Lists(entries.offsets, None, scores.entry_scores[entries.entry_codes])
    return scores.keep(members(scores, truth, labels))


def best(scores: Lists, count: int, label_order: Array) -> Lists:
    """Each row's `count` best entries, best first."""
    offsets = offsets_of(np.minimum(scores.lengths, count))
    entries = np.empty(offsets[-1], np.int64)
    codes = np.empty(0, np.int32) if scores.codes is None else scores.codes
    ranks.best_entries(scores.offsets, codes, scores.entry_scores, label_order, offsets, entries)
    kept = codes[entries] if scores.codes is not None else entries - np.repeat(scores.offsets[:-1], np.diff(offsets))
    return Lists(offsets, kept.astype(np.int32, copy=False), scores.entry_scores[entries])


def sum_to_one(scores: Lists) -> bool:
    """Whether the scores of every row that has any do, as far as chances that were rounded for a dump can."""
    starts = scores.offsets[:-1][scores.lengths > 0]
    with np.errstate(invalid="ignore"):
        return bool((np.abs(np.add.reduceat(scores.entry_scores, starts, dtype=np.float64) - 1) <= 0.02).all())

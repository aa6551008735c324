"""Set operations on each row of canonical lists."""

import numpy as np

from mlbatch.arrays import Array, offsets_of
from mlbatch.batch import Lists
from mlbatch.kernels import ranks, sets


def distinct(lists: Lists, code_count: int) -> Lists:
    """Without repeats; a repeated label keeps its best score."""
    if lists.codes is None:
        return lists
    is_first = _firsts(lists, code_count)
    if is_first.all():
        return lists
    if lists.scores is None:
        return lists.keep(is_first)
    # With the best scores in front, a label's first entry is the one to keep. Only rows with a repeat are sorted.
    rows = lists.entry_rows
    affected = np.flatnonzero(np.isin(rows, rows[~is_first], kind="table"))
    order = np.arange(len(rows))
    order[affected] = affected[np.lexsort((-lists.scores[affected], rows[affected]))]
    ordered = Lists(lists.offsets, lists.codes[order], lists.scores[order])
    return ordered.keep(_firsts(ordered, code_count))


def _firsts(lists: Lists, code_count: int) -> Array:
    is_first = np.empty(lists.offsets[-1], bool)
    sets.mark_firsts(lists.offsets, lists.entry_codes, np.zeros(code_count, np.int32), is_first)
    return is_first


def members(lists: Lists, others: Lists, code_count: int) -> Array:
    """For each entry, whether the same row of `others` has its label."""
    if lists.codes is None:
        member = np.zeros(lists.offsets[-1], bool)
        member[_dense_entries(lists, others).entry_codes] = True
        return member
    member = np.empty(len(lists.codes), bool)
    sets.mark_members(
        lists.offsets, lists.codes, others.offsets, others.entry_codes, np.zeros(code_count, np.int32), member
    )
    return member


def _dense_entries(dense: Lists, others: Lists) -> Lists:
    """Where in the dense scores each of the others' labels stands."""
    entries = Lists(others.offsets, others.spread(dense.offsets[:-1]) + others.entry_codes)
    is_filled = dense.lengths > 0
    return entries if is_filled.all() else entries.keep(others.spread(is_filled))


def true_scores(scores: Lists, truth: Lists, code_count: int) -> Lists:
    """The scores of each row's true labels."""
    if scores.codes is None:
        entries = _dense_entries(scores, truth)
        return Lists(entries.offsets, None, scores.entry_scores[entries.entry_codes])
    return scores.keep(members(scores, truth, code_count))


def best(scores: Lists, count: int, label_order: Array) -> Lists:
    """Each row's `count` best entries, best first."""
    offsets = offsets_of(np.minimum(scores.lengths, count))
    entries = np.empty(offsets[-1], np.int64)
    listed = np.empty(0, np.int32) if scores.codes is None else scores.codes
    ranks.best_entries(scores.offsets, listed, scores.entry_scores, label_order, offsets, entries)
    if scores.codes is None:  # A dense entry's code is its place in its row.
        codes = (entries - np.repeat(scores.offsets[:-1], np.diff(offsets))).astype(np.int32)
    else:
        codes = scores.codes[entries]
    return Lists(offsets, codes, scores.entry_scores[entries])

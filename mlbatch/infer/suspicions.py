"""Chooses what to watch on every row. A suspicion that the sample already disproves needs no watching."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from mlbatch.arrays import is_text
from mlbatch.decode.entries import is_list
from mlbatch.decode.reading import Layout, Reading, Role
from mlbatch.decode.watches import ParallelLists, PassedOver, Sign, SumsToOne, UnusedFlag, Watch
from mlbatch.errors import DataError
from mlbatch.infer.draft import Draft
from mlbatch.infer.sample import Sample
from mlbatch.infer.scores import number_style
from mlbatch.infer.styles import cell_style
from mlbatch.sources.projection import underscored

# Counters, which start at 0 without meaning "no".
_COUNTER = re.compile(r"(?:.*_)?(?:rank|pos|position|order|index|idx|row|id|fold|seed|shard|epoch|step|start|offset)")
_SCORE_WORDS = re.compile("score|conf|prob|logit|percent|pct|weight")


def watches_for(draft: Draft) -> tuple[Watch, ...]:
    readings = {reading.role: reading for reading in draft.readings}
    watches: list[Watch] = [PassedOver(name) for name in draft.passed_over if is_text(draft.table.type_of(name))]
    watches += _unused_flags(draft, readings)
    with suppress(DataError):  # An unused column that cannot be read is no list of scores.
        watches += _parallel_lists(draft, readings)
    scores = readings.get(Role.SCORE)
    if scores is not None and not scores.long and _may_hold(softmax := SumsToOne(scores), draft.sample):
        watches.append(softmax)
    return tuple(watches)


def _may_hold(watch: Watch, sample: Sample) -> bool:
    signs = Counter[Sign]()
    for chunk in sample.chunks:
        if any(name in chunk.columns and chunk.columns[name].type == pa.null() for name in watch.columns):
            continue  # Late rows may lack the column.
        signs.update(watch.signs(chunk.slice(0, min(chunk.rows, 64))))
    return not signs[Sign.INNOCENT]


def _unused_flags(draft: Draft, readings: dict[Role, Reading]) -> Iterator[Watch]:
    if any(reading.long and reading.partner is None for reading in readings.values()):
        for name in draft.unused_columns:
            kind = draft.table.type_of(name)
            could_be_flag = not pa.types.is_nested(kind) and not pa.types.is_temporal(kind)
            if could_be_flag and not _COUNTER.fullmatch(underscored(name)):
                yield UnusedFlag(name)


def _parallel_lists(draft: Draft, readings: dict[Role, Reading]) -> list[Watch]:
    pred, scores = readings.get(Role.PRED), readings.get(Role.SCORE)
    lists_labels = pred is not None and pred.layout is Layout.SET and not pred.long
    lists = [name for name in draft.unused_columns if is_list(kind := draft.table.type_of(name)) or is_text(kind)]
    if scores is None and pred is not None and lists_labels and not draft.settings.score and not draft.settings.ranked:
        return _unused_scores(draft, pred, [name for name in lists if _could_be_scores(draft, name)])
    if scores is not None and scores.layout is Layout.DENSE and (scores.width or 0) > 1:
        if draft.option("pred_layout") == "multihot":
            return []
        return _unused_labels(draft, scores, lists, pred if lists_labels else None)
    return []


def _could_be_scores(draft: Draft, column: str) -> bool:
    """Lists of whole numbers are more often another model's labels, unless their name says otherwise."""
    kind = draft.table.type_of(column)
    if is_text(kind):
        return draft.table.format.is_text or _SCORE_WORDS.search(column.lower()) is not None
    return bool(re.search("float|double|decimal|null", str(kind)) or _SCORE_WORDS.search(column.lower()))


def _unused_scores(draft: Draft, pred: Reading, candidates: list[str]) -> list[Watch]:
    if not candidates:
        return []
    sample = draft.sampler.sample(pred.columns, cells=[*pred.columns, *candidates], optional=candidates)
    watches: list[Watch] = []
    for name in candidates:
        texts = sample.texts(name)
        is_named_so = _SCORE_WORDS.search(name.lower()) is not None
        # One number beside one label is a single-label model's confidence, which no threshold was asked for.
        if len(texts) and not texts.str.contains(r"[\[(,;| ]").any():
            continue
        if len(texts) and not is_named_so and not texts.str.contains(r"\.\d*[1-9]").any():
            continue
        with suppress(DataError):
            watch = ParallelLists(pred.columns[0], pred.cells, name, number_style(sample, name, None), False)
            watches += [watch] if _may_hold(watch, sample) else []
    return watches


def _unused_labels(draft: Draft, scores: Reading, candidates: list[str], pred: Reading | None) -> list[Watch]:
    """Top-k scores pass for dense ones, but they descend, and their labels lie beside them."""
    column, own = scores.columns[0], list(pred.columns) if pred else []
    if not candidates and not own:
        return []
    sample = draft.sampler.sample([column, *own], cells=[column, *own, *candidates], optional=candidates)
    vocabulary, watches = draft.declared, list[Watch]()
    names = vocabulary.names if vocabulary else ()
    for name in (*own, *candidates):
        with suppress(DataError):
            watch = ParallelLists(
                labels=name,
                label_cells=cell_style(sample, name, draft.option("separator")),
                numbers=column,
                number_cells=scores.cells,
                numbers_are_used=True,
                dense_order=None if name in own and vocabulary is None else names,
            )
            watches += [watch] if _may_hold(watch, sample) else []
    return watches

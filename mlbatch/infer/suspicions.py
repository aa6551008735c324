"""Chooses what to watch on every row. A suspicion that the sample already disproves needs no watching."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from mlbatch.arrays import is_text
from mlbatch.decode.entries import is_list
from mlbatch.decode.reading import Layout, Reading, Role
from mlbatch.decode.watches import ParallelLists, PassedOver, Sign, UnusedFlag, Watch
from mlbatch.errors import DataError
from mlbatch.infer.draft import Draft
from mlbatch.infer.sample import Sample
from mlbatch.infer.scores import number_style
from mlbatch.infer.styles import cell_style
from mlbatch.settings import LayoutOption
from mlbatch.sources.projection import underscored

_PLACES = re.compile(r"rank|pos|position|order|index|idx|row")  # These start at 0 without meaning "no".
_COUNTERS = re.compile(
    r"(?:.*_)?(?:rank|position|index|idx|id|fold|seed|epoch|step|start|offset|shard|part|partition|bucket|chunk|batch|day|hour)"
)
_LABEL_WORDS = re.compile(
    r"label|pred|class|tag|token|top|true|gold|target|ind(?:ex|ices)|idx|(?:^|_)ids?$|offset|span"
)
_ROWS = 64  # Unused columns may hold whole documents.
_SCORE_WORDS = re.compile("score|conf|prob|logit|percent|pct|weight")


def watches_for(draft: Draft) -> tuple[Watch, ...]:
    readings = {reading.role: reading for reading in draft.readings}
    watches: list[Watch] = [PassedOver(name) for name in draft.passed_over if is_text(draft.table.type_of(name))]
    watches += _unused_flags(draft, readings)
    with suppress(DataError):  # An unused column that cannot be read is no list of scores.
        watches += _parallel_lists(draft, readings)
    return tuple(watches)


def _may_hold(watch: Watch, sample: Sample) -> bool:
    signs = Counter[Sign]()
    for chunk in sample.chunks:
        if any(name in chunk.columns and chunk.columns[name].type == pa.null() for name in watch.columns):
            continue  # Late rows may lack the column.
        signs.update(watch.signs(chunk))
    return not signs[Sign.INNOCENT]


def _unused_flags(draft: Draft, readings: dict[Role, Reading]) -> Iterator[Watch]:
    if any(reading.long and reading.partner is None for reading in readings.values()):
        for name in draft.unused_columns:
            kind = draft.table.type_of(name)
            could_be_flag = not pa.types.is_nested(kind) and not pa.types.is_temporal(kind)
            if could_be_flag and not _PLACES.fullmatch(underscored(name)):
                yield UnusedFlag(name, may_count=bool(_COUNTERS.fullmatch(underscored(name))))
        for key in draft.unused_keys:
            if not any(names.fullmatch(underscored(key)) for names in (_PLACES, _COUNTERS)):
                yield UnusedFlag(key, may_count=True)


def _parallel_lists(draft: Draft, readings: dict[Role, Reading]) -> list[Watch]:
    pred, scores = readings.get(Role.PRED), readings.get(Role.SCORE)
    lists_labels = pred is not None and pred.layout is Layout.SET and not pred.long
    lists = [name for name in draft.unused_columns if is_list(kind := draft.table.type_of(name)) or is_text(kind)]
    if scores is None and pred is not None and lists_labels and not draft.settings.score and not draft.settings.ranked:
        return _unused_scores(draft, pred, lists)
    if scores is not None and scores.layout is Layout.DENSE and (scores.width or 0) > 1:
        if draft.option("pred_layout") is LayoutOption.MULTIHOT:
            return []
        return _unused_labels(draft, scores, lists, pred if lists_labels else None)
    return []


def _could_be_scores(sample: Sample, column: str) -> bool:
    """Whole numbers under a name like `label_ids` are labels. So is one number in a cell: no list at all."""
    texts = sample.texts(column)
    if len(texts) and not texts.str.contains(r"[\[(,;| ]").any():
        return False
    is_named_like_labels = _LABEL_WORDS.search(column.lower()) and not _SCORE_WORDS.search(column.lower())
    has_fractions = (
        re.search("float|double|decimal", str(sample.types(column))) or texts.str.contains(r"\.\d*[1-9]").any()
    )
    return bool(has_fractions or not is_named_like_labels)


def _unused_scores(draft: Draft, pred: Reading, candidates: list[str]) -> list[Watch]:
    if not candidates:
        return []
    sample = draft.sampler.sample(pred.columns, cells=[*pred.columns, *candidates], optional=candidates, rows=_ROWS)
    watches: list[Watch] = []
    for name in (name for name in candidates if _could_be_scores(sample, name)):
        with suppress(DataError):
            watch = ParallelLists(
                labels=pred.columns[0],
                label_cells=pred.cells,
                numbers=name,
                number_cells=number_style(sample, name, separator=None),
                numbers_are_used=False,
            )
            if _may_hold(watch, sample):
                watches.append(watch)
    return watches


def _unused_labels(draft: Draft, scores: Reading, candidates: list[str], pred: Reading | None) -> list[Watch]:
    """Top-k scores pass for dense ones, but they descend, and their labels lie beside them."""
    column, own = scores.columns[0], list(pred.columns) if pred else []
    if not candidates and not own:
        return []
    sample = draft.sampler.sample([column, *own], cells=[column, *own, *candidates], optional=candidates, rows=_ROWS)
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
                dense_order=None if name in own else names,
            )
            if _may_hold(watch, sample):
                watches.append(watch)
    return watches

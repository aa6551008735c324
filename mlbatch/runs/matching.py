"""Brings runs to the same labels and spellings, so that they can be merged or compared."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from mlbatch.arrays import extent, normalised, places_in
from mlbatch.decode.slices import JOINER
from mlbatch.errors import DataError
from mlbatch.runs.label_set import LabelSet
from mlbatch.runs.run import Run, Slices
from mlbatch.runs.stored_metrics import is_stored, without_stored_metrics
from mlbatch.sources.projection import spelt_as
from mlbatch.stats.label_counts import LabelCounts
from mlbatch.stats.parts import ALL_SHARDS, SliceFrames, load_within
from mlbatch.stats.schema import SLICE


def on_shared_labels(runs: Sequence[Run]) -> list[Run]:
    """The runs over the union of their labels; else a junk label would improve a run's Hamming loss."""
    columns = [name for cross in runs[-1].by for name in cross]
    runs = [replace(run, slices=tuple(_respelt_slices(each, columns) for each in run.slices)) for run in runs]
    runs = [_with_respelt_labels(run) for run in runs]
    labels, are_declared = _union(runs), any(run.declared_labels for run in runs)
    shared = []
    for run in runs:
        if len(run.labels) < len(labels) or run.declared_labels != are_declared:
            run = without_stored_metrics(run)
        if run.labels.dtype != labels.dtype:  # A run with no label at all has only a guess at their type.
            run = _with_labels_changed(run, pl.all().cast(labels.dtype))
        shared.append(replace(run, labels=labels, declared_labels=are_declared))
    return shared


def check_label_types(types: Sequence[pl.DataType]) -> None:
    if len(set(types)) > 1:
        raise DataError("One run has label names and another has ids. Evaluate them with the same --vocabulary.")


def _union(runs: Sequence[Run]) -> LabelSet:
    filled = [run.labels for run in runs if len(run.labels)] or [runs[0].labels]
    check_label_types([labels.dtype for labels in filled])
    if all(labels.listed is None for labels in filled):
        return max(filled, key=len)
    union = pl.concat([labels.spelt_out() for labels in filled]).unique(maintain_order=True)
    return LabelSet.of(union if all(run.declared_order for run in runs) else union.sort())


def _with_labels_changed(run: Run, change: pl.Expr) -> Run:
    def changed(name: str, frame: pl.DataFrame) -> pl.DataFrame:
        columns = run.declarations[name].schema.labels if name in run.declarations else ()
        return frame.with_columns(frame.select(columns).select(change)) if columns else frame

    return run.with_frames_changed(changed)


def _is_respelling(old: pl.Series, new: pl.Series) -> bool:
    """Texts that were counted apart must stay apart."""
    return not new.equals(old) and new.n_unique() == len(old)


def _with_respelt_labels(run: Run) -> Run:
    """Format 1 kept each file's Unicode form."""
    old = run.labels.listed
    if old is None or old.dtype != pl.String or not _is_respelling(old, new := normalised(old)):
        return run
    return replace(_with_labels_changed(run, pl.all().replace(old, new)), labels=LabelSet.of(new))


def _respelt_slices(slices: Slices, columns: Sequence[str]) -> Slices:
    """With the letter case of these columns, and with values as they are spelt today."""
    slices = replace(slices, columns=tuple(spelt_as(name, columns) or name for name in slices.columns))
    if slices.held is None:  # Format 1 had no parts.
        return slices
    # It also kept as many zeros after the seconds as a timestamp's unit has.
    new = normalised(slices.held.slices).str.replace_all(rf"(\d\d:\d\d:\d\d)\.0+(Z?(?:{JOINER}|$))", "$1$2")
    return slices.changed(lambda part: replace(part, slices=new)) if _is_respelling(slices.held.slices, new) else slices


def with_shared_slice_labels(*runs: Run) -> list[Run]:
    """Each slice of two runs over the labels that it has in either; else a stray label could reverse its verdict."""
    if runs[0].declared_labels:
        return list(runs)
    return [_with_slice_labels_of(other, run) for run, other in (runs, runs[::-1])]


def _with_slice_labels_of(other: Run, run: Run) -> Run:
    theirs = {slices.columns: slices for slices in other.slices}
    sharing = [own for own in run.slices if own.columns in theirs and _can_share(own, theirs[own.columns])]
    if any(map(is_stored, run.metrics)) and any(_gains_labels(own, theirs[own.columns]) for own in sharing):
        run = without_stored_metrics(run)
    crosses = [own.columns for own in sharing]
    slices = (
        own.changed(partial(_with_labels_of, theirs[own.columns])) if own.columns in crosses else own
        for own in run.slices
    )
    return replace(run, slices=tuple(slices))


def _can_share(own: Slices, theirs: Slices) -> bool:
    return LabelCounts().name in own.statistics & theirs.statistics


def _gains_labels(own: Slices, theirs: Slices) -> bool:
    contents = (part.load() for part in own.parts)
    return any(_with_labels_of(theirs, content).counters > content.counters for content in contents)


def _with_labels_of(other: Slices, content: SliceFrames) -> SliceFrames:
    """With counts of 0 for each label that only the other run has in one of these slices."""
    name, shards = LabelCounts().name, content.shards
    counts = [content.frames[name]]
    for theirs in load_within(other.parts, range(int(shards.min(initial=ALL_SHARDS.stop)), extent(shards))):
        places = places_in(theirs.slices, content.slices)[theirs.frames[name][SLICE].to_numpy()]
        keys = pl.DataFrame({SLICE: places, "label": theirs.frames[name]["label"]}).filter(places >= 0).unique()
        counts.append(keys.join(counts[0], keys.columns, how="anti"))
    return replace(content, frames=content.frames | {name: pl.concat(counts, how="diagonal").fill_null(0)})

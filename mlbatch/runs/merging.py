"""Several runs over different rows, as one."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from mlbatch.errors import DataError, listed
from mlbatch.runs.conventions import Kind, agreed
from mlbatch.runs.matching import on_shared_labels
from mlbatch.runs.run import Run, Slices
from mlbatch.runs.stored_metrics import without_stored_metrics
from mlbatch.stats.confusions import Confusions
from mlbatch.stats.gaps import merged_gaps
from mlbatch.stats.parts import DerivedPart, HeldPart, Part, SliceFrames, common_ranges, load_within
from mlbatch.stats.schema import BUCKET, Frames, Schema
from mlbatch.stats.statistic import Declaration
from mlbatch.stats.summing import merged

_HELD_BEFORE_SUMMING = 1_000_000  # Counters.
_OF_LABELS = ("labels_without_thresholds", "labels_without_propensities")  # Runs share their labels, unlike their rows.


def merge_runs(runs: Sequence[Run]) -> Run:
    """It may be left with no metric; its notes say why."""
    deciding = [run.conventions for run in runs if run.has_predictions]
    conventions = agreed([run.conventions for run in runs], list(Kind), deciding)
    _refuse_shared_sources(runs)
    runs = on_shared_labels([without_stored_metrics(replace(run, notes=[])) for run in runs])
    first = runs[0]
    declarations = _shared_declarations(runs)
    schemas = {name: declaration.schema for name, declaration in declarations.items()}
    with_buckets = all(run.ci_level and run.ci_unit == first.ci_unit for run in runs)
    crosses = [cross for cross in first.by if all(cross in run.by for run in runs)]
    result = replace(
        first,
        statistics=merged_frames([run.statistics for run in runs], schemas, with_buckets=with_buckets),
        declarations=declarations,
        slices=tuple(
            _merged_slices([run.slices[run.by.index(cross)] for run in runs], schemas, with_buckets=with_buckets)
            for cross in crosses
        ),
        conventions=conventions,
        has_predictions=len(deciding) == len(runs),
        ci_level=first.ci_level if with_buckets else None,
        confusions=first.confusions if Confusions().name in declarations else None,
        audit=_merged_audit(runs),
        sources=[source for run in runs for source in run.sources],
        provenance=_merged_provenance(runs),
        gates=[],
    )
    asked = list({metric.name: metric for run in runs for metric in run.metrics}.values())
    result = replace(result, metrics=list(filter(result.allows, asked)))
    return replace(result, notes=_notes(runs, result, lost=[each.name for each in asked if not result.allows(each)]))


def _refuse_shared_sources(runs: Sequence[Run]) -> None:
    readers = Counter(source for run in runs for source in run.sources)
    if twice := [source for source, count in readers.items() if count > 1]:
        raise DataError(f"More than one of the runs counted {listed(twice, 3)}. Merge runs over different files.")


def _shared_declarations(runs: Sequence[Run]) -> dict[str, Declaration]:
    """Ranks past the shallowest run's depth stay in the frames, but no metric can ask for them."""
    shared = {}
    for name, first in runs[0].declarations.items():
        every = [run.declarations[name] for run in runs if name in run.declarations]
        shallowest = replace(first, depth=min(each.depth for each in every))
        if first.schema.is_additive and len(every) == len(runs) and all(each.serves(shallowest) for each in every):
            shared[name] = shallowest
    return shared


def merged_frames(every: Iterable[Frames], schemas: Mapping[str, Schema], *, with_buckets: bool) -> Frames:
    """Summed as they come, once enough have gathered, so that no more than a few runs' are held."""
    held: dict[str, list[pl.DataFrame]] = {name: [] for name in schemas}
    for frames in every:
        for name, some in held.items():
            some.append(frames[name] if with_buckets else frames[name].drop(BUCKET, strict=False))
            if sum(map(len, some[1:])) > max(_HELD_BEFORE_SUMMING, len(some[0])):
                some[:] = [merged(schemas[name], some)]
    return {name: merged(schemas[name], some) for name, some in held.items()}


def _merged_slices(every: Sequence[Slices], schemas: Mapping[str, Schema], *, with_buckets: bool) -> Slices:
    names = frozenset(schemas).intersection(*(slices.statistics for slices in every))
    schemas = {name: schema for name, schema in schemas.items() if name in names}
    sources = [part for slices in every for part in slices.parts]

    def merge_within(shards: range) -> SliceFrames:
        pieces = (piece.with_texts() for piece in load_within(sources, shards))
        return SliceFrames.from_texts(merged_frames(pieces, schemas, with_buckets=with_buckets))

    known_gaps = [slices.gaps for slices in every if slices.gaps is not None]
    first = replace(every[0], statistics=names, gaps=merged_gaps(known_gaps) if len(known_gaps) == len(every) else None)
    ranges = common_ranges(sources)
    if len(ranges) == 1:
        return replace(first, parts=(HeldPart(merge_within(ranges[0])),), folders=())
    counters = sum(part.counters for part in sources) // len(ranges)
    parts: list[Part] = [DerivedPart(partial(merge_within, shards), shards, counters) for shards in ranges]
    folders = tuple(folder for slices in every for folder in slices.folders)
    return replace(first, parts=tuple(parts), folders=folders)


def _merged_audit(runs: Sequence[Run]) -> dict[str, Any]:
    counts = Counter[str]()
    for run in runs:
        counts.update({name: count for name, count in run.audit.items() if isinstance(count, int)})
    for name in counts.keys() & set(_OF_LABELS):
        counts[name] = max(run.audit.get(name, 0) for run in runs)
    return runs[0].audit | counts | {"accepted": sorted({name for run in runs for name in run.audit["accepted"]})}


def _merged_provenance(runs: Sequence[Run]) -> dict[str, Any]:
    every = [run.provenance for run in runs]

    def all_agree(key: str) -> bool:
        return all((own.get(key) or None) == (every[0].get(key) or None) for own in every)

    return {
        **{key: every[0].get(key) for key in ("name", "columns") if all_agree(key)},
        "inputs": list(dict.fromkeys(path for own in every for path in own.get("inputs", ()))),
        "where": every[0].get("where", []) if all_agree("where") else ["each run's own --where"],
        "merged_runs": sum(own.get("merged_runs", 1) for own in every),
        "files_read": 0,
        "files_reused": sum(own["files_read"] + own["files_reused"] for own in every),
    }


def _notes(runs: Sequence[Run], result: Run, lost: list[str]) -> list[str]:
    notes = ["Checked that no file is counted twice. Ids are not checked across runs."]
    if dropped := {",".join(cross) for run in runs for cross in run.by if cross not in result.by}:
        notes.append(f"Left out the slices by {listed(sorted(dropped))}, which not every run has.")
    if not result.ci_level and any(run.ci_level for run in runs):
        notes.append("Left out the intervals: not every run has --ci with the same --ci-unit.")
    notes += dict.fromkeys(note for run in runs for note in run.notes)
    if lost:
        notes.append(
            f"Cannot merge {listed(lost, 50)}: AP and AUC need all the scores at once, "
            "and others need every run to hold their statistics."
        )
    return notes

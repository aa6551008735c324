"""Opens the runs that earlier versions saved. Each step takes one format to the next."""

from dataclasses import asdict

import polars as pl

from mlbatch.runs.label_set import LabelSet
from mlbatch.runs.manifest import Manifest, implied_gaps, run_from
from mlbatch.runs.run import Run, Slices
from mlbatch.stats.confusions import Confusions
from mlbatch.stats.curves.statistic import CurvePoints, LabelCurves, PooledCurves
from mlbatch.stats.digest import Digest
from mlbatch.stats.label_counts import LabelCounts
from mlbatch.stats.overlaps import Overlaps
from mlbatch.stats.parts import HeldPart, SliceFrames
from mlbatch.stats.propensity_hits import PropensityHits
from mlbatch.stats.ranks import Ranks
from mlbatch.stats.schema import ROWS, SLICE, WEIGHT, WHOLE_RUN, Frames
from mlbatch.stats.statistic import Statistic
from mlbatch.stats.top_hits import TopHits
from mlbatch.stats.totals import Totals

EARLIER_FORMATS = (1, 2)


def migrated(manifest: Manifest, frames: Frames) -> Run:
    if manifest["format_version"] == 1:
        manifest = _from_format_1(manifest)
    return _from_format_2(manifest, frames)


def _from_format_1(manifest: Manifest) -> Manifest:
    """Its slices' macro averages ran over their own labels, and stay as they were saved. It had no checks."""
    audit = {"null_truth": 0, "accepted": []} | manifest["audit"]
    return manifest | {"format_version": 2, "declared_labels": False, "audit": audit}


def _from_format_2(manifest: Manifest, frames: Frames) -> Run:
    """It had one frame for each statistic, with a column `by` where there were slices, and no totals."""
    declared = _by_statistic(manifest, frames)
    whole = _with_totals({each.name: _whole_run(each, frame) for each, frame in declared.items()})
    slices = []
    for by, columns in enumerate(manifest["by"]):
        grouped = {each.name: _slices_of(by, each, frame) for each, frame in declared.items() if each.schema.is_grouped}
        content = SliceFrames.from_texts(_with_totals(grouped))
        kinds = tuple(manifest["slice_kinds"][column] for column in columns)
        slices.append(
            Slices(
                columns=tuple(columns),
                kinds=kinds,
                statistics=frozenset(content.frames),
                parts=(HeldPart(content),),
                gaps=implied_gaps(manifest),
            )
        )
    manifest = manifest | {
        "declarations": {each.name: asdict(each.declaration) for each in (*declared, Totals())},
        "has_predictions": "sets" in manifest["holds"],
        "provenance": manifest["facts"],
    }
    return run_from(manifest, statistics=whole, labels=LabelSet.of(frames["labels"]["label"]), slices=tuple(slices))


def _by_statistic(manifest: Manifest, frames: Frames) -> dict[Statistic, pl.DataFrame]:
    """Some frames held what are two statistics now."""
    holds, depth = manifest["holds"], manifest["top_depth"]
    unchanged = (Overlaps(), LabelCounts(), Ranks(), Confusions(), Digest(), CurvePoints())
    declared: dict[Statistic, pl.DataFrame] = {each: frames[each.name] for each in unchanged if each.name in frames}
    if WEIGHT not in declared[Overlaps()].columns:
        declared[Overlaps()] = declared[Overlaps()].with_columns(pl.col(ROWS).alias(WEIGHT))
    if "top_hits" in frames:
        declared[TopHits(depth)] = frames["top_hits"].rename({"found": WEIGHT})
        if "gains" in holds:
            declared[PropensityHits(depth)] = frames["top_hits"]
    if "label_curves" in holds:
        declared[LabelCurves()] = frames["curves"].filter(pl.col("label").is_not_null())
    if "pooled_curve" in holds:
        declared[PooledCurves()] = frames["curves"].filter(pl.col("label").is_null())
    return declared


def _own_columns(statistic: Statistic, frame: pl.DataFrame) -> pl.DataFrame:
    frame = frame.select(*statistic.schema.keys_of(frame), *statistic.schema.sums)
    return statistic.merge([frame]) if statistic.schema.is_additive else frame


def _whole_run(statistic: Statistic, frame: pl.DataFrame) -> pl.DataFrame:
    """Only the curves had rows for it. In the others, the first --by adds up to it."""
    if "by" in frame.columns:
        frame = frame.filter(pl.col("by") == (0 if statistic.schema.is_additive else WHOLE_RUN)).drop(SLICE)
    return _own_columns(statistic, frame)


def _slices_of(by: int, statistic: Statistic, frame: pl.DataFrame) -> pl.DataFrame:
    return _own_columns(statistic, frame.filter(pl.col("by") == by))


def _with_totals(frames: Frames) -> Frames:
    return frames | {Totals().name: Totals().from_overlaps(frames[Overlaps().name])}

"""A statistic is a frame of key columns and additive count columns, so there is one merge for all of them.

    overlaps     true_size, pred_size, hits                       -> rows, weight
    label_counts label                                            -> support, tp, fp
    ranks        true_size, above, tie, true_above, true_in_tie   -> weight
    top_hits     label, gain, rank, true_size                     -> found, ideal
    confusions   missed, predicted                                -> weight
    labels       label
    digest                                                        -> digest_high, digest_low
    model_labels label
    repeats      role, length, size                               -> rows
    other_sums   (not 0 if some row's scores do not sum to 1)     -> rows

The last three serve the checks, and are not saved.
The first four also have the keys `by` (which --by) and `slice` where there are slices, and `bucket` where there
are intervals. `curves` and `curve_points` come from the score shuffle, and cannot be merged.
"""

from collections.abc import Sequence
from typing import Literal

import polars as pl

from mlbatch.errors import UsageError

Statistics = dict[str, pl.DataFrame]

BUCKETS = 64
KEY_BUDGET = 40_000_000
COUNTS = ("rows", "weight", "support", "tp", "fp", "found", "ideal", "digest_high", "digest_low")
FOR_CHECKS = ("model_labels", "repeats", "other_sums")
GROUP_KEYS = ("by", "slice", "bucket")


def summed(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate, group by the keys, sum."""
    frame = pl.concat(frames, how="vertical_relaxed", rechunk=False)
    keys = [name for name in frame.columns if name not in COUNTS]
    engine: Literal["streaming", "in-memory"] = (
        "streaming" if len(frame) > 100_000 else "in-memory"
    )  # Each is faster there.
    total = frame.lazy().group_by(keys).sum().select(frame.columns).collect(engine=engine) if keys else frame.sum()
    check_budget(len(total))
    return total


def merged(parts: Sequence[Statistics]) -> Statistics:
    names = dict.fromkeys(name for part in parts for name in part)
    frames = {name: [part[name] for part in parts if name in part] for name in names}
    return {name: summed(some) if len(some) > 1 else some[0] for name, some in frames.items()}


def check_budget(keys: int) -> None:
    if keys > KEY_BUDGET:
        raise UsageError(
            f"This run needs more than {KEY_BUDGET:,} counters: slices times interval buckets times labels. "
            "Use a coarser --by, or leave out --ci or --confusions."
        )

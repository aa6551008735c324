"""Slices as users see them: a column of values for each column of a --by."""

from collections.abc import Sequence

import polars as pl

from mlbatch.arrays import Array
from mlbatch.decode.slices import JOINER, slice_values


def slice_keys(texts: pl.Series, columns: Sequence[str], kinds: Sequence[str]) -> pl.DataFrame:
    parts = texts.str.split_exact(JOINER, len(columns) - 1).struct.unnest()
    return pl.DataFrame({name: slice_values(part, kind) for name, kind, part in zip(columns, kinds, parts)})


def order_of(keys: pl.DataFrame) -> Array:
    # By place, since Polars would take a column named ^...$ for a pattern.
    unnamed = pl.DataFrame({str(place): column for place, column in enumerate(keys)})
    return unnamed.with_row_index().sort(unnamed.columns, nulls_last=True)["index"].to_numpy()


def side_by_side(every: Sequence[tuple[Sequence[str], pl.DataFrame, pl.DataFrame]]) -> pl.DataFrame:
    """From each --by's columns, values and figures. `by` names each row's --by; the others' columns are null there."""
    frames = []
    for cross, keys, figures in every:
        keys = keys.rename({name: f"{name}_" for name in cross if name in ("by", *figures.columns)})
        frames.append(keys.hstack(figures).with_columns(by=pl.lit(",".join(cross))))
    table = pl.concat(frames, how="diagonal_relaxed")
    key_columns = [name for name in table.columns if name not in ("by", *figures.columns)]
    return table[["by", *key_columns, *figures.columns]]

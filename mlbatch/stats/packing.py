"""Several small integer keys as the bits of one, by which Polars groups about twice as fast."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from mlbatch.arrays import Array

PACKED_KEY = "packed key"
_MOST_BITS = 63


@dataclass(frozen=True)
class Packing:
    """With no `bits` it changes nothing, which is right for one key, and for keys that are text, negative or large."""

    keys: tuple[str, ...]
    bits: tuple[int, ...] | None = None
    types: tuple[pl.DataType, ...] = ()

    @classmethod
    def of(cls, frame: pl.DataFrame, keys: Sequence[str]) -> "Packing":
        types = tuple(frame[name].dtype for name in keys)
        if len(keys) < 2 or not all(kind.is_signed_integer() for kind in types):
            return cls(tuple(keys))
        return cls(tuple(keys), bits=(0,) * len(keys), types=types).widened_for(frame)

    @property
    def packed_keys(self) -> Sequence[str]:
        return self.keys if self.bits is None else [PACKED_KEY]

    def widened_for(self, frame: pl.DataFrame) -> "Packing":
        """Equal to this one if the frame's keys fit it."""
        if self.bits is None:
            return self
        needed = [_bits_needed(frame[name].to_numpy()) for name in self.keys]
        bits = tuple(map(max, self.bits, needed))
        return Packing(self.keys, bits if sum(bits) <= _MOST_BITS else None, self.types)

    def packed(self, frame: pl.DataFrame) -> pl.DataFrame:
        if self.bits is None:
            return frame
        packed: Array = frame[self.keys[0]].to_numpy().astype(np.int32 if sum(self.bits) < 32 else np.int64)
        for name, bits in zip(self.keys[1:], self.bits[1:]):
            packed <<= bits
            np.bitwise_or(packed, frame[name].to_numpy(), out=packed, casting="unsafe")
        return pl.DataFrame([pl.Series(PACKED_KEY, packed), *(each for each in frame if each.name not in self.keys)])

    def unpacked(self, frame: pl.DataFrame) -> pl.DataFrame:
        if self.bits is None:
            return frame
        packed, bits_after, keys = frame[PACKED_KEY].to_numpy(), sum(self.bits), []
        for name, bits, kind in zip(self.keys, self.bits, self.types):
            bits_after -= bits
            keys.append(pl.Series(name, (packed >> bits_after) & ((1 << bits) - 1)).cast(kind))
        return pl.DataFrame([*keys, *(each for each in frame if each.name != PACKED_KEY)])


def _bits_needed(key: Array) -> int:
    """Too many if any is negative. Read unsigned, such a one is the largest, so one pass finds both."""
    bits = int(key.view(f"u{key.itemsize}").max(initial=0)).bit_length()
    return bits if bits < 8 * key.itemsize else _MOST_BITS + 1

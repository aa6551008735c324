"""Confusion counts: of labels, of rows, or pooled."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlbatch.arrays import Array
from mlbatch.settings import ZeroRule

_DUST = 1e-12  # As a share of a sum of fractional weights.


@dataclass(frozen=True)
class ZeroValues:
    """What 0/0 is worth; NaN leaves the row or label out."""

    zero_division: float = 0.0
    both_empty: float = 0.0

    @classmethod
    def of(cls, *, zero_division: ZeroRule, both_empty: ZeroRule) -> "ZeroValues":
        return cls(*(math.nan if rule is ZeroRule.SKIP else float(rule) for rule in (zero_division, both_empty)))


@dataclass(frozen=True, kw_only=True)
class Outcomes:
    """Each entry stands for `copies` labels or rows of its group."""

    groups: Array
    group_count: int
    copies: Array
    support: Array
    tp: Array
    fp: Array
    cases: Array | int  # All four outcomes together.

    @cached_property
    def fn(self) -> Array:
        return remainder(self.support, self.tp)

    @cached_property
    def tn(self) -> Array:
        return remainder(self.cases, self.support + self.fp)


def remainder(whole: Array | int, part: Array) -> Array:
    """Whole - part, less the dust that sums of fractional weights leave where they should cancel."""
    rest = whole - part
    is_dust = (rest != 0) & (rest < _DUST * whole)
    if is_dust.any():
        # Whole numbers are exact, however small their difference.
        is_inexact = (rest < 0) | (whole != np.floor(whole)) | (rest != np.floor(rest))
        rest[is_dust & is_inexact] = 0
    return rest

"""Cuts a series into stretches that each keep one level. A cut is the place of a new level's first period."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from mlbatch.analysis.trend.series import Series, Stretch, with_common_wobble
from mlbatch.arrays import Array

RUNS = 30  # A job looks at the same data night after night, so this many runs share the chance of a false alarm.
_SHORT_SPELL = 7  # Periods.
_ROUNDING = 1e-12


@dataclass(frozen=True, kw_only=True)
class Shift:
    since: int  # A place on the timeline.
    until: int  # The last period at the new level.
    start: int  # The first period at the old level.
    before: float
    after: float
    present: float  # The last level of all.
    reach: float  # Of the interval around the change.
    stands: bool


def find_shifts(families: Sequence[Sequence[Series]], *, false_alarms: float, min_change: float) -> list[list[Shift]]:
    """For each series in turn. A family is one metric over the whole run, or over the slices of one --by."""
    every = [series for family in families for series in with_common_wobble(family)]
    # By Bonferroni's rule, over the runs, both directions, and all the places at which any series could be cut.
    tests = RUNS * 2 * sum(max(len(series) - 1, 0) for series in every)
    search = _Search(critical=-NormalDist().inv_cdf(false_alarms / max(tests, 1)), min_change=min_change)
    return [search.shifts(series) for series in every]


@dataclass(frozen=True, kw_only=True)
class _Search:
    critical: float
    min_change: float

    def shifts(self, series: Series) -> list[Shift]:
        cuts = self._cuts(series)
        while blips := _blips(series, cuts):
            series = series.without(blips)
            cuts = self._cuts(series)
        # A period on its own between two levels is the one in which the change came.
        lasting = [cut for place, cut in enumerate(cuts) if place == 0 or cuts[place - 1] != cut - 1]
        bounds = [0, *self._pruned(series, lasting), len(series)]
        stretches = list(map(Stretch, bounds, bounds[1:]))
        return [self._shift(series, stretches, place) for place in range(1, len(stretches))]

    def _strength(self, series: Series, earlier: Stretch, later: Stretch) -> Array:
        """Above 1 for a change that is both large enough and more than chance."""
        is_large = np.abs(series.level(later) - series.level(earlier)) >= self.min_change - _ROUNDING
        return np.where(is_large, series.score(earlier, later) / self.critical, 0)

    def _cuts(self, series: Series) -> list[int]:
        """Cuts where the evidence is strongest, and then looks on both sides.

        Each place is tried with 1, 2, 4, ... periods around it, so that a fall and its recovery do not hide each other.
        """
        cuts, unsearched = [], [(0, len(series))]
        while unsearched:
            start, stop = unsearched.pop()
            if stop - start < 2:
                continue
            reaches = 2 ** np.arange((stop - start).bit_length() + 1)
            places, reaches = (each.reshape(-1) for each in np.meshgrid(np.arange(start + 1, stop), reaches))
            earlier, later = (
                Stretch(np.maximum(places - reaches, start), places),
                Stretch(places, np.minimum(places + reaches, stop)),
            )
            strengths = self._strength(series, earlier, later)
            if strengths.max() > 1:
                cuts.append(cut := int(places[strengths.argmax()]))
                unsearched += [(start, cut), (cut, stop)]
        return self._pruned(series, _centred(series, sorted(cuts)))

    def _pruned(self, series: Series, cuts: list[int]) -> list[int]:
        """Drops the weakest cut until each parts two whole stretches that differ."""
        while cuts:
            bounds = np.array([0, *cuts, len(series)])
            strengths = self._strength(series, Stretch(bounds[:-2], bounds[1:-1]), Stretch(bounds[1:-1], bounds[2:]))
            if strengths.min() > 1:
                break
            cuts = np.delete(cuts, strengths.argmin()).tolist()
        return cuts

    def _shift(self, series: Series, stretches: list[Stretch], place: int) -> Shift:
        earlier, later = stretches[place - 1], stretches[place]
        before, after = float(series.level(earlier)), float(series.level(later))

        def stays_beyond(stretch: Stretch) -> bool:
            """Whether every level since has been on the change's side of this one."""
            since = Stretch(*map(np.array, zip(*stretches[place:])))
            is_same_way = (series.level(since) > series.level(stretch)) == (after > before)
            return bool(np.all(is_same_way & (self._strength(series, stretch, since) > 1)))

        # After a short spell at another level, it is the level before that which the metric is used to.
        usual = stretches[max(place - 2, 0)]
        is_spell = earlier.stop - earlier.start < min(_SHORT_SPELL, usual.stop - usual.start)
        return Shift(
            start=int(series.periods[earlier.start]),
            since=int(series.periods[later.start]),
            until=int(series.periods[later.stop - 1]),
            before=before,
            after=after,
            reach=abs(after - before) / float(self._strength(series, earlier, later)),
            present=float(series.level(stretches[-1])),
            stands=stays_beyond(earlier) and (not is_spell or stays_beyond(usual)),
        )


def _centred(series: Series, cuts: list[int]) -> list[int]:
    """Moves each cut to where it best parts the stretch between its neighbours."""
    bounds = [0, *cuts, len(series)]
    for place in range(1, len(bounds) - 1):
        start, stop = bounds[place - 1], bounds[place + 1]
        places = np.arange(start + 1, stop)
        scores = series.score(Stretch(start, places), Stretch(places, stop), allows_for_rows=False)
        bounds[place] = int(places[scores.argmax()])
    return bounds[1:-1]


def _blips(series: Series, cuts: list[int]) -> list[int]:
    """The single periods that lie above, or below, both the level before them and the level after."""
    bounds, blips = [0, *cuts, len(series)], []
    for start, cut, next_cut, stop in zip(bounds, bounds[1:], bounds[2:], bounds[3:]):
        before, after = series.level(Stretch(start, cut)), series.level(Stretch(next_cut, stop))
        if next_cut == cut + 1 and (series.values[cut] > before) == (series.values[cut] > after):
            blips.append(cut)
    return blips

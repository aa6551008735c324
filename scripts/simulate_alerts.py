"""How often `trend --alert` is raised on healthy data, and how soon on a fall. It prints a Markdown table.

A month is evaluated once. Each night's verdict then comes from the days so far, as that night's run would give it.
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

import mlbatch
from mlbatch.analysis.trend.changes import find_shifts

DAYS, FALL_DAY, LABELS = 30, 20, 4


@dataclass(frozen=True)
class World:
    """Each row has one true label and one predicted, so that a row is right or wrong: the noisiest kind."""

    slices: int = 50
    rows: int = 500  # Labelled, in each slice and day.
    level: float = 0.8
    fall: float = 0  # In the first slice, from FALL_DAY on.
    wobble: float = 0  # The standard deviation of each slice's true level from day to day.
    weekend: float = 0  # How much lower every slice is on two days of seven.

    def month(self, seed: int) -> pa.Table:
        random = np.random.default_rng(seed)
        levels = self.level + self.wobble * random.standard_normal((DAYS, self.slices))
        levels[np.arange(DAYS) % 7 >= 5] -= self.weekend
        levels[FALL_DAY:, 0] -= self.fall
        day, site = np.divmod(np.repeat(np.arange(levels.size), self.rows), self.slices)
        truth = random.integers(0, LABELS, len(day))
        pred = np.where(random.random(len(day)) < levels[day, site], truth, (truth + 1) % LABELS)
        offsets = np.arange(len(day) + 1, dtype=np.int32)
        sets = {name: pa.ListArray.from_arrays(offsets, each) for name, each in (("y_true", truth), ("y_pred", pred))}
        return pa.table(sets | {"day": day, "site": site})


def trend_of(month: pa.Table) -> mlbatch.Trend:
    return mlbatch.trend(month, time="day", by="site", metric="f1_micro", alert="f1_micro", num_labels=LABELS)


def nightly_alerts(trend: mlbatch.Trend) -> list[list[tuple[dict, int]]]:
    """For each night, the slice and first day of each alert."""
    nights, options = [], {"false_alarms": trend.settings.false_alarms, "min_change": trend.settings.min_change}
    for days in range(1, DAYS + 1):
        whole, *slices = (line.series("f1_micro", np.arange(DAYS) < days) for line in trend.lines)
        found = find_shifts([[whole], slices], **options)
        shifts = [(line.by, shift) for line, own in zip(trend.lines, found) for shift in own]
        nights.append([(by, shift.since) for by, shift in shifts if shift.stands and shift.after < shift.before])
    assert bool(nights[-1]) != trend.passed
    return nights


def healthy(world: World, months: int) -> str:
    nights = np.array([list(map(bool, nightly_alerts(trend_of(world.month(seed))))) for seed in range(months)])
    alerted, late = (some.any(axis=1).sum() for some in (nights, nights[:, 14:]))
    return f"{alerted} of {months} months had an alert, {late} after the second week"


def falling(world: World, months: int) -> str:
    found, is_dated = np.zeros((months, 3), bool), np.zeros(months, bool)
    for seed in range(months):
        nights = [
            [since for by, since in night if by == {"site": 0}] for night in nightly_alerts(trend_of(world.month(seed)))
        ]
        found[seed] = np.logical_or.accumulate([bool(night) for night in nights[FALL_DAY : FALL_DAY + 3]])
        is_dated[seed] = nights[-1] == [FALL_DAY]
    within = ", ".join(f"{share:.0%}" for share in found.mean(axis=0))
    return f"Found within one, two and three days: {within}. Dated exactly at the month's end: {is_dated.mean():.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--months", type=int, default=60, help="for each line but the first, which has five times as many"
    )
    months, usual = parser.parse_args().months, World()
    cases = [
        ("Healthy", healthy, usual, 5 * months),
        ("Healthy, 12 rows a day, at 0.95", healthy, replace(usual, rows=12, level=0.95), months),
        ("Healthy, but 0.03 lower at weekends", healthy, replace(usual, weekend=0.03), months),
        ("Healthy, but each slice wobbles by 0.02", healthy, replace(usual, wobble=0.02), months),
        ("One slice falls by 0.1", falling, replace(usual, fall=0.1), months),
    ]
    print("| Data | Outcome |\n|:--|:--|")
    for name, measure, world, count in cases:
        print(f"| {name} | {measure(world, count)} |", flush=True)


if __name__ == "__main__":
    main()

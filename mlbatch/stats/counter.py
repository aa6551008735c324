"""Counts batches into the statistics that a run's metrics need."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from mlbatch.arrays import Array, extent, offsets_of
from mlbatch.batch import Batch, Field, Lists, copy_rows
from mlbatch.decode.codes import Codebook
from mlbatch.kernels.hashing import digest_rows
from mlbatch.kernels.ranks import rank_ties
from mlbatch.kernels.sets import match_sets
from mlbatch.stats.decisions import ByLabel, Rule
from mlbatch.stats.groups import Slicing, buckets_of
from mlbatch.stats.matching import best, distinct, members, sum_to_one, true_scores
from mlbatch.stats.score_runs import Family, Held, RunWriter
from mlbatch.stats.statistics import Statistics, check_budget, summed
from mlbatch.stats.tally import Tally, cell_numbers

_PAIRS_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Recipe:
    """What to count."""

    rule: Rule | None = None  # None where the predicted sets are given, or not needed.
    may_be_softmax: bool = False  # Whether the threshold is only the default, which a softmax should not get.
    ranks: bool = False
    curves: tuple[Family, ...] = ()
    top_depth: int = 0
    gains: ByLabel | None = None
    confusions: bool = False
    slicings: tuple[Slicing, ...] = ()
    digest: bool = False  # Of the ids and their truth.
    buckets: bool = False
    weighted: bool = False


class _Tallies:
    """The statistics that are kept for each group of one slicing."""

    def __init__(self, group_keys: list[str], weighted: bool) -> None:
        def tally(keys: str, counts: str) -> Tally:
            return Tally([*group_keys, *keys.split()], counts.split(), weighted)

        self.overlaps = tally("true_size pred_size hits", "rows weight" if weighted else "rows")
        self.label_counts = tally("label", "support tp fp")
        self.ranks = tally("true_size above tie true_above true_in_tie", "weight")
        self.top_hits = tally("label rank true_size", "found ideal")
        self.seen = Tally(["slice", "label"], ["rows"], weighted=False)


class Counter:
    def __init__(self, recipe: Recipe, codebook: Codebook, runs: RunWriter | None) -> None:
        self.recipe, self.codebook, self.runs = recipe, codebook, runs
        group_keys = ["slice"] * bool(recipe.slicings) + ["bucket"] * recipe.buckets
        self._tallies = [_Tallies(group_keys, recipe.weighted) for _ in recipe.slicings or [None]]
        self._confusions = Tally(["missed", "predicted"], ["weight"], recipe.weighted)
        self._seen = np.zeros(0, bool)
        self._seen_in_model = np.zeros(0, bool)
        self._repeats: list[pl.DataFrame] = []
        self._is_softmax = recipe.may_be_softmax
        self._digest = [0, 0]

    def add(self, batch: Batch) -> None:
        if not batch.rows:
            return
        recipe, truth, scores = self.recipe, batch.lists["truth"], batch.lists.get("score")
        weights, labels = batch.per_row.get(Field.WEIGHT), self._label_count(batch)
        if scores is not None:
            listed, scores = scores, distinct(scores, np.zeros(labels, np.int32))
            if scores is not listed:
                self._count_repeats("score", listed, scores.lengths)
            self._is_softmax = self._is_softmax and sum_to_one(scores)
        # These lists are counted nowhere else, but their labels are among the run's.
        uncounted = {name: lists for name, lists in batch.lists.items() if name != "truth"}
        if recipe.rule is not None and scores is not None:
            pred = recipe.rule.decide(scores, self.codebook, labels)
        else:
            pred = uncounted.pop("pred") if "pred" in uncounted else Lists.empty(batch.rows)
        buckets = [buckets_of(batch)] if recipe.buckets else []
        slices = [slicing.codes(batch) for slicing in recipe.slicings]
        groups = [[codes, *buckets] for codes in slices] or [buckets]
        for tallies, group in zip(self._tallies, groups):
            sizes, has_repeats = self._match(tallies, group, truth, pred, weights, labels)
        if self.codebook.vocabulary is None:
            self._see_labels(uncounted, slices, [truth, pred] if recipe.weighted else [])
        if has_repeats:
            self._count_repeats("truth", truth, sizes[0])
            self._count_repeats("pred", pred, sizes[1])
        if not (recipe.digest or recipe.confusions or recipe.ranks or recipe.top_depth or self.runs):
            return
        if has_repeats:
            truth = distinct(truth, np.zeros(labels, np.int32))
        if recipe.digest:
            self._add_to_digest(batch, truth, labels)
        if recipe.confusions:
            self._confuse(truth, distinct(Lists(pred.offsets, pred.codes), np.zeros(labels, np.int32)), weights, labels)
        if scores is not None:
            for name, rows, keys, values in self._ranking_facts(truth, sizes[0], scores, weights, labels):
                for tallies, group in zip(self._tallies, groups):
                    getattr(tallies, name).add([*(key[rows] for key in group), *keys], *values)
            if self.runs is not None:
                self.runs.add(Held(scores, members(scores, truth, labels), slices, weights, *buckets), labels)

    def _count_repeats(self, role: str, lists: Lists, sizes: Array) -> None:
        """For the checks: a set seldom lists a label twice, and a vector nearly always repeats a value."""
        lengths = lists.lengths
        rows = pl.DataFrame({"length": lengths, "size": sizes.astype(np.int64)}).filter(lengths > sizes)
        self._repeats = [summed([*self._repeats, rows.with_columns(role=pl.lit(role), rows=pl.lit(1, pl.Int64))])]

    def _see_labels(self, uncounted: dict[str, Lists], slices: list[Array], weighted: list[Lists]) -> None:
        """A label counts in the run's macro averages, and its slice's, even if it is only scored or weighs nothing."""
        for name, lists in uncounted.items():
            (self._seen if name == "listed truth" else self._seen_in_model)[lists.entry_codes] = True
        for tallies, codes in zip(self._tallies, slices):
            for lists in (*uncounted.values(), *weighted):
                tallies.seen.add([lists.spread(codes), lists.entry_codes], None)

    def _label_count(self, batch: Batch) -> int:
        fixed = self.codebook.fixed_labels
        count = max(1, *(lists.extent for lists in batch.lists.values())) if fixed is None else max(len(fixed), 1)
        if count > len(self._seen):
            self._seen, self._seen_in_model = (
                np.pad(seen, (0, count - len(seen))) for seen in (self._seen, self._seen_in_model)
            )
        return count

    def _match(
        self, tallies: _Tallies, group: list[Array], truth: Lists, pred: Lists, weights: Array | None, labels: int
    ) -> tuple[Array, bool]:
        """Each row's sizes, and whether any row repeats a label."""
        tally = tallies.label_counts
        true_cells, pred_cells, first_cells = truth.entry_codes, pred.entry_codes, np.empty(0, np.int32)
        grid = tally.grid([*map(extent, group), labels], len(true_cells) + len(pred_cells))
        if grid is None:
            keys = [np.concatenate([truth.spread(key), pred.spread(key)]) for key in group]
            cells, grid = tally.hashed_cells([*keys, np.concatenate([true_cells, pred_cells])])
            true_cells, pred_cells = np.split(cells, [len(true_cells)])
        elif group:
            first_cells = cell_numbers(group, grid.shape[:-1])
        sizes, stamps = np.empty((3, len(truth)), np.int32), np.zeros(labels, np.int32)
        repeats = match_sets(
            *(truth.offsets, truth.entry_codes, true_cells, pred.offsets, pred.entry_codes, pred_cells, first_cells),
            *(np.empty(0, np.int64) if weights is None else weights, stamps, grid.reshape(-1), sizes),
        )
        if self.codebook.vocabulary is None:
            self._seen[:labels] |= stamps != 0
        tallies.overlaps.add([*group, *sizes], *([None] if weights is None else [None, weights]))
        return sizes, repeats > 0

    def _ranking_facts(
        self, truth: Lists, true_sizes: Array, scores: Lists, weights: Array | None, labels: int
    ) -> Iterator[tuple[str, Array, list[Array], list[Array | None]]]:
        """(statistic, rows, keys, counts)."""
        recipe = self.recipe
        if recipe.ranks:
            found = true_scores(scores, truth, labels)
            ties = np.empty((5, len(found.entry_scores) + len(truth) + 1), np.int32)
            ties = ties[
                :, : rank_ties(scores.offsets, scores.entry_scores, found.offsets, found.entry_scores, true_sizes, ties)
            ]
            yield "ranks", ties[0], [true_sizes[ties[0]], *ties[1:]], [None if weights is None else weights[ties[0]]]
        if depth := recipe.top_depth:
            order = self.codebook.order(labels)
            rankings = [best(scores, depth, order)]
            if recipe.gains is not None:
                gains = recipe.gains.by_code(self.codebook, labels)[truth.entry_codes]
                rankings.append(best(Lists(truth.offsets, truth.entry_codes, gains), depth, order))
            for is_ideal, ranking in enumerate(rankings):
                hit = members(ranking, truth, labels)
                rows = ranking.spread(np.arange(len(truth)))[hit]
                counts = None if weights is None else weights[rows]
                nothing = np.zeros(len(rows), np.int64 if weights is None else np.float64)
                keys = [ranking.entry_codes[hit], ranking.places()[hit], np.minimum(true_sizes[rows], depth)]
                yield "top_hits", rows, keys, [nothing, counts] if is_ideal else [counts, nothing]

    def _confuse(self, truth: Lists, pred: Lists, weights: Array | None, labels: int) -> None:
        missed, wrong = truth.keep(~members(truth, pred, labels)), pred.keep(~members(pred, truth, labels))
        rows = missed.spread(np.arange(len(missed)))
        partners = wrong.lengths[rows]
        offsets = offsets_of(partners)
        cuts = np.searchsorted(offsets, np.arange(_PAIRS_AT_ONCE, offsets[-1], _PAIRS_AT_ONCE))
        for start, stop in pairwise([0, *cuts, len(rows)]):
            some, times = rows[start:stop], partners[start:stop]
            keys = [
                np.repeat(missed.entry_codes[start:stop], times),
                copy_rows(wrong.entry_codes, wrong.offsets[some], offsets_of(times)),
            ]
            self._confusions.add(keys, None if weights is None else np.repeat(weights[some], times))

    def _add_to_digest(self, batch: Batch, truth: Lists, labels: int) -> None:
        """Two runs have the same sum only if they pair the same ids with the same truth."""
        high, low = digest_rows(batch.id_hashes, truth.offsets, truth.entry_codes, self.codebook.hashes(labels))
        self._digest = [self._digest[0] + int(high), self._digest[1] + int(low)]

    def statistics(self) -> Statistics:
        recipe, codebook = self.recipe, self.codebook
        names = ["overlaps", "label_counts"] + ["ranks"] * recipe.ranks + ["top_hits"] * bool(recipe.top_depth)
        frames = {name: pl.concat(self._grouped(name)) for name in names}
        frames["overlaps"] = frames["overlaps"].cast({"rows": pl.Int64})
        if recipe.gains is not None and recipe.top_depth:
            gains = recipe.gains.by_code(codebook, len(self._seen))[frames["top_hits"]["label"].to_numpy()]
            frames["top_hits"] = frames["top_hits"].with_columns(gain=gains)
        if recipe.confusions:
            frames["confusions"] = self._confusions.frame()
        if codebook.vocabulary is None:
            frames["labels"] = pl.DataFrame({"label": np.flatnonzero(self._seen | self._seen_in_model)})
            frames["model_labels"] = pl.DataFrame({"label": np.flatnonzero(self._seen_in_model)})
        if recipe.may_be_softmax:
            frames["other_sums"] = pl.DataFrame({"rows": [int(not self._is_softmax)]})
        if self._repeats:
            frames["repeats"] = self._repeats[0]
        for name, frame in frames.items():
            check_budget(len(frame))
            coded = [column for column in ("label", "missed", "predicted") if column in frame.columns]
            frames[name] = frame.with_columns(
                codebook.labels(frame[column].to_numpy()).alias(column) for column in coded
            )
        if any(self._digest):
            frames["digest"] = pl.DataFrame({"digest_high": [self._digest[0]], "digest_low": [self._digest[1]]})
        return frames

    def _grouped(self, name: str) -> Iterator[pl.DataFrame]:
        for index, tallies in enumerate(self._tallies):
            frame = getattr(tallies, name).frame()
            if name == "label_counts" and len(seen := tallies.seen.frame()):
                nothing_counted = seen.drop("rows").join(frame, ["slice", "label"], how="anti")
                frame = pl.concat([frame, nothing_counted], how="diagonal").fill_null(0)
            if self.recipe.slicings:
                texts = self.recipe.slicings[index].names.texts(frame["slice"].to_numpy())
                frame = frame.with_columns(slice=texts, by=pl.lit(index, pl.Int32))
            yield frame

"""What to count, from what the metrics need. The slices get nothing else."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from mlbatch.decode.codes import Codebook
from mlbatch.decode.names import Names
from mlbatch.decode.reading import Layout, Role
from mlbatch.decode.side import Scale
from mlbatch.decode.vocabulary import are_whole
from mlbatch.errors import UsageError, counted, listed
from mlbatch.infer.inference import Inference
from mlbatch.metrics.extreme import inverse_propensity
from mlbatch.metrics.metric import Classes
from mlbatch.pipeline.choosing import Choice, arrays_of
from mlbatch.pipeline.propensities import read_training_counts
from mlbatch.prepare.binary import BinaryDecision
from mlbatch.prepare.decisions import ByLabel, Decision
from mlbatch.prepare.slicing import Slicing
from mlbatch.prepare.steps import Preparation
from mlbatch.settings import Settings
from mlbatch.sources.small_files import is_in_label_order, read_thresholds, thresholds_in_order
from mlbatch.stats.class_pairs import ClassPairs
from mlbatch.stats.confusions import Confusions
from mlbatch.stats.counting import Recipe
from mlbatch.stats.digest import Digest
from mlbatch.stats.label_counts import LabelCounts
from mlbatch.stats.odd_scores import ImprobableScores, OtherSums
from mlbatch.stats.overlaps import Overlaps
from mlbatch.stats.repeats import Repeats
from mlbatch.stats.seen_labels import SeenLabels
from mlbatch.stats.statistic import Input, Statistic, each_once

DEFAULT_THRESHOLD = 0.5
_BELOW_ZERO = -1e-7  # `tune` goes just below 0 for a label that --strict-threshold must always predict.


def recipe_for(choice: Choice, inference: Inference, settings: Settings) -> Recipe:
    preparation = _preparation(choice, inference, settings)
    for_metrics = each_once(statistic for metric in choice.metrics for statistic in metric.all_statistics)
    if not settings.time and any(metric.classes is Classes.ONE_A_ROW for metric in choice.metrics):
        for_metrics += (ClassPairs(),)
    # The label counts come first: the loop that tallies them also finds the sizes that the others use.
    whole = each_once([LabelCounts(), *for_metrics, *_beside_metrics(choice, inference, settings, preparation)])
    slice_names = {column: Names() for cross in inference.by for column in cross}
    return Recipe(
        preparation=preparation,
        whole=whole,
        sliced=for_metrics,
        slicings=tuple(Slicing(cross, slice_names) for cross in inference.by),
        buckets=settings.has_buckets,
        unbucketed=_unbucketed(whole, choice, settings),
        weighted=settings.weight is not None,
    )


def _unbucketed(statistics: Sequence[Statistic], choice: Choice, settings: Settings) -> tuple[str, ...]:
    """Without --ci, a trend has buckets only for the metrics in which it looks for changes. Curves need them all."""
    if settings.ci or not settings.time or not all(each.schema.is_additive for each in statistics):
        return ()
    needed = {statistic.name for metric in choice.watched for statistic in metric.all_statistics}
    return tuple(each.name for each in statistics if each.schema.is_grouped and each.name not in needed)


def _beside_metrics(
    choice: Choice, inference: Inference, settings: Settings, preparation: Preparation
) -> list[Statistic]:
    """For the checks, the audit, the list of labels, and telling whether two runs are on the same rows."""
    statistics: list[Statistic] = [Overlaps()]
    # Labels that are respelt as one repeat in many rows, so then repeats are counted only where a check has a doubt.
    is_in_doubt = any(reading.has_one_length or reading.long for reading in inference.readings.values())
    if inference.codebook.respelling is None or is_in_doubt:
        statistics.append(Repeats())
    if inference.codebook.vocabulary is None:
        statistics.append(SeenLabels())
    if preparation.decision is not None and not settings.sets_threshold and not settings.top_k:
        statistics.append(OtherSums())  # The threshold is only the default, which a softmax should not get.
    if Input.PROBABILITIES in choice.inputs and not settings.logits:
        statistics.append(ImprobableScores())
    if inference.sides[0].ids and not inference.sides[0].ids_are_scoped:
        statistics.append(Digest())
    if settings.confusions:
        statistics.append(Confusions())
    return statistics


def _preparation(choice: Choice, inference: Inference, settings: Settings) -> Preparation:
    scores = inference.readings.get(Role.SCORE)
    score_type = "float32" if scores is None else scores.score_type  # --ranked makes its own.
    scale = _scale(settings)
    decision = None
    if Input.PRED in choice.inputs and (
        Role.PRED not in inference.readings or settings.sets_threshold or settings.top_k
    ):
        arrays = arrays_of(inference)
        # For tuning, the positive class is the only label.
        is_binary = arrays.has_one_score and inference.readings[Role.SCORE].width == 2
        decision = (BinaryDecision if is_binary else Decision)(
            thresholds=_thresholds(inference, settings),
            top_k=settings.top_k,
            strict=settings.strict_threshold,
            scale=scale,
            score_type=arrays.one_score_type or score_type,
        )
    gains = _inverse_propensities(inference.codebook, settings) if Input.PROPENSITIES in choice.inputs else None
    return Preparation(decision=decision, scale=scale, score_type=score_type, inverse_propensities=gains)


def _scale(settings: Settings) -> Scale:
    if settings.raw_scores:
        return Scale.RAW
    return Scale.LOGITS if settings.logits else Scale.PROBABILITIES


def _thresholds(inference: Inference, settings: Settings) -> ByLabel | None:
    if settings.top_k and not settings.sets_threshold:
        return None
    given = {} if settings.thresholds is None else _given_thresholds(inference, settings)
    default = DEFAULT_THRESHOLD if settings.threshold is None else settings.threshold
    odd = [threshold for threshold in (default, *given.values()) if not _BELOW_ZERO <= threshold <= 1]
    if odd and not settings.raw_scores:
        raise UsageError(
            f"The threshold {listed(odd, 3)} is no probability. For the scores' own scale, give --raw-scores."
        )
    return ByLabel(given, default)


def _given_thresholds(inference: Inference, settings: Settings) -> dict[str, float]:
    codebook = inference.codebook
    if not is_in_label_order(settings.thresholds):
        return _by_name(read_thresholds(settings.thresholds), codebook)
    numbers, vocabulary = thresholds_in_order(settings.thresholds), codebook.vocabulary
    is_wide = any(reading.layout is Layout.WIDE for reading in inference.readings.values())
    if vocabulary is None or codebook.respelling or (is_wide and settings.vocabulary is None):
        raise UsageError(
            "--thresholds is an array, but the labels have no order. Give a dict by label, or --vocabulary."
        )
    if len(numbers) != vocabulary.size:
        raise UsageError(f"--thresholds has {counted(len(numbers), 'number')} for {counted(vocabulary.size, 'label')}.")
    return read_thresholds(dict(zip(vocabulary.texts, numbers)))


def _inverse_propensities(codebook: Codebook, settings: Settings) -> ByLabel:
    """A label that the file lacks was never seen in training."""
    counts = _by_name(read_training_counts(settings), codebook)
    *gains, default = inverse_propensity(
        np.array([*counts.values(), 0]),
        train_rows=settings.train_rows or 0,
        a=settings.propensity_a,
        b=settings.propensity_b,
    ).tolist()
    return ByLabel(dict(zip(counts, gains)), default)


def _by_name(numbers: dict[str, float], codebook: Codebook) -> dict[str, float]:
    """Ids index a vocabulary of names here, as they do in the data."""
    vocabulary = codebook.vocabulary
    if vocabulary is None or vocabulary.is_numeric or not numbers.keys().isdisjoint(vocabulary.names):
        return numbers
    if not are_whole(pl.Series(list(numbers), dtype=pl.String)):
        return numbers
    return {
        vocabulary.names[int(key)] if 0 <= int(key) < vocabulary.size else key: value for key, value in numbers.items()
    }

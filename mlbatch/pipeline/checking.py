"""Stops a run whose merged counts show that its input was not what it was taken for."""

from mlbatch.align.audit import Audit
from mlbatch.align.verdict import enforce
from mlbatch.analysis.checks import run_checks
from mlbatch.analysis.checks.check_input import CheckInput
from mlbatch.decode.audit_keys import AuditKey
from mlbatch.decode.side import Side
from mlbatch.errors import DataError, NoRowsError, counted, listed
from mlbatch.infer.styles import FEW_CELLS
from mlbatch.pipeline.partial import Partial
from mlbatch.pipeline.plan import Job
from mlbatch.settings import Check
from mlbatch.stats.odd_scores import ImprobableScores
from mlbatch.stats.schema import WHOLE_RUN, Frames
from mlbatch.stats.statistic import Input

_ENOUGH_TO_TELL = 10  # Predicted labels.


def check_counts(job: Job, partial: Partial) -> list[Check]:
    """Returns the checks that --accept overruled."""
    plan, unused = job.plan, job.inference.unused_columns
    enforce(partial.audit, plan.policies, plan.sides, unused)
    _check_untidy_answers(partial.audit, plan.sides[0])
    if WHOLE_RUN not in partial.statistics:
        raise NoRowsError("No rows are left to evaluate. Check the input, --where, and the options that skip rows.")
    _check_probabilities(job, partial.statistics[WHOLE_RUN])
    data = CheckInput(
        sides=plan.sides,
        unused_columns=unused,
        codebook=plan.codebook,
        statistics=partial.statistics[WHOLE_RUN],
        audit=partial.audit,
        decides=plan.recipe.preparation.decision is not None,
    )
    return run_checks(data, job.settings.accept)


def _check_untidy_answers(audit: Audit, predictions: Side) -> None:
    """A policy for a model's slips does not excuse a column that was misread."""
    unparsable, parsed = audit.counts[AuditKey.UNPARSABLE_ROWS], audit.counts[AuditKey.PARSED_ROWS]
    # Where labels stand in no brackets, any sentence can be read, so a failure says more.
    is_plain = any(each.cells and each.cells.is_lenient and not each.cells.bracketed for each in predictions.readings)
    if unparsable > (FEW_CELLS if is_plain else 0.5) * (unparsable + parsed):
        raise DataError(
            f"{unparsable:,} of {unparsable + parsed:,} predictions cannot be read, which is too many for slips. "
            "Check --pred and --separator. Without --unparsable, the first is named."
        )
    if 2 * audit.counts[AuditKey.OUTSIDE_IDS] > audit.counts[AuditKey.PREDICTED_LABELS]:
        raise DataError(
            "Most predicted labels are numbers that the vocabulary does not name. If they are its ids, some words "
            "among them kept them from being read so: give --label-map, from each id to its name."
        )
    if audit.counts[AuditKey.OUTSIDE_LABELS] == audit.counts[AuditKey.PREDICTED_LABELS] >= _ENOUGH_TO_TELL:
        examples = listed(audit.examples[AuditKey.OUTSIDE_LABELS])
        raise DataError(
            f"No predicted label is in the vocabulary: they are like {examples}. "
            "Check --separator, or respell them with --relabel or --label-map."
        )


def improbable_scores(statistics: Frames) -> int:
    frame = statistics.get(ImprobableScores().name)
    return 0 if frame is None else int(frame["scores"].sum())


def _check_probabilities(job: Job, statistics: Frames) -> None:
    metrics = [metric for metric in job.choice.metrics if metric.name not in job.choice.optional]
    names = [metric.name for metric in metrics if Input.PROBABILITIES in metric.all_inputs]
    if names and (count := improbable_scores(statistics)):
        raise DataError(
            f"Found {counted(count, 'score')} outside 0 and 1, but probabilities are needed for {listed(names)}. "
            "For logits give --logits. Scores on another scale have no such metric."
        )

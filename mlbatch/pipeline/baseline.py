"""Refuses a baseline that the run could not be compared with, before the rows are counted."""

import numpy as np

from mlbatch.errors import DataError
from mlbatch.pipeline.plan import Job
from mlbatch.pipeline.record import conventions_of
from mlbatch.runs.conventions import MUST_AGREE_TO_COMPARE, Conventions, agreed
from mlbatch.runs.matching import check_label_types
from mlbatch.runs.run import Run
from mlbatch.settings import Settings


def check_baseline(baseline: Run | None, settings: Settings) -> None:
    """As far as the options alone can tell."""
    if baseline is not None:
        agreed([baseline.conventions, Conventions.known_from(settings)], MUST_AGREE_TO_COMPARE)


def check_baseline_against_plan(baseline: Run | None, job: Job) -> None:
    if baseline is None:
        return
    agreed([baseline.conventions, conventions_of(job)], MUST_AGREE_TO_COMPARE)
    label_type = job.plan.codebook.labels(np.empty(0, np.int32)).dtype
    # Labels that look like ids in the sample may yet turn out to be names, but never the other way round.
    if len(baseline.labels) and (job.plan.codebook.vocabulary is not None or not label_type.is_integer()):
        check_label_types([baseline.labels.dtype, label_type])
    if not any(
        baseline.allows(metric) or any(map(metric.is_same_as, baseline.metrics)) for metric in job.choice.metrics
    ):
        raise DataError("The baseline has none of this run's metrics. Evaluate them with the same -m.")

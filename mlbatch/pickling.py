"""Pickles a result so that it needs nothing of the process that made it: no scratch file, and no cluster."""

import io
import pickle
from dataclasses import replace
from typing import Any

import cloudpickle

from mlbatch.errors import UsageError
from mlbatch.metrics.lookup import find_metric
from mlbatch.metrics.metric import Metric
from mlbatch.metrics.view import Groups
from mlbatch.runs.run import Slices
from mlbatch.settings import Settings
from mlbatch.stats.parts import HeldPart


class _Pickler(cloudpickle.Pickler):
    """Cloudpickle, since a user's metric may be a lambda or live in a notebook."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Metric) and _is_of_the_catalog(obj):
            return find_metric, (obj.name,)
        if isinstance(obj, Groups):  # Without what it has worked out from the frames.
            return Groups, (obj.basis, obj.frames, obj.slices)
        if isinstance(obj, Slices) and (obj.folders or not all(isinstance(part, HeldPart) for part in obj.parts)):
            parts = tuple(HeldPart(part.load(), part.shards) for part in obj.parts)
            return _itself, (replace(obj, parts=parts, folders=()),)
        if isinstance(obj, Settings) and obj.scheduler is not None:
            return _itself, (replace(obj, scheduler=None),)
        return super().reducer_override(obj)


def _is_of_the_catalog(metric: Metric) -> bool:
    try:
        return metric.origin is None and find_metric(metric.name).definition == metric.definition
    except UsageError:
        return False


def _itself(value: Any) -> Any:
    return value


def reduced(result: Any) -> tuple[Any, ...]:
    """For `__reduce__`."""
    buffer = io.BytesIO()
    _Pickler(buffer).dump(vars(result))
    return _restored, (type(result), buffer.getvalue())


def _restored(kind: type[object], state: bytes) -> Any:
    result = object.__new__(kind)
    vars(result).update(pickle.loads(state))
    return result

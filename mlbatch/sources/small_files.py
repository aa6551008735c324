"""The small files that options name: vocabularies and thresholds."""

import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from mlbatch.errors import UsageError, listed, quoted
from mlbatch.storage.locations import Location


def read_text(path: str, option: str) -> str:
    location = Location.parse(path)
    if not location.info().is_file:
        raise UsageError(f"{option}: {location} is not a file.")
    try:
        return location.read().decode("utf-8-sig")
    except UnicodeError as error:
        raise UsageError(f"{option}: {location} is not UTF-8 text ({error}). Save it as UTF-8.") from None


def read_vocabulary(source: Any) -> list[str]:
    if isinstance(source, str):
        names = [line.strip() for line in re.split(r"\r\n?|\n", read_text(source, "--vocabulary").strip())]
    else:
        names = [str(name) for name in source]
    names = [unicodedata.normalize("NFC", name) for name in names]
    if not any(names):
        raise UsageError("--vocabulary is empty.")
    if "" in names:
        line = names.index("") + 1
        raise UsageError(f"--vocabulary: line {line} is blank, which leaves the later labels' ids in doubt. Remove it.")
    if any("\0" in name for name in names):
        raise UsageError("--vocabulary holds control characters. Save it as UTF-8, with one label on each line.")
    if len(set(names)) < len(names):
        raise UsageError(f"--vocabulary repeats {listed(name for name, count in Counter(names).items() if count > 1)}.")
    return names


def is_in_label_order(thresholds: Any) -> bool:
    """Whether they are an array. A pandas series is one unless its index says whose each number is."""
    if hasattr(thresholds, "iloc"):
        return list(thresholds.index) == list(range(len(thresholds)))
    return isinstance(thresholds, list | tuple) or hasattr(thresholds, "__array__")


def thresholds_in_order(source: Any) -> list[Any]:
    numbers = source.tolist() if hasattr(source, "tolist") else source
    numbers = np.asarray(numbers).tolist() if hasattr(numbers, "__array__") else numbers
    if not isinstance(numbers, list | tuple):
        raise UsageError("--thresholds needs one number for each label. For a single one, give --threshold.")
    return list(numbers)


def positive_threshold(source: Any) -> float:
    """For a binary classifier's one score."""
    thresholds = read_thresholds(
        dict(enumerate(thresholds_in_order(source), 1)) if is_in_label_order(source) else source
    )
    if list(thresholds) != ["1"]:
        raise UsageError("With one score for each row, only the class 1 has a threshold. Give it as --threshold.")
    return thresholds["1"]


def read_thresholds(source: Any) -> dict[str, float]:
    if hasattr(source, "iloc"):
        source = source.to_dict()
    if isinstance(source, str):
        try:
            source = json.loads(read_text(source, "--thresholds"))
        except (ValueError, RecursionError) as error:
            raise UsageError(f"--thresholds: {source} is not JSON: {error}.") from None
    if not isinstance(source, Mapping):
        raise UsageError('--thresholds must be an object of label to threshold, like {"cat": 0.4}.')
    for label, value in source.items():
        if isinstance(value, bool) or not isinstance(value, Real) or math.isnan(value):
            raise UsageError(f"--thresholds: {quoted(label)} has {quoted(value)}, which is not a number.")
    return {unicodedata.normalize("NFC", str(label)): float(value) for label, value in source.items()}

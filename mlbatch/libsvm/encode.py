"""The label-powerset transform: each distinct set of labels becomes one class."""

import os
import tempfile
from typing import IO

import polars as pl

from mlbatch.errors import NoRowsError
from mlbatch.libsvm.lines import existing_file, labelled_lines
from mlbatch.sources.table import File
from mlbatch.storage.locations import reporting_faults


@reporting_faults()
def encode(train: str, test: str | None, folder: str) -> int:
    """Writes tmp_train, tmp_test and tmp_class, and returns the number of training classes."""
    train_file = existing_file(train)
    test_file = None if test is None else existing_file(test)
    classes: dict[str, int] = {}
    os.makedirs(folder, exist_ok=True)
    # Bad input must leave the files of the last good call as they were.
    with tempfile.TemporaryDirectory(prefix=".mlbatch-", dir=folder) as drafts:
        with open(os.path.join(drafts, "tmp_train"), "wb") as sink:
            _transform(train_file, classes, sink)
        trained = list(classes)  # Before the test file adds sets of its own.
        if test_file is not None:
            with open(os.path.join(drafts, "tmp_test"), "wb") as sink:
                _transform(test_file, classes, sink)
        if not trained:
            raise NoRowsError(f"{train} has no rows.")
        with open(os.path.join(drafts, "tmp_class"), "wb") as sink:
            sink.write("".join(f"{labels}\n" for labels in trained).encode())
        for name in os.listdir(drafts):
            os.replace(os.path.join(drafts, name), os.path.join(folder, name))
    return len(trained)


def _transform(file: File, classes: dict[str, int], sink: IO[bytes]) -> None:
    for lines in labelled_lines(file):
        sets = lines["labels"].list.join(",")
        numbers = {labels: classes.setdefault(labels, len(classes)) for labels in sets.unique(maintain_order=True)}
        features = pl.col("features").str.strip_chars().str.replace_all(r"\s\s+|[^\S ]", " ")
        encoded = lines.select(pl.concat_str(sets.replace_strict(numbers), features, separator=" "))
        encoded.write_csv(sink, include_header=False, quote_style="never")

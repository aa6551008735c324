"""The formats, as --input-format spells them."""

from enum import StrEnum, auto


class FormatName(StrEnum):
    PARQUET = auto()
    ARROW = auto()
    CSV = auto()
    TSV = auto()
    JSONL = auto()
    NPY = auto()
    LIBSVM = auto()
    TREC = auto()
    DELTA = auto()
    ICEBERG = auto()

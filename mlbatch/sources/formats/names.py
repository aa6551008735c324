"""The formats, as --input-format spells them."""

from enum import StrEnum, auto


class FormatName(StrEnum):
    PARQUET = auto()
    ARROW = auto()
    CSV = auto()
    TSV = auto()
    JSONL = auto()
    JSON = auto()
    XLSX = auto()
    NPY = auto()
    NPZ = auto()
    MATRIX = auto()
    LIBSVM = auto()
    ARFF = auto()
    FASTTEXT = auto()
    TREC = auto()
    DELTA = auto()
    ICEBERG = auto()

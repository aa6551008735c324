"""A sum that two runs share only if they pair the same ids with the same truth."""

from dataclasses import dataclass

import polars as pl

from mlbatch.kernels.hashing import digest_rows
from mlbatch.prepare.prepared import Prepared
from mlbatch.stats.schema import Schema
from mlbatch.stats.statistic import Input, Statistic


@dataclass(frozen=True)
class Digest(Statistic):
    inputs = frozenset({Input.TRUTH, Input.IDS})
    schema = Schema(counts=("digest_high", "digest_low"), is_grouped=False, is_weighted=False)

    def count(self, rows: Prepared) -> pl.DataFrame:
        label_hashes = rows.codebook.hashes(rows.code_count)
        high, low = digest_rows(rows.as_read.id_hashes, rows.truth.offsets, rows.truth.entry_codes, label_hashes)
        return pl.DataFrame({"digest_high": [high], "digest_low": [low]})

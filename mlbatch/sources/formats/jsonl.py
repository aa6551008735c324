"""JSON Lines. There is no schema: a key that a line lacks is null there, and a key may first appear on any line."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import cast

import polars as pl
import pyarrow as pa

from mlbatch.errors import DataError, listed
from mlbatch.sources.boundary import Trust
from mlbatch.sources.formats.streams import as_batch, line_blocks, numbered_lines, refuse_lines
from mlbatch.sources.paths import is_place
from mlbatch.sources.projection import LateColumnsFound, Lookout, Projection, spelt_as
from mlbatch.sources.table import Description, File, Format, Partition, naming_faults

_LINES_AT_ONCE = 200  # Polars infers a column for every key of every nested object, so it gets few lines at a time.
_SEARCHED_BYTES = 1 << 30  # Past this, a column that an option names is taken for a typing error.
_ANY_KEY = r'"(?:[^"\\]|\\.)*"\s*:'
_Schema = dict[str, pl.DataType]
_Paths = Mapping[str, Sequence[tuple[str, ...]]]
_WHOLE: _Paths = {}


@dataclass(frozen=True)
class JsonLinesFormat(Format):
    encoding: str
    is_certain: bool = False  # Whether the user named the format.
    has_dates_as_text = True
    has_schema = False
    trust = Trust.ALL

    def describe(self, file: File) -> Description:
        for number, block in self._blocks(file):
            head = _head(block)
            try:
                keys = {key: None for line in head.splitlines() if line.strip() for key, _ in json.loads(line).items()}
                return Description(as_batch(_parsed(head, list(keys)).head(0)).schema)
            except (ValueError, AttributeError, RecursionError, pl.exceptions.PolarsError) as error:
                raise self._bad_line(file, number, error) from None
        return Description(pa.schema([]))

    def read(self, partition: Partition, projection: Projection) -> Iterator[pa.RecordBatch]:
        file, rows = partition.file, 0
        for number, block in self._blocks(file):
            try:
                if late := _late_columns(block, projection.lookout):
                    raise LateColumnsFound(late)
                frame = _parsed(block, projection.names, projection.paths)
            except pl.exceptions.PolarsError as error:
                raise self._bad_line(file, number, error) from None
            rows += len(frame)
            yield as_batch(frame)
        if rows == 1 and not self.is_certain and ".json." in f"{file.name.lower()}.":
            _refuse_object_of_columns(json.loads(block), projection.cells, file)

    def search(self, files: tuple[File, ...], lookout: Lookout) -> list[pa.Field]:
        searched = 0
        for file in files:
            with naming_faults(file):
                for _, block in self._blocks(file):
                    searched += len(block)
                    if (late := _late_columns(block, lookout)) or searched > _SEARCHED_BYTES:
                        return late
        return []

    def _blocks(self, file: File) -> Iterator[tuple[int, bytes]]:
        return ((number, block) for number, block in enumerate(line_blocks(file, self.encoding)) if not block.isspace())

    def _bad_line(self, file: File, block: int, error: Exception) -> DataError:
        lines = next(islice(numbered_lines(file, self.encoding), block, None))
        is_bad = [not _is_object(line) for line in lines["line"]]
        refuse_lines(lines.filter(is_bad), file, "JSON Lines: one whole object on each line, with no NaN")
        cause = str(error).partition("\n")[0]
        return DataError(
            f"Polars cannot read {file.name} ({cause}). Write very long numbers as text, and text as UTF-8."
        )


def _head(block: bytes) -> bytes:
    return b"\n".join(block.lstrip().split(b"\n", _LINES_AT_ONCE)[:_LINES_AT_ONCE])


def _parsed(block: bytes, names: Sequence[str], paths: _Paths = _WHOLE) -> pl.DataFrame:
    """Takes the types from the block's first lines. Polars refuses a line that does not fit them; then from all."""
    with suppress(pl.exceptions.PolarsError):
        schema = _schema_of([_head(block)], names, paths)
        # Inside a list, Polars takes anything for a null without a word.
        if not any(kind.is_nested() and "Null" in str(kind) for kind in schema.values()):
            return _read(block, schema)
    lines = [line for line in block.split(b"\n") if line.strip()]
    pieces = [b"\n".join(lines[start : start + _LINES_AT_ONCE]) for start in range(0, len(lines), _LINES_AT_ONCE)]
    with suppress(pl.exceptions.PolarsError):
        return _read(block, _schema_of(pieces, names, paths))
    return _read(block, dict.fromkeys(names, pl.String()))  # Values of no common type, as their JSON text.


def _schema_of(pieces: Sequence[bytes], names: Sequence[str], paths: _Paths) -> _Schema:
    frames = []
    for piece in pieces:
        seen = pl.scan_ndjson(piece, infer_schema_length=None).collect_schema()
        frames.append(
            pl.DataFrame(schema={name: _narrowed(seen.get(name, pl.Null()), paths.get(name, [()])) for name in names})
        )
    return dict(pl.concat(frames, how="vertical_relaxed").schema)


def _read(block: bytes, schema: _Schema) -> pl.DataFrame:
    # Arrow has no integer of 128 bits.
    wide = {pl.Int128(): pl.String(), pl.List(pl.Int128): pl.List(pl.String)}
    return pl.read_ndjson(block, schema={name: wide.get(kind, kind) for name, kind in schema.items()})


def _narrowed(kind: pl.DataType, paths: Sequence[tuple[str, ...]]) -> pl.DataType:
    """With only the fields that the paths lead to. One that these lines lack is null, so a later one is noticed."""
    if not all(paths):
        return _as_map(kind)
    if isinstance(kind, pl.List):
        return pl.List(_narrowed(cast(pl.DataType, kind.inner), [steps[is_place(steps[0]) :] for steps in paths]))
    if not isinstance(kind, pl.Struct):
        return kind
    fields, onward = cast(_Schema, kind.to_schema()), defaultdict(list)
    for step, *rest in paths:
        onward[spelt_as(step, list(fields)) or step].append(tuple(rest))
    return pl.Struct({name: _narrowed(fields.get(name, pl.Null()), own) for name, own in onward.items()})


def _as_map(kind: pl.DataType) -> pl.DataType:
    """As a struct, an object of label to score would take a column for every label that any row has."""
    if isinstance(kind, pl.Struct) and not any(field.dtype.is_nested() for field in kind.fields):
        return pl.Map(pl.String, pl.Float64 if all(field.dtype.is_numeric() for field in kind.fields) else pl.String)
    if "Int128" in str(kind) and kind.is_nested() and kind != pl.List(pl.Int128):
        return pl.String()
    return kind


def _late_columns(block: bytes, lookout: Lookout) -> list[pa.Field]:
    """Finds keys in the text, which is far quicker than parsing, and then asks which of them are not nested."""
    if any("*" in pattern or not pattern.isascii() for pattern in lookout.patterns):
        search = _ANY_KEY
    else:
        known = {name.lower() for name in lookout.known}
        names = [pl.escape_regex(name).replace("_", "[_ ]") for name in lookout.patterns if name.lower() not in known]
        search = rf'(?i-u)"(?:{"|".join(names)})"\s*:' if names else ""
    if not search:
        return []
    keys = []
    for text in pl.Series([block]).cast(pl.String).str.extract_all(search).explode().unique().drop_nulls():
        with suppress(ValueError):
            keys.append(json.loads(text.removesuffix(":")))
    if not (candidates := lookout.unknown(keys)):
        return []
    texts = pl.read_ndjson(block, schema=dict.fromkeys(candidates, pl.String))
    late = [column.name for column in texts if column.count()]
    return list(as_batch(_parsed(block, late).head(0)).schema) if late else []


def _refuse_object_of_columns(only_row: dict[str, object], label_columns: frozenset[str], file: File) -> None:
    """`json.dump({"y_true": [...], "y_pred": [...]})` makes a file that is also one line of JSON Lines."""
    columns = [value for name, value in only_row.items() if name in label_columns]
    lengths = {len(value) if isinstance(value, list | dict) else 0 for value in columns}
    if len(lengths) == 1 and lengths.pop() > 1:
        raise DataError(
            f"{file.name} is one object, whose {listed(sorted(label_columns))} may be whole columns. "
            "If they are, write one object on a line for each row. If it is one row, give --input-format jsonl."
        )


def _is_object(line: str) -> bool:
    try:
        return not line.strip() or isinstance(json.loads(line, parse_constant=int), dict)
    except (ValueError, RecursionError):
        return False

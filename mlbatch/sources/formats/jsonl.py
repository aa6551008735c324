"""JSON Lines, and one JSON array, whose items are read as lines.

There is no schema: a key that a line lacks is null there, and a key may first appear on any line. Lines that are lists
make a table of one column.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import cast

import polars as pl
import pyarrow as pa
from pyarrow import json as arrow_json

from mlbatch.errors import DataError, listed, quoted
from mlbatch.sources.boundary import Trust
from mlbatch.sources.formats.json_array import array_blocks, is_one_array
from mlbatch.sources.formats.matrices import role_of
from mlbatch.sources.formats.streams import as_batch, compression_of, line_blocks, refuse_lines
from mlbatch.sources.paths import is_place
from mlbatch.sources.projection import LateColumnsFound, Lookout, Projection, spelt_as
from mlbatch.sources.table import Description, File, Format, Partition, naming_faults

_LINES_AT_ONCE = 200  # Polars infers a column for every key of every nested object, so it gets few lines at a time.
_SEARCHED_BYTES = 1 << 30  # Past this, a column that an option names is taken for a typing error.
_ANY_KEY = r'"(?:[^"\\]|\\.)*"\s*:'
_Schema = dict[str, pl.DataType]
_Paths = Mapping[str, Sequence[tuple[str, ...]]]
_WHOLE: _Paths = {}
_WIDE: dict[pl.DataType, pl.DataType] = {
    pl.Int128(): pl.String(),
    pl.List(pl.Int128): pl.List(pl.String),
}  # Not in Arrow.


class Shape(Enum):
    """What decides whether a file is lines or one array."""

    LINES = auto()  # The user said so.
    BY_CONTENT = auto()
    BY_ENDING = auto()  # A `.json` file goes by its content, and any other is lines.


@dataclass(frozen=True)
class JsonLinesFormat(Format):
    encoding: str
    shape: Shape = Shape.BY_ENDING
    is_truth: bool = False
    wants_scores: bool = False
    has_dates_as_text = True
    has_schema = False
    trust = Trust.ALL

    def describe(self, file: File) -> Description:
        for number, block, are_lists in self._blocks(file):
            head = _head(block)
            try:
                keys = {key: None for line in head.splitlines() if line.strip() for key, _ in json.loads(line).items()}
                schema = _parsed(head, list(keys)).schema
            except (ValueError, AttributeError, RecursionError, pl.exceptions.PolarsError) as error:
                raise self._bad_line(file, number, error) from None
            if are_lists and self.shape is not Shape.LINES and not self._may_be_array(file):
                self._refuse_single_line(file)
            return Description(schema, {"by_position": True} if are_lists else {})
        return Description(pa.schema([]))

    def read(self, partition: Partition, projection: Projection) -> Iterator[pa.RecordBatch]:
        file, rows = partition.file, 0
        for number, block, _ in self._blocks(file):
            try:
                if late := _late_columns(block, projection.lookout):
                    raise LateColumnsFound(late)
                batch = _parsed(block, projection.names, projection.paths)
            except pl.exceptions.PolarsError as error:
                raise self._bad_line(file, number, error) from None
            rows += len(batch)
            yield batch
        if rows == 1 and self._may_be_array(file) and not self._is_array(file):
            _refuse_object_of_columns(json.loads(block), projection.cells, file)

    def search(self, files: tuple[File, ...], lookout: Lookout) -> list[pa.Field]:
        searched = 0
        for file in files:
            with naming_faults(file):
                for _, block, _ in self._blocks(file):
                    searched += len(block)
                    if (late := _late_columns(block, lookout)) or searched > _SEARCHED_BYTES:
                        return late
        return []

    def _may_be_array(self, file: File) -> bool:
        is_named_so = file.place.name.lower().removesuffix(f".{compression_of(file)}").endswith(".json")
        return self.shape is Shape.BY_CONTENT or (self.shape is Shape.BY_ENDING and is_named_so)

    def _is_array(self, file: File) -> bool:
        return self._may_be_array(file) and is_one_array(file, self.encoding)

    def _lines(self, file: File) -> Iterator[bytes]:
        return (array_blocks if self._is_array(file) else line_blocks)(file, self.encoding)

    def _blocks(self, file: File) -> Iterator[tuple[int, bytes, bool]]:
        """Each with its number, an object on each line, and whether the file's own lines are lists."""
        are_lists = None
        for number, block in enumerate(self._lines(file)):
            if block.isspace():
                continue
            if are_lists is None:
                are_lists = block.lstrip().startswith(b"[")
            yield number, self._as_objects(block, file, number) if are_lists else block, are_lists

    def _as_objects(self, block: bytes, file: File, number: int) -> bytes:
        lines = pl.read_lines(block)["line"].str.strip_chars()
        lines = lines.filter(lines != "")
        if not (lines.str.starts_with("[") & lines.str.ends_with("]") | (lines == "null")).all():
            raise self._bad_line(file, number, ValueError("a line is no list"))
        start = f'{{"{role_of(self.is_truth, self.wants_scores)}":'
        return b"".join((start.encode(), lines.str.join(f"}}\n{start}").cast(pl.Binary).item(), b"}\n"))

    def _refuse_single_line(self, file: File) -> None:
        """As `json.dump` writes a list of rows."""
        blocks = self._lines(file)
        if b"\n" not in next(blocks).strip() and next(blocks, None) is None:
            raise DataError(
                f"{file.name} is one list, which may be one row or all of them. If its items are the rows, "
                "give --input-format json. If it is one row, give --input-format jsonl."
            )

    def _bad_line(self, file: File, number: int, error: Exception) -> DataError:
        first, kind = 1, None
        for _, block in zip(range(number + 1), self._lines(file)):
            lines = pl.read_lines(block).with_row_index("number", first)
            first += len(lines)
            if kind is None and not block.isspace():
                kind = list if block.lstrip().startswith(b"[") else dict
        bad = lines.filter([not _is_json(line, kind or dict) for line in lines["line"]])
        noun = "list" if kind is list else "object"
        if len(bad) and self._is_array(file):
            place, line = bad.row(0)
            raise DataError(f"{file.name}, item {place}: found {quoted(line)}; expected a JSON {noun}, with no NaN.")
        expected = f"JSON Lines: one whole {noun} on each line, with no NaN"
        if len(bad) and bad["line"][0].strip() == "{":
            expected += "; or one array of all the rows, with no object around it"
        elif len(bad) and bad["line"][0].strip() in ("[", "[{"):
            expected += ". If the file is one array, give --input-format json"
        refuse_lines(bad, file, expected)
        cause = str(error).partition("\n")[0]
        return DataError(
            f"Polars cannot read {file.name} ({cause}). Write very long numbers as text, and text as UTF-8."
        )


def _head(block: bytes) -> bytes:
    return b"\n".join(block.lstrip().split(b"\n", _LINES_AT_ONCE)[:_LINES_AT_ONCE])


def _parsed(block: bytes, names: Sequence[str], paths: _Paths = _WHOLE) -> pa.RecordBatch:
    """Takes the types from the block's first lines. Polars refuses a line that does not fit them; then from all."""
    with suppress(pl.exceptions.PolarsError):
        schema = _schema_of([_head(block)], names, paths)
        # Inside a list, Polars takes anything for a null without a word.
        if not any(kind.is_nested() and "Null" in str(kind) for kind in schema.values()):
            batch = _read_plain(block, schema)
            return _read(block, schema) if batch is None else batch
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


def _read_plain(block: bytes, schema: _Schema) -> pa.RecordBatch | None:
    """PyArrow is three times as quick, but takes only values of just these types. Else Polars has the last word."""
    is_plain = bool(schema) and not any(word in str(schema.values()) for word in ("Map", "Int128"))
    if not is_plain or not block.startswith(b"{") or b"NaN" in block or b"Infinity" in block:
        return None
    wanted = as_batch(pl.DataFrame(schema=schema)).schema
    with suppress(pa.ArrowException):
        table = arrow_json.read_json(
            pa.BufferReader(block),
            arrow_json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            arrow_json.ParseOptions(pa.schema(map(_with_short_lists, wanted)), unexpected_field_behavior="ignore"),
        )
        table.validate(full=True)  # It does not check UTF-8.
        if table.num_rows == block.count(b"\n") + (not block.endswith(b"\n")):  # It reads on past a line's end.
            return pa.concat_batches(table.cast(wanted).to_batches())
    return None


def _with_short_lists(field: pa.Field) -> pa.Field:
    """PyArrow's reader makes no large lists."""
    if pa.types.is_large_list(field.type):
        return field.with_type(pa.list_(_with_short_lists(field.type.value_field)))
    return field.with_type(pa.struct(map(_with_short_lists, field.type))) if pa.types.is_struct(field.type) else field


def _read(block: bytes, schema: _Schema) -> pa.RecordBatch:
    frame = pl.read_ndjson(block, schema=schema)
    # Among texts, Polars turns a list or an object into one more. As JSON text, the whole cell still tells them apart.
    if mixed := [column.name for column in frame if _lists_json(column, is_in_list=False)]:
        frame = frame.with_columns(pl.read_ndjson(block, schema=dict.fromkeys(mixed, pl.String)))
    return as_batch(frame)


def _lists_json(column: pl.Series, *, is_in_list: bool) -> bool:
    if column.dtype == pl.List:
        return _lists_json(column.explode(), is_in_list=True)
    if column.dtype == pl.Struct:
        return any(_lists_json(column.struct.field(name), is_in_list=is_in_list) for name in column.struct.fields)
    return is_in_list and column.dtype == pl.String and bool(column.str.contains(r"^[\[{]").any())


def _narrowed(kind: pl.DataType, paths: Sequence[tuple[str, ...]]) -> pl.DataType:
    """With only the fields that the paths lead to. One that these lines lack is null, so a later one is noticed."""
    if not all(paths):
        return _WIDE.get(kind) or _as_map(kind)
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
    if "Int128" in str(kind):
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
    return list(_parsed(block, late).schema) if late else []


def _refuse_object_of_columns(only_row: dict[str, object], label_columns: frozenset[str], file: File) -> None:
    """`json.dump({"y_true": [...], "y_pred": [...]})` makes a file that is also one line of JSON Lines."""
    columns = [value for name, value in only_row.items() if name in label_columns]
    lengths = {len(value) if isinstance(value, list | dict) else 0 for value in columns}
    if len(lengths) == 1 and lengths.pop() > 1:
        raise DataError(
            f"{file.name} is one object, whose {listed(sorted(label_columns))} may be whole columns. "
            "If they are, write one object on a line for each row. If it is one row, give --input-format jsonl."
        )


def _is_json(line: str, kind: type) -> bool:
    try:
        return not line.strip() or isinstance(json.loads(line, parse_constant=int), kind)
    except (ValueError, RecursionError):
        return False

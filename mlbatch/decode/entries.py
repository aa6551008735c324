"""Any list-like column as offsets and flat entries, whatever its writer wrapped it in."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from mlbatch.arrays import (
    Array,
    any_of,
    is_text,
    null_mask,
    offsets_of,
    plain,
    text_array,
    to_arrow,
    to_numpy,
    to_polars,
)
from mlbatch.batch import Lists
from mlbatch.decode.cells import Cells, split_cells, split_pairs, unwrapped
from mlbatch.decode.faults import BadCell, first_true

_SCORE_FIELDS = ("score", "value", "prob", "probability", "confidence", "logit", "weight")
_LABEL_FIELDS = ("label", "key", "name", "id", "class", "tag")
_SPARK_VECTOR_FIELDS = {"type", "size", "indices", "values"}
_TENSOR_FIELDS = {"data", "shape"}


@dataclass(frozen=True)
class Entries:
    offsets: Array
    items: pa.Array  # Labels, or numbers.
    nulls: Array | None  # The rows that are null; they have no entries.
    paired: pa.Array | None = None  # Each label's number, in a map, a struct or a list of pairs.
    width: int | None = None  # Of a Spark vector.
    unparsable: Array | None = None  # The rows among the null ones whose text could not be read.

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)


def is_list(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    return bool(pa.types.is_nested(kind)) and not pa.types.is_struct(kind)


def entries_of(array: pa.Array, cells: Cells | None = None, repeating: bool = True) -> Entries:
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    kind, nulls = array.type, null_mask(array)
    if pa.types.is_struct(kind):
        return _from_struct(array, nulls)
    if is_list(kind):
        return _from_lists(array, nulls)
    if is_text(kind) and cells is None and array.null_count < len(array):
        raise BadCell(first_true(to_numpy(array.is_valid())), "found text, where other files have numbers or lists")
    if is_text(kind) and cells is not None:
        return _from_text(array, cells, repeating)
    # Any other cell is a list of one entry, or of none if it is null.
    if nulls is None:
        return Entries(np.arange(len(array) + 1), array, nulls=None)
    return Entries(offsets_of(~nulls), array.drop_null(), nulls)


def _from_text(array: pa.Array, cells: Cells, repeating: bool) -> Entries:
    """Where the style is lenient, each kind of fault turns its cells into nulls, and the rest are tried again."""
    if cells.wrapped:
        array = unwrapped(to_polars(plain(array)).cast(pl.String)).to_arrow().cast(pa.large_string())
    unparsable = None
    while True:
        try:
            if cells.paired:
                offsets, labels, numbers = split_pairs(array)
                return Entries(offsets, labels, null_mask(array), paired=numbers, unparsable=unparsable)
            return Entries(*split_cells(array, cells, repeating), null_mask(array), unparsable=unparsable)
        except BadCell as fault:
            if not cells.is_lenient or fault.unparsable is None:
                raise
            unparsable = np.zeros(len(array), bool) if unparsable is None else unparsable
            unparsable[fault.unparsable] = True
            array = plain(array)
            array = pc.if_else(to_arrow(unparsable), pa.nulls(len(array), array.type), array)


def _from_lists(array: pa.Array, nulls: Array | None) -> Entries:
    if pa.types.is_map(array.type):
        array = _map_as_list(array)
    offsets = _offsets_from_zero(array, nulls)
    items = array.flatten()
    items = items.storage if isinstance(items, pa.ExtensionArray) else items
    if items.null_count:
        problem = "found a null inside a list (pandas writes NaN so). Remove it, or drop the row with --where"
        raise BadCell(first_true(to_numpy(items.is_null())), problem).of_rows(offsets)
    if is_list(items.type):
        return _from_lists_of_two(offsets, items, nulls)
    if pa.types.is_struct(items.type):
        return _from_lists_of_structs(offsets, items, nulls)
    return Entries(offsets, items, nulls)


def _map_as_list(array: pa.MapArray) -> pa.Array:
    """A list of (label, score) structs, on the map's own buffers."""
    pair = pa.struct([("label", array.type.key_type), ("score", array.type.item_type)])
    values = pa.StructArray.from_arrays(array.values.flatten(), fields=list(pair))
    validity_and_offsets = array.buffers()[:2]
    return pa.Array.from_buffers(
        pa.list_(pair), len(array), validity_and_offsets, offset=array.offset, children=[values]
    )


def _offsets_from_zero(array: pa.Array, nulls: Array | None) -> Array:
    """Into the flattened entries. A slice's own offsets start later, and a null row's may span entries."""
    if nulls is None and isinstance(array, pa.ListArray | pa.LargeListArray) and len(array):
        offsets = to_numpy(array.offsets)
        if offsets[0]:
            offsets = offsets - offsets[0]
        return offsets.astype(np.int64)
    lengths = to_numpy(pc.list_value_length(array))
    return offsets_of(lengths if nulls is None else np.where(nulls, 0, lengths))


def _from_lists_of_two(offsets: Array, pairs: pa.Array, nulls: Array | None) -> Entries:
    """JSON has no tuples, so a pair is a list of two."""
    if len(pairs) and not (to_numpy(pc.list_value_length(pairs)) == 2).all():
        raise BadCell(0, "found lists inside lists; a row must hold one flat list")
    flat, firsts = pairs.flatten(), np.arange(len(pairs)) * 2
    return Entries(offsets, flat.take(to_arrow(firsts)), nulls, paired=flat.take(to_arrow(firsts + 1)))


def _from_lists_of_structs(offsets: Array, structs: pa.StructArray, nulls: Array | None) -> Entries:
    fields = structs.flatten()
    if not fields:
        raise BadCell(0, "found empty objects inside a list; a row must hold labels")
    if len(fields) == 1:  # BigQuery's wrapper around each element.
        return Entries(offsets, fields[0], nulls)
    label, score = _pair_fields(structs.type)
    return Entries(offsets, fields[label], nulls, paired=fields[score])


def _pair_fields(kind: pa.StructType) -> tuple[int, int]:
    """The places of the label and the score: by name, else by type, else by order."""
    names = [field.name.lower().removesuffix("s") for field in kind]
    label, score = _place_of_any(_LABEL_FIELDS, names), _place_of_any(_SCORE_FIELDS, names)
    floats = [place for place, field in enumerate(kind) if pa.types.is_floating(field.type)]
    if score is None and len(floats) == 1:
        score = floats[0]
    if len(names) == 2:  # Either field then tells the other, and the score has the last word.
        is_score_first = score == 0 or (score is None and label == 1)
        return (1, 0) if is_score_first else (0, 1)
    if label is None or score is None or label == score:
        raise BadCell(0, f"cannot tell the label and the score among the fields {names}. Name them 'label' and 'score'")
    return label, score


def _place_of_any(wanted: tuple[str, ...], names: list[str]) -> int | None:
    return next((names.index(name) for name in wanted if name in names), None)


def _from_struct(array: pa.StructArray, nulls: Array | None) -> Entries:
    fields = dict(zip((field.name for field in array.type), array.flatten()))
    if fields.keys() == _SPARK_VECTOR_FIELDS:
        return _from_spark_vector(fields, nulls)
    if fields.keys() == _TENSOR_FIELDS:
        return entries_of(fields["data"])
    lists = [field for field in fields.values() if is_list(field.type)]
    if len(lists) == len(fields) == 1:  # BigQuery's wrapper.
        return entries_of(lists[0])
    if len(lists) == len(fields) == 2:
        label, score = _pair_fields(array.type)
        return parallel(entries_of(lists[label]), entries_of(lists[score]))
    if any(pa.types.is_nested(field.type) for field in fields.values()):
        raise BadCell(0, f"cannot read labels from {array.type}")
    return _from_field_for_each_label(fields, len(array), nulls)


def _from_field_for_each_label(fields: dict[str, pa.Array], rows: int, nulls: Array | None) -> Entries:
    """A dict of label to number, as pandas and JSON give it: a label that a row lacks is null there."""
    width = len(fields)
    numbers = stacked([plain(field) for field in fields.values()])
    # The numbers lie field by field. These are their places, row by row.
    place_type = np.int32 if len(numbers) < 2**31 else np.int64
    places: Array = np.arange(len(numbers), dtype=place_type).reshape(width, rows).T.reshape(-1)
    # The places stand in for scores, so that `keep` drops them along with their labels.
    cells = Lists(
        offsets=np.arange(rows + 1) * width, codes=np.tile(np.arange(width, dtype=np.int32), rows), scores=places
    )
    if (missing := null_mask(numbers)) is not None:
        cells = cells.keep(~missing[places])
    labels = pa.DictionaryArray.from_arrays(to_arrow(cells.entry_codes), text_array(list(fields)), safe=False)
    return Entries(cells.offsets, labels, nulls, paired=numbers.take(to_arrow(cells.entry_scores)))


def stacked(columns: list[pa.Array]) -> pa.Array:
    """The columns end to end, in one type."""
    kinds = {column.type for column in columns}
    if len(kinds) > 1:
        target = _common_type(kinds)
        columns = [plain(column).cast(target, safe=False) for column in columns]
    return pa.concat_arrays(columns) if columns else pa.nulls(0, pa.float64())


def _common_type(kinds: set[pa.DataType]) -> pa.DataType:
    """A single type of float is kept, so that scores keep the precision that they were written in."""
    if any(map(is_text, kinds)):
        return pa.large_string()
    floats = {kind for kind in kinds if pa.types.is_floating(kind)}
    return floats.pop() if len(floats) == 1 else pa.float64()


def parallel(labels: Entries, numbers: Entries) -> Entries:
    """Two columns of lists, which must match entry for entry, as one of pairs."""
    if not np.array_equal(labels.offsets, numbers.offsets):
        row = first_true(labels.lengths != numbers.lengths)
        raise BadCell(row, f"found {numbers.lengths[row]} scores beside {labels.lengths[row]} labels")
    nulls, unparsable = any_of(labels.nulls, numbers.nulls), any_of(labels.unparsable, numbers.unparsable)
    return Entries(labels.offsets, labels.items, nulls, paired=numbers.items, unparsable=unparsable)


def _from_spark_vector(fields: dict[str, pa.Array], nulls: Array | None) -> Entries:
    """Row by row, a vector is dense (values alone) or sparse (a size, indices and values)."""
    numbers, indices = entries_of(fields["values"]), entries_of(fields["indices"])
    is_sparse = to_numpy(fields["size"].is_valid())
    lengths = numbers.lengths
    sizes = np.where(is_sparse, to_numpy(fields["size"].cast(pa.int64())), lengths)
    present = np.ones(len(sizes), bool) if nulls is None else ~nulls
    width = int(sizes[present][0]) if present.any() else None
    indices_needed = np.where(is_sparse, lengths, 0)
    if (odd := present & ((sizes != width) | (indices.lengths != indices_needed))).any():
        raise BadCell(first_true(odd), f"found a vector of size {sizes[first_true(odd)]} among vectors of size {width}")
    # In a dense row, a value's label is its place in the row. In a sparse one, it is the value's index.
    places = np.arange(numbers.offsets[-1]) - np.repeat(numbers.offsets[:-1], lengths)
    places[np.repeat(is_sparse, lengths)] = to_numpy(indices.items.cast(pa.int64()))
    if (odd := (places < 0) | (places >= (width or 0))).any():
        raise BadCell(first_true(odd), f"found an index outside a vector of size {width}").of_rows(numbers.offsets)
    return Entries(numbers.offsets, to_arrow(places), nulls, paired=numbers.items, width=width)

"""Any list-like column as offsets and flat entries, whatever its writer wrapped it in."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlbatch.arrays import Array, is_text, null_mask, offsets_of, plain, text_array, to_arrow, to_numpy
from mlbatch.batch import Lists
from mlbatch.decode.cells import Cells, split_cells, split_pairs
from mlbatch.decode.faults import BadCell, first_true

_SCORE_FIELDS = ("score", "value", "prob", "probability", "confidence", "logit", "weight")
_LABEL_FIELDS = ("label", "key", "name", "id", "class", "tag")


@dataclass(frozen=True)
class Entries:
    offsets: Array
    items: pa.Array  # Labels, or numbers.
    nulls: Array | None  # The rows that are null; they have no entries.
    paired: pa.Array | None = None  # Each label's number, in a map, a struct or a list of pairs.
    width: int | None = None  # Of a Spark vector.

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
    if is_text(kind) and cells is not None and cells.paired:
        offsets, labels, numbers = split_pairs(array)
        return Entries(offsets, labels, nulls, numbers)
    if is_text(kind) and cells is not None:
        return Entries(*split_cells(array, cells, repeating), nulls)
    if nulls is None:
        return Entries(np.arange(len(array) + 1), array, None)
    return Entries(offsets_of(~nulls), array.drop_null(), nulls)


def _from_lists(array: pa.Array, nulls: Array | None) -> Entries:
    kind = array.type
    if pa.types.is_map(kind):
        pair = pa.struct([("label", kind.key_type), ("score", kind.item_type)])
        values = pa.StructArray.from_arrays(array.values.flatten(), fields=list(pair))
        array = pa.Array.from_buffers(
            pa.list_(pair), len(array), array.buffers()[:2], offset=array.offset, children=[values]
        )
    if nulls is None and isinstance(array, pa.ListArray | pa.LargeListArray) and len(array):
        ends = to_numpy(array.offsets)
        offsets = (ends - ends[0] if ends[0] else ends).astype(np.int64)
    else:
        lengths = to_numpy(pc.list_value_length(array))
        offsets = offsets_of(lengths if nulls is None else np.where(nulls, 0, lengths))
    items = array.flatten()
    items = items.storage if isinstance(items, pa.ExtensionArray) else items
    if items.null_count:
        problem = "found a null inside a list (pandas writes NaN so). Remove it, or drop the row with --where"
        raise BadCell(first_true(to_numpy(items.is_null())), problem).of_rows(offsets)
    if is_list(items.type):  # JSON has no tuples, so a pair is a list of two.
        if len(items) and not (to_numpy(pc.list_value_length(items)) == 2).all():
            raise BadCell(0, "found lists inside lists; a row must hold one flat list")
        flat, firsts = items.flatten(), np.arange(len(items)) * 2
        return Entries(offsets, flat.take(to_arrow(firsts)), nulls, flat.take(to_arrow(firsts + 1)))
    if not pa.types.is_struct(items.type):
        return Entries(offsets, items, nulls)
    fields = items.flatten()
    if not fields:
        raise BadCell(0, "found empty objects inside a list; a row must hold labels")
    if len(fields) == 1:  # BigQuery's wrapper around each element.
        return Entries(offsets, fields[0], nulls)
    label, score = _pair_fields(items.type)
    return Entries(offsets, fields[label], nulls, fields[score])


def _pair_fields(kind: pa.StructType) -> tuple[int, int]:
    names = [field.name.lower().removesuffix("s") for field in kind]
    floats = [place for place, field in enumerate(kind) if pa.types.is_floating(field.type)]
    score = next(
        (names.index(name) for name in _SCORE_FIELDS if name in names), floats[0] if len(floats) == 1 else None
    )
    label = next((names.index(name) for name in _LABEL_FIELDS if name in names), None)
    if len(names) == 2:
        score = score if score is not None else 1 if label is None else 1 - label
        return 1 - score, score
    if label is None or score is None or label == score:
        raise BadCell(0, f"cannot tell the label and the score among the fields {names}. Name them 'label' and 'score'")
    return label, score


def _from_struct(array: pa.StructArray, nulls: Array | None) -> Entries:
    fields = dict(zip((field.name for field in array.type), array.flatten()))
    if fields.keys() == {"type", "size", "indices", "values"}:
        return _from_spark_vector(fields, nulls)
    lists = [field for field in fields.values() if is_list(field.type)]
    if fields.keys() == {"data", "shape"} or len(lists) == len(fields) == 1:  # A tensor, or BigQuery's wrapper.
        return entries_of(fields["data"] if "data" in fields else lists[0])
    if len(lists) == len(fields) == 2:
        label, score = _pair_fields(array.type)
        return parallel(entries_of(lists[label]), entries_of(lists[score]))
    if any(pa.types.is_nested(field.type) for field in fields.values()):
        raise BadCell(0, f"cannot read labels from {array.type}")
    # A dict of label to number, as pandas and JSON give it: a label that a row lacks is null there.
    columns = [plain(field) for field in fields.values()]
    numbers, shape = stacked(columns), (len(columns), len(array))
    order = np.arange(len(numbers), dtype=np.int32 if len(numbers) < 2**31 else np.int64).reshape(shape).T.reshape(-1)
    listed = Lists(
        np.arange(len(array) + 1) * len(columns), np.tile(np.arange(len(columns), dtype=np.int32), len(array)), order
    )
    if (missing := null_mask(numbers)) is not None:
        listed = listed.keep(~missing[listed.entry_scores])
    labels = pa.DictionaryArray.from_arrays(to_arrow(listed.entry_codes), text_array(list(fields)), safe=False)
    return Entries(listed.offsets, labels, nulls, numbers.take(to_arrow(listed.entry_scores)))


def stacked(columns: list[pa.Array]) -> pa.Array:
    """The columns end to end, in one type."""
    kinds = {column.type for column in columns}
    if len(kinds) > 1:
        columns = [plain(column) for column in columns]
        floats = {kind for kind in kinds if pa.types.is_floating(kind)}
        target = pa.large_string() if any(map(is_text, kinds)) else floats.pop() if len(floats) == 1 else pa.float64()
        columns = [column.cast(target, safe=False) for column in columns]
    return pa.concat_arrays(columns) if columns else pa.nulls(0, pa.float64())


def parallel(labels: Entries, numbers: Entries) -> Entries:
    if not np.array_equal(labels.offsets, numbers.offsets):
        row = first_true(labels.lengths != numbers.lengths)
        raise BadCell(row, f"found {numbers.lengths[row]} scores beside {labels.lengths[row]} labels")
    nulls = [mask for mask in (labels.nulls, numbers.nulls) if mask is not None]
    return Entries(labels.offsets, labels.items, np.logical_or.reduce(nulls) if nulls else None, numbers.items)


def _from_spark_vector(fields: dict[str, pa.Array], nulls: Array | None) -> Entries:
    """Row by row, a vector is dense (values alone) or sparse (a size, indices and values)."""
    numbers, indices = entries_of(fields["values"]), entries_of(fields["indices"])
    sparse = to_numpy(fields["size"].is_valid())
    lengths = numbers.lengths
    sizes = np.where(sparse, to_numpy(fields["size"].cast(pa.int64())), lengths)
    present = np.ones(len(sizes), bool) if nulls is None else ~nulls
    width = int(sizes[present][0]) if present.any() else None
    if (odd := present & ((sizes != width) | (indices.lengths != lengths * sparse))).any():
        raise BadCell(first_true(odd), f"found a vector of size {sizes[first_true(odd)]} among vectors of size {width}")
    places = np.arange(numbers.offsets[-1]) - np.repeat(numbers.offsets[:-1], lengths)
    places[np.repeat(sparse, lengths)] = to_numpy(indices.items.cast(pa.int64()))
    if (odd := (places < 0) | (places >= (width or 0))).any():
        raise BadCell(first_true(odd), f"found an index outside a vector of size {width}").of_rows(numbers.offsets)
    return Entries(numbers.offsets, to_arrow(places), nulls, numbers.items, width)

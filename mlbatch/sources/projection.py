"""The columns to read, and how each file's own columns answer to them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

import pyarrow as pa

from mlbatch.errors import DataError, listed

CHUNK_CELLS = 1 << 20
CHUNK_ROWS = 1 << 17


class LateColumnsFound(Exception):
    """A file has columns that the plan did not know of, and would have used."""

    def __init__(self, fields: list[pa.Field]) -> None:
        super().__init__(fields)
        self.fields = fields


@dataclass(frozen=True)
class Lookout:
    """The columns that would change the plan, were they to turn up in a later file or row."""

    patterns: tuple[str, ...] = ()
    known: tuple[str, ...] = ()

    def unknown(self, names: Iterable[str]) -> list[str]:
        others = set(names).difference(self.known) if self.patterns else ()
        return sorted(
            name
            for name in others
            if any(matches(spelling, pattern) for pattern in self.patterns for spelling in (name, underscored(name)))
            and not is_index(name)
            and spelt_as(name, self.known) is None
        )


@dataclass(frozen=True, kw_only=True)
class Computed:
    """A column that is worked out from others, which may be folder keys or earlier computed ones."""

    name: str
    sources: tuple[str, ...]
    steps: tuple[str, ...] = ()  # Into its one source, if it is a nested field.

    def computed(self, column: Callable[[str], pa.Array], rows: int, file: str) -> dict[str, pa.Array]:
        """Itself, and perhaps its dead ends."""
        raise NotImplementedError


def dead_ends_of(name: str) -> str:
    """A chunk's name for the texts in which a nested field was sought as in JSON, and not found."""
    return f"{name}\0dead ends"


@dataclass(frozen=True)
class Projection:
    names: tuple[str, ...]
    coded: frozenset[str] = frozenset()  # Few distinct texts, so best read as a dictionary.
    cells: frozenset[str] = frozenset()  # Label sets, in which empty text is a value.
    numbers: frozenset[str] = frozenset()
    optional: frozenset[str] = frozenset()  # Null in a file that lacks them.
    lookout: Lookout = Lookout()
    most_rows: int = CHUNK_ROWS
    threads: bool = False
    computed: tuple[Computed, ...] = ()  # All of the table's, in order.
    # For a column of which only some nested fields are needed: the steps to each. A format may leave the rest unread.
    paths: Mapping[str, tuple[tuple[str, ...], ...]] = field(default_factory=dict)

    def stored(self, keys: Iterable[str]) -> "Projection":
        """What a file must give: with the sources of the computed columns in their place, and only those computed."""
        needed, used = dict.fromkeys(self.names, True), []
        whole, paths = set(self.names), dict[str, tuple[tuple[str, ...], ...]]()
        coded, cells = set(self.coded), set(self.cells)
        required = set(self.names) - self.optional
        for each in reversed(self.computed):
            if not needed.pop(each.name, False):
                continue
            used.append(each)
            whole.discard(each.name)
            needed |= dict.fromkeys(each.sources, True)
            if each.name in required:
                required.update(each.sources)
            if each.steps:
                paths[each.sources[0]] = (*paths.get(each.sources[0], ()), each.steps)
                for having in (having for having in (coded, cells) if each.name in having):
                    having.add(each.sources[0])
            else:
                whole.update(each.sources)
        names = tuple(name for name in needed if name not in keys)
        return replace(
            self,
            names=names,
            coded=frozenset(coded),
            cells=frozenset(cells),
            numbers=self.numbers - {name for each in used for name in (each.name, *each.sources)},
            optional=frozenset(names) - required,
            computed=tuple(reversed(used)),
            paths={root: steps for root, steps in paths.items() if root not in whole},
        )

    def find(self, schema: pa.Schema, file: str) -> dict[str, str]:
        """The wanted columns that this file has, each with the file's own spelling."""
        present = schema.names
        counts = Counter(present)
        if late := self.lookout.unknown(counts):
            raise LateColumnsFound([schema.field(present.index(name)) for name in late])
        found = {}
        for name in self.names:
            spelling = name if name in counts else spelt_as(name, present)
            if spelling is not None and counts[spelling] == 1:
                found[name] = spelling
            elif name in self.optional:
                continue
            elif spelling is not None:
                raise DataError(f"{file} has more than one column named {spelling!r}. Rename or remove one.")
            else:
                way_out = "give --id none" if name.lower() == "id" else "evaluate the files apart"
                raise DataError(
                    f"{file} has no column {name!r}, which other files have. It has {listed(present)}. "
                    f"Give every file the same columns, or {way_out}."
                )
        return found

    def batch_of(self, columns: Mapping[str, pa.Array], rows: int) -> pa.RecordBatch:
        arrays = [columns[name] if name in columns else pa.nulls(rows) for name in self.names]
        return pa.RecordBatch.from_arrays(arrays, self.names)

    def select(self, batch: pa.RecordBatch, found: Mapping[str, str]) -> pa.RecordBatch:
        if len(found) == len(self.names):
            return batch.select(list(found.values()))
        return self.batch_of({name: batch.column(spelling) for name, spelling in found.items()}, batch.num_rows)

    def rows_for(self, cells_per_row: float) -> int:
        # Each column costs a call or two for each chunk, so very wide tables take taller chunks.
        cells = max(CHUNK_CELLS, min(8192 * len(self.names), 16 * CHUNK_CELLS))
        return max(1, min(self.most_rows, int(cells / max(cells_per_row, 1))))


def spelt_as(name: str, names: Sequence[str]) -> str | None:
    """The name itself, or else the only one that differs from it in letter case alone."""
    if name in names:
        return name
    alike = {other for other in names if other.casefold() == name.casefold()}
    return alike.pop() if len(alike) == 1 else None


def underscored(name: str) -> str:
    return name.lower().replace(" ", "_")


def matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name.lower(), pattern.lower().replace("[", "[[]").replace("?", "[?]"))


def is_index(name: str) -> bool:
    """Whether pandas or Dask wrote this column for an index with no name."""
    return name.startswith(("Unnamed: ", "__index_level_", "__null_dask_index__")) or not name

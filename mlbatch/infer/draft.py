"""One table, while its columns are handed out."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from mlbatch.decode.reading import Reading, Role
from mlbatch.decode.slices import SliceColumn
from mlbatch.decode.vocabulary import Vocabulary
from mlbatch.infer.columns import Selection
from mlbatch.infer.sample import Sample, Sampler
from mlbatch.settings import Settings
from mlbatch.sources.projection import is_index
from mlbatch.sources.table import Table
from mlbatch.sources.text_types import TextType, narrowest_type
from mlbatch.where.conditions import Condition


@dataclass
class Draft:
    table: Table
    settings: Settings
    ids: list[str] = field(default_factory=list)
    ids_are_scoped: bool = False
    slices: list[str] = field(default_factory=list)
    period: SliceColumn | None = None
    spares: list[SliceColumn] = field(default_factory=list)
    weight: str | None = None
    unit: str | None = None
    conditions: list[Condition] = field(default_factory=list)
    selections: dict[Role, Selection] = field(default_factory=dict)
    partners: dict[Role, str] = field(default_factory=dict)
    unseen: list[str] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)  # What a pattern selected, but is no label.
    declared: Vocabulary | None = None
    readings: list[Reading] = field(default_factory=list)

    def option(self, name: str) -> Any:
        """As the user gave it, else as the format implies."""
        return getattr(self.settings, name) or self.table.description.implied.get(name)

    @property
    def tested(self) -> list[str]:
        return [name for condition in self.conditions for name in condition.columns.values()]

    @property
    def slice_columns(self) -> list[SliceColumn]:
        """Those that this table gives the run."""
        return [*(SliceColumn(name=name, columns=(name,)) for name in self.slices), *filter(None, [self.period])]

    @property
    def sliced(self) -> list[str]:
        return [name for each in self.slice_columns for name in each.columns]

    @property
    def label_columns(self) -> list[str]:
        """Those of the roles, partners included."""
        selected = [name for selection in self.selections.values() for name in selection.columns]
        return [*selected, *self.partners.values()]

    @property
    def used(self) -> set[str]:
        extras = filter(None, (self.weight, self.unit))
        return {*self.ids, *self.sliced, *extras, *self.label_columns, *self.table.keys}

    @property
    def taken(self) -> set[str]:
        """With the columns that nested fields lie in."""
        return self.used.union(self.table.nested.values())

    @property
    def unused_columns(self) -> list[str]:
        used = self.taken.union(self.tested)
        return [name for name in dict.fromkeys(self.table.stored_columns) if name not in used and not is_index(name)]

    @property
    def unused_keys(self) -> list[str]:
        """The folder keys that no option uses, and that differ among the files."""
        used, files = {*self.ids, *self.sliced, *self.label_columns}, self.table.files
        return [key for key in self.table.keys if key not in used and len({file.keys.get(key) for file in files}) > 1]

    @cached_property
    def text_types(self) -> dict[str, TextType]:
        """Of the columns that --where and --by use. They are typed by all rows, not by those that pass."""
        return self.text_types_of(list(dict.fromkeys([*self.tested, *self.slices])))

    def text_types_of(self, names: list[str]) -> dict[str, TextType]:
        types = {name: self.table.key_types[name] for name in names if name in self.table.key_types}
        if stored := [name for name in names if name not in types and self.table.arrives_as_text(name)]:
            sample = Sampler(self.table).sample(stored)
            types |= {name: narrowest_type(sample.texts(name)) for name in stored}
        return types

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self.table, tuple(self.conditions), self.text_types)

    @cached_property
    def sample(self) -> Sample:
        """Of all the columns that have been handed out."""
        listlike = [selection.columns[0] for selection in self.selections.values() if not selection.labels]
        return self.sampler.sample(sorted(self.used), cells=[*listlike, *self.partners.values()])

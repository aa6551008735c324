"""Groups of files that no id can cross. Each is paired, audited and cached on its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mlbatch.decode.side import Side
from mlbatch.pipeline.plan import Plan
from mlbatch.sources.partitions import cost
from mlbatch.sources.table import File, Table


@dataclass(frozen=True, kw_only=True)
class FileGroup:
    files: tuple[list[File], ...]  # For each table.
    pruned: tuple[list[File], ...]  # Those that --where rules out. An id in one is filtered out, and not missing.
    folder_ids: dict[int, str]  # By place, the parts of the id that all these files share.

    @property
    def cost(self) -> int:
        return sum(cost(file) for some in self.files for file in some)

    @property
    def names(self) -> set[str]:
        return {file.name for some in self.files for file in some}

    def pruned_to_read(self, plan: Plan) -> list[list[File]]:
        return [files if side in plan.reads_pruned else [] for side, files in enumerate(self.pruned)]

    def applied_to(self, plan: Plan) -> Plan:
        return replace(plan, sides=tuple(replace(side, folder_ids=self.folder_ids) for side in plan.sides))


def folder_places(sides: Sequence[Side]) -> list[int]:
    """The places of the id's parts that are folder keys in every table."""
    return [place for place in range(len(sides[0].ids)) if all(side.ids[place] in side.keys for side in sides)]


def file_groups(tables: Sequence[Table], sides: Sequence[Side]) -> list[FileGroup]:
    """Less those of which --where leaves nothing."""
    places = folder_places(sides)
    groups: dict[tuple[str | None, ...], FileGroup] = {}
    for side, table in zip(sides, tables):
        for file in table.all_files:
            keys = _grouping_keys(file, side, places)
            if keys not in groups:
                # A batch needs some part of the id, even if all are keys. Rows with a null part are set aside anyway.
                folder_ids = dict(zip(places[: len(side.ids) - 1], (key or "" for key in keys)))
                groups[keys] = FileGroup(
                    files=tuple([] for _ in tables), pruned=tuple([] for _ in tables), folder_ids=folder_ids
                )
            (groups[keys].pruned if file.name in table.pruned else groups[keys].files)[side.table].append(file)
    return [group for group in groups.values() if any(group.files)]


def _grouping_keys(file: File, side: Side, places: list[int]) -> tuple[str | None, ...]:
    if side.ids_are_scoped:
        return tuple(file.keys.get(key) for key in side.keys)
    return tuple(file.key(side.ids[place]) for place in places)


def as_one_group(groups: Sequence[FileGroup]) -> FileGroup:
    """An id's rows stay in their order, since they all lie in one of the groups."""
    tables = range(len(groups[0].files))
    return FileGroup(
        files=tuple([file for group in groups for file in group.files[table]] for table in tables),
        pruned=tuple([file for group in groups for file in group.pruned[table]] for table in tables),
        folder_ids={},
    )


def whole_tables(tables: Sequence[Table]) -> FileGroup:
    """With every file in its place, as rows that are numbered need."""
    return FileGroup(
        files=tuple(list(table.files) for table in tables), pruned=tuple([] for _ in tables), folder_ids={}
    )

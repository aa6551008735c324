"""What `inspect` finds: how the tables would be read, their nested fields, and the command that says so in full."""

import shlex
from contextlib import suppress
from typing import Any

from mlbatch.decode.reading import Layout, Reading, Role
from mlbatch.errors import MlbatchError, UsageError, counted, listed, printable
from mlbatch.infer.fields import FieldSample, fields_of
from mlbatch.infer.suggesting import suggested_options
from mlbatch.pipeline.plan import Job, plan_job
from mlbatch.pipeline.tables import open_tables
from mlbatch.settings import Settings, flag_name, switch
from mlbatch.sources.partitions import count_blocks, total_rows

_MOST_FIELDS = 60


def inspect_job(paths: list[str], options: dict[str, Any]) -> dict[str, Any]:
    """Where the options leave the columns open, it describes the reading that it would suggest."""
    tables = open_tables(paths, Settings.parse(options))
    fields = list(map(fields_of, tables))
    try:
        job, is_guess = plan_job(tables, Settings.parse(options)), False
    except MlbatchError as error:
        options = options | suggested_options(fields, options)
        job, is_guess = _planned(paths, options, error, fields), True
    description = _describe(job, fields)
    return description | {"command": _command(paths, options | _spelt_out(job, options)), "is_guess": is_guess}


def _planned(paths: list[str], options: dict[str, Any], error: MlbatchError, fields: list[list[FieldSample]]) -> Job:
    """If the suggestion is no help, the first error stands."""
    with suppress(MlbatchError):
        settings = Settings.parse(options)
        return plan_job(open_tables(paths, settings), settings)
    if isinstance(error, UsageError) and (nested := [each.path for some in fields for each in _nested(some)]):
        raise UsageError(f"{error}\nNested fields: {listed(nested, _MOST_FIELDS)}.") from None
    raise error


def _nested(fields: list[FieldSample]) -> list[FieldSample]:
    return [field for field in fields if field.parent]


def _spelt_out(job: Job, options: dict[str, Any]) -> dict[str, Any]:
    """The columns that were found by their names."""
    sides, found = job.inference.sides, {}
    for role, reading in job.inference.readings.items():
        found[str(role)] = reading.columns[0]
        if role is Role.SCORE and reading.partner:
            found["score_labels"] = reading.partner
    if sides[0].ids and not sides[0].ids_are_scoped:
        found["id"] = sides[0].ids[0]
    implied = {name for table in job.tables for name in table.description.implied}
    return {name: column for name, column in found.items() if not options.get(name) and name not in implied}


def _command(paths: list[str], options: dict[str, Any]) -> str:
    words = ["mlbatch", "trend" if options.get("time") else "evaluate", *map(str, paths)]
    for name, given in options.items():
        flag = flag_name(name)
        if Settings.__dataclass_fields__[name].metadata["parse"] is switch:
            words += [flag] if switch(given) else []
            continue
        for value in map(str, given if isinstance(given, list | tuple) else [given]):
            words += [f"{flag}={value}"] if value.startswith("-") else [flag, value]
    return shlex.join(words)


def _describe(job: Job, fields: list[list[FieldSample]]) -> dict[str, Any]:
    codebook = job.plan.codebook
    return {
        "tables": [
            {
                "path": table.name,
                "files": len(table.files),
                "skipped_files": list(table.skipped),
                "bytes": sum(file.size for file in table.files),
                "rows": total_rows(count_blocks(table.format, table.files)),
                "columns": [name for name in table.columns if name not in table.nested],
                "fields": {field.path: str(field.holds) for field in _nested(own_fields)},
                "id": list(side.ids),
                "roles": {
                    reading.role: {"columns": list(reading.all_columns), "layout": _layout(reading)}
                    for reading in side.readings
                },
            }
            for table, side, own_fields in zip(job.tables, job.inference.sides, fields)
        ],
        "labels": None if codebook.vocabulary is None else codebook.code_limit,
        "metrics": [metric.name for metric in job.choice.metrics],
    }


def job_text(description: dict[str, Any]) -> str:
    lines = []
    for table in description["tables"]:
        rows = "rows not counted" if table["rows"] is None else counted(table["rows"], "row")
        lines += [table["path"], f"  {counted(table['files'], 'file')}, {table['bytes'] / 1e6:,.2f} MB, {rows}"]
        lines += [
            f"  {key.replace('_', ' ')}: {listed(table[key], 8)}"
            for key in ("skipped_files", "columns", "id")
            if table[key]
        ]
        lines += [f"  field {path}: {holds}" for path, holds in list(table["fields"].items())[:_MOST_FIELDS]]
        lines += [f"  {role}: {listed(use['columns'], 3)} as {use['layout']}" for role, use in table["roles"].items()]
    lines.append(f"labels: {'found while reading' if description['labels'] is None else description['labels']}")
    lines += [f"metrics: {', '.join(description['metrics'])}", ""]
    if description["is_guess"]:
        lines.append("The columns are a guess, so check them. evaluate needs to be told:")
    return "\n".join([*map(printable, [*lines, description["command"]]), ""])


def _layout(reading: Reading) -> str:
    layouts = {
        Layout.SET: f"lists of {reading.label_kind}",
        Layout.MULTIHOT: f"multi-hot vectors of length {reading.width}",
        Layout.WIDE: "one column for each label",
        Layout.DENSE: f"dense {reading.score_type} vectors of length {reading.width}",
        Layout.SPARSE: f"{reading.score_type} scores of listed {reading.label_kind}",
    }
    if reading.long:
        return f"a long table of {reading.label_kind}"
    cells = reading.cells
    if cells and cells.bracketed:
        return f"{layouts[reading.layout]} in brackets"
    return layouts[reading.layout] + (f" separated by {cells.separator!r}" if cells and cells.separator else "")

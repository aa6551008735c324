"""What `inspect` and `metrics` print."""

from typing import Any

from mlbatch.decode.reading import Layout, Reading
from mlbatch.errors import counted, listed, printable
from mlbatch.metrics.catalog import CATALOG
from mlbatch.pipeline.plan import Job
from mlbatch.sources.partitions import count_blocks, total_rows


def describe_catalog() -> list[dict[str, Any]]:
    return [
        {
            "name": metric.name,
            "formula": metric.definition,
            "better": metric.better.value,
            "other_names": list(metric.aliases),
            "scikit_learn": metric.scikit_learn or None,
        }
        for metric in CATALOG.values()
    ]


def catalog_text() -> str:
    lines = []
    for entry in describe_catalog():
        names = f" (also {', '.join(entry['other_names'])})" if entry["other_names"] else ""
        lines += [f"{entry['name']}{names}: {entry['better']} is better", f"    {entry['formula']}"]
        if entry["scikit_learn"]:
            lines.append(f"    scikit-learn: {entry['scikit_learn']}")
    return "\n".join(
        [*lines, "", "Any beta works in place of f1, as in f2_macro or f0.5_samples.", "Groups: chou, all.", ""]
    )


def describe_job(job: Job) -> dict[str, Any]:
    codebook = job.plan.codebook
    return {
        "tables": [
            {
                "path": table.name,
                "files": len(table.files),
                "skipped_files": list(table.skipped),
                "bytes": sum(file.size for file in table.files),
                "rows": total_rows(count_blocks(table.format, table.files)),
                "columns": table.columns,
                "id": list(side.ids),
                "roles": {
                    reading.role: {"columns": list(reading.all_columns), "layout": _layout(reading)}
                    for reading in side.readings
                },
            }
            for table, side in zip(job.tables, job.inference.sides)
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
        lines += [f"  {role}: {listed(use['columns'], 3)} as {use['layout']}" for role, use in table["roles"].items()]
    lines.append(f"labels: {'found while reading' if description['labels'] is None else description['labels']}")
    return "\n".join([*map(printable, lines), f"metrics: {', '.join(description['metrics'])}", ""])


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

"""Tables for a terminal of 80 columns."""

import io
from collections.abc import Iterator

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from mlbatch.report import Subject
from mlbatch.report.method import method_of
from mlbatch.report.section import Section, Space, Topic
from mlbatch.report.sections import sections_of, summary

WIDTH = 80
_STYLES = {"FAILED": "bold red", "passed": "green", "worse": "red", "better": "green"}


def blocks(subject: Subject) -> Iterator[RenderableType]:
    yield Text(summary(subject), "bold")
    yield from (Text(line, "dim") for line in method_of(subject))
    for section in sections_of(subject, Space(labels=30, slices=30, wide=False)):
        yield ""
        if section.topic is not Topic.METRICS:
            yield Text(section.title, "bold")
        if section.rows or section.header:
            yield as_table(section)
        yield from (Text(remark, "dim") for remark in section.remarks)


def as_table(section: Section) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), header_style="")
    for place, name in enumerate(section.header):
        is_text = place in section.text_columns
        # Names fold to make room; a number is never cut.
        least = (
            None
            if is_text and name not in ("verdict", "trend")
            else max((len(row[place]) for row in section.rows), default=0)
        )
        table.add_column(
            Text(name),
            justify="left" if is_text else "right",
            overflow="fold",
            min_width=least,
            no_wrap=least is not None and least >= len(name),
        )
    for row in section.rows:
        table.add_row(
            *(Text(cell, _STYLES.get(cell, "") if name == "verdict" else "") for name, cell in zip(section.header, row))
        )
    return table


def render(subject: Subject) -> str:
    buffer = io.StringIO()
    Console(file=buffer, width=WIDTH, color_system=None, force_jupyter=False).print(*blocks(subject), sep="\n")
    return "".join(line.rstrip() + "\n" for line in buffer.getvalue().splitlines())

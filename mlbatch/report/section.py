"""A titled table of text: what the reports for people are made of."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto


class Topic(StrEnum):
    OTHER = ""
    GATES = auto()
    METRICS = auto()
    LABELS = auto()
    SLICES = auto()
    CONFUSIONS = auto()
    LISTING = auto()


@dataclass(frozen=True)
class Section:
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: Sequence[int] = (0,)  # The others hold numbers.
    remarks: list[str] = field(default_factory=list)
    topic: Topic = Topic.OTHER

    @classmethod
    def of(
        cls,
        title: str,
        columns: Sequence[tuple[str, list[str]]],
        *,
        texts: Sequence[str] = (),
        remarks: Sequence[str] = (),
        topic: Topic = Topic.OTHER,
    ) -> "Section":
        """From (heading, cells). The first column holds text, and so do those headed as in `texts`."""
        header = [heading for heading, _ in columns]
        rows = [list(row) for row in zip(*(cells for _, cells in columns))]
        text_columns = [place for place, heading in enumerate(header) if place == 0 or heading in texts]
        return cls(title, header, rows, text_columns, list(remarks), topic)


@dataclass(frozen=True)
class Space:
    """How much a report has space for."""

    labels: int
    slices: int
    wide: bool

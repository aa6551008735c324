"""Finds the delimiter and the header of a CSV file, as people and spreadsheets save them."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass

from mlbatch.errors import DataError, listed

_LINES = 40
_LONGEST_LINE = 1 << 24
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    delimiter: str
    names: list[str]
    cells: list[str]  # As the header line has them; empty where there is none.
    lines: int  # Before the first row.
    title: str
    has_rows: bool
    longest_line: int


def find_header(
    text: io.TextIOWrapper, file: str, delimiter: str, given: tuple[str, ...], usual: tuple[str, ...]
) -> Header:
    lines = [line for _ in range(_LINES) if (line := text.readline(_LONGEST_LINE))]
    if any("\0" in line for line in lines):
        raise UnicodeError("it holds zero bytes")
    if not "".join(lines).strip():
        return Header(delimiter, list(given), [], 0, "", False, 0)
    known = {name.casefold() for name in (*usual, *given)}
    # Only the header's own cells matter here, and the csv module refuses very long ones.
    clipped = [re.sub(r'[^,;\t|"\n]{1000,}', "x", line) for line in lines]
    readings = {mark: _rows(clipped, mark) for mark in dict.fromkeys(delimiter + ",;\t|")}

    def familiar(cells: list[str]) -> int:
        return len(known.intersection(cell.strip().casefold() for cell in cells))

    def fit(mark: str) -> tuple[int, bool, int]:
        rows = [cells for _, _, cells in readings[mark]]
        width = len(given) or _usual_width(rows)
        agreeing = sum(len(cells) == width for cells in rows)
        return max(map(familiar, rows), default=0), width > 1 and agreeing > 0, agreeing

    delimiter = max(readings, key=fit)
    rows = readings[delimiter] or [(0, 1, [""])]
    first, after, cells = max(rows, key=lambda row: familiar(row[2]))
    if given and not (familiar(cells) and 2 * familiar(cells) >= len(given)):
        first, after, cells = 0, 0, []
    elif not familiar(cells):
        width = _usual_width([cells for _, _, cells in rows])
        first, after, cells = next((row for row in rows if _could_be_header(row[2], width)), rows[0])
        _refuse_numbers(cells, file)
    names = list(given) or [cell.strip() or f"Unnamed: {place}" for place, cell in enumerate(cells)]
    delimiter = delimiter if len(names) > 1 else "\x1f"  # In a single column, commas stand between labels.
    title = " ".join(line.strip(" \n\t,;") for line in lines[:first]).strip()[:60]
    has_rows = len(lines) == _LINES or bool("".join(lines[after:]).strip())
    return Header(delimiter, names, cells, after, title, has_rows, max(map(len, lines)))


def _rows(lines: list[str], delimiter: str) -> list[tuple[int, int, list[str]]]:
    """(first line, line after, cells) of each row that is not blank."""
    reader = csv.reader(lines, delimiter=delimiter)
    rows, first = [], 0
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append((first, reader.line_num, cells))
            first = reader.line_num
    except csv.Error:
        pass  # A cell past the module's limit: the rows above it are enough to go by.
    return rows


def _usual_width(rows: list[list[str]]) -> int:
    widths = Counter(map(len, rows))
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _could_be_header(cells: list[str], width: int) -> bool:
    filled = [bool(cell.strip()) for cell in cells]
    return len(cells) == width and 2 * sum(filled) >= width and (width == 1 or any(filled[1:]))


def _refuse_numbers(cells: list[str], file: str) -> None:
    """Label ids make a fine header, but a row of data must not be taken for one."""
    names = [cell.strip() for cell in cells if cell.strip()]
    are_ids = len(names) > 2 and len(set(names)) == len(names) and all(name.isdigit() for name in names)
    if all(_NUMBER.fullmatch(name) for name in names) and not are_ids:
        raise DataError(
            f"{file} seems to have no header: it starts with {listed(names, 6)}. "
            "Name its columns with --pred-columns or --truth-columns."
        )

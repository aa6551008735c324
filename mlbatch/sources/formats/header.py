"""Finds the delimiter and the header of a CSV file, as people and spreadsheets save them."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import takewhile

from mlbatch.errors import DataError, listed
from mlbatch.settings import Quote
from mlbatch.sources.projection import matches

BOM = "\ufeff"
_LINES = 40
_LONGEST_LINE = 1 << 24
_NO_DELIMITER = "\x1f"  # In a single column, commas stand between labels.
_RULE = re.compile(r"[\s|:+,;]*[-=]{2,}[-=\s|:+,;]*")  # The line that SQL shells and Markdown draw under a header.
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    delimiter: str
    names: list[str]
    cells: list[str]  # As a header line has them, or would.
    size: int = 0  # In bytes of UTF-8, up to the first row.
    title: str = ""
    longest_line: int = 0


@dataclass(frozen=True)
class _Row:
    first_line: int
    next_line: int
    cells: list[str]


@dataclass(frozen=True)
class HeaderFinder:
    delimiter: str  # The one that the file's ending suggests.
    given_names: tuple[str, ...]
    usual_names: tuple[str, ...]  # Names and patterns that a header is likely to hold.
    quote: Quote | None
    is_ragged: bool = False  # Whether rows may have more cells than the header.
    other_delimiters: str = ",;\t|"

    def find(self, text: io.TextIOWrapper, file: str) -> Header:
        raw = [line for _ in range(_LINES) if (line := text.readline(_LONGEST_LINE))]
        if any("\0" in line for line in raw):
            raise UnicodeError("it holds zero bytes")
        lines = [line.removeprefix(BOM) for line in raw]
        # Only the header's own cells matter here, and the csv module refuses very long ones.
        clipped = [re.sub(r'[^,;\t|"\r\n]{1000,}', "x", line) for line in lines]
        readings = {mark: self._rows(clipped, mark) for mark in dict.fromkeys(self.delimiter + self.other_delimiters)}
        delimiter = max(readings, key=lambda mark: self._fit(readings[mark]))
        rows = readings[delimiter]
        if not rows and len(raw) == _LINES and not self.given_names:
            raise DataError(f"{file} has no header in its first {_LINES} lines. Remove what stands above the header.")
        if not rows and not self.given_names:
            return Header(delimiter, [], [])
        row = self._given_header(rows, file) if self.given_names else self._own_header(rows, file)
        rule = lines[row.next_line] if 0 < row.next_line < len(lines) else ""
        end = row.next_line + 1 if _RULE.fullmatch(rule) else row.next_line
        names = list(self.given_names) or [
            _uncommented(cell, at) or f"Unnamed: {at}" for at, cell in enumerate(row.cells)
        ]
        return Header(
            delimiter=delimiter if len(names) > 1 else _NO_DELIMITER,
            names=names,
            cells=row.cells,
            size=len("".join(raw[:end]).encode()),
            title=" ".join(line.strip(" \r\n\t,;") for line in lines[: row.first_line]).strip()[:60],
            longest_line=max(map(len, lines), default=0),
        )

    def _rows(self, lines: list[str], delimiter: str) -> list[_Row]:
        """The rows that are not blank."""
        reader = csv.reader(
            lines,
            delimiter=delimiter,
            quoting=csv.QUOTE_NONE if self.quote is Quote.NONE else csv.QUOTE_MINIMAL,
            escapechar="\\" if self.quote is Quote.BACKSLASH else None,
            skipinitialspace=delimiter != "\t" and any(' "' in line for line in lines),
        )
        rows, first = [], 0
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    rows.append(_Row(first, reader.line_num, cells))
                first = reader.line_num
        except csv.Error:
            pass  # A cell past the module's limit: the rows above it are enough to go by.
        return self._cut_to_header(rows) if self.is_ragged else rows

    def _cut_to_header(self, rows: list[_Row]) -> list[_Row]:
        """Ragged rows, each as wide as the header: the row with the most familiar names, or else the first."""
        headers = [row for row in rows if sum(bool(cell.strip()) for cell in row.cells) > 1]
        if not headers:
            return rows
        header = max(headers, key=lambda row: min(self._familiar(row), 2))
        width = len(self.given_names) or max(at for at, cell in enumerate(header.cells, 1) if cell.strip())
        padding = [""] * width  # A row with no labels may end early.
        return [
            replace(row, cells=(row.cells + padding if row.first_line > header.first_line else row.cells)[:width])
            for row in rows
        ]

    def _familiar(self, row: _Row) -> int:
        """How many of the cells are names that the run looks for."""
        names = (*self.usual_names, *self.given_names)
        words = {_folded(name) for name in names}
        patterns = [name for name in names if "*" in name.strip("*") or (name.count("*") == 1 and len(name) > 1)]
        cells = {_folded(cell) for cell in row.cells}
        return sum(cell in words or any(matches(cell, pattern) for pattern in patterns) for cell in cells)

    def _fit(self, rows: list[_Row]) -> tuple[int, bool, int]:
        """How well one delimiter's rows make a table. Words count only in the header, not in the data."""
        width = len(self.given_names) or _usual_width(rows)
        agreeing = sum(len(row.cells) == width for row in rows)
        familiar = self._familiar(self._likeliest_header(rows)) if rows and not self.given_names else 0
        return familiar, width > 1 and agreeing > 0, agreeing

    def _given_header(self, rows: list[_Row], file: str) -> _Row:
        """Where the user names the columns, every line is a row, unless it spells just those names."""
        no_header = _Row(first_line=0, next_line=0, cells=list(self.given_names))
        if not rows:
            return no_header
        first = rows[0]
        if list(map(_folded, first.cells)) == list(map(_folded, self.given_names)):
            return first
        if self._familiar(first) == len(self.given_names) == len(first.cells) > 1:
            raise DataError(
                f"{file} starts with {listed(first.cells)}, which looks like a header. If it is one, leave out "
                "--pred-columns and --truth-columns. If it is a row, add a header line with the names that you gave."
            )
        return no_header

    def _own_header(self, rows: list[_Row], file: str) -> _Row:
        header = self._likeliest_header(rows)
        if not self._familiar(header):
            _refuse_numbers(header.cells, file)
        return header

    def _likeliest_header(self, rows: list[_Row]) -> _Row:
        """The first row that has a familiar name, if all that stands above it is plainly a title."""
        width = _usual_width(rows)
        rows = self._from_last_comment(rows, width)
        for row, following in zip(rows, [*rows[1:], None]):
            is_full = _is_full(row.cells, width)
            names_needed = 1 if is_full else 2  # A title may hold one familiar word by chance.
            if self._familiar(row) >= names_needed:
                return row
            is_set_apart = row.cells[0].startswith(("#", "sep=")) or (
                following and following.first_line > row.next_line
            )
            if is_full and not is_set_apart:
                break
        full = (row for row in rows if _is_full(row.cells, width))
        return next(full, rows[0])

    def _from_last_comment(self, rows: list[_Row], width: int) -> list[_Row]:
        """Of several `# ` lines at the top, the last may be the header, whatever the others look like."""
        comments = list(takewhile(lambda row: row.cells[0].startswith("# "), rows))
        is_header = comments and _is_full(comments[-1].cells, width)
        if is_header and self._familiar(comments[-1]) >= max(map(self._familiar, comments)):
            return rows[len(comments) - 1 :]
        return rows


def _uncommented(cell: str, place: int) -> str:
    """NumPy writes its header as a comment."""
    return (cell.removeprefix("# ") if place == 0 else cell).strip()


def _folded(name: str) -> str:
    return name.removeprefix("# ").strip().casefold().replace(" ", "_")


def _usual_width(rows: list[_Row]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _is_full(cells: list[str], width: int) -> bool:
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

"""Follows the quotes of CSV text as PyArrow will, to see what PyArrow lets pass: rows that a stray quote swallows."""

from numpy import uint64

from mlbatch.arrays import Array
from mlbatch.kernels.compile import inlined, kernel

_QUOTE, _BACKSLASH, _SPACE, _LINE_FEED, _RETURN, _TAB = b'"\\ \n\r\t'


@inlined
def _ends_line(byte: int) -> bool:
    return (byte == _LINE_FEED) | (byte == _RETURN)


@inlined
def _follows_spaces(data: Array, cell_start: int, place: int) -> bool:
    while place > cell_start and data[uint64(place - 1)] == _SPACE:
        place -= 1
    return place == cell_start


@kernel("uint8[]! int64 int64 boolean")
def scan_quotes(data: Array, delimiter: int, columns: int, escapes: bool) -> tuple[int, int, int, int, int]:
    """`data` starts at a row. Returns five places in it, each -1 if there is none:

    the end of the last whole row; a cell whose quote is still open; a cell whose quote closes in the wrong place;
    a cell of several lines that could be rows themselves; and a cell of several lines that could not.

    A quote that only spaces come before is moved to the start of its cell, where PyArrow looks for it.
    """
    size = len(data)
    end = still_open = misplaced = like_rows = like_text = -1
    at = column = cell_start = 0
    while at < size:
        byte = data[uint64(at)]
        at += 1
        if byte == delimiter:
            column += 1
            cell_start = at
        elif _ends_line(byte):
            column = 0
            end = cell_start = at
        elif byte == _BACKSLASH and escapes:
            at += 1
        elif byte == _QUOTE and (
            at - 1 == cell_start or (delimiter != _TAB and _follows_spaces(data, cell_start, at - 1))
        ):
            if at - 1 != cell_start:
                data[uint64(cell_start)], data[uint64(at - 1)] = _QUOTE, _SPACE
            # Were the quote mere text, each line would go on to the last column, and the last line to this one.
            reached, line_start, passed = column, cell_start, -column
            has_lines, fits_rows, is_closed = False, True, False
            while at < size and not is_closed:
                byte = data[uint64(at)]
                at += 1
                reached += byte == delimiter  # No branch: in prose, the processor could not foresee the commas.
                if byte > _QUOTE and not escapes:  # Most text, in one test.
                    continue
                if byte == _QUOTE:
                    is_closed = at < size and data[uint64(at)] != _QUOTE
                    if not is_closed:  # A doubled quote stands for one.
                        at += 1
                elif _ends_line(byte):
                    fits_rows &= reached == columns - 1 or at - 1 == line_start
                    has_lines, passed, reached, line_start = True, passed + reached, 0, at
                elif byte == _BACKSLASH and escapes:
                    at += 1
            if not is_closed:
                still_open = cell_start
                break
            was_escaped = data[uint64(at - 2)] == _BACKSLASH and not escapes
            while at < size - 1 and data[uint64(at)] == _SPACE:
                at += 1
            byte = data[uint64(at)]
            ends_cell = (byte == delimiter) | _ends_line(byte) | (byte == _SPACE)
            if not ends_cell and (has_lines or was_escaped):
                misplaced = cell_start
                break
            # Prose is full of commas, but seldom has a row's worth of tabs.
            has_many_tabs = delimiter == _TAB and passed + reached >= columns - 1
            if has_lines and (has_many_tabs or (fits_rows and reached == column)):
                like_rows = cell_start if like_rows < 0 else like_rows
            elif has_lines:
                like_text = cell_start
    return end, still_open, misplaced, like_rows, like_text

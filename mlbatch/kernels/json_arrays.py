"""Cuts one JSON array into its items, for a parser of JSON Lines, which proves each item."""

from numpy import uint64

from mlbatch.arrays import Array
from mlbatch.kernels.compile import kernel

_QUOTE, _BACKSLASH, _COMMA, _SPACE, _LINE_FEED = b'"\\, \n'
_OPEN_OBJECT, _CLOSE_OBJECT = b"{}"
_TO_BRACE = 0x20  # The one bit in which a bracket differs from its brace.


@kernel("uint8[] uint8[]! boolean")
def items_as_lines(data: Array, lines: Array, follows_item: bool) -> tuple[int, int, int]:
    """`data` starts inside the array, between two items. Each whole item is copied to a line of `lines`.

    Returns where the last whole item ends, in `data` and in `lines`, and where the scan stopped: at the end of `data`,
    or at a byte that starts no object or list, such as the array's own closing bracket.
    """
    size = len(data)
    at = depth = written = items_end = lines_end = 0
    while at < size:
        byte = data[uint64(at)]
        if depth == 0 and byte > _SPACE:
            if follows_item and byte == _COMMA:
                follows_item = False
                at += 1
                continue
            if follows_item or (byte | _TO_BRACE) != _OPEN_OBJECT:
                break
        at += 1
        if byte <= _SPACE:
            # One space is kept, so that `1 2` does not become 12.
            if depth > 0:
                lines[uint64(written)] = _SPACE
                written += 1
            while at < size and data[uint64(at)] <= _SPACE:
                at += 1
            continue
        lines[uint64(written)] = byte
        written += 1
        if byte == _QUOTE:
            is_escaped = False
            while at < size:
                byte = data[uint64(at)]
                lines[uint64(written)] = byte
                at += 1
                written += 1
                if byte == _QUOTE and not is_escaped:
                    break
                is_escaped = byte == _BACKSLASH and not is_escaped
        elif (byte | _TO_BRACE) == _OPEN_OBJECT:
            depth += 1
        elif (byte | _TO_BRACE) == _CLOSE_OBJECT:
            depth -= 1
            if depth == 0:
                lines[uint64(written)] = _LINE_FEED
                written += 1
                items_end, lines_end, follows_item = at, written, True
    return items_end, lines_end, at

"""One JSON array, streamed as JSON Lines."""

from collections.abc import Iterator

import numpy as np

from mlbatch.errors import DataError, quoted
from mlbatch.kernels.json_arrays import items_as_lines
from mlbatch.sources.formats.streams import BLOCK, LONGEST_LINE, open_as_utf8, open_text
from mlbatch.sources.table import File

_BOM = "\ufeff".encode()
_HEAD = 1 << 20


def is_one_array(file: File, encoding: str) -> bool:
    """In JSON Lines of lists, the first line is a list that another follows. Either reader refuses the other kind."""
    with open_text(file, encoding) as text:
        head = text.read(_HEAD).lstrip()
    first, _, rest = head.partition("\n")
    is_first_of_several = first.rstrip().endswith("]") and rest.lstrip().startswith("[")
    return head.startswith("[") and not is_first_of_several


def array_blocks(file: File, encoding: str, size: int = BLOCK) -> Iterator[bytes]:
    """A few megabytes of whole items at a time, each on a line."""
    with open_as_utf8(file, encoding) as source:
        text, follows_item = source.read(_HEAD).removeprefix(_BOM).lstrip()[1:], False
        while True:
            lines = np.empty(len(text) + 1, np.uint8)  # Each line feed but the last takes the place of a comma.
            items_end, lines_end, stop = items_as_lines(np.frombuffer(text, np.uint8), lines, follows_item)
            if lines_end:
                follows_item = True
                block = lines[:lines_end].tobytes()
                block.decode()  # Proves that it is UTF-8.
                yield block
            if stop < len(text):
                break
            text = text[items_end:]
            if len(text) > LONGEST_LINE:
                raise DataError(f"{file.name} has an item of over {LONGEST_LINE >> 20} MiB. Is a quote left open?")
            if not (more := source.read(max(size, len(text)))):
                raise OSError("its array is never closed")
            text += more
        if not text.startswith(b"]", stop):
            raise DataError(
                f"{file.name}: found {quoted(text[stop : stop + 40].decode(errors='replace'))} in its array. "
                "Write an object or a list for each row, with commas between them."
            )
        rest = text[stop + 1 :] + source.read(size)
        while rest.isspace():
            rest = source.read(size)
        if rest:
            raise DataError(f"{file.name} goes on after its array. If each line is a row, give --input-format jsonl.")

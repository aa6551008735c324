"""Codes in a scratch file that another process reads: the texts go with them, and the reader translates."""

from dataclasses import dataclass

from mlbatch.arrays import Array, extent, to_polars
from mlbatch.batch import Lists, look_up
from mlbatch.decode.ids import as_bytes, id_array
from mlbatch.decode.names import Names
from mlbatch.storage.scratch import Spill, read_spills


@dataclass(frozen=True)
class ExportedNames:
    """Whose codes one array of a spill holds, and where their texts are."""

    array: str
    origin: str
    count: int

    @classmethod
    def of(cls, array: str, codes: Array, names: Names) -> "ExportedNames":
        return cls(array, names.origin, extent(codes))

    @property
    def _ends(self) -> str:
        return f"{self.array}\0text ends"

    @property
    def _text(self) -> str:
        return f"{self.array}\0text"

    def texts_to_spill(self, names: Names) -> dict[str, Array]:
        texts = as_bytes(names.first_texts(self.count).to_arrow())
        return {self._ends: texts.offsets, self._text: texts.entry_codes}

    def translated(self, codes: Array, spill: Spill, names: Names) -> Array:
        """Our codes for the writer's."""
        if self.origin == names.origin or not len(codes):
            return codes
        our_codes = names.imported.get(self.origin)
        # The writer's names only grow, so a longer translation serves its earlier files too.
        if our_codes is None or len(our_codes) < self.count:
            ends = read_spills([(spill, {self._ends: (0, self.count + 1)})])[self._ends]
            text = read_spills([(spill, {self._text: (0, int(ends[-1]))})])[self._text]
            our_codes = names.codes(to_polars(id_array(Lists(ends, text)).cast("large_string")))
            names.imported[self.origin] = our_codes
        return look_up(our_codes, codes)

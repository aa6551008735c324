"""Ranking within a row. A rank is a count of the scores above, so the row needs no sort."""

from numpy import int32, uint64

from mlbatch.arrays import Array
from mlbatch.kernels.compile import kernel

_FLOATS = ("float32", "float64")


@kernel("int64[] T[] int64[] T[] int32[] int32[,]!", each=_FLOATS)
def rank_ties(
    offsets: Array, scores: Array, true_offsets: Array, true_scores: Array, true_sizes: Array, out: Array
) -> int:
    """Writes (row, above, tie, true above, true in tie) for each tie that holds a true label; returns how many.

    True labels with no score share a bottom tie, whose size is written as 0 since it depends on the whole run.
    """
    written = 0
    for row in range(len(offsets) - 1):
        start, stop = uint64(offsets[row]), uint64(offsets[row + 1])
        true_start, true_stop = uint64(true_offsets[row]), uint64(true_offsets[row + 1])
        for this in range(true_start, true_stop):
            score = true_scores[this]
            above = tie = true_above = true_tie = tied_earlier = int32(0)
            for entry in range(start, stop):
                above = int32(above + (scores[entry] > score))
                tie = int32(tie + (scores[entry] == score))
            for other in range(true_start, true_stop):
                true_above = int32(true_above + (true_scores[other] > score))
                true_tie = int32(true_tie + (true_scores[other] == score))
                tied_earlier = int32(tied_earlier + ((true_scores[other] == score) & (other < this)))
            out[0, written], out[1, written], out[2, written] = row, above, tie
            out[3, written], out[4, written] = true_above, true_tie
            written += tied_earlier == 0
        scored = true_offsets[row + 1] - true_offsets[row]
        if scored < true_sizes[row]:
            out[0, written], out[1, written], out[2, written] = row, stop - start, 0
            out[3, written], out[4, written] = scored, true_sizes[row] - scored
            written += 1
    return written


@kernel("int64[] int32[] T[] int32[] int64[] int64[]!", each=_FLOATS)
def best_entries(
    offsets: Array, codes: Array, scores: Array, label_order: Array, out_offsets: Array, out: Array
) -> None:
    """Each row's best entries, best first, by insertion. The earlier label in `label_order` wins a tie.

    With empty `codes` the entries are in label order already.
    """
    for row in range(len(offsets) - 1):
        first, end = out_offsets[row], out_offsets[row + 1]
        filled = first
        for entry in range(offsets[row], offsets[row + 1]):
            score = scores[uint64(entry)]
            place = filled
            while place > first:
                rival = uint64(out[uint64(place - 1)])
                if scores[rival] > score:
                    break
                if scores[rival] == score and (not len(codes) or label_order[codes[rival]] < label_order[codes[entry]]):
                    break
                if place < end:
                    out[uint64(place)] = rival
                place -= 1
            if place < end:
                out[uint64(place)] = entry
                filled = min(filled + 1, end)

"""A log: its segments, and the rows and offset sets that live and die with it."""

# Compiled with mypyc.

from typing import Final

from pyroaring import BitMap64

from .changes import Tables
from .record import Record
from .segment import Segment

SEGMENT_BYTES_DEFAULT: Final = 64 * 2**20


class Log:
    """Committed state, which only `State.apply` changes, and what the log's owner has set or has pending."""

    def __init__(self, log_id: int, first_offset: int = 0, durable: bool = True) -> None:
        self.id = log_id
        self.durable = durable
        """If not, nothing about the log is journaled or synced, and it is gone at the next start."""

        self.first_offset = first_offset
        self.next_offset = first_offset
        self.last_timestamp = 0
        self.size = 0
        """Bytes in all segments."""
        self.segments: list[Segment] = []
        self.tables: Tables = {}
        self.offset_sets: dict[str, BitMap64] = {}
        self.gaps: list[tuple[int, int]] = []
        """The offsets that a repair gave up, in order: for each run the first, and the one after the last."""
        self.image: bytes | None = None
        """The above as the last snapshot encoded it, until something changes."""

        self.pending_offset = first_offset
        """The offset that the next appended record gets."""
        self.pending_timestamp = 0
        self.dropped = False
        self.segment_bytes = SEGMENT_BYTES_DEFAULT
        self.segment_span_ms = 0
        """A segment takes no records this much younger than its first; 0 for no such rule."""
        self.recent: list[Record] = []
        """The newest committed records, without a gap up to `next_offset`, as far as the cache has room."""

    def lost_between(self, first_offset: int, next_offset: int) -> int:
        """How many of these offsets are in gaps."""
        return sum([max(0, min(end, next_offset) - max(first, first_offset)) for first, end in self.gaps])

    def gap_end(self, offset: int) -> int:
        """Where the gap that holds `offset` ends; `offset` itself if it is in none."""
        for first, end in self.gaps:
            if first <= offset < end:
                return end
        return offset

    def messages_from(self, offset: int) -> int:
        """How many offsets from `offset` on have not been trimmed or lost."""
        offset = max(offset, self.first_offset)
        return max(0, self.next_offset - offset) - self.lost_between(offset, self.next_offset)

    def segment_number(self, offset: int) -> int:
        """The index of the first segment that holds `offset` or a later one; their count if there is none."""
        segments = self.segments
        low, high = 0, len(segments)
        while low < high:
            middle = (low + high) >> 1
            if segments[middle].next_offset <= offset:
                low = middle + 1
            else:
                high = middle
        return low

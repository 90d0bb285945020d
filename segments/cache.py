"""Checked records kept in memory, within fixed budgets, so that readers share one read and one check."""

# Compiled with mypyc.

from collections import deque
from typing import Final

from .log import Log
from .record import Record
from .segment import Segment

_RECENT_BYTES: Final = 8 * 2**20
BLOCK_CACHE_BYTES: Final = 8 * 2**20
_INDEX_BYTES: Final = 4 * 2**20
_OBJECT_BYTES: Final = 200
"""Roughly what Python adds to each record's bytes."""


def _cost(records: list[Record]) -> int:
    cost = 0
    for record in records:
        cost += len(record.data) + _OBJECT_BYTES
    return cost


class Cache:
    """Three parts, each dropping its oldest first: just-committed records, blocks read back, and loaded indexes."""

    def __init__(self) -> None:
        self._recent: deque[tuple[Log, int, int]] = deque()
        self._recent_bytes = 0
        self._blocks: dict[tuple[Segment, int], tuple[int, int, list[Record]]] = {}
        self._block_bytes = 0
        self.blocks_added_bytes = 0
        self._indexes: dict[Segment, int] = {}
        self._index_bytes = 0

    @property
    def size(self) -> int:
        return self._recent_bytes + self._block_bytes + self._index_bytes

    def add_recent(self, log: Log, records: list[Record]) -> None:
        log.recent += records
        cost = _cost(records)
        self._recent.append((log, len(records), cost))
        self._recent_bytes += cost
        if self._recent_bytes > _RECENT_BYTES:
            # Dropping from the front of a list costs its length, so it is done seldom and in bulk.
            counts: dict[Log, int] = {}
            while self._recent_bytes > _RECENT_BYTES * 7 // 8:
                oldest, count, cost = self._recent.popleft()
                counts[oldest] = counts.get(oldest, 0) + count
                self._recent_bytes -= cost
            for oldest, count in counts.items():
                del oldest.recent[:count]

    def block(self, segment: Segment, start: int, end: int) -> list[Record] | None:
        found = self._blocks.get((segment, start))
        return found[2] if found is not None and found[0] == end else None

    def add_block(self, segment: Segment, start: int, end: int, records: list[Record]) -> None:
        shorter = self._blocks.pop((segment, start), None)
        cost = _cost(records)
        self.blocks_added_bytes += cost
        self._block_bytes -= shorter[1] if shorter is not None else 0
        # The new block does not count yet, so that one as large as the budget leaves room for the one read ahead of it.
        while self._block_bytes > BLOCK_CACHE_BYTES:
            self._block_bytes -= self._blocks.pop(next(iter(self._blocks)))[1]
        self._block_bytes += cost
        self._blocks[segment, start] = (end, cost, records)

    def keep_index(self, segment: Segment) -> None:
        cost = segment.index.size + 16 * _OBJECT_BYTES
        self._index_bytes += cost - self._indexes.pop(segment, 0)
        while self._indexes and self._index_bytes > _INDEX_BYTES:
            oldest = next(iter(self._indexes))
            self._index_bytes -= self._indexes.pop(oldest)
            oldest.index.wanted = False
            oldest.index.release()
        self._indexes[segment] = cost
        segment.index.wanted = True

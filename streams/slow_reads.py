"""Reads that would stall the loop: on a thread, and ahead of a reader that goes through a log in order.

After a slow read, a sign stands at the next block. Whoever reaches it starts a run of the blocks beyond, and the
next sign stands at the start of that run. So one run is read, unpacked and checked while the one before it is sent,
and a single look-up reads nothing ahead.
"""

# Compiled with mypyc.

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Final, NamedTuple

import trio

from ..segments.blocks import Span, block, block_count
from ..segments.cache import BLOCK_CACHE_BYTES, Cache
from ..segments.disk import Disk, Extent
from ..segments.errors import LogDamageError
from ..segments.index import OFFSET
from ..segments.log import Log
from ..segments.record import Record
from ..segments.rewrite import PACK_BYTES
from ..segments.segment import Segment
from .machine import Machine
from .turns import Turns

_INLINE_BYTES_MAX: Final = 2**20
_RUN_BYTES_MIN: Final = 512 * 1024
_RUN_BYTES_MAX: Final = 2 * 2**20

Outcome = tuple[list[Record], LogDamageError | None]


class _Sign(NamedTuple):
    run_offset: int
    """The run starts here, or after the block that the sign stands at if that is further on."""
    run_bytes: int
    expiry: int
    """Once the cache has taken in this much, the reader has left."""


class SlowReads:
    def __init__(
        self, disk: Disk, cache: Cache, turns: Turns, machine: Machine, load_index: Callable[[Segment], Awaitable[None]]
    ) -> None:
        self._disk = disk
        self._cache = cache
        self._turns = turns
        self._machine = machine
        self._load_index = load_index
        self._signs: dict[tuple[int, int], _Sign] = {}
        """By the id of a log, and the first offset of a block."""
        self._under_way: dict[tuple[Segment, int], trio.Event] = {}
        self._indexes_under_way: set[Segment] = set()

    def is_needed(self, span: Span) -> bool:
        if span.segment.packed or span.end - span.start > _INLINE_BYTES_MAX:
            return True
        return (span.segment, span.start) in self._under_way or not span.is_cached(self._disk)

    async def read(self, log: Log, span: Span) -> Outcome:
        """Read a block, and cache it if it is whole."""
        segment = span.segment
        if (done := self._under_way.get((segment, span.start))) is not None:
            await done.wait()
            if records := self._cache.block(segment, span.start, span.end):
                return records, None
        elif span.next_offset < log.next_offset:
            self._put_sign(log.id, span.next_offset, span.next_offset + 1, _RUN_BYTES_MIN)
        return (await self._fetch([span], self._begin([span])))[0]

    def reached(self, log: Log, first_offset: int, next_offset: int) -> None:
        """A reader is at the block that holds these offsets."""
        sign = self._signs.pop((log.id, first_offset), None) if self._signs else None
        if sign is None:
            return
        offset = max(sign.run_offset, next_offset)
        number = log.segment_number(offset)
        for segment in log.segments[number : number + 2]:
            if not segment.index.is_loaded and segment not in self._indexes_under_way:
                self._indexes_under_way.add(segment)
                self._turns.spawn(partial(self._load_index_ahead, segment))
        if spans := self._run_from(log, number, offset, sign.run_bytes):
            run_bytes = min(2 * sign.run_bytes, _RUN_BYTES_MAX)
            self._put_sign(log.id, spans[0].first_offset, spans[-1].next_offset, run_bytes)
            self._turns.spawn(partial(self._fetch, spans, self._begin(spans)))

    def _run_from(self, log: Log, segment_number: int, offset: int, run_bytes: int) -> list[Span]:
        spans: list[Span] = []
        if segment_number == len(log.segments) or not log.segments[segment_number].index.is_loaded:
            return spans
        segment = log.segments[segment_number]
        # Each reader has two runs in the cache, and they must stay there until it has used them.
        room = min(run_bytes, BLOCK_CACHE_BYTES // (3 * len(self._signs) + 3))
        first_bytes_max = room if self._signs else BLOCK_CACHE_BYTES  # The cache keeps one block beyond its budget.
        for number in range(segment.index.marks_up_to(OFFSET, offset), block_count(segment)):
            span = block(segment, number)
            size = max(span.end - span.start, PACK_BYTES if segment.packed else 0)
            if size > (room if spans else first_bytes_max) or self._is_at_hand(log, span):
                break
            room -= size
            spans.append(span)
        return spans

    def _is_at_hand(self, log: Log, span: Span) -> bool:
        if log.recent and span.first_offset >= log.recent[0].first_offset:
            return True
        segment = span.segment
        return (segment, span.start) in self._under_way or self._cache.block(segment, span.start, span.end) is not None

    def _put_sign(self, log_id: int, offset: int, run_offset: int, run_bytes: int) -> None:
        signs, now = self._signs, self._cache.blocks_added_bytes
        while signs and next(iter(signs.values())).expiry < now:
            del signs[next(iter(signs))]
        ahead = any(each == log_id and at <= offset < sign.run_offset for (each, at), sign in signs.items())
        if not ahead and len(signs) * _RUN_BYTES_MIN < BLOCK_CACHE_BYTES:
            signs[log_id, offset] = _Sign(run_offset, run_bytes, now + 3 * BLOCK_CACHE_BYTES)

    async def _load_index_ahead(self, segment: Segment) -> None:
        try:
            await self._load_index(segment)
        except LogDamageError:
            return  # It stays listed, so that only a reader that gets there tries again.
        self._indexes_under_way.remove(segment)

    def _begin(self, spans: list[Span]) -> trio.Event:
        done = trio.Event()
        for span in spans:
            self._under_way[span.segment, span.start] = done
        return done

    async def _fetch(self, spans: list[Span], done: trio.Event) -> list[Outcome]:
        """Damage is left for the reader that gets to it to report."""
        try:
            outcomes = await self._machine.offload(partial(_read_run, self._disk, spans))
            for span, (records, damage) in zip(spans, outcomes, strict=False):
                if damage is None and not span.segment.removed:
                    self._cache.add_block(span.segment, span.start, span.end, records)
            return outcomes
        finally:
            for span in spans:
                self._under_way.pop((span.segment, span.start), None)
            done.set()


def _read_run(disk: Disk, spans: list[Span]) -> list[Outcome]:
    """It stops early if compressed blocks turn out far larger than usual."""
    # Compressed blocks are small enough to be worth their place in the page cache.
    with disk.in_bulk([] if spans[0].segment.packed else [Extent(spans[0].path, spans[0].start, spans[-1].end)]):
        for span in spans:
            span.fetch(disk)
    outcomes: list[Outcome] = []
    size = 0
    for span in spans:
        outcomes.append(span.read(disk))
        size += sum(len(record.data) for record in outcomes[-1][0])
        if size > 2 * _RUN_BYTES_MAX:
            break
    return outcomes

"""Reads that would stall the loop: on a thread, and ahead of a reader that goes through a segment in order.

After a slow read, a sign stands at the next block. Whoever reaches it starts a run of the blocks beyond, and the
next sign stands at the start of that run. So one run is read, unpacked and checked while the one before it is sent,
and a single look-up reads nothing ahead.
"""

from functools import partial
from typing import Final, NamedTuple

import trio

from ..segments.blocks import Span, block, block_count
from ..segments.cache import BLOCK_CACHE_BYTES, Cache
from ..segments.disk import Disk, Extent
from ..segments.errors import LogDamageError
from ..segments.index import POSITION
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
    after: int
    """The run starts after the block at this position."""
    run_bytes: int
    expiry: int
    """Once the cache has taken in this much, the reader has left."""


class SlowReads:
    def __init__(self, disk: Disk, cache: Cache, turns: Turns, machine: Machine) -> None:
        self._disk = disk
        self._cache = cache
        self._turns = turns
        self._machine = machine
        self._signs: dict[tuple[Segment, int], _Sign] = {}
        self._under_way: dict[tuple[Segment, int], trio.Event] = {}

    def is_needed(self, span: Span) -> bool:
        if span.segment.packed or span.end - span.start > _INLINE_BYTES_MAX:
            return True
        return (span.segment, span.start) in self._under_way or not span.is_cached(self._disk)

    async def read(self, span: Span) -> Outcome:
        """Read a block, and cache it if it is whole."""
        segment = span.segment
        if (done := self._under_way.get((segment, span.start))) is not None:
            await done.wait()
            if records := self._cache.block(segment, span.start, span.end):
                return records, None
        else:
            self._put_sign(segment, span.end, span.end, _RUN_BYTES_MIN)
        return (await self._fetch([span], self._begin([span])))[0]

    def reached(self, segment: Segment, position: int) -> None:
        """A reader is at the block that starts here. The segment's index is loaded."""
        sign = self._signs.pop((segment, position), None) if self._signs else None
        if sign is None:
            return
        # Each reader has two runs in the cache, and they must stay there until it has used them.
        room = min(sign.run_bytes, BLOCK_CACHE_BYTES // (3 * len(self._signs) + 3))
        spans: list[Span] = []
        for number in range(segment.index.marks_up_to(POSITION, sign.after) + 1, block_count(segment)):
            span = block(segment, number)
            room -= max(span.end - span.start, PACK_BYTES if segment.packed else 0)
            if room < 0 or (segment, span.start) in self._under_way or self._cache.block(segment, span.start, span.end):
                break
            spans.append(span)
        if spans:
            self._put_sign(segment, spans[0].start, spans[-1].start, min(2 * sign.run_bytes, _RUN_BYTES_MAX))
            self._turns.spawn(partial(self._fetch, spans, self._begin(spans)))

    def _put_sign(self, segment: Segment, position: int, after: int, run_bytes: int) -> None:
        signs, now = self._signs, self._cache.blocks_added_bytes
        while signs and next(iter(signs.values())).expiry < now:
            del signs[next(iter(signs))]
        ahead = any(each is segment and at <= position <= sign.after for (each, at), sign in signs.items())
        if position < segment.size and not ahead and len(signs) * _RUN_BYTES_MIN < BLOCK_CACHE_BYTES:
            signs[segment, position] = _Sign(after, run_bytes, now + 2 * BLOCK_CACHE_BYTES)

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

"""Reads committed records from any log of a store: checked, shared through a cache, and never stalling the loop."""

# Compiled with mypyc.

import logging
from functools import partial
from typing import Final

from mypy_extensions import mypyc_attr

from ..segments.blocks import IndexLoad, Span, block, block_edge
from ..segments.cache import Cache
from ..segments.changes import Seal
from ..segments.errors import LogDamageError
from ..segments.index import OFFSET, TIMESTAMP
from ..segments.log import Log
from ..segments.record import Record, first_ending_after
from ..segments.segment import Segment
from ..segments.store import Store
from .machine import Machine
from .slow_reads import SlowReads
from .turns import Turns

_logger = logging.getLogger(__name__)

_RECORDS_PER_READ_MAX: Final = 256


@mypyc_attr(allow_interpreted_subclasses=True)
class Reader:
    """A read returns some records, from the one that holds the offset or else the next that there is.

    It returns none only at the log's end. The first record may start before the offset, and even before the log's
    `first_offset`: leaving those messages out is up to the caller. Any read may raise `LogDamageError`.
    """

    def __init__(self, store: Store, turns: Turns, machine: Machine) -> None:
        self._store = store
        self._machine = machine
        self.cache = Cache()
        self._slow = SlowReads(store.disk, self.cache, turns, machine, self._load_index)

    def read_nowait(self, log: Log, offset: int) -> list[Record] | None:
        """Read from memory or the page cache. None means that it takes `read`."""
        if offset >= log.next_offset:
            return []
        recent = log.recent
        if recent and offset >= recent[0].first_offset:
            return _from(recent, offset)
        while not isinstance(found := self._find(log, offset), list):
            if isinstance(found, Segment) or self._slow.is_needed(found):
                return None
            records, damage = found.read(self._store.disk)
            if damage is None:
                self.cache.add_block(found.segment, found.start, found.end, records)
            if records := self._accept(offset, records, damage):
                return records
            offset = found.next_offset
        return found

    async def read(self, log: Log, offset: int) -> list[Record]:
        while (records := self.read_nowait(log, offset)) is None:
            found = self._find(log, offset)
            if isinstance(found, Segment):
                await self._load_index(found)
            elif isinstance(found, Span):
                result = await self._slow.read(log, found)
                if not found.segment.removed:
                    if records := self._accept(offset, *result):
                        break
                    offset = found.next_offset
        return records

    async def offset_at(self, log: Log, timestamp: int) -> int:
        """The offset of the first message at or after `timestamp`; the log's end if there is none."""
        segment = next((each for each in log.segments if each.last_timestamp >= timestamp), None)
        if segment is None:
            return log.next_offset
        offset = segment.first_offset
        if segment.first_timestamp < timestamp:
            while not segment.index.is_loaded and not segment.removed:
                await self._load_index(segment)
            if not segment.removed:
                offset = block_edge(segment, segment.index.marks_up_to(TIMESTAMP, timestamp - 1))[0]
            while records := await self.read(log, offset):
                for record in records:
                    if record.timestamp >= timestamp:
                        return max(record.first_offset, log.first_offset)
                offset = records[-1].next_offset
        return max(offset, log.first_offset)

    def report(self, damage: LogDamageError) -> None:
        if damage.path not in self._store.damage:
            self._store.damage[damage.path] = damage
            self.log_damage(damage)
            log = self._store.state.logs.get(damage.log_id)
            if log is not None and log.segments and log.segments[-1].path == damage.path:
                self._store.change(log, Seal(log.id))  # New messages must not follow the damaged ones into that file.

    def log_damage(self, damage: LogDamageError) -> None:
        _logger.error(
            "In log %d of %s, %s. Stop the broker and run `tailrace verify`.",
            damage.log_id,
            self._store.disk.location,
            damage,
        )

    def _find(self, log: Log, offset: int) -> list[Record] | Span | Segment:
        """The records if they are cached, else the block to read, else the segment whose index is needed first."""
        while (number := log.segment_number(offset)) < len(log.segments):
            segment = log.segments[number]
            if not segment.index.is_loaded:
                return segment
            self.cache.keep_index(segment)
            block_number = segment.index.marks_up_to(OFFSET, offset)
            first_offset, start = block_edge(segment, block_number)
            next_offset, end = block_edge(segment, block_number + 1)
            self._slow.reached(log, first_offset, next_offset)
            cached = self.cache.block(segment, start, end)
            if cached is None:
                return block(segment, block_number)
            if records := _from(cached, offset):
                return records
            offset = next_offset  # The rest of this block is a hole.
        return []

    def _accept(self, offset: int, records: list[Record], damage: LogDamageError | None) -> list[Record]:
        wanted = _from(records, offset)
        if damage is not None:
            self.report(damage)
            if not wanted:
                raise damage
        return wanted

    async def _load_index(self, segment: Segment) -> None:
        load = IndexLoad(segment)
        try:
            await self._machine.offload(partial(load.read, self._store.disk))
        except LogDamageError as damage:
            if segment.removed:
                return
            self.report(damage)
            raise
        if load.rebuilt:
            _logger.warning("Rebuilt the index of %s in %s", segment.path, self._store.disk.location)
        load.finish(self._store.state.unsaved)
        self.cache.keep_index(segment)


def _from(records: list[Record], offset: int) -> list[Record]:
    start = first_ending_after(records, offset)
    return records[start : start + _RECORDS_PER_READ_MAX]

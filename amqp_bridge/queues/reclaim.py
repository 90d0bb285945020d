"""Takes back the disk space of settled messages."""

from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Final

import trio
from pyroaring import BitMap64

from ...segments.changes import Replace
from ...segments.disk import Disk
from ...segments.record import Record, build_record
from ...segments.rewrite import Rewrite, can_rewrite
from ...segments.segment import Segment
from ...streams.table import Table
from .lane import offset_range
from .private_lane import EntryPage, PrivateLane

if TYPE_CHECKING:
    from .queue import Queue

_ROUND_SECONDS: Final = 1.0
_QUEUES_PER_TURN: Final = 200
_THIN_BYTES_MIN: Final = 256 * 1024
_THIN_SHARE: Final = 4
"""A segment is rewritten once no more than one in this many of its messages is still needed."""


class Reclaimer:
    """Visits only the queues that have settled something, or that are waiting for time to pass."""

    def __init__(self) -> None:
        self._due: dict[Queue, dict[Segment, int]] = {}
        """For each, the sparse segments that the last visit saw, with how many of their messages were needed."""

    def add(self, queue: Queue) -> None:
        self._due.setdefault(queue, {})

    def settled(self, queue: Queue) -> None:
        """Settlements were committed. An oldest segment that they finish goes at once, and the rest at a visit."""
        self.add(queue)
        for lane in () if queue.rules.retain_ms else queue.backlog.own:
            segments = lane.log.segments
            if len(segments) > 1 and not segments[0].sparse and not _needed(lane, lane.settled(), segments[0]):
                lane.commits.trim(lane.log, segments[0].next_offset)

    async def run(self) -> None:
        while True:
            await trio.sleep(_ROUND_SECONDS)
            due, self._due = self._due, {}
            for number, (queue, seen) in enumerate(due.items()):
                if not number % _QUEUES_PER_TURN:
                    await trio.lowlevel.checkpoint()
                for lane in list(queue.backlog.own):
                    if queue.rules.retain_ms:
                        if queue.is_rewinding or queue.rules.is_standstill or _drop_aged(lane, queue.rules.retain_ms):
                            self.add(queue)
                    elif sparse := await _compact(lane, seen):
                        self._due.setdefault(queue, {}).update(sparse)


def _needed(lane: PrivateLane, settled: BitMap64, segment: Segment) -> int:
    start = max(segment.first_offset, lane.log.first_offset)
    return segment.next_offset - start - settled.range_cardinality(start, segment.next_offset)


def _passed(lane: PrivateLane) -> list[Segment]:
    """The segments from which every message has been handed out."""
    return lane.log.segments[: lane.log.segment_number(lane.next)]


async def _compact(lane: PrivateLane, seen: dict[Segment, int]) -> dict[Segment, int]:
    """Drop what is wholly settled, and thin what has stayed sparse since the last visit. Return the sparse ones."""
    commits, log, settled = lane.commits, lane.log, lane.settled()
    unsettled = offset_range(log.first_offset, lane.next) - settled
    floor = unsettled.min() if unsettled else lane.next
    if floor > log.first_offset:
        commits.trim(log, floor)
    sparse: dict[Segment, int] = {}
    kept_rows = Table(commits, "kept", int, log)
    kept = kept_rows.load()
    for segment in _passed(lane):
        key = (str(segment.first_offset),)
        needed = _needed(lane, settled, segment)
        held = kept.get(key, segment.next_offset - segment.first_offset)
        if not needed:
            if segment.next_offset > floor:
                commits.drop_segment(log, segment)
            if key in kept:
                kept_rows.remove(key)
        elif segment.size >= _THIN_BYTES_MIN and needed * _THIN_SHARE <= held:
            sparse[segment] = needed
    for segment, needed in sparse.items():
        if seen.get(segment) != needed or log.dropped:
            continue
        if not can_rewrite(segment):
            if not segment.sealed:
                commits.roll(log)
            commits.checkpoint_soon()
            continue
        # Worked out afresh: the segment may have grown while an earlier one was rewritten.
        unsettled = offset_range(log.first_offset, segment.next_offset) - lane.settled()
        if await commits.rewrite(log, segment, partial(_thin, log.id, unsettled)):
            kept_rows.put((str(segment.first_offset),), needed)
    return sparse


def _thin(log_id: int, needed: BitMap64, rewrite: Rewrite, disk: Disk) -> Replace:
    def keep(record: Record) -> list[Record]:
        if not needed.range_cardinality(record.first_offset, record.next_offset):
            return []
        page, first = EntryPage(record), record.first_offset
        parts = []
        for is_needed, run in groupby(range(record.count), lambda number: first + number in needed):
            if is_needed:
                start, end = (numbers := list(run))[0], numbers[-1] + 1
                entries = [record.data[page.position(first + start) : page.position(first + end)]]
                parts.append(
                    build_record(
                        log_id, record.epoch, record.kind, first + start, end - start, record.timestamp, entries
                    )
                )
        return parts

    return rewrite.thin(disk, keep)


def settled_times(lane: PrivateLane) -> Table[tuple[int, int]]:
    """For `x-retain`: by a segment's first offset, its end and the time when all up to there was found settled."""
    return Table(lane.commits, "settled_times", tuple[int, int], lane.log)


def _drop_aged(lane: PrivateLane, retain_ms: int) -> bool:
    """Drop the segments that have been wholly settled for `retain_ms`. Return whether any is still waiting for that."""
    rows, settled, now = settled_times(lane), lane.settled(), lane.commits.clock()
    times = rows.load()
    is_waiting = False
    for segment in _passed(lane):
        if _needed(lane, settled, segment):
            continue
        key = (str(segment.first_offset),)
        end, since = times.get(key, (0, 0))
        if end != segment.next_offset:
            rows.put(key, (segment.next_offset, now))
        elif now - since >= retain_ms:
            rows.remove(key)
            lane.commits.drop_segment(lane.log, segment)
            continue
        is_waiting = True
    return is_waiting

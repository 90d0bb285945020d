"""Looking at a queue's messages without taking them, and bringing back those that it has retained."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Final, NamedTuple

import trio
from pyroaring import BitMap64

from ...segments.errors import LogDamageError
from ...streams.errors import PreconditionFailedError, StreamDamageError
from ...streams.position import Position, PositionError
from ..message import Message
from .lane import Lane, Page, offset_range
from .private_lane import PrivateLane
from .queue import Queue
from .reclaim import settled_times

_FIRST: Final = Position("first")


class Browsed(NamedTuple):
    offset: int
    """Within the log of the message's priority, or within the source stream."""
    timestamp: int
    redelivered: bool
    message: Message


async def browse(queue: Queue, position: Position = _FIRST, skip: int = 0) -> AsyncGenerator[list[Browsed]]:
    """The messages that are ready now, in the order they would be delivered, some at a time.

    They begin `skip` messages after the first that is at or past `position`, or before it if that is negative.
    """
    ready = [(lane, lane.ready_offsets()) for lane in queue.backlog.lanes]
    if position.kind in ("last", "next"):
        skip += sum(len(offsets) for _, offsets in ready) - (position.kind == "last")
    elif position.kind != "first":
        for lane, offsets in ready:
            start = position.value if position.kind == "offset" else await _resolve(queue, lane, position)
            skip += (before := offsets.range_cardinality(0, start))
            if before < len(offsets):
                break
    for lane, wanted in ready:
        if skip >= len(wanted):
            skip -= len(wanted)
            continue
        if skip > 0:
            wanted.remove_range(0, wanted[skip])
        skip = 0
        async with aclosing(pages(queue, lane, wanted)) as found_pages:
            async for page, offsets in found_pages:
                yield [Browsed(at, page.timestamp, at < lane.delivered_below, page.message(at)) for at in offsets]


async def rewind(queue: Queue, position: Position) -> int:
    """Make the settled messages from `position` on ready again. Return how many more are ready, once it is on disk."""
    if (source := queue.source) is not None:
        offset = await source.stream.resolve(position)
        before = queue.ready
        if queue.source is source and not queue.is_deleted:
            source.cursor.reset(offset)
        count = queue.ready - before
        await queue.commits.synced()
        return count
    if not queue.rules.retain_ms:
        raise PreconditionFailedError(f"{queue.title} keeps no acknowledged messages: it was declared without x-retain")
    if queue.is_rewinding:
        raise PreconditionFailedError(f"{queue.title} is already being rewound")
    queue.is_rewinding = True
    try:
        await queue.commits.synced()
        return await _revive(queue, position)
    finally:
        # Until the new settled set is committed, the old one would let these messages be dropped.
        queue.commits.after_commit(lambda: setattr(queue, "is_rewinding", False))


async def _revive(queue: Queue, position: Position) -> int:
    lanes = list(queue.backlog.own)
    if len(lanes) > 1 and position.kind in ("offset", "last"):
        raise PositionError(f"Each priority of {queue.title} has offsets of its own. Give a time, an age or `first`.")
    found: list[tuple[PrivateLane, BitMap64, int]] = []
    for lane in lanes:
        start = await _resolve(queue, lane, position)
        present, body_bytes = BitMap64(), 0
        async with aclosing(pages(queue, lane, offset_range(start, lane.next) & lane.settled())) as found_pages:
            async for page, offsets in found_pages:
                present |= offsets
                body_bytes += sum(page.message(offset).size for offset in offsets)
        found.append((lane, present, body_bytes))

    def apply() -> None:
        for lane, offsets, size in found:
            lane.revive(offsets, size)
            times = settled_times(lane)
            for key, (end, _) in times.load().items():
                if offsets and end > offsets.min():
                    times.remove(key)

    queue.commits.before_seal(apply)
    queue.commits.after_commit(queue.dispatcher.wake)
    await queue.commits.synced()
    return sum(len(offsets) for _, offsets, _ in found)


async def _resolve(queue: Queue, lane: Lane, position: Position) -> int:
    first, end = lane.log.segments[0].first_offset if lane.log.segments else lane.end, lane.end
    if position.kind == "time":
        try:
            return await queue.commits.reader.offset_at(lane.log, position.value)
        except LogDamageError as damage:
            raise StreamDamageError(f"In {queue.title}, {damage}.") from None
    return position.within(first, end, queue.title)


async def pages(queue: Queue, lane: Lane, wanted: BitMap64) -> AsyncGenerator[tuple[Page, BitMap64]]:
    """Each page that holds wanted offsets, with those offsets. This uses `wanted` up."""
    try:
        while wanted and not lane.log.dropped and (records := await queue.commits.reader.read(lane.log, wanted.min())):
            for record in records:
                wanted.remove_range(0, record.first_offset)
                while wanted and wanted.min() < record.next_offset:
                    page = lane.open_page(record, wanted.min())
                    yield page, wanted & offset_range(page.first_offset, page.next_offset)
                    wanted.remove_range(0, page.next_offset)
                    await trio.lowlevel.checkpoint()
    except LogDamageError as damage:
        raise StreamDamageError(f"In {queue.title}, {damage}.") from None

"""A lane on a shared stream, for `x-source-stream`. Nothing is copied: the queue is one of the stream's cursors."""

# Compiled with mypyc.

from typing import TYPE_CHECKING, Final

from pyroaring import BitMap64

from ...segments.record import Record
from ...streams.cursor import Cursor
from ...streams.destination import Destination
from ...streams.feed import Feed
from ...streams.stream import Stream
from ...streams.turns import Job
from ..crossing.entries import Entries, EntryConverter
from ..message import Message
from .lane import Lane, Page, offset_range

if TYPE_CHECKING:
    from .queue import Queue

CURSOR_KIND: Final = "queue"


class _ChunkPage(Page):
    def __init__(self, record: Record, offset: int, converter: EntryConverter) -> None:
        super().__init__(record)
        part = Entries(record, offset)
        self.first_offset, self.next_offset = offset, part.next_offset
        self._entries = part.entries
        self._converter = converter

    def message(self, offset: int) -> Message:
        return self._converter.message(self._entries[offset - self.first_offset], offset)


class StreamLane(Lane):
    """Keeps the cursor at the oldest message that is not settled.

    Each reset of the cursor gets a lane with a new number, which voids the deliveries that were out.
    """

    def __init__(self, cursor: Cursor, is_new: bool, arrived: Job) -> None:
        stream = cursor.stream
        number = -1 - cursor.row.resets
        super().__init__(stream.commits, stream.log, number, cursor.name, cursor.next_offset, is_new, arrived)
        self.is_paused = cursor.paused
        self._cursor = cursor
        self._converter = EntryConverter(stream.name)
        self._is_dropped = False
        self._floor = self.first
        self._settled_above = offset_range(self.first, self.next) - self.returned
        self._feed = Feed(stream, self.grown)
        self._await_more()

    def open_page(self, record: Record, offset: int) -> Page:
        return _ChunkPage(record, offset, self._converter)

    def grown(self) -> None:
        self._await_more()
        super().grown()

    def seal(self) -> None:
        if not self._is_dropped:
            super().seal()

    def store_settled(self, offsets: BitMap64) -> None:
        super().store_settled(offsets)
        self._settled_above |= offsets
        unsettled = offset_range(max(self._floor, self.first), self.next) - self._settled_above
        self._floor = unsettled.min() if unsettled else self.next
        self._settled_above.remove_range(0, self._floor)
        self._cursor.store(self._floor)

    def drop(self) -> None:
        self._is_dropped = True
        self._feed.close()
        self.drop_rows()

    def _await_more(self) -> None:
        self._feed.seek(self.log.next_offset)
        self._feed.read()


class StreamCursor:
    """Ties a queue to its source stream, and answers for the cursor to `tailrace groups`. `start` places a new one."""

    def __init__(self, queue: Queue, stream: Stream, start: int | None) -> None:
        self._queue = queue
        self.stream = stream
        self.cursor = stream.cursors.open(queue.name, CURSOR_KIND, queue.arguments.get("x-source-hold") is not False)
        if start is not None:
            self.cursor.store(start)
        self.cursor.owner = self
        self._lane = self._open(start is not None)
        self._on_delete = self._stream_deleted  # Kept, since each look-up makes a new bound method.
        stream.delete_watchers.add(self._on_delete)

    def lag(self) -> int:
        return self._lane.ready() + self._lane.out

    def cursor_reset(self) -> None:
        self._close()
        self._lane = self._open(True)
        self._queue.backlog.damage = None
        self._queue.dispatcher.wake()

    def cursor_paused(self, is_paused: bool) -> None:
        self._lane.is_paused = is_paused
        self._queue.dispatcher.wake()

    def drop(self) -> None:
        self._close()
        self.stream.delete_watchers.discard(self._on_delete)
        self.stream.cursors.discard(self.cursor)

    def _open(self, is_new: bool) -> StreamLane:
        lane = StreamLane(self.cursor, is_new, self._queue.dispatcher.arrived)
        self._queue.backlog.add_lane(lane)
        return lane

    def _close(self) -> None:
        self._lane.drop()
        self._queue.backlog.lanes.remove(self._lane)

    def _stream_deleted(self, _: Destination) -> None:
        self.drop()
        self._queue.source_deleted()

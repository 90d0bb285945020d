"""Reading one stream in order, with no gap and no repeat, across connections."""

import math
import time
from collections import deque
from collections.abc import Sequence
from typing import Final, NamedTuple

import trio

from ...protocol.stream import commands as c
from ...protocol.stream.commands import OffsetSpec, OffsetType
from ...protocol.stream.transfer import credit_frame
from ..position import Position
from . import offsets
from .attachment import Attachment
from .batch import Batch
from .connection import Connection
from .dialer import Dialer, log
from .errors import OffsetGapError, StreamChangedError, check
from .tasks import Signal

_SUBSCRIPTION_ID: Final = 0
_CREDIT_MIN: Final = 2
_CREDIT_MAX: Final = 64
_BATCH_OVERHEAD_BYTES: Final = 200


class Selection(NamedTuple):
    """Which messages to read. See `Client.consumer`."""

    start: Position
    end: Position | None
    follow: bool
    filter_values: Sequence[str]
    match_unfiltered: bool


class Subscription(Attachment):
    def __init__(self, dialer: Dialer, stream: str, changed: Signal, selection: Selection, buffer_bytes: int) -> None:
        super().__init__(dialer, stream, "read", changed)
        self.queue: deque[Batch] = deque()
        self.active = False
        self.finished = False
        self.filters_exactly = False
        self.start_offset: int | None = None
        self.end_offset: float = math.inf  # The first offset that is not wanted.
        self._selection = selection
        self._buffer_bytes = buffer_bytes
        self._queued_bytes = 0
        self._chunk_bytes_max = buffer_bytes // 8 + 1
        self._credit = 0
        self._dense = False  # Whether the broker sends every offset.
        self._next = 0  # The offset to accept next.
        self._from_oldest = False  # Whatever is oldest will do, even if retention moves it.
        self._from_ms: float = -math.inf
        self._end_ms: float = math.inf  # Until it is known as an offset.
        self._newest: tuple[int, int] | None = None  # The offset and timestamp of the newest message accepted.
        self._expected: tuple[int, int] | None = None  # The same, while a new connection has yet to show it.

    @property
    def exhausted(self) -> bool:
        return self.start_offset is not None and self._next >= self.end_offset and not self.queue

    def take(self) -> Batch:
        batch = self.queue.popleft()
        self._queued_bytes -= len(batch.entries) + _BATCH_OVERHEAD_BYTES
        if self._connection:
            self._regulate(self._connection)
        return batch

    def come_back(self) -> None:
        """Note that the reader is done with what it took."""

    def _drop_queue(self) -> None:
        if self.queue:
            self._next, self._newest = self.queue[0].first_offset, None
        self.queue.clear()
        self._queued_bytes = 0

    # Setting up.

    async def _attach(self, connection: Connection) -> None:
        held = await self._survey(connection)
        if self.start_offset is None:
            await self._place_at_start(connection, held)
        spec = self._resume(held)
        self.active = True
        if self._next < self.end_offset:
            await self._subscribe(connection, spec, {})

    async def _survey(self, connection: Connection) -> offsets.Bounds:
        """Return the stream's bounds. The first time, also fix where reading ends."""
        self.active = False
        held = await offsets.bounds(connection, self.stream)
        if self._ever_attached:
            return held
        end = self._selection.end
        if not self._selection.follow:
            self.end_offset = min(self.end_offset, held.next_offset)
        if end and end.kind == "time":
            self._end_ms = end.value + end.span_ms
            await self._settle_end_time(connection)
        elif end:
            last = {"first": held.first_offset, "last": held.next_offset - 1, "next": held.next_offset}
            self.end_offset = min(self.end_offset, last.get(end.kind, end.value) + 1)
        return held

    def _seconds_to_end_time(self) -> float:
        return max(self._end_ms / 1000 - time.time(), 0)

    async def _settle_end_time(self, connection: Connection) -> None:
        if not self._seconds_to_end_time():
            held = await offsets.bounds(connection, self.stream)
            end = await offsets.start_offset(connection, self.stream, Position("time", int(self._end_ms)), held)
            self.end_offset, self._end_ms = min(self.end_offset, end), math.inf

    async def _place_at_start(self, connection: Connection, held: offsets.Bounds) -> None:
        start = self._selection.start
        self._place(await offsets.start_offset(connection, self.stream, start, held))
        self._from_oldest = start.kind == "first"
        if start.kind == "time":
            self._from_ms = start.value

    def _place(self, offset: int) -> None:
        self._drop_queue()
        self._next, self._newest, self._from_oldest, self._from_ms = offset, None, False, -math.inf
        self.start_offset = offset if self.start_offset is None else min(offset, self.start_offset)

    def _resume(self, held: offsets.Bounds) -> OffsetSpec:
        """Return where to subscribe, having checked that the stream still goes on from where reading stopped."""
        if self._from_oldest:
            self._next = held.first_offset
        if self._next > held.next_offset:
            raise self._stream_changed()
        if self._next < min(held.first_offset, self.end_offset):
            raise OffsetGapError(self.stream, self._next, held.first_offset)
        # Reading the newest message again shows whether this is still the same stream.
        self._expected = self._newest if self._newest and self._newest[0] >= held.first_offset else None
        if self._from_oldest:
            return OffsetSpec(OffsetType.FIRST)
        return OffsetSpec(OffsetType.OFFSET, self._expected[0] if self._expected else self._next)

    def _stream_changed(self) -> StreamChangedError:
        return StreamChangedError(
            f"Stream {self.stream!r} was recreated or rewound: it no longer has the messages read up to offset "
            f"{self._next - 1}. Start again from a position in the stream as it is now."
        )

    async def _subscribe(self, connection: Connection, spec: OffsetSpec, properties: dict[str, str]) -> None:
        selection = self._selection
        endless = selection.follow and selection.end is None
        self.filters_exactly = connection.is_tailrace
        self._dense = connection.is_tailrace and not selection.filter_values
        # RabbitMQ skips chunks without a word, so a reader that it filtered for would never learn of the end.
        if selection.filter_values and (connection.is_tailrace or endless):
            properties |= {f"filter.{index}": value for index, value in enumerate(selection.filter_values)}
            properties["match-unfiltered"] = str(selection.match_unfiltered).lower()
        if connection.is_tailrace:
            properties[c.PROGRESS_PROPERTY] = "true"
        self._credit = _CREDIT_MIN
        connection.deliveries[_SUBSCRIPTION_ID] = lambda frame: self._deliver(connection, frame)
        request = c.Subscribe(0, _SUBSCRIPTION_ID, self.stream, spec, self._credit, properties)
        check((await connection.ask(request, c.Status)).code, self.stream, self._action)

    # Reading.

    async def _serve(self, connection: Connection) -> None:
        self._regulate(connection)
        while self._next < self.end_offset:
            with trio.move_on_after(self._seconds_to_end_time()):
                await self._wait_on(connection, lambda: self._next >= self.end_offset)
            await self._settle_end_time(connection)
        self.finished = True

    def _command(self, connection: Connection, command: c.Command) -> None:
        """Only a group's member is told anything that matters."""

    def _deliver(self, connection: Connection, frame: bytes) -> None:
        self._credit -= 1
        self._chunk_bytes_max = max(len(frame), self._chunk_bytes_max * 7 // 8)
        if self.active and self._next < self.end_offset:
            self._accept(offsets.read_batch(self.stream, frame))
            self._regulate(connection)
            self._changed.notify()

    def _accept(self, batch: Batch) -> None:
        following = batch.first_offset + batch.count
        if self._expected and following > self._expected[0]:
            if self._expected[0] < batch.first_offset or self._expected[1] != batch.timestamp:
                raise self._stream_changed()
            self._expected = None
        if following <= self._next:
            return
        if self._dense and batch.first_offset > self._next and not self._from_oldest:
            raise OffsetGapError(self.stream, self._next, batch.first_offset)
        if batch.count and not batch.entries:
            first, last = max(batch.first_offset, self._next), int(min(following, self.end_offset)) - 1
            log.warning("Offsets %d to %d of stream %r were given up in a repair.", first, last, self.stream)
            batch = Batch(self.stream, following, 0, batch.timestamp, b"")
        if batch.count and batch.timestamp >= self._end_ms:
            self.end_offset = min(self.end_offset, max(batch.first_offset, self._next))
        following = int(min(following, self.end_offset))
        wanted = batch.between(self._next, following)
        if wanted.count:
            self._newest = wanted.last_offset, wanted.timestamp
            if wanted.timestamp >= self._from_ms:
                self.queue.append(wanted)
                self._queued_bytes += len(wanted.entries) + _BATCH_OVERHEAD_BYTES
        self._next, self._from_oldest = following, False
        self._outage.end()

    def _regulate(self, connection: Connection) -> None:
        """Keep about one buffer's worth of chunks on the way. Credit counts chunks, whatever their size."""
        connection.pause(self._queued_bytes > 4 * self._buffer_bytes)
        if self.active and self._queued_bytes < self._buffer_bytes and self._next < self.end_offset:
            wanted = min(max(self._buffer_bytes // self._chunk_bytes_max, _CREDIT_MIN), _CREDIT_MAX)
            if self._credit <= wanted // 2:
                connection.send(credit_frame(_SUBSCRIPTION_ID, wanted - self._credit))
                self._credit = wanted

"""A queue as a link's source."""

from collections import deque
from typing import Final

import trio

from ....protocol.amqp091 import methods as m
from ....protocol.amqp091.parcels import Parcel, size_of
from ....protocol.amqp091.properties import decode_properties
from ....protocol.amqp091.tables import Table
from ..attempt import Attempt
from ..errors import LinkError
from ..pump import Source
from ..rows import LinkRow
from ..watermark import Watermark
from .connection import AmqpClient, Channel

STREAM_OFFSET: Final = "x-stream-offset"
PREFETCH_DEFAULT: Final = 50_000
"""A link moves at most one prefetch in each round trip. Memory is bounded in bytes, whatever this is."""
_DEPTH_SECONDS: Final = 2.0


class QueueSource(Source[Parcel]):
    """Given `row`, it keeps its place there if the queue turns out to be a stream, where acknowledging keeps none."""

    channel: Channel

    def __init__(self, attempt: Attempt, client: AmqpClient, queue: str, depth: int, row: LinkRow | None) -> None:
        self._attempt = attempt
        self._client = client
        self._queue = queue
        self._row = row
        self._inbox: deque[list[Parcel]] = deque()
        self._inbox_bytes = 0
        self._received = self._settled = 0
        self._total = depth
        """Messages settled so far and messages still to settle, as last counted."""
        self._mark = Watermark()
        self._places: deque[tuple[int, int]] = deque()
        """For each batch from a stream, its last tag and the offset after it."""
        self._expects_all = False
        """It has a consumer on a queue, so a message that is ready there should come."""
        self._starved_at: int | None = None
        """How many had been received when messages were seen waiting in vain."""

    async def open(self, prefetch: int) -> None:
        self.channel = await self._client.channel()
        self.channel.on_method = self._told
        self._client.on_deliveries = self._deliver
        await self.channel.ask(m.BasicQos(prefetch_count=prefetch), m.BasicQosOk)
        self._attempt.nursery.start_soon(self._watch_depth)

    async def consume(self, arguments: Table, tag: str = "") -> None:
        await self.channel.ask(
            m.BasicConsume(queue=self._queue, consumer_tag=tag, arguments=arguments), m.BasicConsumeOk
        )
        self._expects_all = STREAM_OFFSET not in arguments

    async def cancel(self, tag: str) -> None:
        self._expects_all, self._starved_at = False, None
        await self.channel.ask(m.BasicCancel(tag), m.BasicCancelOk)

    def has_items(self) -> bool:
        return bool(self._inbox)

    async def take(self, limit: int) -> list[Parcel]:
        parcels = self._inbox.popleft()
        if len(parcels) > limit:
            self._inbox.appendleft(parcels[limit:])
            del parcels[limit:]
        self._inbox_bytes -= size_of(parcels)
        self._client.pause(self._inbox_bytes > self._client.address.window_bytes)
        if self._row is not None and (last := _stream_offset(parcels[-1])) is not None:
            self._places.append((parcels[-1].tag, last + 1))
            if self._row.position is None:
                self._row.position = _stream_offset(parcels[0])
        return parcels

    def settle(self, items: list[Parcel]) -> None:
        self._settled += len(items)
        if self._mark.add(items):
            self.channel.tell(m.BasicAck(items[-1].tag, True))
        else:
            for parcel in items:
                self.channel.tell(m.BasicAck(parcel.tag))
        while self._row is not None and self._places and self._places[0][0] <= self._mark.tag:
            self._row.position = self._places.popleft()[1]

    def lag(self) -> int:
        return max(self._total, self._received) - self._settled

    def obstacle(self) -> str | None:
        if self._starved_at != self._received:
            return None
        return f"Queue {self._queue!r} has messages and gives the link none: another is its single active consumer."

    def _deliver(self, parcels: list[Parcel]) -> None:
        self._inbox.append(parcels)
        self._received += len(parcels)
        self._inbox_bytes += size_of(parcels)
        self._client.pause(self._inbox_bytes > self._client.address.window_bytes)
        self._attempt.changed.notify()

    def _told(self, method: m.Method, parcel: Parcel | None) -> None:
        cancelled = f"{self._client.address.title} ended the link's consumer: queue {self._queue!r} is gone."
        self._attempt.fail(self.channel.failure or LinkError(cancelled))

    async def _watch_depth(self) -> None:
        while True:
            settled, was_expecting = self._settled, self._expects_all
            await trio.sleep(_DEPTH_SECONDS)
            declared = await self.channel.ask(m.QueueDeclare(queue=self._queue, passive=True), m.QueueDeclareOk)
            is_stream = self._row is not None and (self._row.position is not None or not self._expects_all)
            if is_stream and self._received == self._settled:
                self._total = self._received  # A stream's count takes no notice of its readers.
            else:
                self._total = self._received + declared.message_count
            is_passed_over = was_expecting and self._expects_all and declared.consumer_count > 1
            is_starved = is_passed_over and self._total > self._received == settled
            self._starved_at = self._received if is_starved else None


def _stream_offset(parcel: Parcel) -> int | None:
    if STREAM_OFFSET.encode() not in parcel.properties:
        return None
    offset = (decode_properties(parcel.properties).headers or {}).get(STREAM_OFFSET)
    return int(offset) if isinstance(offset, int) and offset >= 0 else None

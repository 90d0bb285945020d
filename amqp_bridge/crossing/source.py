"""One AMQP consumer's reading of a stream."""

# Compiled with mypyc.

from typing import Final

from ...protocol.amqp091.replies import Reply
from ...protocol.errors import PeerError
from ...streams.destination import Destination
from ...streams.errors import PreconditionFailedError, StreamDamageError
from ...streams.feed import Feed
from ...streams.stream import Stream
from ..message import Message
from ..ports import Consumer, Delivery, Source
from .arguments import Start, parse_filter, parse_group, parse_start
from .entries import Entries, EntryConverter
from .group import Membership

_TURN_BYTES_MAX: Final = 2**20
_RECORD_COST_BYTES: Final = 1024


class StreamSource(Source):
    """Feeds one consumer, which its `x-stream-` arguments place. A subclass gives messages their protocol's form."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self._consumer: Consumer | None = None
        self._feed: Feed | None = None
        self._wanted: set[bytes] | None = None
        self._group: Membership | None = None
        self._ahead: Entries | None = None
        self._index = 0
        self._is_due = False

    def message(self, entry: bytes, offset: int) -> Message:
        raise NotImplementedError

    def wants(self, entry: bytes) -> bool:
        return True

    def held_bytes(self) -> int:
        return 0 if self._ahead is None else self._ahead.size

    def available(self, consumer: Consumer) -> int:
        feed, ahead = self._feed, self._ahead
        if feed is None or (self._group is not None and not self._group.may_deliver()):
            return 0
        unread = 0 if feed.is_at_end else max(1, self.stream.next_offset - feed.offset)
        return unread + (0 if ahead is None else len(ahead.entries) - self._index)

    def attach(self, consumer: Consumer) -> None:
        stream, arguments = self.stream, consumer.arguments
        start = parse_start(stream, "x-stream-offset", arguments.get("x-stream-offset", "next"))
        self._wanted = parse_filter(stream, arguments)
        name = parse_group(stream, arguments)
        group = self._group = None if name is None else Membership(self, stream, name, consumer.tag, start)
        self._consumer = consumer
        self._feed = Feed(stream, self.wake)
        stream.delete_watchers.add(self._stream_deleted)
        if group is None:
            self.go_to(start)
        else:
            group.join()

    def detach(self, consumer: Consumer) -> None:
        if self._feed is not None:
            self._feed.close()
            self._consumer = self._feed = self._ahead = None
            self.stream.delete_watchers.discard(self._stream_deleted)
            if self._group is not None:
                self._group.stop()

    def cancel(self) -> None:
        consumer = self._consumer
        if consumer is not None:
            self.detach(consumer)
            consumer.cancelled()

    def _stream_deleted(self, _: Destination) -> None:
        self.cancel()

    def go_to(self, start: Start) -> None:
        self._ahead = None
        if self._feed is None:
            return
        if isinstance(start, int):
            self._feed.seek(start)
        else:
            self._feed.seek_to(start)

    def wake_later(self) -> None:
        if not self._is_due:
            self._is_due = True
            self.stream.commits.turns.later(self._wake_now)

    def _wake_now(self) -> None:
        self._is_due = False
        self.wake()

    def wake(self) -> None:
        consumer, feed, group = self._consumer, self._feed, self._group
        if consumer is not None and feed is not None and (group is None or group.may_deliver()):
            try:
                self._deliver(consumer, feed)
            except StreamDamageError as error:
                consumer.flush()
                self.detach(consumer)
                consumer.failed(error)
            else:
                consumer.flush()
        if group is not None:
            group.store()

    def _deliver(self, consumer: Consumer, feed: Feed) -> None:
        budget = _TURN_BYTES_MAX
        if self._ahead is not None and not self._hand_out(consumer, self._ahead):
            return
        while consumer.credit() > 0 and (records := feed.read()):
            for record in records:
                if budget <= 0:
                    self.wake_later()
                    return
                if record.first_offset > feed.offset:
                    break  # The feed accounts for a gap.
                ahead = Entries(record, feed.offset, self._wanted)
                feed.offset = ahead.next_offset
                budget -= ahead.scanned_bytes + _RECORD_COST_BYTES
                self._ahead, self._index = ahead, 0
                if not self._hand_out(consumer, ahead):
                    consumer.grew(self.held_bytes())
                    return

    def _hand_out(self, consumer: Consumer, ahead: Entries) -> bool:
        """Deliver from `ahead`, and return whether to read on from where it ends."""
        group, stream = self._group, self.stream
        while self._index < len(ahead.entries):
            if consumer.credit() <= 0:
                return False
            offset, entry = ahead.offsets[self._index], ahead.entries[self._index]
            self._index += 1
            redelivered = group is not None and offset < group.frontier
            if self.wants(entry) and (group is None or group.take(offset)):
                message = self.message(entry, offset)
                stream.delivered += 1
                consumer.deliver(message, Delivery(self, 0, offset, message.size, redelivered))
                if group is not None and consumer.no_ack:
                    group.finish(offset)
        self._ahead = None
        return group is None or group.passed(ahead.next_offset)

    def ack(self, delivery: Delivery) -> None:
        self.stream.acknowledged += 1
        self.reject(delivery)

    def reject(self, delivery: Delivery) -> None:
        if self._group is not None:
            self._group.finish(delivery.offset)

    def requeue(self, delivery: Delivery) -> None:
        if self._group is not None:
            self._group.give_back(delivery.offset)


class BasicStreamSource(StreamSource):
    """For basic.consume."""

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self._converter = EntryConverter(stream.name)

    def message(self, entry: bytes, offset: int) -> Message:
        return self._converter.message(entry, offset)

    def attach(self, consumer: Consumer) -> None:
        title = self.stream.title
        if not consumer.prefetch:
            raise PreconditionFailedError(f"consumer prefetch count is not set for stream {title}")
        if consumer.no_ack:
            raise PeerError(f"automatic acknowledgement not supported by stream {title}", Reply.NOT_IMPLEMENTED)
        if "x-priority" in consumer.arguments:
            raise PreconditionFailedError(f"invalid arg 'x-priority' for {title} of queue type rabbit_stream_queue")
        super().attach(consumer)

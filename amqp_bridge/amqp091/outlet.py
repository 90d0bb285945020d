"""The delivering half of a channel: its consumers, their credit, and the deliveries that await settling."""

# Compiled with mypyc.

from __future__ import annotations

from typing import Final

from librt.strings import BytesWriter

from ...protocol.amqp091.codec import encode_method
from ...protocol.amqp091.frames import write_content, write_deliver
from ...protocol.amqp091.methods import BasicCancel, BasicGetOk
from ...protocol.amqp091.tables import Table, encode_short_string
from ...protocol.limits import UNACKNOWLEDGED_MAX
from ...streams.connection import Connection
from ...streams.errors import PreconditionFailedError
from ...streams.wire import CONGESTED_BYTES
from ..message import Message, split_address
from ..ports import Consumer, Delivery, Source

ACK: Final = 0
REQUEUE: Final = 1
REJECT: Final = 2
_COUNT_MAX: Final = 2**32 - 1


class Subscription(Consumer):
    def __init__(
        self,
        outlet: Outlet,
        source: Source,
        queue_name: str,
        tag: str,
        no_ack: bool,
        exclusive: bool,
        arguments: Table,
    ) -> None:
        super().__init__(tag, no_ack, exclusive, outlet.consumer_prefetch, arguments)
        self.outlet = outlet
        self.source = source
        self.queue_name = queue_name
        self.unacknowledged = 0
        self._encoded_tag = encode_short_string(tag)

    def credit(self) -> int:
        outlet = self.outlet
        if outlet.is_congested():
            return 0
        if self.no_ack:
            return UNACKNOWLEDGED_MAX
        credit = (outlet.channel_prefetch or UNACKNOWLEDGED_MAX) - outlet.with_consumers
        if self.prefetch:
            credit = min(credit, self.prefetch - self.unacknowledged)
        return max(credit, 0)

    def deliver(self, message: Message, delivery: Delivery) -> None:
        outlet = self.outlet
        if not self.no_ack:
            delivery.consumer = self
            self.unacknowledged += 1
            outlet.with_consumers += 1
        tag = outlet.record(delivery, self.no_ack)
        write_deliver(outlet.out, outlet.number, self._encoded_tag, tag, delivery.redelivered, message.address)
        write_content(outlet.out, outlet.number, message.properties, message.body, outlet.frame_bytes_max)

    def flush(self) -> None:
        self.outlet.flush()

    def cancelled(self) -> None:
        outlet = self.outlet
        del outlet.subscriptions[self.tag]
        if outlet.tells_of_cancel:
            outlet.connection.send(encode_method(outlet.number, BasicCancel(self.tag, True)))


class Outlet:
    def __init__(self, connection: Connection, number: int, frame_bytes_max: int, tells_of_cancel: bool) -> None:
        self.connection = connection
        self.number = number
        self.frame_bytes_max = frame_bytes_max
        self.tells_of_cancel = tells_of_cancel
        self.out = BytesWriter()
        self.subscriptions: dict[str, Subscription] = {}
        self.consumer_prefetch = 0
        self.channel_prefetch = 0
        self.with_consumers = 0
        self.unacknowledged: dict[int, Delivery] = {}
        self.held: list[tuple[int, Delivery, int]] | None = None
        """In a transaction, the settlements that wait for its commit: tag, delivery and outcome."""
        self.next_tag = 1
        self.acknowledged = 0
        self._oldest_tag = 1
        """No unacknowledged tag is lower."""
        self._touched: dict[Source, None] = {}
        self._last_touched: Source | None = None
        self._was_full = False
        self._marks: list[tuple[int, float]] = []

    def is_congested(self) -> bool:
        return self.connection.wire.queued_bytes + len(self.out) >= CONGESTED_BYTES

    def record(self, delivery: Delivery, no_ack: bool) -> int:
        tag = self.next_tag
        self.next_tag = tag + 1
        if not no_ack:
            self.unacknowledged[tag] = delivery
        return tag

    def hand(self, message: Message, delivery: Delivery, no_ack: bool, remaining: int) -> None:
        """Answer a basic.get."""
        exchange, key = split_address(message.address)
        reply = BasicGetOk(
            self.record(delivery, no_ack), delivery.redelivered, exchange, key, min(remaining, _COUNT_MAX)
        )
        self.out.write(encode_method(self.number, reply))
        write_content(self.out, self.number, message.properties, message.body, self.frame_bytes_max)
        self.flush()

    def flush(self) -> None:
        if len(self.out):
            self.connection.send(self.out.getvalue())
            self.out = BytesWriter()

    # Settling. Call `wake` after a run of it.

    def settle(self, tag: int, multiple: bool, outcome: int) -> None:
        unacknowledged = self.unacknowledged
        if not multiple:
            delivery = unacknowledged.get(tag)  # mypyc has no fast form of `pop`.
            if delivery is None:
                raise PreconditionFailedError(f"unknown delivery tag {tag}")
            del unacknowledged[tag]
            if tag == self._oldest_tag:
                self._oldest_tag = tag + 1
            self._settle(tag, delivery, outcome)
            return
        if tag and tag not in unacknowledged:
            raise PreconditionFailedError(f"unknown delivery tag {tag}")
        end = tag + 1 if tag else self.next_tag
        for each in self._tags_below(end):
            self._settle(each, unacknowledged.pop(each), outcome)
        self._oldest_tag = end

    def _tags_below(self, end: int) -> list[int]:
        if end - self._oldest_tag > 4 * len(self.unacknowledged):
            return sorted([tag for tag in self.unacknowledged if tag < end])
        return [tag for tag in range(self._oldest_tag, end) if tag in self.unacknowledged]

    def _settle(self, tag: int, delivery: Delivery, outcome: int) -> None:
        if self.held is None:
            self._apply(delivery, outcome)
        else:
            self.held.append((tag, delivery, outcome))

    def _apply(self, delivery: Delivery, outcome: int) -> None:
        consumer, source = delivery.consumer, delivery.source
        if isinstance(consumer, Subscription):
            if self.with_consumers >= (self.channel_prefetch or UNACKNOWLEDGED_MAX):
                self._was_full = True
            consumer.unacknowledged -= 1
            self.with_consumers -= 1
        if outcome == ACK:
            self.acknowledged += 1
            source.ack(delivery)
        elif outcome == REQUEUE:
            source.requeue(delivery)
        else:
            source.reject(delivery)
        if source is not self._last_touched:
            self._last_touched = source
            self._touched[source] = None

    def commit(self) -> None:
        held, self.held = self.held or [], []
        for _, delivery, outcome in held:
            self._apply(delivery, outcome)

    def roll_back(self) -> None:
        if self.held:
            for tag, delivery, _ in self.held:
                self.unacknowledged[tag] = delivery
                self._oldest_tag = min(self._oldest_tag, tag)
            self.held = []

    def requeue_all(self) -> None:
        for tag in self._tags_below(self.next_tag):
            self._apply(self.unacknowledged.pop(tag), REQUEUE)

    def wake(self) -> None:
        if self._last_touched is not None:
            touched, self._touched, self._last_touched = self._touched, {}, None
            for source in touched:
                source.wake()
            if self._was_full:
                self._was_full = False
                self.wake_all()

    def wake_all(self) -> None:
        """The one that goes first goes last next time, so that a deep queue cannot keep the channel to itself."""
        subscriptions = list(self.subscriptions.values())
        if len(subscriptions) > 1:
            self.subscriptions[subscriptions[0].tag] = self.subscriptions.pop(subscriptions[0].tag)
        for subscription in subscriptions:
            subscription.source.wake()

    def cancel(self, tag: str) -> None:
        subscription = self.subscriptions.pop(tag, None)
        if subscription is not None:
            subscription.source.detach(subscription)
            self._last_touched = subscription.source
            self._touched[subscription.source] = None

    def close(self) -> None:
        for tag in list(self.subscriptions):
            self.cancel(tag)
        self.roll_back()
        self.requeue_all()

    def overdue_ms(self, now: float, default_ms: int) -> int:
        """Call this now and then. It returns the timeout that the oldest delivery has outlived, or 0."""
        if not self.unacknowledged:
            self._marks = []
            return 0
        if self._oldest_tag not in self.unacknowledged:
            self._oldest_tag = min(self.unacknowledged)
        # A mark says that every tag below its own was delivered by its time.
        marks = self._marks
        if not marks or marks[-1][0] < self.next_tag:
            marks.append((self.next_tag, now))
        while marks[0][0] <= self._oldest_tag:
            del marks[0]
        if len(marks) > 4096:
            del marks[1:-1:2]
        timeout_ms = self.unacknowledged[self._oldest_tag].source.ack_timeout_ms() or default_ms
        return timeout_ms if (now - marks[0][1]) * 1000 >= timeout_ms else 0

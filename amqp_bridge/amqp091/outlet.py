"""The delivering half of a channel: its consumers, their credit, and the deliveries that await settling."""

# Compiled with mypyc.

from collections.abc import Callable
from functools import partial
from typing import Final

from librt.strings import BytesWriter

from ...protocol.amqp091.codec import encode_method
from ...protocol.amqp091.frames import spill_content, write_content, write_deliver, write_get_ok
from ...protocol.amqp091.methods import BasicCancel
from ...protocol.amqp091.tables import Table, encode_short_string
from ...protocol.limits import UNACKNOWLEDGED_MAX
from ...streams.connection import Connection
from ...streams.errors import BrokerError, PreconditionFailedError
from ...streams.wire import CONGESTED_BYTES
from ..formats import as_amqp091
from ..ledger import Ledger
from ..message import LARGE_BODY_BYTES, Message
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
        timeout_ms = arguments.get("x-consumer-timeout", 0)
        if not isinstance(timeout_ms, int) or isinstance(timeout_ms, bool) or timeout_ms < 0:
            raise PreconditionFailedError(
                f"invalid arg 'x-consumer-timeout': {timeout_ms!r} is not a number of milliseconds"
            )
        self.ack_timeout_ms = timeout_ms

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
        message = as_amqp091(message)
        tag = outlet.record(delivery, self.no_ack)
        write_deliver(outlet.out, outlet.number, self._encoded_tag, tag, delivery.redelivered, message.address)
        outlet.write_content(message)

    def flush(self) -> None:
        self.outlet.flush()

    def grew(self, size: int) -> None:
        self.outlet.connection.grew(size)

    def cancelled(self) -> None:
        outlet = self.outlet
        del outlet.subscriptions[self.tag]
        if outlet.tells_of_cancel:
            outlet.connection.send(encode_method(outlet.number, BasicCancel(self.tag, True)))

    def failed(self, error: BrokerError) -> None:
        """basic.cancel has no room for a reason, and many applications never notice it."""
        del self.outlet.subscriptions[self.tag]
        self.outlet.connection.commits.turns.soon(partial(self.outlet.fail, error))


class Outlet(Ledger):
    def __init__(
        self,
        connection: Connection,
        number: int,
        frame_bytes_max: int,
        tells_of_cancel: bool,
        fail: Callable[[Exception], None],
    ) -> None:
        super().__init__(1)
        self.connection = connection
        self.number = number
        self.frame_bytes_max = frame_bytes_max
        self.tells_of_cancel = tells_of_cancel
        self.fail = fail
        """Closes the channel."""
        self.out = BytesWriter()
        self.subscriptions: dict[str, Subscription] = {}
        self.consumer_prefetch = 0
        self.channel_prefetch = 0
        self.with_consumers = 0
        self.held: list[tuple[int, Delivery, int]] | None = None
        """In a transaction, the settlements that wait for its commit: tag, delivery and outcome."""
        self._was_full = False

    def is_congested(self) -> bool:
        wire = self.connection.wire
        return wire.queued_bytes + len(self.out) >= CONGESTED_BYTES or wire.is_shed

    def hand(self, message: Message, delivery: Delivery, no_ack: bool, remaining: int) -> None:
        """Answer a basic.get."""
        message = as_amqp091(message)
        tag = self.record(delivery, no_ack)
        write_get_ok(self.out, self.number, tag, delivery.redelivered, message.address, min(remaining, _COUNT_MAX))
        self.write_content(message)
        self.flush()

    def write_content(self, message: Message) -> None:
        if message.size < LARGE_BODY_BYTES:
            write_content(self.out, self.number, message.properties, message.body, self.frame_bytes_max)
        else:
            body = message.body_view()
            for part in spill_content(self.out, self.number, message.properties, body, self.frame_bytes_max):
                self.connection.send(part)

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
        for each in self.tags_between(0, end):
            self._settle(each, unacknowledged.pop(each), outcome)
        self._oldest_tag = end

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
            source.resume(consumer)
        if outcome == ACK:
            self.acknowledged += 1
            source.ack(delivery)
        elif outcome == REQUEUE:
            source.requeue(delivery)
        else:
            source.reject(delivery)
        self.touch(source)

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
        for tag in self.tags_between(0, self.next_tag):
            self._apply(self.unacknowledged.pop(tag), REQUEUE)

    def wake(self) -> None:
        super().wake()
        if self._was_full:
            self._was_full = False
            self.wake_all()

    def wake_all(self) -> None:
        """The one that goes first goes last next time, so that a deep queue cannot keep the channel to itself."""
        subscriptions = list(self.subscriptions.values())
        if len(subscriptions) > 1:
            self.subscriptions[subscriptions[0].tag] = self.subscriptions.pop(subscriptions[0].tag)
        for subscription in subscriptions:
            subscription.source.resume(subscription)
        for subscription in subscriptions:
            subscription.source.wake()

    def cancel(self, tag: str) -> None:
        subscription = self.subscriptions.pop(tag, None)
        if subscription is not None:
            subscription.source.detach(subscription)
            self.touch(subscription.source)

    def close(self) -> None:
        for tag in list(self.subscriptions):
            self.cancel(tag)
        self.roll_back()
        self.requeue_all()

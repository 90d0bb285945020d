"""The delivering half of a session: its links, their credit, and the deliveries that await an outcome."""

# Compiled with mypyc.

from collections.abc import Callable
from functools import partial
from typing import Any, Final

from mypy_extensions import i64

from ...protocol.amqp091.tables import Table
from ...protocol.amqp10 import performatives
from ...protocol.amqp10.codec import decode
from ...protocol.amqp10.errors import Condition, ConditionError, SessionError
from ...protocol.amqp10.frames import ACCEPTED, SERIAL_MASK, Fields, serial_difference, write_disposition
from ...protocol.amqp10.window import Window
from ...protocol.convert.layout import X_CC, X_KEPT
from ...protocol.limits import NAME_BYTES_MAX, NOTES_BYTES_MAX, UNACKNOWLEDGED_MAX
from ...streams.connection import Connection
from ...streams.errors import BrokerError
from ...streams.wire import CONGESTED_BYTES
from ..formats import Amqp10Writer
from ..ledger import Ledger
from ..message import Message
from ..ports import Consumer, Delivery, Source

# What the body of a source's message is.
QUEUED: Final = 0
ENTRY: Final = 1
FINISHED: Final = 2


class Outbound(Consumer):
    """A link that the peer receives on."""

    def __init__(
        self, outlet: Outlet, source: Source, queue_name: str, name: str, handle: int, settles: bool, arguments: Table
    ) -> None:
        super().__init__(name, settles, False, 0, arguments)
        self.outlet = outlet
        self.source = source
        self.queue_name = queue_name
        self.handle: i64 = handle
        self.form: i64 = QUEUED
        self.settles = settles
        """Deliveries are sent settled."""
        self.message_bytes_max: i64 = 0
        """The receiver's limit, or 0. With one, clear `no_ack` so that a message above it stays in its queue."""
        self.delivery_count: i64 = 0
        self.link_credit: i64 = 0
        self.is_draining = False
        self.is_cancelled = False
        self.is_failing = False
        self.unacknowledged: i64 = 0
        self._sent_settled: list[int] = []

    def credit(self) -> int:
        return self.link_credit if self.outlet.has_room() and not self.is_failing else 0

    def deliver(self, message: Message, delivery: Delivery) -> None:
        outlet = self.outlet
        if self.form == QUEUED:
            payload = outlet.writer.delivery(message, delivery.redelivered, delivery.failures)
        elif self.form == ENTRY:
            payload = outlet.writer.entry_delivery(message.body, delivery.offset, message.address, delivery.redelivered)
        else:
            payload = message.body
        if 0 < self.message_bytes_max < len(payload):
            self.is_failing = True
            outlet.connection.commits.turns.soon(partial(self._refuse, delivery, len(payload)))
            return
        tag = outlet.record(delivery, self.no_ack)
        if not self.no_ack:
            delivery.consumer = self
            self.unacknowledged += 1
            if self.settles:
                self._sent_settled.append(tag)
        self.link_credit -= 1
        self.delivery_count += 1
        outlet.window.transfer(self.handle, tag, self.settles, payload)

    def _refuse(self, delivery: Delivery, size: int) -> None:
        if not self.no_ack:
            self.source.requeue(delivery)
        text = f"message size ({size} bytes) > maximum message size ({self.message_bytes_max} bytes)"
        self.outlet.fail(self, ConditionError(Condition.MESSAGE_SIZE_EXCEEDED, text))
        self.source.wake()

    def flush(self) -> None:
        if self._sent_settled:
            for tag in self._sent_settled:
                self.source.ack(self.outlet.pop(tag))
            self._sent_settled = []
        if self.is_draining:
            self.finish_drain()
        self.outlet.flush()

    def finish_drain(self) -> None:
        """Give up the rest of the credit, unless there are messages to spend it on."""
        if self.outlet.window.is_sending(self.handle) or (self.link_credit and self.source.available(self)):
            return
        self.delivery_count += self.link_credit
        self.link_credit = 0
        self.echo()
        self.is_draining = False

    def echo(self) -> None:
        available = min(self.source.available(self), SERIAL_MASK)
        self.outlet.window.link_flow(self.handle, self.delivery_count, self.link_credit, available, self.is_draining)

    def grew(self, size: int) -> None:
        self.outlet.connection.grew(size)

    def cancelled(self) -> None:
        self._end(ConditionError(Condition.RESOURCE_DELETED, f"queue '{self.queue_name}' was deleted"))

    def failed(self, error: BrokerError) -> None:
        self._end(error)

    def _end(self, error: Exception) -> None:
        self.is_cancelled = self.is_failing = True
        self.outlet.connection.commits.turns.soon(partial(self.outlet.fail, self, error))


class Outlet(Ledger):
    """Call `wake` after a run of `flow`, `disposition` or `remove`."""

    def __init__(
        self,
        connection: Connection,
        window: Window,
        writer: Amqp10Writer,
        fail_link: Callable[[int, Exception], object],
    ) -> None:
        super().__init__(0)
        self.connection = connection
        self.window = window
        self.writer = writer
        self.links: dict[int, Outbound] = {}
        self._fail_link = fail_link
        self._was_full = False

    def has_room(self) -> bool:
        if self.window.room <= 0 or len(self.unacknowledged) >= UNACKNOWLEDGED_MAX:
            self._was_full = True
            return False
        wire = self.connection.wire
        return wire.queued_bytes + len(self.window.out) < CONGESTED_BYTES and not wire.is_shed

    def flush(self) -> None:
        if len(self.window.out):
            self.connection.send(self.window.take())

    def fail(self, link: Outbound, error: Exception) -> None:
        if self.links.get(link.handle) is link:
            self._fail_link(link.handle, error)

    def flow(self, link: Outbound, delivery_count: i64, credit: i64, drain: bool, echo: bool) -> None:
        """An absent `delivery_count` means that the peer has not seen our attach."""
        if credit >= 0:
            link.link_credit = max(0, credit - serial_difference(link.delivery_count, max(delivery_count, 0)))
        link.is_draining = drain
        link.source.resume(link)
        if drain or echo:
            link.source.wake()
            if link.is_draining:
                link.finish_drain()
            elif not drain:
                link.echo()
        else:
            self.touch(link.source)

    def finish_drains(self) -> None:
        """What a link was waiting for may have gone to another consumer, or expired."""
        for link in self.links.values():
            if link.is_draining:
                link.finish_drain()
        self.flush()

    def disposition(self, fields: Fields) -> None:
        """Take a receiver's disposition whose role was read. Deliveries that are not known are passed over."""
        first = fields.required_number()
        last = fields.number()
        is_settled = fields.flag()
        state = fields.encoded()
        start = self.next_tag + serial_difference(first, self.next_tag)
        if last < 0 or last == first:
            last = first
            tags = [start] if start in self.unacknowledged else []
        else:
            tags = self.tags_between(start, start + serial_difference(last, first) + 1)
        if state == ACCEPTED:
            self._accept(tags)
        elif not self._apply(tags, state, is_settled):
            return
        if not is_settled:
            write_disposition(self.window.out, self.window.channel, False, first, last, state)

    def _accept(self, tags: list[int]) -> None:
        self.acknowledged += len(tags)
        for tag in tags:
            delivery = self.pop(tag)
            delivery.source.ack(delivery)
            self.touch(delivery.source)

    def _apply(self, tags: list[int], state: bytes, is_settled: bool) -> bool:
        """Return False if `state` is no outcome, and leaves the deliveries as they are."""
        outcome = performatives.from_value(decode(state)) if state else None
        if isinstance(outcome, performatives.Accepted):
            self._accept(tags)
        elif isinstance(outcome, performatives.Rejected):
            self._give_back(tags, True, True, {})
        elif isinstance(outcome, performatives.Modified):
            annotations = outcome.annotations or {}
            _check_annotations(annotations, len(state) * len(tags))
            self._give_back(tags, outcome.undeliverable_here, outcome.delivery_failed, annotations)
        elif outcome is not None and not isinstance(outcome, (performatives.Released, performatives.Received)):
            raise SessionError(Condition.INVALID_FIELD, f"{outcome.descriptor[1]} is not a delivery state")
        elif is_settled or isinstance(outcome, performatives.Released):
            self._give_back(tags, False, False, {})
        else:
            return False
        return True

    def _give_back(self, tags: list[int], is_final: bool, has_failed: bool, annotations: dict[Any, object]) -> None:
        for tag in tags:
            delivery = self.unacknowledged[tag]
            source = delivery.source
            if annotations or (has_failed and not is_final):
                source.modify(delivery, has_failed, annotations)
            self.pop(tag)
            if is_final:
                source.reject(delivery)
            else:
                source.requeue(delivery)
            self.touch(source)

    def pop(self, tag: int) -> Delivery:
        delivery = self.unacknowledged[tag]
        del self.unacknowledged[tag]
        if tag == self._oldest_tag:
            self._oldest_tag = tag + 1
        link = delivery.consumer
        if isinstance(link, Outbound):
            link.unacknowledged -= 1
        return delivery

    def remove(self, links: list[Outbound], has_failed: bool) -> None:
        """What they hold goes back to its queues, with `has_failed` as an attempt that counts in the header."""
        for link in links:
            del self.links[link.handle]
            link.is_failing = True
            self.window.abandon(link.handle)
            if not link.is_cancelled:
                link.source.detach(link)
            self.touch(link.source)
        if any(link.unacknowledged > 0 for link in links):
            leaving = set(links)
            tags = [tag for tag in self.tags_between(0, self.next_tag) if self.unacknowledged[tag].consumer in leaving]
            self._give_back(tags, False, has_failed, {})

    def wake(self) -> None:
        super().wake()
        if self._was_full and self.window.room > 0 and len(self.unacknowledged) < UNACKNOWLEDGED_MAX:
            self._was_full = False
            self.wake_all()
        self.flush()

    def wake_all(self) -> None:
        """Each link goes first in turn, so that a deep queue cannot keep the session to itself."""
        links = list(self.links.values())
        if len(links) > 1:
            self.links[links[0].handle] = self.links.pop(links[0].handle)
        for link in links:
            link.source.resume(link)
        for link in links:
            link.source.wake()
        self.finish_drains()


def _check_annotations(annotations: dict[Any, object], total_bytes: int) -> None:
    for key in annotations:
        if not isinstance(key, str) or not key.startswith("x-") or len(key.encode()) > NAME_BYTES_MAX:
            text = f"the keys of annotations must start with 'x-' and take at most {NAME_BYTES_MAX} bytes"
            raise SessionError(Condition.INVALID_FIELD, text)
        if key.encode() in (X_CC, X_KEPT):  # They were checked against the publisher's rights.
            raise SessionError(Condition.INVALID_FIELD, f"a consumer may not set the annotation {key}")
    if annotations and total_bytes > NOTES_BYTES_MAX:
        text = f"one disposition may add at most {NOTES_BYTES_MAX} bytes of annotations to its messages together"
        raise SessionError(Condition.RESOURCE_LIMIT_EXCEEDED, text)

"""The publishing half of a session: puts messages together from transfers, publishes them and settles them."""

# Compiled with mypyc.

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from ...protocol.amqp10.errors import Condition, ConditionError, SessionError
from ...protocol.amqp10.frames import ACCEPTED, RELEASED, Fields, write_disposition
from ...protocol.amqp10.window import Window
from ...protocol.errors import PeerError
from ...protocol.limits import PARKED_BYTES_MAX
from ...streams.connection import Connection
from ...streams.errors import NotFoundError
from ..allowance import OBJECT_BYTES, Allowance
from ..message import Message
from ..publisher import Publisher
from ..route import Route
from .arrivals import Arrivals
from .faults import rejection

_CREDIT: Final = 8192
_FULL: Final = rejection(ConditionError(Condition.RESOURCE_LIMIT_EXCEEDED, "a queue or stream refused the message"))


class Gate:
    """What the intakes of one connection share."""

    def __init__(self, connection: Connection, publisher: Publisher) -> None:
        self.connection = connection
        self.publisher = publisher
        self.arrivals = Arrivals(publisher.check_user_id)
        self.message_bytes_max: int = connection.broker.settings.message_bytes_max
        self.allowance = Allowance(connection, 2 * self.message_bytes_max)
        self.is_alarmed = False
        self.parked_bytes = 0
        self.uncommitted = 0
        """Above 0 while something that was published has not reached its queue, or an answer waits for a commit."""

    def resume(self) -> None:
        """Other work may have run since the last frame."""
        self.publisher.refresh()
        self.allowance.admitted_bytes = 0
        self.is_alarmed = bool(self.connection.broker.alarms.active)


class Inbound:
    """A link that the peer sends on. `address` and `is_keyed` are as `Arrivals.message` takes them."""

    def __init__(self, handle: int, delivery_count: int, address: bytes, is_keyed: bool) -> None:
        self.handle = handle
        self.address = address
        self.is_keyed = is_keyed
        self.serve: Callable[[bytes], object] | None = None
        """If set, this takes the messages, and nothing is published."""
        self.delivery_count: i64 = delivery_count
        self.credit: i64 = 0
        self.is_closed = False
        self.parked: deque[tuple[int, bytes]] = deque()
        """What was on its way when an alarm took the credit back: delivery id, or -1 if settled, and payload."""
        self.stuck_on: Route | None = None
        # The delivery that is arriving in several frames, if `part_bytes` is above 0.
        self.parts: list[bytes] = []
        self.part_bytes = 0
        self.delivery_id: i64 = -1


class Intake:
    """Call `Gate.resume` before a run of `transfer` or `unpark`, and `seal` after it."""

    def __init__(self, gate: Gate, window: Window, fail_link: Callable[[int, Exception], object]) -> None:
        self._gate = gate
        self._window = window
        self._fail_link = fail_link
        self.links: dict[int, Inbound] = {}
        self.published = 0
        self.returned = 0
        self.sequence = 0
        """How many unsettled deliveries were taken. `confirmed` counts those that have been sent their outcome."""
        self.confirmed = 0
        self._sealed = 0
        self._answers = BytesWriter()
        # A run of accepted deliveries that is not yet in `_answers`, if `_first` is not -1.
        self._first: i64 = -1
        self._last: i64 = -1

    def add(self, link: Inbound) -> None:
        self.links[link.handle] = link
        self._grant(link, _CREDIT)

    def remove(self, link: Inbound) -> None:
        del self.links[link.handle]
        link.is_closed = True
        self._drop_parts(link)
        while link.parked:
            self._unpark_first(link)

    def echo(self, link: Inbound) -> None:
        self._grant(link, max(link.credit, 0))

    def _grant(self, link: Inbound, credit: i64) -> None:
        link.credit = credit
        self._window.link_flow(link.handle, link.delivery_count, credit, 0, False)

    def transfer(self, link: Inbound, fields: Fields, end: i64) -> bool:
        """Take a transfer whose handle was read. Return False, having changed nothing, if the connection must wait."""
        delivery_id = fields.number()
        fields.skip()
        message_format = fields.number()
        is_settled, has_more = fields.flag(), fields.flag()
        is_aborted = False
        if fields.position < fields.end:
            fields.skip()
            fields.skip()
            fields.skip()
            is_aborted = fields.flag()
        if link.part_bytes:
            if delivery_id >= 0 and link.delivery_id >= 0 and delivery_id != link.delivery_id:
                raise ConditionError(Condition.FRAMING_ERROR, "the transfers of one delivery differ in delivery-id")
            delivery_id = link.delivery_id
        elif delivery_id < 0:
            raise SessionError(Condition.INVALID_FIELD, "the first transfer of a delivery must have a delivery-id")
        if is_settled:
            delivery_id = -1
        payload = fields.data[fields.end : end]

        size = link.part_bytes - len(link.parts) * OBJECT_BYTES + len(payload)
        if size > self._gate.message_bytes_max:
            text = f"message size ({size} bytes) > maximum message size ({self._gate.message_bytes_max} bytes)"
            self._fail_link(link.handle, ConditionError(Condition.MESSAGE_SIZE_EXCEEDED, text))
        elif message_format > 0:
            text = f"message format {message_format} is not supported"
            self._fail_link(link.handle, ConditionError(Condition.NOT_IMPLEMENTED, text))
        elif has_more and not is_aborted:
            self._gate.allowance.hold(len(payload) + OBJECT_BYTES)
            link.part_bytes += len(payload) + OBJECT_BYTES
            link.parts.append(payload)
            link.delivery_id = delivery_id
        else:
            if link.part_bytes:
                payload = b"".join([*link.parts, payload])
            if not is_aborted and not self._take(link, delivery_id, payload):
                return False
            if link.part_bytes:
                self._drop_parts(link)
            link.delivery_count += 1
            link.credit -= 1
            if link.credit <= _CREDIT // 2 and not link.is_closed and link.stuck_on is None:
                self._grant(link, _CREDIT)
        return True

    def _take(self, link: Inbound, delivery_id: i64, payload: bytes) -> bool:
        gate = self._gate
        if link.serve is not None:
            self._answer(delivery_id, ACCEPTED)
            link.serve(payload)
            return True
        if link.stuck_on is not None:
            self.unpark(link)
        route = link.stuck_on
        if link.is_closed:
            return True
        if route is None:
            try:
                message = gate.arrivals.message(payload, link.address, link.is_keyed)
                route = gate.publisher.route(message)
            except (PeerError, NotFoundError) as error:
                self._refuse(link, delivery_id, error)
                return True
            if not gate.is_alarmed and route.blocked() is None:
                if not gate.allowance.admit(route, len(payload) + OBJECT_BYTES):
                    return False
                self._put(route, message, delivery_id)
                return True
        return self._park(link, route, delivery_id, payload)

    def _put(self, route: Route, message: Message, delivery_id: i64) -> None:
        self.published += 1
        if not route.put(message):
            self._answer(delivery_id, _FULL)
        elif not route.targets:
            self.returned += 1
            if route.entrance is not None and delivery_id >= 0:
                route.entrance.count_return()
            self._answer(delivery_id, RELEASED)
        elif self._first >= 0 and delivery_id == self._last + 1:
            self._last = delivery_id
        elif delivery_id >= 0:
            self._end_run()
            self._first = self._last = delivery_id

    def _refuse(self, link: Inbound, delivery_id: i64, error: Exception) -> None:
        """A link with no address of its own outlives a bad one, if the sender can be told of it."""
        if not link.address and delivery_id >= 0:
            self._answer(delivery_id, rejection(error))
        else:
            self._answer(delivery_id, RELEASED if isinstance(error, NotFoundError) else rejection(error))
            self._fail_link(link.handle, error)

    # Alarms. Only the link waits, so that the connection's consumers can go on and end the alarm.

    def _park(self, link: Inbound, route: Route, delivery_id: int, payload: bytes) -> bool:
        gate = self._gate
        if gate.parked_bytes >= PARKED_BYTES_MAX:
            gate.connection.admit(route.blocked())
            return False
        if link.stuck_on is None:
            link.stuck_on = route
            self._grant(link, 0)
        link.parked.append((delivery_id, payload))
        gate.parked_bytes += len(payload) + OBJECT_BYTES
        return True

    def unpark(self, link: Inbound) -> None:
        gate = self._gate
        while link.parked and not gate.is_alarmed:
            delivery_id, payload = link.parked[0]
            try:
                message = gate.arrivals.message(payload, link.address, link.is_keyed)
                route = link.stuck_on = gate.publisher.route(message)
            except (PeerError, NotFoundError) as error:
                self._unpark_first(link)
                self._refuse(link, delivery_id, error)
            else:
                if route.blocked() is not None:
                    return
                self._unpark_first(link)
                self._put(route, message, delivery_id)
        if link.stuck_on is not None and not link.parked and not link.is_closed:
            link.stuck_on = None
            self._grant(link, _CREDIT)

    def _unpark_first(self, link: Inbound) -> None:
        self._gate.parked_bytes -= len(link.parked.popleft()[1]) + OBJECT_BYTES

    def _drop_parts(self, link: Inbound) -> None:
        self._gate.allowance.hold(-link.part_bytes)
        link.parts, link.part_bytes = [], 0

    # Answers leave in order, once what was published before them is committed.

    def _answer(self, delivery_id: i64, outcome: bytes) -> None:
        if delivery_id >= 0:
            self._end_run()
            self.sequence += 1
            write_disposition(self._answers, self._window.channel, True, delivery_id, delivery_id, outcome)

    def _end_run(self) -> None:
        if self._first >= 0:
            self.sequence += self._last - self._first + 1
            write_disposition(self._answers, self._window.channel, True, self._first, self._last, ACCEPTED)
            self._first = -1

    def seal(self, last_frame: bytes = b"") -> None:
        self._end_run()
        if len(self._answers) or last_frame or self.published != self._sealed:
            self._sealed = self.published
            self._gate.uncommitted += 1
            answers = self._answers.getvalue() + last_frame
            self._gate.connection.commits.after_commit(partial(self._committed, answers, self.sequence))
            self._answers.truncate(0)

    def _committed(self, answers: bytes, sequence: int) -> None:
        self.confirmed = sequence
        self._gate.uncommitted -= 1
        if answers:
            self._gate.connection.send(answers)

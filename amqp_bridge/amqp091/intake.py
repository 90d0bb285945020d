"""The publishing half of a channel: puts messages together from frames, publishes them and confirms them."""

# Compiled with mypyc.

from typing import Final

from librt.strings import BytesWriter, read_u16_be, read_u64_be

from ...protocol.amqp091.codec import encode_method
from ...protocol.amqp091.frames import PROPERTIES_AT, write_ack, write_content
from ...protocol.amqp091.methods import BasicNack, BasicReturn
from ...protocol.amqp091.replies import Reply
from ...protocol.errors import PeerError
from ...streams.connection import Connection
from ..allowance import OBJECT_BYTES, Allowance
from ..message import Message, split_address
from ..publisher import Publisher
from ..route import Route

IDLE: Final = 0
_AWAITS_HEADER: Final = 1
_AWAITS_BODY: Final = 2
_BASIC_CLASS: Final = 60


class Intake:
    """The methods that take a frame return False, having changed nothing, if the connection must wait first."""

    def __init__(
        self, connection: Connection, publisher: Publisher, allowance: Allowance, number: int, frame_bytes_max: int
    ) -> None:
        self._connection = connection
        self._publisher = publisher
        self._allowance = allowance
        self._number = number
        self._frame_bytes_max = frame_bytes_max
        self.state = IDLE
        self.mailbox: str | None = None
        self.confirms = False
        self.held: list[tuple[Route, Message, bool]] | None = None
        """In a transaction, the messages that wait for its commit, each with its route and whether it is mandatory."""
        self.needs_commit = False
        """A confirm or the connection's next request must wait for the open round."""
        self.published = 0
        self.returned = 0
        self.sequence = 0
        self.confirmed = 0
        self._refused: list[int] = []
        self._held_bytes = 0

        self._address = b""
        self._mandatory = False
        self._properties = b""
        self._missing_bytes = 0
        self._parts: list[bytes] = []
        self._part_bytes = 0

    def resume(self) -> None:
        """Other work may have run since the last frame."""
        self._publisher.refresh()
        self._allowance.admitted_bytes = 0

    def begin(self, data: bytes, start: int, end: int) -> None:
        """Take the arguments of a basic.publish."""
        key_at = start + 3 + data[start + 2] if start + 2 < end else end
        if key_at >= end or key_at + data[key_at] + 2 != end:
            raise PeerError("cannot decode basic.publish: the frame has the wrong size", Reply.FRAME_ERROR)
        if data[end - 1] & 2:
            raise PeerError("immediate=true", Reply.NOT_IMPLEMENTED)
        address = data[start + 2 : end - 1]
        if address != self._address:  # The old object has its hash already, which finding the route takes.
            self._address = address
        self._mandatory = data[end - 1] & 1 != 0
        self.state = _AWAITS_HEADER

    def header(self, data: bytes, start: int, end: int) -> bool:
        if self.state != _AWAITS_HEADER or end - start < PROPERTIES_AT or read_u16_be(data, start) != _BASIC_CLASS:
            raise PeerError("a content header came out of turn", Reply.UNEXPECTED_FRAME)
        self._missing_bytes = int(read_u64_be(data, start + 4))
        self._publisher.check_size(self._missing_bytes)
        self._properties = data[start + PROPERTIES_AT : end]
        if not self._missing_bytes:
            return self._finish(b"")
        self.state = _AWAITS_BODY
        return True

    def body(self, data: bytes, start: int, end: int) -> bool:
        size = end - start
        if self.state != _AWAITS_BODY or size > self._missing_bytes:
            raise PeerError("a content body came out of turn, or is longer than announced", Reply.UNEXPECTED_FRAME)
        if size == self._missing_bytes:
            return self._finish(data[start:end])
        self._allowance.hold(size + OBJECT_BYTES)
        self._part_bytes += size + OBJECT_BYTES
        self._parts.append(data[start:end])
        self._missing_bytes -= size
        return True

    def _finish(self, last_part: bytes) -> bool:
        message = self._publisher.prepare(self._address, self._properties, last_part, self.mailbox)
        route = self._publisher.route(message)
        size = self._part_bytes + len(last_part) + len(self._properties) + OBJECT_BYTES
        if not self._allowance.admit(route, size):
            return False
        self.state = IDLE
        if self._parts:  # Only now, since a publisher that has to wait comes here again.
            message.set_body(b"".join([*self._parts, last_part]))
            self._drop_parts()
        if self.held is not None:
            size += 8 * len(route.targets)
            self._allowance.hold(size)
            self._held_bytes += size
            self.held.append((route, message, self._mandatory))
            return True
        if self.confirms or route.is_stored:
            self.needs_commit = True
        is_accepted = self._put(route, message, self._mandatory)
        if self.confirms:
            self.sequence += 1
            if not is_accepted:
                self._refused.append(self.sequence)
        return True

    def _put(self, route: Route, message: Message, mandatory: bool) -> bool:
        self.published += 1
        if mandatory and not route.targets:
            self.returned += 1
            if route.entrance is not None:
                route.entrance.count_return()
            exchange, key = split_address(message.address)
            out = BytesWriter()
            out.write(encode_method(self._number, BasicReturn(Reply.NO_ROUTE, "NO_ROUTE", exchange, key)))
            write_content(out, self._number, message.properties, message.body, self._frame_bytes_max)
            self._connection.send(out.getvalue())
        return route.put(message)

    def confirm(self, sequence: int) -> None:
        """Everything up to `sequence` is committed."""
        if not self.confirms or sequence <= self.confirmed:
            return
        out = BytesWriter()
        refused = [number for number in self._refused if number <= sequence]
        del self._refused[: len(refused)]
        for number in refused:
            self._ack(out, number - 1)
            out.write(encode_method(self._number, BasicNack(number)))
            self.confirmed = number
        self._ack(out, sequence)
        self._connection.send(out.getvalue())

    def _ack(self, out: BytesWriter, sequence: int) -> None:
        if sequence > self.confirmed:
            write_ack(out, self._number, sequence, sequence > self.confirmed + 1)
            self.confirmed = sequence

    def admit_held(self) -> bool:
        """The step before a commit. After False, the connection is held and must ask again."""
        self.resume()
        return all(self._allowance.admit(route, 0) for route, _, _ in self.held or [])

    def commit(self) -> bool:
        """Return whether every queue took its copy."""
        held = self.held or []
        self.roll_back()
        taken = [self._put(route, message, mandatory) for route, message, mandatory in held]
        return all(taken)

    def roll_back(self) -> None:
        if self.held:
            self.held = []
            self._allowance.hold(-self._held_bytes)
            self._held_bytes = 0

    def close(self) -> None:
        self.confirms = False
        self.roll_back()
        self._drop_parts()

    def _drop_parts(self) -> None:
        self._allowance.hold(-self._part_bytes)
        self._parts, self._part_bytes = [], 0

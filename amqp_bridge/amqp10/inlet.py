"""Walks a connection's input. Transfers, dispositions and flows are handled here; other frames go to `Control`."""

# Compiled with mypyc.

from typing import Protocol

from librt.strings import read_u16_be
from mypy_extensions import i64

from ...protocol.amqp10.errors import Condition, SessionError
from ...protocol.amqp10.frames import AMQP_FRAME, DISPOSITION, FLOW, TRANSFER, Fields, body_start, frame_end
from ...protocol.limits import HANDSHAKE_FRAME_BYTES_MAX
from ...streams.connection import Connection
from ...streams.errors import BrokerError
from .intake import Gate, Intake
from .outlet import Outlet


class Control(Protocol):
    def take_frame(self, kind: int, number: int, body: bytes) -> bool:
        """Return False, with the connection held, to be given the frame again."""

    def fail_session(self, number: int, error: Exception) -> None: ...


class Halves:
    """A session, as far as the inlet knows it."""

    def __init__(self, gate: Gate, intake: Intake, outlet: Outlet) -> None:
        self.gate = gate
        self.intake = intake
        self.outlet = outlet
        self.detaching: set[int] = set()
        """Handles that were sent a detach and have not answered."""
        self.is_touched = False

    def transfer(self, fields: Fields, end: i64) -> bool:
        handle = fields.required_number()
        link = self.intake.links.get(handle)
        window = self.outlet.window
        window.next_incoming_id += 1
        if link is None:
            self.require_detaching(handle)
        elif not self.intake.transfer(link, fields, end):
            window.next_incoming_id -= 1
            return False
        return True

    def flow(self, fields: Fields) -> bool:
        next_incoming_id, incoming_window = fields.number(), fields.required_number()
        fields.skip()
        fields.skip()
        handle, delivery_count, credit = fields.number(), fields.number(), fields.number()
        fields.skip()
        drain, echo = fields.flag(), fields.flag()
        if (drain or echo) and self._waits_for_commit():
            return False
        self.outlet.window.update(next_incoming_id, incoming_window)
        outbound = self.outlet.links.get(handle)
        if outbound is not None:
            self.outlet.flow(outbound, delivery_count, credit, drain, echo)
        elif handle < 0:
            if echo:
                self.outlet.window.flow()
        elif handle not in self.intake.links:
            self.require_detaching(handle)
        elif echo:
            self.intake.echo(self.intake.links[handle])
        return True

    def _waits_for_commit(self) -> bool:
        self.intake.seal()
        if self.gate.uncommitted:
            self.gate.connection.send_after_commit(b"")
        return self.gate.uncommitted > 0

    def require_detaching(self, handle: int) -> None:
        if handle not in self.detaching:
            raise SessionError(Condition.UNATTACHED_HANDLE, f"no link is attached with handle {handle}")


class Inlet:
    def __init__(self, connection: Connection, control: Control) -> None:
        self._connection = connection
        self._control = control
        self.frame_bytes_max: i64 = HANDSHAKE_FRAME_BYTES_MAX
        self.sessions: dict[int, Halves] = {}
        self._fields = Fields()
        self._touched: list[Halves] = []

    def handle(self, data: bytes, position: i64) -> int:
        """Raises PeerError for whatever ends the connection."""
        connection, fields = self._connection, self._fields
        number: i64 = -1
        session: Halves | None = None
        while not connection.holds:
            end = frame_end(data, position, self.frame_bytes_max)
            if end < 0 or end > len(data):
                connection.wanted_bytes = max(end - position, 0)
                break
            start = body_start(data, position)
            if start < end:
                kind: i64 = data[position + 5]
                if number != i64(read_u16_be(data, position + 6)):
                    number = i64(read_u16_be(data, position + 6))
                    session = self.sessions.get(number)
                code = fields.open_body(data, start, end)
                try:
                    if session is not None and kind == AMQP_FRAME and FLOW <= code <= DISPOSITION:
                        if not self._take(session, code, end):
                            break
                    else:
                        self._finish_pass()
                        if not self._control.take_frame(kind, number, data[start:end]):
                            break
                        number = -1
                except (BrokerError, SessionError) as error:
                    self._finish_pass()
                    self._control.fail_session(number, error)
                    number = -1
            position = end
        fields.data = b""
        self._finish_pass()
        return position

    def _take(self, session: Halves, code: i64, end: i64) -> bool:
        if not session.is_touched:
            session.is_touched = True
            session.gate.resume()
            self._touched.append(session)
        if code == TRANSFER:
            return session.transfer(self._fields, end)
        if code == FLOW:
            return session.flow(self._fields)
        if self._fields.flag():
            session.outlet.disposition(self._fields)
        return True

    def _finish_pass(self) -> None:
        if self._touched:
            touched, self._touched = self._touched, []
            for session in touched:
                session.is_touched = False
                session.intake.seal()
                session.outlet.wake()

"""An AMQP 1.0 connection: its sessions, and how an error ends one of them or the whole."""

import logging
from typing import Final

import trio

from ...protocol.amqp10 import frames
from ...protocol.amqp10 import performatives as p
from ...protocol.amqp10.errors import Condition, ConditionError, SessionError
from ...protocol.errors import PeerError
from ...streams.connection import Connection
from ...streams.errors import BrokerError, NotAllowedError, PreconditionFailedError
from ...streams.wire import Wire
from ..bridge import Bridge
from ..formats import Amqp10Writer
from ..session import Session
from .faults import error_for
from .handshake import Handshake
from .inlet import Inlet
from .intake import Gate
from .session import Amqp10Session

_logger = logging.getLogger(__name__)

HEADERS: Final = (frames.SASL_HEADER, frames.PROTOCOL_HEADER)
_TICK_SECONDS: Final = 0.5
# Roughly what each costs in memory.
_SESSION_BYTES: Final = 3000
_LINK_BYTES: Final = 3000
_DELIVERY_BYTES: Final = 200


class Amqp10Connection(Connection):
    def __init__(self, bridge: Bridge, wire: Wire) -> None:
        super().__init__(bridge.broker, wire, "amqp")
        self.bridge = bridge
        self.inlet = Inlet(self, self)
        self.writer = Amqp10Writer()
        self.channels: dict[int, Amqp10Session] = {}
        self.channel_max = 0
        self.sent_frame_bytes_max = frames.FRAME_BYTES_MIN
        self.peer_idle_seconds = 0.0
        self.mechanism = ""
        self.container_id = ""
        self.session: Session | None = None
        self._gate: Gate | None = None
        self._handshake = Handshake(self)
        self._ending: set[int] = set()
        """Sessions that were sent an end and have not answered."""
        self._is_held_by_alarm = False
        self._sent = (0, trio.current_time())
        """How many bytes had been sent, and since when."""

    def handle(self, data: bytes, position: int) -> int:
        if self._handshake.header is not None:
            end = position + frames.HEADER_BYTES
            if end > len(data):
                return position
            self._handshake.take_header(data[position:end])
            position = end
        position = self.inlet.handle(data, position)
        self._show_parking()
        return position

    def take_frame(self, kind: int, number: int, body: bytes) -> bool:
        # A request must find the messages in their queues that were published before it, and follow their outcomes.
        if self._gate is not None and self._gate.uncommitted:
            self.send_after_commit(b"")
            return False
        performative = p.decode_body(body)[0]
        if kind != p.frame_kind(performative):
            raise ConditionError(Condition.FRAMING_ERROR, f"{performative.descriptor[1]} in the wrong type of frame")
        if self.session is None:
            self._handshake.take(performative)
        elif isinstance(performative, p.Close):
            self._release_all()
            self.send_after_commit(p.encode_frame(0, p.Close()))
            self.commits.after_commit(self.finish)
        elif number in self._ending:
            if isinstance(performative, p.End):
                self._ending.remove(number)
        else:
            self._on_channel(number, performative)
        return True

    def _on_channel(self, number: int, body: p.Composite) -> None:
        channel = self.channels.get(number)
        if channel is None and isinstance(body, p.Begin) and body.remote_channel is None:
            self._begin(number, body)
        elif channel is not None and isinstance(body, p.Attach):
            channel.attach(body)
        elif channel is not None and isinstance(body, p.Detach):
            channel.detach(body)
        elif channel is not None and isinstance(body, p.End):
            self._end_sessions([channel])
            self.send_after_commit(p.encode_frame(number, p.End()))
        else:
            raise ConditionError(Condition.ILLEGAL_STATE, f"unexpected {body.descriptor[1]} on channel {number}")

    def _begin(self, number: int, begin: p.Begin) -> None:
        session, gate = self.session, self._gate
        assert session is not None
        assert gate is not None
        if number > self.channel_max:
            text = f"channel {number} is above the negotiated channel-max ({self.channel_max})"
            raise ConditionError(Condition.FRAMING_ERROR, text)
        try:
            self.bridge.channel_opened(session)
        except NotAllowedError as error:
            raise ConditionError(Condition.RESOURCE_LIMIT_EXCEEDED, str(error)) from None
        channel = self.channels[number] = Amqp10Session(self, session, gate, number, begin)
        self.inlet.sessions[number] = channel.halves

    def _end_sessions(self, channels: list[Amqp10Session]) -> None:
        for channel in channels:
            del self.channels[channel.number], self.inlet.sessions[channel.number]
            self.bridge.channel_closed(channel.session)
            channel.close()
        for channel in channels:
            channel.outlet.wake()

    def _release_all(self) -> None:
        self._end_sessions(list(self.channels.values()))
        if self.session is not None:
            self.session.close()

    # For the handshake and the sessions.

    def say(self, body: p.Composite) -> None:
        self.send(p.encode_frame(0, body))

    def open(self, vhost_name: str) -> None:
        assert self.user is not None
        if vhost_name not in self.broker.vhosts:
            raise ConditionError(Condition.NOT_FOUND, f"vhost {vhost_name} not found")
        try:
            self.broker.access.check_vhost(self.user, vhost_name)
        except BrokerError as error:
            raise ConditionError(Condition.UNAUTHORIZED_ACCESS, str(error)) from None
        try:
            self.session = self.bridge.session(self.enter(vhost_name), self.user)
        except NotAllowedError as error:
            raise ConditionError(Condition.RESOURCE_LIMIT_EXCEEDED, str(error)) from None
        self._gate = Gate(self, self.session.publisher)

    def is_open(self, channel: Amqp10Session) -> bool:
        return self.channels.get(channel.number) is channel

    def fail_session(self, number: int, error: Exception) -> None:
        if (channel := self.channels.get(number)) is not None:
            _logger.info("Ending session %d of %s: %s", number, self.name, error)
            self._end_sessions([channel])
            self._ending.add(number)
            channel.intake.seal(p.encode_frame(number, p.End(error_for(error))))

    # As a connection.

    def refuse(self, error: PeerError) -> None:
        _logger.warning("Closing the amqp connection %s: %s", self.name, error)
        self._say_close(error)
        self.finish()

    def say_goodbye(self, reason: str, is_fault: bool) -> None:
        self._say_close(ConditionError(Condition.INTERNAL_ERROR if is_fault else Condition.CONNECTION_FORCED, reason))

    def _say_close(self, error: PeerError) -> None:
        if self._handshake.say_open():
            self.say(p.Close(error_for(error)))

    def blocked(self, reason: str | None) -> None:
        self._is_held_by_alarm = reason is not None

    def check_alarms(self) -> None:
        if self._is_held_by_alarm:
            super().check_alarms()
        if self._gate is not None and self._gate.parked_bytes:
            self.commits.turns.later(self._unpark)

    def _unpark(self) -> None:
        for number, channel in list(self.channels.items()):
            channel.halves.gate.resume()
            try:
                for link in list(channel.intake.links.values()):
                    channel.intake.unpark(link)
            except (BrokerError, SessionError) as error:
                self.fail_session(number, error)
            channel.intake.seal()
            channel.outlet.flush()
        self._show_parking()

    def _show_parking(self) -> None:
        if self._gate is not None and not self._is_held_by_alarm:
            self.blocked_by = "a link waits for an alarm to end" if self._gate.parked_bytes else None

    def writable(self) -> None:
        self.commits.turns.later(self._deliver_more)

    def _deliver_more(self) -> None:
        for number in list(self.channels)[:1]:  # Each goes first in turn.
            self.channels[number] = self.channels.pop(number)
        for channel in list(self.channels.values()):
            channel.outlet.wake_all()

    def rights_changed(self) -> None:
        for channel in list(self.channels.values()):
            channel.check_rights()

    def held_bytes(self) -> int:
        size = super().held_bytes()
        if self._gate is not None:
            size += self._gate.allowance.held_bytes + self._gate.parked_bytes
        for channel in self.channels.values():
            size += _SESSION_BYTES + len(channel.links) * _LINK_BYTES + channel.window.unsent_bytes()
            size += len(channel.outlet.unacknowledged) * _DELIVERY_BYTES
            size += sum(each.argument_bytes + each.source.held_bytes() for each in channel.outlet.links.values())
        return size

    def tick(self, now: float) -> None:
        super().tick(now)
        if self.wire.bytes_sent != self._sent[0]:
            self._sent = self.wire.bytes_sent, now - _TICK_SECONDS
        is_due = self.peer_idle_seconds and now - self._sent[1] >= self.peer_idle_seconds / 2 - _TICK_SECONDS
        if is_due and not self.wire.queued_bytes:
            self.send(frames.EMPTY_FRAME)
        if self._gate is not None and self._gate.parked_bytes:
            self._unpark()  # The stream that a link waits for may have been unbound or deleted.
        for number, channel in list(self.channels.items()):
            channel.outlet.finish_drains()
            if timeout_ms := channel.outlet.overdue_ms(now, self.broker.settings.consumer_timeout_ms):
                self.fail_session(number, PreconditionFailedError(f"a delivery stayed unsettled for {timeout_ms} ms"))

    def closed(self) -> None:
        self._release_all()

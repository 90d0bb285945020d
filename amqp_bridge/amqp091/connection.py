"""An AMQP 0-9-1 connection: its channels, and how an error closes one of them or the whole."""

import logging
from collections.abc import Awaitable, Callable
from typing import Final

from ...protocol.amqp091 import frames
from ...protocol.amqp091 import methods as m
from ...protocol.amqp091.codec import decode_method, encode_method, method_name
from ...protocol.amqp091.replies import Reply, shortened
from ...protocol.errors import PeerError
from ...streams import errors
from ...streams.connection import Connection
from ...streams.wire import Wire
from ..allowance import Allowance
from ..bridge import Bridge
from ..session import Session
from .channel import Channel, WaitError
from .handshake import Handshake
from .inlet import Halves, Inlet

_logger = logging.getLogger(__name__)

_REPLIES: Final[dict[type[Exception], Reply]] = {
    errors.AccessRefusedError: Reply.ACCESS_REFUSED,
    errors.NotFoundError: Reply.NOT_FOUND,
    errors.ResourceLockedError: Reply.RESOURCE_LOCKED,
    errors.NotAllowedError: Reply.NOT_ALLOWED,
}
# Roughly what each costs in memory.
_CHANNEL_BYTES: Final = 3000
_CONSUMER_BYTES: Final = 1000
_DELIVERY_BYTES: Final = 200


class AmqpConnection(Connection):
    def __init__(self, bridge: Bridge, wire: Wire) -> None:
        super().__init__(bridge.broker, wire, "amqp")
        self.bridge = bridge
        self.inlet = Inlet(self.commits)
        self.channels: dict[int, Channel] = {}
        self.channel_max = 0
        self.mechanism = ""
        self.session: Session | None = None
        self._handshake: Handshake | None = None
        self._allowance = Allowance(self, 2 * bridge.broker.settings.message_bytes_max)
        self._closing: set[int] = set()
        """Channels that were sent channel.close and have not answered."""

    def handle(self, data: bytes, position: int) -> int:
        if self._handshake is None:
            header = data[position : position + len(frames.PROTOCOL_HEADER)]
            if len(header) < len(frames.PROTOCOL_HEADER):
                return position
            if header != frames.PROTOCOL_HEADER:
                if (front := self.bridge.fronts.get(header)) is not None:
                    self.hand_over(front(self.wire), data[position:])
                else:
                    self.send(frames.PROTOCOL_HEADER)
                    self.finish()
                return len(data)
            self._handshake = Handshake(self)
            position += len(header)
        return self.inlet.handle(self, self, data, position)

    def take_frame(self, kind: int, number: int, payload: bytes) -> bool:
        if kind == frames.HEARTBEAT and not number:
            return True
        if kind not in (frames.METHOD, frames.HEADER, frames.BODY):
            raise PeerError(f"unknown frame type {kind} on channel {number}", Reply.FRAME_ERROR)
        if kind != frames.METHOD:
            if number in self._closing:
                return True
            raise PeerError(f"content on channel {number}, which is not open", Reply.UNEXPECTED_FRAME)
        method = decode_method(payload)
        # A request must find the messages in their queues that were published before it.
        if self.inlet.uncommitted:
            self.send_after_commit(b"")
            return False
        try:
            if number:
                self._on_channel(number, method)
            else:
                self._on_connection(method)
        except WaitError:
            return False
        return True

    def _on_connection(self, method: m.Method) -> None:
        assert self._handshake is not None
        if isinstance(method, m.ConnectionClose):
            self._release_all()
            self.send_after_commit(encode_method(0, m.ConnectionCloseOk()))
            self.commits.after_commit(self.finish)
        elif self.session is None:
            self._handshake.take(method)
        elif isinstance(method, m.ConnectionUpdateSecret):
            self.say(m.ConnectionUpdateSecretOk())  # No login backend has secrets that expire.
        else:
            raise PeerError(f"unexpected {method_name(type(method))} on channel 0", Reply.COMMAND_INVALID)

    def _on_channel(self, number: int, method: m.Method) -> None:
        channel = self.channels.get(number)
        if number in self._closing:
            if isinstance(method, m.ChannelClose):
                self.say(m.ChannelCloseOk(), number)
            elif isinstance(method, m.ChannelCloseOk):
                self._closing.remove(number)
        elif isinstance(method, m.ChannelOpen) and self.session is not None:
            if channel is not None:
                raise PeerError("second 'channel.open' seen", Reply.CHANNEL_ERROR)
            self._open_channel(self.session, number)
        elif channel is None:
            raise PeerError("expected 'channel.open'", Reply.CHANNEL_ERROR)
        elif isinstance(method, m.ChannelClose):
            self._close_channels([channel])
            self.send_after_commit(encode_method(number, m.ChannelCloseOk()))
        else:
            channel.take(method)

    def _open_channel(self, session: Session, number: int) -> None:
        if number > self.channel_max:
            raise errors.NotAllowedError(f"channel {number} is above the negotiated channel_max ({self.channel_max})")
        self.bridge.channel_opened(session)
        channel = self.channels[number] = Channel(self, session, self._allowance, number)
        self.inlet.channels[number] = Halves(channel.intake, channel.outlet)
        self.say(m.ChannelOpenOk(), number)

    def _close_channels(self, channels: list[Channel]) -> None:
        for channel in channels:
            del self.channels[channel.number], self.inlet.channels[channel.number]
            self.bridge.channel_closed(channel.session)
            channel.close()
        for channel in channels:
            channel.outlet.wake()

    def _release_all(self) -> None:
        self._close_channels(list(self.channels.values()))
        if self.session is not None:
            self.session.close()

    # For the handshake and the channels.

    def say(self, method: m.Method, number: int = 0) -> None:
        self.send(encode_method(number, method))

    def can(self, capability: str) -> bool:
        capabilities = self.client_properties.get("capabilities")
        return isinstance(capabilities, dict) and capabilities.get(capability) is True

    def open(self, vhost_name: str) -> None:
        assert self.user is not None
        self.session = self.bridge.session(self.enter(vhost_name), self.user)
        self.say(m.ConnectionOpenOk())

    def is_open(self, channel: Channel) -> bool:
        return self.channels.get(channel.number) is channel

    def suspend_channel(self, channel: Channel, method: m.Method, job: Callable[[], Awaitable[object]]) -> None:
        """As `suspend`, but a refusal is an answer to `method`."""

        async def run() -> None:
            try:
                await job()
            except errors.BrokerError as error:
                if self.is_open(channel):
                    self.fail(channel.number, method.ids[0] << 16 | method.ids[1], error)

        self.suspend(run)

    def fail(self, number: int, method_ids: int, error: Exception) -> None:
        if isinstance(error, PeerError):
            reply = Reply(error.code or Reply.SYNTAX_ERROR)
        else:
            reply = _REPLIES.get(type(error), Reply.PRECONDITION_FAILED)
        details = (reply, reply.text(str(error)), method_ids >> 16, method_ids & 0xFFFF)
        if reply.closes_channel and number in self.channels:
            _logger.info("Closing channel %d of %s: %s", number, self.name, details[1])
            self._close_channels([self.channels[number]])
            self._closing.add(number)
            self.say(m.ChannelClose(*details), number)
        elif not self.is_closed:
            _logger.warning("Closing the amqp connection %s: %s", self.name, details[1])
            self.say(m.ConnectionClose(*details))
            self.finish()

    # As a connection.

    def refuse(self, error: PeerError) -> None:
        self.fail(0, 0, error)

    def say_goodbye(self, reason: str, is_fault: bool) -> None:
        if self._handshake is not None:
            reply = Reply.INTERNAL_ERROR if is_fault else Reply.CONNECTION_FORCED
            self.say(m.ConnectionClose(reply, reply.text(reason)))

    def heartbeat(self) -> None:
        self.send(frames.HEARTBEAT_FRAME)

    def blocked(self, reason: str | None) -> None:
        if self.can("connection.blocked"):
            self.say(m.ConnectionUnblocked() if reason is None else m.ConnectionBlocked(shortened(reason)))

    def writable(self) -> None:
        self.commits.turns.later(self._deliver_more)

    def _deliver_more(self) -> None:
        channels = list(self.channels.values())
        if channels:  # Each goes first in turn.
            self.channels[channels[0].number] = self.channels.pop(channels[0].number)
        for channel in channels:
            channel.outlet.wake_all()

    def rights_changed(self) -> None:
        for channel in list(self.channels.values()):
            try:
                channel.check_rights()
            except errors.AccessRefusedError as error:
                self.fail(channel.number, 0, error)

    def held_bytes(self) -> int:
        size = super().held_bytes() + self._allowance.held_bytes
        for channel in self.channels.values():
            size += _CHANNEL_BYTES + len(channel.outlet.unacknowledged) * _DELIVERY_BYTES
            for each in channel.outlet.subscriptions.values():
                size += _CONSUMER_BYTES + each.argument_bytes + each.source.held_bytes()
        return size

    def tick(self, now: float) -> None:
        super().tick(now)
        for number, channel in list(self.channels.items()):
            if timeout_ms := channel.outlet.overdue_ms(now, self.broker.settings.consumer_timeout_ms):
                text = f"delivery acknowledgement on channel {number} timed out. Timeout value used: {timeout_ms} ms"
                self.fail(number, 0, errors.PreconditionFailedError(text))

    def closed(self) -> None:
        self._release_all()
        # These point back here. A cycle would wait for a full garbage collection, which holds everyone up.
        self._handshake = None
        del self._allowance

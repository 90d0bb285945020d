"""What the connections of every protocol share: input, back-pressure, heartbeats and who is logged in."""

# Compiled with mypyc.

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Final

import trio
from mypy_extensions import mypyc_attr

from ..protocol.errors import PeerError
from ..protocol.limits import HANDSHAKE_SECONDS
from .access import Peer, User
from .destination import Destination
from .vhost import VirtualHost
from .wire import CONGESTED_BYTES, READ_BYTES, Receiver, Wire

if TYPE_CHECKING:
    from .broker import Broker

_logger = logging.getLogger(__name__)

_PIECE_BYTES: Final = 48
_OUTPUT_BYTES_MAX: Final = 8 * 2**20
"""A peer that leaves this much unread is not read from either, since each request would add a reply."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Connection(Receiver):
    """A front subclasses this, and `Network.listen` makes one for each socket.

    `handle` does all that it can at once. What must wait *holds* the connection: `handle` is then not called until
    the wait is over, so requests keep their order with no task or queue for each connection.
    """

    def __init__(self, broker: Broker, wire: Wire, protocol: str) -> None:
        self.broker = broker
        self.commits = broker.commits
        self.wire = wire
        self.protocol = protocol
        self.name = "{}:{} -> {}:{}".format(*wire.peer_address, *wire.local_address)
        self.connected_at = broker.commits.clock()
        self.client_properties: dict[str, Any] = {}
        self.user: User | None = None
        self.vhost: VirtualHost | None = None
        self.heartbeat_seconds = 0
        self.blocked_by: str | None = None
        """The alarm that holds this connection, if one does."""
        self.is_closed = False
        self.holds = 0
        """`handle` returns as soon as this is above 0."""
        self.wanted_bytes = 0
        """Set by `handle` when a frame is incomplete: it is not called again until this many bytes are unhandled."""

        self._alarms = broker.alarms.active
        self._input: list[bytes] = []
        self._input_bytes = 0
        self._at_end = False
        self._is_flooded = False
        self._blocked_on: Destination | None = None
        self._began = self._last_heard = self._last_spoke = trio.current_time()
        self._bytes_heard = self._bytes_spoken = 0
        broker.connections[self] = None

    # For a front to implement.

    def handle(self, data: bytes, position: int) -> int:
        """Act on the whole frames from `position` while `holds` is 0. Return the position after the last of them."""
        raise NotImplementedError

    def refuse(self, error: PeerError) -> None:
        """`handle` raised this. Tell the peer, and close."""
        self.close(str(error))

    def say_goodbye(self, reason: str, is_fault: bool) -> None:
        """The broker is closing the connection: send the frame that says why. `is_fault` means that it has a bug."""

    def heartbeat(self) -> None:
        """Send a heartbeat frame."""

    def blocked(self, reason: str | None) -> None:
        """An alarm now holds this connection, or with None no longer does."""

    def writable(self) -> None:
        """The connection is no longer `congested`."""

    def rights_changed(self) -> None:
        """The user may have lost permissions: drop what is no longer allowed, and any cached checks."""

    def closed(self) -> None:
        """Release everything. Called once, however the connection ends."""

    # For a front to call.

    def send(self, data: bytes | memoryview) -> None:
        if not self.is_closed:
            self.wire.send(data)

    def grew(self, size: int) -> None:
        """`held_bytes` has grown by more than what was received or sent."""
        self.broker.network.budget.grew(size)

    @property
    def congested(self) -> bool:
        """Deliveries must wait for `writable`."""
        return self.wire.queued_bytes >= CONGESTED_BYTES

    @property
    def peer(self) -> Peer:
        tls = self.wire.tls_facts
        return Peer(self.wire.peer_address[0], tls.certificate if tls is not None else None, self.wire.vouched)

    def enter(self, vhost_name: str) -> VirtualHost:
        """End the handshake by opening a virtual host for `user`, or raise `NotAllowedError`."""
        assert self.user is not None
        self.vhost = self.broker.admit_connection(self, self.user, vhost_name)
        self.broker.network.admission.settled(self.wire)
        return self.vhost

    def admit(self, destination: Destination | None = None) -> bool:
        """The check before every publish. If False, the connection is held: leave the frame for the next `handle`."""
        if self._alarms or (destination is not None and destination.blocked_by is not None):
            self._blocked_on = destination
            self.blocked_by = self._alarm()
            self.hold()
            self.blocked(self.blocked_by)
            return False
        if self.commits.is_full():
            self.hold()
            self.commits.when_room(self.release)
            return False
        return True

    def hold(self) -> None:
        self.holds += 1

    def release(self) -> None:
        """End one hold, and go on with the input if it was the last. Never call it from inside `handle`."""
        self.holds -= 1
        if not self.holds and not self.is_closed:
            self.wire.set_reading(True)
            self._handle_input(b"".join(self._input))

    def send_after_commit(self, reply: bytes) -> None:
        """Hold the connection until all that was done so far is on disk, then send the reply."""
        self.hold()
        self.commits.after_commit(partial(self._reply, reply))

    def suspend(self, job: Callable[[], Awaitable[object]]) -> None:
        """Hold the connection while `job` runs in a task. The job must check `is_closed` after each await."""
        self.hold()
        self.commits.turns.spawn(partial(self._run, job))

    def hand_over(self, successor: Connection, data: bytes) -> None:
        """From inside `handle`, give the wire and the unhandled `data` to another front, made on the same wire."""
        self._end()
        self.wire.receiver = successor
        successor.received(memoryview(data))

    def close(self, reason: str) -> None:
        """Close from the broker's side, telling the peer why."""
        if not self.is_closed:
            _logger.info("Closing the %s connection %s: %s", self.protocol, self.name, reason)
            self.say_goodbye(reason, False)
            self.finish()

    def finish(self) -> None:
        """Close without another word, once what was sent has left."""
        if not self.is_closed:
            self._end()
            self.wire.close()

    # For the wire and the broker to call.

    def received(self, data: memoryview) -> None:
        if self.holds or self._input_bytes + len(data) < self.wanted_bytes:
            self._input.append(bytes(data))
            self._input_bytes += len(data)
            if self.holds and self._input_bytes >= READ_BYTES:
                self.wire.set_reading(False)
        elif self._input:
            self._handle_input(b"".join([*self._input, data]))
        else:
            self._handle_input(bytes(data))

    def held_bytes(self) -> int:
        """A front adds whatever else a peer can make it hold."""
        return self._input_bytes + len(self._input) * _PIECE_BYTES

    def drained(self) -> None:
        if self._is_flooded:
            self._is_flooded = False
            self.commits.turns.later(self.release)
        self.writable()

    def ended(self) -> None:
        # What arrived before the end still counts, unless nothing but the peer could let it through.
        self._at_end = True
        if not self.holds or self._is_flooded or self.blocked_by is not None:
            self.finish()

    def tick(self, now: float) -> None:
        wire = self.wire
        # An alarm can last, so the silence of a peer that it holds counts for as long as that peer is read from.
        is_audible = self._is_flooded or (self.blocked_by is not None and self._input_bytes < READ_BYTES)
        if wire.bytes_received != self._bytes_heard or (self.holds and not is_audible):
            self._bytes_heard, self._last_heard = wire.bytes_received, now
        if wire.bytes_sent != self._bytes_spoken:
            self._bytes_spoken, self._last_spoke = wire.bytes_sent, now
            if self._is_flooded:
                self._last_heard = now
        if self._at_end and self.blocked_by is not None:
            self.finish()
        elif self.vhost is None and now - self._began > HANDSHAKE_SECONDS:
            _logger.info("Closing the %s connection %s: its handshake timed out", self.protocol, self.name)
            self.finish()
        elif self.heartbeat_seconds:
            if now - self._last_heard > 2 * self.heartbeat_seconds + 0.5:
                _logger.warning("Closing the %s connection %s: it missed its heartbeats", self.protocol, self.name)
                self.finish()
            elif now - self._last_spoke >= self.heartbeat_seconds / 2 - 0.5 and not wire.queued_bytes:
                self.heartbeat()

    def check_rights(self) -> None:
        if self.user is not None and self.vhost is not None and not self.is_closed:
            if self.user.may_enter(self.vhost.name):
                self.rights_changed()
            else:
                self.close(f"user '{self.user.name}' no longer has access to vhost '{self.vhost.name}'")

    def check_alarms(self) -> None:
        if self.blocked_by is not None:
            self.blocked_by = self._alarm()
            if self.blocked_by is None:
                self._blocked_on = None
                self.blocked(None)
                self.commits.turns.later(self.release)

    def _handle_input(self, data: bytes) -> None:
        self.wanted_bytes = 0
        try:
            position = self.handle(data, 0) if data else 0
        except Exception as error:
            self._fail(error)
            return
        if self.is_closed:
            return
        self._input = [data[position:]] if position < len(data) else []
        self._input_bytes = len(data) - position
        if self._at_end and not self.holds:
            self.finish()
        elif self.wire.queued_bytes >= _OUTPUT_BYTES_MAX and not self._is_flooded:
            self._is_flooded = True
            self.hold()

    def _fail(self, error: Exception) -> None:
        if self.is_closed:
            raise error
        if isinstance(error, PeerError):
            self.refuse(error)
        else:
            _logger.error("Closing the %s connection %s on an internal error", self.protocol, self.name, exc_info=error)
            self.say_goodbye("internal error; see the broker's log", True)
            self.finish()

    def _reply(self, reply: bytes) -> None:
        self.send(reply)
        self.commits.turns.soon(self.release)

    async def _run(self, job: Callable[[], Awaitable[object]]) -> None:
        try:
            await job()
        except Exception as error:
            if not (self.is_closed and isinstance(error, PeerError)):
                self._fail(error)
        self.commits.turns.soon(self.release)

    def _alarm(self) -> str | None:
        for resource in self._alarms:
            return f"low on {resource}"
        return None if self._blocked_on is None else self._blocked_on.blocked_by

    def _end(self) -> None:
        self.is_closed = True
        self.holds += 1
        self._input = []
        self.broker.forget_connection(self)
        self.closed()

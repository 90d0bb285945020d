"""A client's connection on the node that it dialled, and its line to the leader of a store."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import trio

from ...protocol.limits import HANDSHAKE_SECONDS
from ..wire import CONGESTED_BYTES, Receiver, Wire
from .messages import Forward
from .view import HOME

if TYPE_CHECKING:
    from .gateway import Gateway


class Line(Receiver):
    """It takes bytes from the start, and sends them once the gateway has found the leader."""

    def __init__(self, caller: Caller, forward: Forward, deliver: Callable[[bytes], None]) -> None:
        self.forward = forward
        self.wire: Wire | None = None
        self.is_closed = False
        self._caller = caller
        self._deliver = deliver
        self._early: list[bytes] = []
        caller.lines[forward.store] = self
        caller.gateway.connect(self)

    @property
    def is_congested(self) -> bool:
        return not self.is_closed and (self.wire is None or self.wire.queued_bytes >= CONGESTED_BYTES)

    def send(self, data: bytes) -> None:
        if self.is_closed or not data:
            return
        if self.wire is None:
            self._early.append(data)
        else:
            self.wire.send(data)

    def opened(self, wire: Wire) -> Receiver:
        self.wire = wire
        wire.send(b"".join(self._early))
        self._early = []
        self._caller.regulate()
        return self

    def hang_up(self) -> None:
        """What was sent still leaves."""
        if not self.is_closed:
            self.is_closed = True
            del self._caller.lines[self.forward.store]
            self._caller.gateway.forget(self)
            if self.wire is not None:
                self.wire.close()

    def close(self, reason: str) -> None:
        if not self.is_closed:
            self.hang_up()
            self._caller.lost(self, reason)

    def received(self, data: memoryview) -> None:
        self._deliver(bytes(data))
        self._caller.regulate()

    def drained(self) -> None:
        self._caller.regulate()

    def ended(self) -> None:
        self.close("the store's leader closed the connection")


class Caller(Receiver):
    """Passes bytes both ways between a client and the home store's leader, unread."""

    def __init__(self, gateway: Gateway, protocol: str, wire: Wire) -> None:
        self.gateway = gateway
        self.wire = wire
        self.lines: dict[int, Line] = {}
        """By store."""
        self.home: Line | None = None
        self.is_closed = False
        self._protocol = protocol
        self._began = trio.current_time()

    # For a subclass.

    def from_client(self, home: Line, data: bytes) -> None:
        home.send(data)

    def from_home(self, data: bytes) -> None:
        self.wire.send(data)

    def wants_input(self) -> bool:
        return not any(line.is_congested for line in self.lines.values())

    # For a line.

    def regulate(self) -> None:
        """Read from a side only while the other has room."""
        if not self.is_closed:
            self.wire.set_reading(self.wants_input())
            for line in self.lines.values():
                if line.wire is not None:
                    line.wire.set_reading(self.wire.queued_bytes < CONGESTED_BYTES)

    def lost(self, line: Line, reason: str) -> None:
        if line.wire is None:
            self.wire.send(self.gateway.refusal(self._protocol, reason))
        self.close(reason)

    # For the wire.

    def received(self, data: memoryview) -> None:
        if self.home is None:  # In every protocol the client speaks first, and by then TLS has told who it is.
            self.gateway.network.admission.settled(self.wire)
            relay = self.gateway.relay_of(self.wire)
            self.home = Line(self, Forward(HOME, self._protocol, relay), self.from_home)
        self.from_client(self.home, bytes(data))
        self.regulate()

    def drained(self) -> None:
        self.regulate()

    def ended(self) -> None:
        self.close("the client closed the connection")

    def tick(self, now: float) -> None:
        if self.home is None and now - self._began > HANDSHAKE_SECONDS:
            self.close("it sent nothing")

    def close(self, reason: str) -> None:
        self.is_closed = True
        for line in list(self.lines.values()):
            line.hang_up()
        self.wire.close()

"""Listeners, and the one task that serves every accepted socket.

Trio waits on a selector's own descriptor, and each wake-up serves all the sockets that are ready. A task for each
socket would cost some 20 microseconds per wake-up, which is most of the work when many readers follow one stream.
"""

import errno
import logging
import socket
import ssl
import sys
from collections.abc import Callable
from functools import partial
from typing import Final

import trio

from .admission import Admission
from .budget import Budget
from .machine import Machine
from .replication import Relay
from .turns import Turns
from .wire import READ_BYTES, Receiver, Wire

_logger = logging.getLogger(__name__)

_TICK_SECONDS: Final = 0.5
_WIRES_PER_TURN: Final = 256
_ACCEPTS_PER_TURN: Final = 64
_KEEPALIVE_SECONDS: Final = 60
_BACKLOG: Final = 4096
_OUT_OF_RESOURCES: Final = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)

Front = Callable[[Wire], Receiver]


class Listener:
    def __init__(self, protocol: str, sock: socket.socket, tls: ssl.SSLContext | None = None) -> None:
        self.protocol = protocol
        self.socket = sock
        self.host: str = sock.getsockname()[0]
        self.port: int = sock.getsockname()[1]
        self.tls = tls
        """May be replaced at any time; later connections use the new one."""


def bind(host: str, port: int) -> socket.socket:
    """A listening socket. `::` takes IPv4 connections too."""
    family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)[0]
    sock = socket.create_server(address, family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::")
    keep_alive(sock)  # Accepted sockets inherit it.
    return sock


def keep_alive(sock: socket.socket | trio.SocketStream) -> None:
    """Nothing else notices a peer that is gone if it has no heartbeats, or an alarm keeps them from being read."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "darwin":
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPALIVE, _KEEPALIVE_SECONDS)
    else:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE_SECONDS)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, _KEEPALIVE_SECONDS // 4)


class Network:
    def __init__(self, turns: Turns, machine: Machine, budget_bytes: int) -> None:
        self.listeners: list[Listener] = []
        self.fronts: dict[str, Front] = {}
        """By protocol, for those that have a listener."""
        self._turns = turns
        self._machine = machine
        self._selector = machine.new_selector()
        self._scratch = memoryview(bytearray(READ_BYTES))
        self._wires: dict[Wire, None] = {}
        self.admission = Admission()
        self.budget = Budget(budget_bytes, self._wires.keys)
        turns.spawn(self._poll)
        turns.spawn(self._tick)

    def listen(self, listener: Listener, front: Front) -> None:
        """Take over a socket from `bind`, and give each connection to it to a receiver made by `front`."""
        self.fronts[listener.protocol] = front
        self.accept(listener, lambda sock: self.adopt(sock, front, listener.tls))

    def accept(self, listener: Listener, take: Callable[[socket.socket], object]) -> None:
        listener.socket.setblocking(False)
        self.listeners.append(listener)
        self._turns.spawn(partial(self._accept, listener, take))

    def adopt(self, sock: socket.socket, front: Front, tls: ssl.SSLContext | None = None) -> None:
        """Serve a connected socket."""
        try:
            sock.setblocking(False)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            wire = Wire(sock, tls, self._selector, self._turns, self._scratch, self.budget, self._forget)
        except OSError:  # The peer is gone already.
            sock.close()
            return
        self._wires[wire] = None
        wire.receiver = front(wire)
        self.admission.began(wire)

    def adopt_relayed(self, sock: socket.socket, front: Front, relay: Relay) -> None:
        """Serve a client whose connection another node passes on."""

        def relayed(wire: Wire) -> Receiver:
            wire.relay, wire.peer_address, wire.local_address = relay, relay.peer_address, relay.local_address
            return front(wire)

        self.adopt(sock, relayed)

    def takes(self, descriptor: int) -> bool:
        """Whether there is room for a socket that was just accepted. If not, close it."""
        return self.admission.takes(descriptor, len(self._wires))

    def _forget(self, wire: Wire) -> None:
        del self._wires[wire]
        self.admission.settled(wire)

    def close(self) -> None:
        """Close every socket, once the tasks are cancelled."""
        for listener in self.listeners:
            listener.socket.close()
        for wire in list(self._wires):
            wire.flush()
            wire.abort()
        self._selector.close()

    async def _accept(self, listener: Listener, take: Callable[[socket.socket], object]) -> None:
        while True:
            await trio.lowlevel.wait_readable(listener.socket)
            try:
                for _ in range(_ACCEPTS_PER_TURN):
                    sock = listener.socket.accept()[0]
                    if self.takes(sock.fileno()):
                        take(sock)
                    else:
                        sock.close()
            except OSError as error:
                if error.errno in _OUT_OF_RESOURCES:
                    _logger.error("Cannot accept %s connections: %s", listener.protocol, error.strerror)
                    await trio.sleep(1)

    async def _poll(self) -> None:
        select = self._selector.select
        while True:
            await self._machine.wait_ready(self._selector)
            ready = select(0)
            for start in range(0, len(ready), _WIRES_PER_TURN):
                if start:
                    await trio.lowlevel.checkpoint()
                with self._turns:
                    closures = self.budget.closures
                    for key, events in ready[start : start + _WIRES_PER_TURN]:
                        key.data.ready(events)
                        if self.budget.closures != closures:
                            break  # Their memory is freed as the turn ends.

    async def _tick(self) -> None:
        while True:
            await trio.sleep(_TICK_SECONDS)
            wires, held_bytes = list(self._wires), 0
            for start in range(0, len(wires), _WIRES_PER_TURN):
                now = trio.current_time()
                with self._turns:
                    for wire in wires[start : start + _WIRES_PER_TURN]:
                        wire.tick(now)
                        held_bytes += wire.held_bytes()
                await trio.lowlevel.checkpoint()
            self.budget.estimated(held_bytes)

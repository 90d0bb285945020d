"""A node's listeners. They take any client, whichever node leads the stores that it needs."""

import logging
import socket
import ssl
from collections.abc import Mapping
from functools import partial
from typing import Final, NamedTuple

import trio

from ...protocol.limits import CONNECTIONS_MEMORY_DIVISOR
from ..listener.handshake import advertise
from ..network import Listener, Network
from ..replication import Relay
from ..turns import Turns
from ..wire import Wire
from .errors import PeerLostError
from .keeper import Keeper
from .line import Caller, Line
from .messages import Forward, Refusal, Resume
from .peers import Channel
from .site import Site
from .switchboard import Switchboard
from .view import HOME

_logger = logging.getLogger(__name__)

_RETRY_SECONDS: Final = 0.1
_WAIT_LEASES: Final = 3
"""A client waits this long for a store to have a leader."""


class _Term(NamedTuple):
    """A line lasts as long as this stays the same."""

    leader: str
    epoch: int
    silences: int


class Gateway:
    def __init__(self, site: Site, keepers: Mapping[int, Keeper], nursery: trio.Nursery) -> None:
        self.turns = Turns(nursery)
        self.network = Network(self.turns, site.machine, site.memory_bytes_total // CONNECTIONS_MEMORY_DIVISOR)
        self.patience_seconds = site.cluster.patience_seconds
        self.refusal = site.host.refusal
        self._site = site
        self._keepers = keepers
        self._lines: dict[Line, tuple[_Term | None, trio.CancelScope]] = {}
        site.registry.watchers.add(lambda: self.turns.soon(self._close_stale))

    def listen(self, listener: Listener) -> None:
        self.network.accept(listener, lambda sock: self.take(listener.protocol, sock, listener.tls))

    def take(self, protocol: str, sock: socket.socket, tls: ssl.SSLContext | None) -> None:
        """Serve a client's connection."""
        keeper = self._keepers.get(HOME)
        if protocol == "stream":
            self.network.adopt(sock, partial(Switchboard, self), tls)
        elif keeper is not None and keeper.door is not None:
            keeper.door(protocol, sock, tls, None)
        else:
            self.network.adopt(sock, partial(Caller, self, protocol), tls)

    def relay_of(self, wire: Wire) -> Relay:
        site = self._site
        advertised = advertise(site.settings, wire.local_address, wire.tls is not None, wire.server_name)
        addresses = wire.peer_address, wire.local_address
        return Relay(
            site.cluster.node, *addresses, wire.tls_facts, advertised, site.host.http_url(wire.tls is not None)
        )

    # The caller's end of a line.

    def connect(self, line: Line) -> None:
        self._lines[line] = None, trio.CancelScope()
        self.turns.spawn(partial(self._connect, line))

    def forget(self, line: Line) -> None:
        _, scope = self._lines.pop(line)
        if line.wire is None:
            scope.cancel()

    async def _connect(self, line: Line) -> None:
        registry, store = self._site.registry, line.forward.store
        deadline = trio.current_time() + _WAIT_LEASES * self._site.cluster.lease_seconds
        while not line.is_closed and registry.is_connected and trio.current_time() < deadline:
            if (term := self._term_of(store)) is not None:
                self._lines[line] = term, (scope := trio.CancelScope())
                with scope:
                    try:
                        await self._open(line, term.leader)
                    except PeerLostError as error:
                        _logger.debug("Cannot pass a client on to node %s: %s.", term.leader, error)
            if line.wire is not None:
                return
            await registry.changed(_RETRY_SECONDS)
        with self.turns:
            cause = f"finds no leader for store {store}" if registry.is_connected else "is cut off from etcd"
            line.close(f"Node {self._site.cluster.node} {cause}.")

    async def _open(self, line: Line, leader: str) -> None:
        site = self._site

        def take(sock: socket.socket) -> None:
            if line.is_closed:
                sock.close()
                return
            with self.turns:
                self.network.adopt(sock, line.opened)
                if line.wire is not None:
                    self.network.admission.settled(line.wire)

        if leader != site.cluster.node:
            async with site.peers.call(leader, site.registry.view.members[leader]) as channel:
                await channel.send(line.forward)
                await channel.expect(Resume)
                await site.transport.unwrap(channel.stream, take)
        elif self._is_serving(line.forward.store):
            try:
                ours, theirs = site.transport.pair()
            except OSError as error:
                raise PeerLostError(str(error)) from None
            self._let_in(line.forward, theirs)
            take(ours)

    def _term_of(self, store: int) -> _Term | None:
        registry = self._site.registry
        if not registry.is_connected or (placement := registry.view.led(store)) is None:
            return None
        return _Term(placement.leader, placement.epoch, self._site.peers.silences[placement.leader])

    def _close_stale(self) -> None:
        """A leader that is paused or cut off closes nothing itself, and neither does such a node that relays."""
        for line, (term, scope) in list(self._lines.items()):
            if term != self._term_of(line.forward.store):
                scope.cancel()
                if line.wire is not None:
                    line.close("its store has lost its leader")
        for keeper in self._keepers.values():
            if keeper.broker is not None:
                keeper.broker.commits.turns.soon(keeper.close_orphans)

    # The leader's end.

    async def answer(self, channel: Channel, forward: Forward) -> None:
        with trio.move_on_after(self.patience_seconds / 2):  # The caller often hears of a new leader first.
            await self._site.registry.until(lambda: self._is_serving(forward.store))
        if not self._is_serving(forward.store):
            return await channel.send(Refusal("it does not serve that store"))
        await channel.send(Resume())
        return await self._site.transport.unwrap(channel.stream, partial(self._let_in, forward))

    def _is_serving(self, store: int) -> bool:
        return store in self._keepers and self._keepers[store].broker is not None

    def _let_in(self, forward: Forward, sock: socket.socket) -> None:
        keeper = self._keepers[forward.store]
        if keeper.door is not None:
            keeper.door(forward.protocol, sock, None, forward.relay)
        elif keeper.depot is not None:
            keeper.depot.let_in(sock, forward)
        else:
            sock.close()

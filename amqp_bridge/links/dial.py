"""Opens the byte stream to a link's end.

An end on this broker is reached through a socket pair that a listener's front serves like any other connection. So
it passes the same access checks and back-pressure as any client, and there is one code path for near and far.
"""

import socket
from collections.abc import Mapping, Sequence
from typing import Any, Final

import trio

from ...streams.access import Kind, Right, User
from ...streams.broker import Broker
from ...streams.client.connection import open_stream
from ...streams.network import Front
from ...streams.wire import Receiver, Wire
from .address import Address
from .errors import LinkError

_PAIR_BUFFER_BYTES: Final = 2**20


class BrokerUser(User):
    """For the links that an administrator has set. They outlast that account."""

    @property
    def tags(self) -> Sequence[str]:
        return ("impersonator",)

    def may_enter(self, vhost: str) -> bool:
        return True

    def may(self, vhost: str, right: Right, kind: Kind, name: str) -> bool:
        return True

    def may_use_topic(self, vhost: str, right: Right, exchange: str, key: str) -> bool:
        return True


class _InnerSocket(socket.socket):
    """One of a pair, which passes for a TCP socket. `number` stands for the port, to keep connections' names apart."""

    number = 0

    def getpeername(self) -> tuple[str, int]:
        return "127.0.0.1", self.number

    def getsockname(self) -> tuple[str, int]:
        return "127.0.0.1", 0

    def setsockopt(self, level: int, *rest: Any) -> None:
        if level != socket.IPPROTO_TCP:
            super().setsockopt(level, *rest)


class Dial:
    """All the network that links use. A simulator replaces `open`."""

    def __init__(self, broker: Broker, fronts: Mapping[str, Front]) -> None:
        self._broker = broker
        self._fronts = fronts
        self._pairs_made = 0

    async def open(self, address: Address, protocol: str, setter: str | None) -> trio.abc.Stream:
        """`setter` is the user who set the link up, as whom it acts here unless the URI has a login of its own."""
        if not address.is_local:
            return await open_stream(address.uri, address.ssl_context())
        user = None if address.has_login else await self._user(setter)

        def front(wire: Wire) -> Receiver:
            wire.vouched = user
            return self._fronts[protocol](wire)

        ours, theirs = socket.socketpair()
        for each in (ours, theirs):
            each.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _PAIR_BUFFER_BYTES)
        served = _InnerSocket(fileno=theirs.detach())
        served.number = self._pairs_made = self._pairs_made + 1
        self._broker.network.adopt(served, front)
        return trio.SocketStream(trio.socket.from_stdlib_socket(ours))

    async def _user(self, setter: str | None) -> User:
        if setter is None:
            return BrokerUser("(link)")
        for _, authorizer in self._broker.access.chain:
            if user := await authorizer.authorize(setter):
                return user
        raise LinkError(f"User {setter!r}, who set this link up, no longer exists. Set it again as another user.")

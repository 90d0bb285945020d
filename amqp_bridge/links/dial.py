"""Opens the byte stream to a link's end.

An end on this broker is reached through a socket pair that a listener's front serves like any other connection. So
it passes the same access checks and back-pressure as any client, and there is one code path for near and far.
"""

from collections.abc import Mapping

import trio

from ...streams.access import User
from ...streams.access.user import BrokerUser
from ...streams.broker import Broker
from ...streams.client.connection import open_stream
from ...streams.network import Front
from ...streams.socket_pair import as_stream, socket_pair
from ...streams.wire import Receiver, Wire
from .address import Address
from .errors import LinkError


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

        ours, served = socket_pair()
        served.number = self._pairs_made = self._pairs_made + 1
        self._broker.network.adopt(served, front)
        return as_stream(ours)

    async def _user(self, setter: str | None) -> User:
        if setter is None:
            return BrokerUser("(link)")
        for _, authorizer in self._broker.access.chain:
            if user := await authorizer.authorize(setter):
                return user
        raise LinkError(f"User {setter!r}, who set this link up, no longer exists. Set it again as another user.")

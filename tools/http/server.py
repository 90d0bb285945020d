"""Accepts HTTP connections. The web libraries load at the first one, so that they cost a start nothing."""

import importlib
import logging
import socket
import ssl
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import trio

from ...amqp_bridge.bridge import Bridge
from ...amqp_bridge.links.service import Links
from ...protocol.limits import HTTP_CONNECTIONS_MAX
from ...streams.access import Peer
from ...streams.identity import node_name
from ...streams.network import Listener
from ...streams.replication import Relay
from ...streams.socket_pair import as_stream
from .history import History
from .rates import Rates
from .sessions import Sessions
from .sync_times import SyncTimes

if TYPE_CHECKING:
    from ..member import MemberNode
    from .app import Application

logger = logging.getLogger(__name__)


class HttpApi:
    def __init__(self, bridge: Bridge, links: Links) -> None:
        self.bridge = bridge
        self.links = links
        self.broker = broker = bridge.broker
        self.node_name = node_name()
        self.rates = Rates(broker)
        self.sync_times = SyncTimes(broker.commits)
        self.history = History(broker, self.rates, self.sync_times)
        self.sessions = Sessions(broker)
        self.scraping = trio.Lock()
        """Metrics are gathered for one request at a time, which bounds their memory."""
        self.request_stop: Callable[[], object] | None = None
        """Set by a program that lets administrators stop it."""
        self.member: MemberNode | None = None
        """In a cluster, the node that this runs on."""
        self.loopback_only: dict[str, bool] = {}
        """By the listeners' protocol, `http` or `prometheus`; likewise the next."""
        self._apps: dict[str, Application] = {}
        self._loading = trio.Lock()
        self._open = 0
        broker.commits.turns.spawn(self.history.run)

    def listen(self, listener: Listener) -> None:
        """Serve a bound socket until the broker stops."""
        self.note(listener)
        accepting = trio.SocketListener(trio.socket.from_stdlib_socket(listener.socket))

        async def handle(stream: trio.SocketStream) -> None:
            if self.broker.network.takes(stream.socket.fileno()):
                await self._handle(listener.protocol, stream, listener.tls, None)

        self.broker.commits.turns.spawn(partial(trio.serve_listeners, handle, [accepting]))

    def note(self, listener: Listener) -> None:
        protocol = listener.protocol
        self.loopback_only[protocol] = self.loopback_only.get(protocol, True) and Peer(listener.host).on_loopback

    def adopt(self, protocol: str, sock: socket.socket, tls: ssl.SSLContext | None, relay: Relay | None) -> None:
        """Serve a connection that was accepted elsewhere."""
        self.broker.commits.turns.spawn(partial(self._handle, protocol, as_stream(sock), tls, relay))

    async def _handle(
        self, protocol: str, stream: trio.SocketStream, tls: ssl.SSLContext | None, relay: Relay | None
    ) -> None:
        self._open += 1
        try:
            if self._open > HTTP_CONNECTIONS_MAX:
                return
            async with self._loading:
                if protocol not in self._apps:
                    module = await trio.to_thread.run_sync(importlib.import_module, ".app", __package__)
                    self._apps[protocol] = module.Application(self, protocol)
            await self._apps[protocol].converse(stream, tls, relay)
        except Exception as error:  # Whatever one peer provokes must end that connection alone.
            logger.warning("An HTTP connection failed: %r", error)
        finally:
            self._open -= 1
            stream.socket.close()

"""Accepts HTTP connections. The web libraries load at the first one, so that they cost a start nothing."""

import importlib
import logging
import socket
from functools import partial
from typing import TYPE_CHECKING, Final

import trio

from ...amqp_bridge.bridge import Bridge
from ...streams.access import Peer
from ...streams.network import Listener
from .rates import Rates

if TYPE_CHECKING:
    from .transport import Transport

CONNECTIONS_MAX: Final = 1024

logger = logging.getLogger(__name__)


class HttpApi:
    def __init__(self, bridge: Bridge) -> None:
        self.bridge = bridge
        self.broker = broker = bridge.broker
        self.node_name = f"tailrace@{socket.gethostname()}"
        self.rates = Rates(broker)
        self.loopback_only = True
        self._transport: Transport | None = None
        self._loading = trio.Lock()
        self._open = 0
        broker.commits.turns.spawn(self.rates.run)

    def listen(self, listener: Listener) -> None:
        """Serve a bound socket until the broker stops."""
        self.loopback_only &= Peer(listener.host).on_loopback
        accepting = trio.SocketListener(trio.socket.from_stdlib_socket(listener.socket))
        self.broker.commits.turns.spawn(partial(trio.serve_listeners, partial(self._handle, listener), [accepting]))

    async def _handle(self, listener: Listener, stream: trio.SocketStream) -> None:
        if self._open >= CONNECTIONS_MAX:
            return
        self._open += 1
        try:
            async with self._loading:
                if self._transport is None:
                    module = await trio.to_thread.run_sync(importlib.import_module, ".transport", __package__)
                    self._transport = module.Transport(self)
            await self._transport.converse(stream, listener.tls)
        except Exception as error:  # Whatever one peer provokes must end that connection alone.
            logger.warning("An HTTP connection failed: %r", error)
        finally:
            self._open -= 1

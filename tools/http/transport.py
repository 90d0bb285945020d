"""Runs hypercorn on one connection.

Its own accept loop will not do: it shields its writes, so a client that stops reading would keep the broker from
stopping, and an error on one connection would end them all.
"""

import logging
import ssl
from typing import TYPE_CHECKING, Any, Final, cast

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ASGIFramework

from .app import Application

if TYPE_CHECKING:
    from .server import HttpApi

_IDLE_SECONDS: Final = 30.0
_WRITE_SECONDS: Final = 60.0


class _Impatient(trio.abc.Stream):
    """Gives up on a client that has stopped reading."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self.socket = stream.socket
        self._stream = stream

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        with trio.move_on_after(_WRITE_SECONDS):
            return await self._stream.send_all(data)
        self.socket.close()
        raise trio.BrokenResourceError("the client stopped reading")

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        return await self._stream.receive_some(max_bytes)

    async def aclose(self) -> None:
        await self._stream.aclose()


class _Config(Config):
    keep_alive_timeout = _IDLE_SECONDS
    ssl_handshake_timeout = 10
    include_server_header = False
    errorlog = logging.getLogger(__name__)
    h2_max_concurrent_streams = 8


class Transport:
    def __init__(self, api: "HttpApi", protocol: str) -> None:
        self._app = ASGIWrapper(cast(ASGIFramework, Application(api, protocol)))
        self._config = _Config()
        self._context = WorkerContext(None)

    async def converse(self, accepted: trio.SocketStream, tls: ssl.SSLContext | None) -> None:
        stream: Any = _Impatient(accepted)
        if tls is not None:
            stream = trio.SSLStream(stream, tls, server_side=True, https_compatible=True)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_close_when_cancelled, accepted)
            await TCPServer(self._app, self._config, self._context, {}, stream).run()
            nursery.cancel_scope.cancel()


async def _close_when_cancelled(stream: trio.SocketStream) -> None:
    async with stream:
        await trio.sleep_forever()

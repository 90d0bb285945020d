"""The network between nodes: TCP, with or without TLS."""

import contextlib
import socket
import ssl
from collections.abc import Awaitable, Callable
from typing import Final, Protocol

import trio

from ..network import Listener, keep_alive
from ..socket_pair import as_stream, socket_pair
from ..wire import READ_BYTES
from .errors import PeerGoneError, PeerLostError
from .peers import STREAM_ERRORS
from .view import Member

_LINGER_SECONDS: Final = 3.0


class Transport(Protocol):
    """A simulator passes its own."""

    async def dial(self, member: Member) -> trio.abc.Stream:
        """Raises `PeerLostError`."""

    async def accept(self, answer: Callable[[trio.abc.Stream], Awaitable[None]]) -> None:
        """Run `answer` for each call, until cancelled."""

    async def unwrap(self, stream: trio.abc.Stream, take: Callable[[socket.socket], object]) -> None:
        """Give `take` a socket that carries the stream's bytes. Close the stream afterwards."""

    def pair(self) -> tuple[socket.socket, socket.socket]: ...


class TcpTransport:
    def __init__(self, listener: Listener, calling_tls: Callable[[], ssl.SSLContext] | None) -> None:
        self._listener = listener
        self._calling_tls = calling_tls

    async def dial(self, member: Member) -> trio.abc.Stream:
        try:
            stream = await trio.open_tcp_stream(member.host, member.port)
        except OSError as error:
            causes = error.__cause__.exceptions if isinstance(error.__cause__, BaseExceptionGroup) else [error]
            if all(isinstance(cause, ConnectionRefusedError) for cause in causes):
                raise PeerGoneError(f"nothing listens on port {member.port} of {member.host}") from None
            raise PeerLostError(f"cannot reach port {member.port} of {member.host} ({causes[0]})") from None
        keep_alive(stream)
        if self._calling_tls is None:
            return stream
        return trio.SSLStream(stream, self._calling_tls(), server_hostname=member.host, https_compatible=True)

    async def accept(self, answer: Callable[[trio.abc.Stream], Awaitable[None]]) -> None:
        async def handle(stream: trio.SocketStream) -> None:
            tls = self._listener.tls
            await answer(trio.SSLStream(stream, tls, server_side=True, https_compatible=True) if tls else stream)

        await trio.serve_listeners(handle, [trio.SocketListener(trio.socket.from_stdlib_socket(self._listener.socket))])

    async def unwrap(self, stream: trio.abc.Stream, take: Callable[[socket.socket], object]) -> None:
        if isinstance(stream, trio.SocketStream):
            take(socket.socket(fileno=stream.socket.detach()))
            return
        ours, theirs = socket_pair()
        take(theirs)
        async with as_stream(ours) as inner, trio.open_nursery() as nursery:

            async def send_out() -> None:
                await _copy(inner, stream)
                nursery.cancel_scope.cancel()

            nursery.start_soon(send_out)
            await _copy(stream, inner)
            with contextlib.suppress(*STREAM_ERRORS):
                await inner.send_eof()
            nursery.cancel_scope.relative_deadline = _LINGER_SECONDS

    def pair(self) -> tuple[socket.socket, socket.socket]:
        return socket_pair()


async def _copy(source: trio.abc.Stream, sink: trio.abc.Stream) -> None:
    with contextlib.suppress(*STREAM_ERRORS):
        while data := await source.receive_some(READ_BYTES):
            await sink.send_all(data)

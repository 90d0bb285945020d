"""HTTP/1.1 on one connection: h11 faces the client, and ASGI the application.

A ready-made server would own the accept loop. This one must share the broker's limits on connections, take new
certificates while it runs, and stop at once even if a client has stopped reading.
"""

import contextlib
import ssl
from email.utils import formatdate
from http import HTTPStatus
from typing import Final
from urllib.parse import unquote

import h11
import trio
from starlette.types import ASGIApp, Message

from ...protocol.limits import HANDSHAKE_SECONDS, HTTP_HEAD_BYTES_MAX
from ...streams.replication import Relay

_IDLE_SECONDS: Final = 30.0
_WRITE_SECONDS: Final = 60.0
_LINGER_SECONDS: Final = 10.0
_READ_BYTES: Final = 64 * 1024
_GONE: Final = (trio.BrokenResourceError, trio.ClosedResourceError, trio.TooSlowError)


async def converse(app: ASGIApp, accepted: trio.SocketStream, tls: ssl.SSLContext | None, relay: Relay | None) -> None:
    """Serve requests until either side has had enough. The caller closes the socket."""
    with contextlib.suppress(*_GONE):
        await _Conversation(app, accepted, tls, relay).run()


class _Conversation:
    def __init__(
        self, app: ASGIApp, accepted: trio.SocketStream, tls: ssl.SSLContext | None, relay: Relay | None
    ) -> None:
        self._app = app
        self._relay = relay
        self._accepted = accepted
        self._stream = trio.SSLStream(accepted, tls, server_side=True, https_compatible=True) if tls else accepted
        self._http = h11.Connection(h11.SERVER, HTTP_HEAD_BYTES_MAX)
        self._wants_body = True
        self._head = b""
        """A reply's head that waits to leave with its body."""

    async def run(self) -> None:
        http = self._http
        if isinstance(self._stream, trio.SSLStream):
            with trio.fail_after(HANDSHAKE_SECONDS):
                await self._stream.do_handshake()
        while True:
            try:
                with trio.fail_after(_IDLE_SECONDS):
                    request = await self._next_event()
            except h11.RemoteProtocolError as error:
                await self._start(error.error_status_hint, [])
                await self._continue(b"", True)
                break
            if not isinstance(request, h11.Request):
                return
            await self._serve(request)
            if (http.our_state, http.their_state) != (h11.DONE, h11.DONE):
                break
            http.start_next_cycle()
        # Closing with input unread would reset the connection, and the client could lose the reply.
        await self._accepted.send_eof()
        with trio.fail_after(_LINGER_SECONDS):
            while await self._accepted.receive_some(_READ_BYTES):
                pass

    async def _serve(self, request: h11.Request) -> None:
        try:
            client, server = self._accepted.socket.getpeername()[:2], self._accepted.socket.getsockname()[:2]
        except OSError as error:
            raise trio.BrokenResourceError from error
        path, _, query = request.target.partition(b"?")
        self._wants_body = request.method != b"HEAD"
        scope = {
            "type": "http",
            "asgi": {"version": "3.0"},
            "http_version": request.http_version.decode(),
            "scheme": "http" if self._stream is self._accepted else "https",
            "method": request.method.decode(),
            "path": unquote(path),
            "raw_path": path,
            "query_string": query,
            "headers": list(request.headers),
            "client": client,
            "server": server,
        }
        if (relay := self._relay) is not None:
            scheme = "https" if relay.tls else "http"
            scope |= {"scheme": scheme, "client": relay.peer_address, "server": relay.local_address, "node": relay.node}
        await self._app(scope, self._receive, self._send)
        if self._http.their_state is h11.ERROR and self._http.our_state is h11.SEND_RESPONSE:  # A malformed body.
            await self._start(400, [])
            await self._continue(b"", True)

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(bytes(await self._stream.receive_some(_READ_BYTES)))
        return event

    async def _receive(self) -> Message:
        """The body, piece by piece, and after that only the news that the client has gone."""
        http = self._http
        with contextlib.suppress(h11.RemoteProtocolError, *_GONE):
            if http.they_are_waiting_for_100_continue:
                await self._write(http.send(h11.InformationalResponse(status_code=100, headers=[])))
            if http.their_state is h11.SEND_BODY:
                await trio.lowlevel.checkpoint()  # One read can hold thousands of chunks.
                event = await self._next_event()
                body = bytes(event.data) if isinstance(event, h11.Data) else b""
                return {"type": "http.request", "body": body, "more_body": isinstance(event, h11.Data)}
            while len(http.trailing_data[0]) < HTTP_HEAD_BYTES_MAX:
                if not (data := await self._stream.receive_some(_READ_BYTES)):
                    break
                http.receive_data(bytes(data))  # The next request, sent early.
            else:
                await trio.sleep_forever()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            await self._start(message["status"], list(message.get("headers", ())))
        else:
            await self._continue(message.get("body", b""), not message.get("more_body"))

    async def _start(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        http = self._http
        with contextlib.suppress(h11.RemoteProtocolError):
            while http.their_state is h11.SEND_BODY and http.next_event() is not h11.NEED_DATA:
                pass  # What has arrived of a body that nobody wanted.
        if http.their_state is not h11.DONE:
            headers.append((b"connection", b"close"))
        headers.append((b"date", formatdate(usegmt=True).encode()))
        self._head = http.send(h11.Response(status_code=status, reason=HTTPStatus(status).phrase, headers=headers))
        if not any(name == b"content-length" for name, _ in headers):  # Its body may be long in coming.
            await self._continue(b"", False)

    async def _continue(self, body: bytes, is_last: bool) -> None:
        data, self._head = self._head, b""
        if body and self._wants_body:
            data += self._http.send(h11.Data(body))
        if is_last:
            data += self._http.send(h11.EndOfMessage())
        await self._write(data)

    async def _write(self, data: bytes) -> None:
        """The limit is on each part, so that a slow client gets a long reply and a stalled one is dropped."""
        for start in range(0, len(data), _READ_BYTES * 4):
            with trio.fail_after(_WRITE_SECONDS):
                await self._stream.send_all(data[start : start + _READ_BYTES * 4])

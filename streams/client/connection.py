"""One connection to a broker: frames, requests and heartbeats. It does not reconnect."""

import math
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Final

import trio

from ... import __version__
from ...protocol.errors import PeerError
from ...protocol.limits import HANDSHAKE_FRAME_BYTES_MAX, HANDSHAKE_SECONDS, REMOTE_FRAME_BYTES_MAX
from ...protocol.stream import commands as c
from ...protocol.stream.codec import decode_from_server, encode
from ...protocol.stream.commands import Code, Key
from ...protocol.stream.transfer import highest_confirmed
from .duplex import GOODBYE_SECONDS, Duplex, failure_reason
from .errors import ClientError, ConnectionLostError, DamagedError, RefusedError
from .uri import Uri

REQUEST_SECONDS: Final = 60.0


class Connection(Duplex):
    def __init__(self, uri: Uri, stream: trio.abc.Stream) -> None:
        super().__init__(stream, encode(c.Heartbeat()))
        self.uri = uri
        self.properties: dict[str, str] = {}
        self.advertised = ("", 0)
        self.frame_bytes_max = 0
        self.on_confirm: Callable[[int], None] | None = None
        self.on_command: Callable[[c.Command], None] | None = None
        self.deliveries: dict[int, Callable[[bytes], None]] = {}
        self._answers: dict[int, c.Command | None] = {}
        self._correlation_id = 0
        self._offer: c.Tune | None = None
        self._parts: list[bytes | bytearray] = []
        self._missing_bytes = 4

    @property
    def is_tailrace(self) -> bool:
        return "tailrace_version" in self.properties

    @property
    def version(self) -> tuple[int, ...]:
        """The RabbitMQ release that the broker is, or stands in for."""
        return tuple(int(part) for part in self.properties.get("version", "").split(".")[:2] if part.isdecimal())

    def tell(self, command: c.Command) -> None:
        try:
            self.send(encode(command))
        except ValueError as error:
            raise ClientError(f"Cannot send {type(command).__name__}: {error}") from None

    async def until(self, condition: Callable[[], object]) -> None:
        await self.changed.until(lambda: self.failure or condition())
        if self.failure and not condition():
            raise self.failure

    async def ask[Answer: c.Command](self, request: c.Request, kind: type[Answer]) -> Answer:
        """Give `request` a correlation id, send it and return the response."""
        number = request.correlation_id = self._correlation_id = (self._correlation_id + 1) % 2**31
        self.tell(request)
        self._answers[number] = None
        self.changed.notify()
        try:
            with trio.move_on_after(REQUEST_SECONDS):
                await self.until(lambda: self._answers[number] is not None)
        finally:
            answer = self._answers.pop(number)
        if not isinstance(answer, kind):
            raise self.lose(f"it did not answer {type(request).__name__}")
        return answer

    def lose(self, reason: str) -> ClientError:
        return self.fail(ConnectionLostError(f"Lost the connection to the broker at {self.uri.address}: {reason}."))

    async def aclose(self) -> None:
        with trio.move_on_after(GOODBYE_SECONDS, shield=True), suppress(ClientError):
            await self.ask(c.Close(0, Code.OK, "OK"), c.Status)
        self.lose("this end closed the connection")

    def _may_read(self) -> bool:
        """A pause gives way while a request waits for its response."""
        return super()._may_read() or bool(self._answers)

    def _received(self, data: bytes | bytearray) -> None:
        self._parts.append(data)
        self._missing_bytes -= len(data)
        if self._missing_bytes <= 0:
            try:
                rest, self._missing_bytes = self._take_frames(b"".join(self._parts))
            except PeerError as error:
                text = f"The server at {self.uri.address} does not speak the Stream protocol ({error})."
                raise ClientError(text) from None
            self._parts = [rest] if rest else []

    def _take_frames(self, data: bytes) -> tuple[bytes, int]:
        """Handle every whole frame. Return the rest, and how many more bytes it needs."""
        position = 0
        while len(data) - position >= 4 and self.failure is None:
            size = int.from_bytes(data[position : position + 4])
            if not 4 <= size <= (REMOTE_FRAME_BYTES_MAX if self._offer else HANDSHAKE_FRAME_BYTES_MAX):
                raise PeerError("it sent an impossible frame size; the usual Stream port is 5552, or 5551 with TLS")
            end = position + 4 + size
            if end > len(data):
                return data[position:], end - len(data)
            self._handle(data[position + 4 : end])
            position = end
        return data[position:], 4 - (len(data) - position)

    def _handle(self, frame: bytes) -> None:
        key = frame[0] << 8 | frame[1]
        if key == Key.DELIVER and len(frame) > 4:
            if deliver := self.deliveries.get(frame[4]):
                deliver(frame)
            return
        if key == Key.PUBLISH_CONFIRM and self.on_confirm:
            self.on_confirm(highest_confirmed(frame))
            return
        match command := decode_from_server(frame):
            case c.Response() | c.MetadataResponse():
                if command.correlation_id in self._answers:
                    self._answers[command.correlation_id] = command
                    self.changed.notify()
            case c.Tune():
                self._offer = command
                self.changed.notify()
            case c.Close():
                self._closed_by_broker(command)
            case _ if self.on_command:
                self.on_command(command)

    def _closed_by_broker(self, close: c.Close) -> None:
        reason = "".join(filter(str.isprintable, close.reason)).rstrip(".")
        if close.code == Code.INTERNAL_ERROR:
            self.fail(DamagedError(f"The broker at {self.uri.address} cannot go on: {reason}."))
        elif close.code in (Code.UNKNOWN_FRAME, Code.FRAME_TOO_LARGE):
            self.fail(RefusedError(f"The broker at {self.uri.address} refused a frame: {reason}.", close.code))
        else:
            self.lose(f"it said {reason!r}")

    async def log_in(self, name: str) -> None:
        uri = self.uri
        mine = {"product": "Tailrace client", "version": __version__, "platform": "Python", "connection_name": name}
        self.properties = (await self.ask(c.PeerProperties(0, mine), c.PeerPropertiesResponse)).properties
        await self.ask(c.SaslHandshake(0), c.SaslHandshakeResponse)
        if uri.options.get("auth_mechanism") == "external":
            login, who = c.SaslAuthenticate(0, "EXTERNAL", b""), "the client certificate"
        else:
            secret = f"\0{uri.user}\0{uri.password}".encode(errors="surrogateescape")
            login, who = c.SaslAuthenticate(0, "PLAIN", secret), f"user {uri.user!r}"
        if (code := (await self.ask(login, c.Response)).code) != Code.OK:
            why = _LOGIN_FAILURES.get(code, "the user name or password is wrong")
            raise RefusedError(f"The broker at {uri.address} refused {who}: {why}.", code)
        await self.until(lambda: self._offer)
        assert self._offer is not None
        # Tailrace offers the size that other clients expect, and grants more to one that asks.
        granted = self.properties.get("tailrace_frame_max", "")
        frame_bytes_max = int(granted) if granted.isdecimal() else self._offer.frame_bytes_max
        self.frame_bytes_max = frame_bytes_max or REMOTE_FRAME_BYTES_MAX
        heartbeat = min(uri.heartbeat_seconds, self._offer.heartbeat_seconds or uri.heartbeat_seconds)
        self._heartbeat_seconds = heartbeat or math.inf
        self.tell(c.Tune(frame_bytes_max, heartbeat))
        opened = await self.ask(c.Open(0, uri.vhost), c.OpenResponse)
        if opened.code != Code.OK:
            raise RefusedError(
                f"Virtual host {uri.vhost!r} does not exist on {uri.address}, or is closed to {who}.", opened.code
            )
        port = opened.properties.get("advertised_port", "")
        self.advertised = (opened.properties.get("advertised_host", ""), int(port) if port.isdecimal() else 0)


_LOGIN_FAILURES: Final[dict[int, str]] = {
    Code.LOOPBACK_ONLY: "this user may only connect from the broker's own machine",
    Code.SASL_MECHANISM_UNSUPPORTED: "this way of logging in is not enabled",
}


async def open_connection(nursery: trio.Nursery, uri: Uri, tls: ssl.SSLContext | None, name: str) -> Connection:
    """Connect and log in. The connection's tasks run in `nursery`."""
    with trio.move_on_after(HANDSHAKE_SECONDS):
        connection = Connection(uri, await open_stream(uri, tls))
        nursery.start_soon(connection.run)
        try:
            await connection.log_in(name)
        except BaseException:
            connection.lose("the handshake failed")
            raise
        return connection
    raise ConnectionLostError(
        f"The broker at {uri.address} did not answer within {HANDSHAKE_SECONDS:g} seconds: "
        "check that this is its Stream port."
    )


def distrust(address: str, error: ssl.SSLCertVerificationError) -> str:
    return (
        f"Cannot trust the broker at {address}: {error.verify_message.rstrip('.')}. "
        "Name its authority with the URI's option cacertfile, and dial the name in its certificate."
    )


async def open_stream(uri: Uri, tls: ssl.SSLContext | None) -> trio.abc.Stream:
    try:
        socket = await trio.open_tcp_stream(uri.host, uri.port)
    except OSError as error:
        raise ConnectionLostError(
            f"Cannot reach a broker at {uri.address} ({failure_reason(error)}): "
            "check the address, and that it is running."
        ) from None
    if tls is None:
        return socket
    name = uri.options.get("server_name_indication") or uri.host
    stream = trio.SSLStream(socket, tls, server_hostname=name, https_compatible=True)
    try:
        await stream.do_handshake()
    except BaseException as error:
        await trio.aclose_forcefully(socket)
        if isinstance(error.__cause__, ssl.SSLCertVerificationError):
            raise ClientError(distrust(uri.address, error.__cause__)) from None
        if isinstance(error, trio.BrokenResourceError):
            raise ConnectionLostError(f"Cannot start TLS with {uri.address}: {failure_reason(error)}.") from None
        raise
    return stream

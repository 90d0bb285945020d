"""From a Stream connection's first frame to Open, and later changes of its secret."""

import ipaddress
from functools import partial
from typing import TYPE_CHECKING, Final
from urllib.parse import urlsplit

from ...protocol.errors import PeerError
from ...protocol.stream import commands as c
from ...protocol.stream.codec import encode, respond
from ...protocol.stream.commands import Code
from ..errors import AccessRefusedError, NotAllowedError
from ..identity import server_properties
from ..settings import Settings

if TYPE_CHECKING:
    from .connection import StreamConnection

_FRAME_OVERHEAD_BYTES: Final = 64 * 1024


class Handshake:
    def __init__(self, connection: StreamConnection) -> None:
        self._connection = connection
        self._expected: type[c.Command] = c.PeerProperties
        self.mechanism = ""

    def step(self, command: c.Command) -> None:
        connection = self._connection
        broker, settings = connection.broker, connection.broker.settings
        is_login = isinstance(command, c.SaslAuthenticate) and self._expected is c.SaslHandshake
        if connection.vhost is None and not isinstance(command, self._expected) and not is_login:
            raise PeerError(f"{type(command).__name__} came where {self._expected.__name__} belongs")
        match command:
            case c.PeerProperties():
                connection.client_properties = dict(command.properties)
                connection.reply(c.PeerPropertiesResponse(command.correlation_id, Code.OK, self._properties()))
                self._expected = c.SaslHandshake
            case c.SaslHandshake():
                mechanisms = broker.access.mechanisms(connection.peer)
                connection.reply(c.SaslHandshakeResponse(command.correlation_id, Code.OK, mechanisms))
            case c.SaslAuthenticate():
                connection.suspend(partial(self._authenticate, command))
            case c.Tune():
                # A client may ask for more than was offered, up to what the largest message needs.
                largest = self._largest_frame_bytes()
                connection.frame_bytes_max = min(max(command.frame_bytes_max, settings.stream_frame_bytes_max), largest)
                connection.heartbeat_seconds = command.heartbeat_seconds
                self._expected = c.Open
            case c.Open():
                self._open(command)

    async def _authenticate(self, request: c.SaslAuthenticate) -> None:
        connection = self._connection
        access, settings, earlier = connection.broker.access, connection.broker.settings, connection.user
        if request.mechanism not in access.mechanisms(connection.peer):
            return self._refuse(request, Code.SASL_MECHANISM_UNSUPPORTED)
        if earlier is not None and request.mechanism != self.mechanism:
            return self._refuse(request, Code.CANNOT_CHANGE_MECHANISM)
        try:
            user = await access.login(request.mechanism, request.data, connection.peer)
        except AccessRefusedError:
            return self._refuse(request, Code.AUTHENTICATION_FAILURE)
        if earlier is not None and user.name != earlier.name:
            return self._refuse(request, Code.CANNOT_CHANGE_USERNAME)
        if connection.vhost is not None and not user.may_enter(connection.vhost.name):
            return self._refuse(request, Code.VHOST_ACCESS_FAILURE)
        connection.user, self.mechanism = user, request.mechanism
        connection.reply(respond(request))
        if earlier is None:
            connection.reply(c.Tune(settings.stream_frame_bytes_max, settings.stream_heartbeat_seconds))
            self._expected = c.Tune
        return connection.check_rights()

    def _open(self, request: c.Open) -> None:
        try:
            self._connection.enter(request.vhost)
        except NotAllowedError:
            return self._refuse(request, Code.VHOST_ACCESS_FAILURE)
        host, port = advertised_address(self._connection)
        # Exactly these two keys: the Go client loses its place at any other.
        properties = {"advertised_host": host, "advertised_port": str(port)}
        return self._connection.reply(c.OpenResponse(request.correlation_id, Code.OK, properties))

    def _refuse(self, request: c.Request, code: Code) -> None:
        self._connection.send(encode(respond(request, code)))
        self._connection.finish()

    def _largest_frame_bytes(self) -> int:
        settings = self._connection.broker.settings
        return max(settings.stream_frame_bytes_max, settings.message_bytes_max + _FRAME_OVERHEAD_BYTES)

    def _properties(self) -> dict[str, str]:
        broker = self._connection.broker
        properties = server_properties(broker.cluster_name)
        wire = self._connection.wire
        own_url = (wire.tls is not None and broker.https_url) or broker.http_url
        if http_url := own_url if wire.relay is None else wire.relay.http_url:
            url = urlsplit(http_url)
            if url.hostname in ("0.0.0.0", "::"):
                host = advertised_address(self._connection)[0]
                url = url._replace(netloc=f"[{host}]:{url.port}" if ":" in host else f"{host}:{url.port}")
            properties["tailrace_http_url"] = url.geturl()
        return properties


def advertised_address(connection: StreamConnection) -> tuple[str, int]:
    """Where this client should open further connections: as configured, or else where it opened this one."""
    wire = connection.wire
    if wire.relay is not None:
        return wire.relay.advertised
    return advertise(connection.broker.settings, wire.local_address, wire.tls is not None, wire.server_name)


def advertise(settings: Settings, dialled: tuple[str, int], has_tls: bool, server_name: str | None) -> tuple[str, int]:
    host, port = dialled
    address = ipaddress.ip_address(host)
    host = str(getattr(address, "ipv4_mapped", None) or address)
    if not has_tls:
        return settings.advertised_host or host, settings.advertised_port or port
    # A certificate names hosts, so the name that the client asked for is better than the address.
    host = settings.advertised_tls_host or settings.advertised_host or server_name or host
    return host, settings.advertised_tls_port or port

"""From the protocol header, through SASL, to open."""

from functools import partial
from typing import TYPE_CHECKING, Any, Final

from ...protocol.amqp10 import performatives as p
from ...protocol.amqp10.errors import Condition, ConditionError
from ...protocol.amqp10.frames import FRAME_BYTES_MIN, PROTOCOL_HEADER, SASL_HEADER
from ...protocol.convert.values import table_to_amqp091
from ...streams.errors import AccessRefusedError
from ...streams.identity import node_name, server_properties

if TYPE_CHECKING:
    from .connection import Amqp10Connection

_CAPABILITIES: Final = ("LINK_PAIR_V1_0", "ANONYMOUS-RELAY")
_VHOST_PREFIX: Final = "vhost:"
_IDLE_MS_MIN: Final = 1000
_OK: Final = 0
_REFUSED: Final = 1


class Handshake:
    def __init__(self, connection: Amqp10Connection) -> None:
        self._connection = connection
        self.header: bytes | None = SASL_HEADER
        """The protocol header that must come next, if one must."""
        self._expected: type[p.Composite] = p.SaslInit
        self._has_opened = False

    def take_header(self, header: bytes) -> None:
        """As on RabbitMQ, there is no way round SASL. A peer that tries is told which header to use."""
        connection, expected, self.header = self._connection, self.header or b"", None
        connection.send(expected)
        if header != expected:
            connection.finish()
        elif header == SASL_HEADER:
            connection.say(p.SaslMechanisms(tuple(connection.broker.access.mechanisms(connection.peer))))

    def take(self, body: p.Composite) -> None:
        connection = self._connection
        if not isinstance(body, self._expected):
            text = f"expected {self._expected.descriptor[1]}, got {body.descriptor[1]}"
            raise ConditionError(Condition.ILLEGAL_STATE, text)
        if isinstance(body, p.SaslInit):
            connection.mechanism = body.mechanism
            if body.initial_response is None and body.mechanism == "PLAIN":
                self._expected = p.SaslResponse
                connection.say(p.SaslChallenge(b""))
            else:
                connection.suspend(partial(self._log_in, body.initial_response or b""))
        elif isinstance(body, p.SaslResponse):
            connection.suspend(partial(self._log_in, body.response))
        elif isinstance(body, p.Open):
            self._open(body)

    async def _log_in(self, response: bytes) -> None:
        connection = self._connection
        try:
            connection.user = await connection.broker.access.login(connection.mechanism, response, connection.peer)
        except AccessRefusedError:
            connection.say(p.SaslOutcome(_REFUSED))
            connection.finish()
        else:
            connection.say(p.SaslOutcome(_OK))
            self.header, self._expected = PROTOCOL_HEADER, p.Open

    def _open(self, theirs: p.Open) -> None:
        connection, settings = self._connection, self._connection.broker.settings
        if theirs.max_frame_size < FRAME_BYTES_MIN:
            raise ConditionError(Condition.FRAME_SIZE_TOO_SMALL, f"max-frame-size must be at least {FRAME_BYTES_MIN}")
        if 0 < theirs.idle_time_out < _IDLE_MS_MIN:
            raise ConditionError(Condition.NOT_ALLOWED, f"idle-time-out must be at least {_IDLE_MS_MIN} ms")
        connection.container_id = theirs.container_id
        connection.client_properties = table_to_amqp091(theirs.properties or {})
        connection.channel_max = min(theirs.channel_max, settings.sessions_per_connection_max - 1)
        connection.sent_frame_bytes_max = min(theirs.max_frame_size, settings.amqp_frame_bytes_max)
        connection.inlet.frame_bytes_max = settings.amqp_frame_bytes_max
        connection.peer_idle_seconds = theirs.idle_time_out / 1000
        # Half of the real limit is announced (part 2.4.5), and `Connection` allows twice this.
        connection.heartbeat_seconds = (settings.amqp_heartbeat_seconds + 1) // 2
        host = theirs.hostname or ""
        connection.open(host.removeprefix(_VHOST_PREFIX) if host.startswith(_VHOST_PREFIX) else settings.default_vhost)
        self.say_open()

    def say_open(self) -> bool:
        """Send our open unless it was sent, since even a close must follow one. Return False while it is too early."""
        connection = self._connection
        if self._expected is not p.Open or self.header is not None:
            return False
        if not self._has_opened:
            self._has_opened = True
            ours = p.Open(node_name(), None, connection.inlet.frame_bytes_max, connection.channel_max)
            if connection.vhost is not None:
                properties: dict[str, Any] = {**server_properties(connection.broker.cluster_name), "node": node_name()}
                # RabbitMQ's Python client hangs up on any other product. `tailrace_version` says what this really is.
                properties["product"] = "RabbitMQ"
                ours.offered_capabilities, ours.properties = _CAPABILITIES, properties
                ours.idle_time_out = connection.heartbeat_seconds * 1000
            connection.say(ours)
        return True

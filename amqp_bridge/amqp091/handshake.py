"""From the protocol header to connection.open."""

from functools import partial
from typing import TYPE_CHECKING, Final

from ...protocol.amqp091 import methods as m
from ...protocol.amqp091.codec import method_name
from ...protocol.amqp091.replies import Reply
from ...protocol.amqp091.tables import Table
from ...protocol.errors import PeerError
from ...protocol.limits import HANDSHAKE_FRAME_BYTES_MAX
from ...streams.errors import AccessRefusedError, NotAllowedError
from ...streams.identity import server_properties

if TYPE_CHECKING:
    from .connection import AmqpConnection

_CAPABILITIES: Final = (
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
)


class Handshake:
    def __init__(self, connection: AmqpConnection) -> None:
        self._connection = connection
        self._expected: type[m.Method] = m.ConnectionStartOk
        broker = connection.broker
        properties: Table = {
            **server_properties(broker.cluster_name),
            "capabilities": dict.fromkeys(_CAPABILITIES, True),
        }
        mechanisms = " ".join(broker.access.mechanisms(connection.peer))
        connection.say(m.ConnectionStart(0, 9, properties, mechanisms.encode(), b"en_US"))

    def take(self, method: m.Method) -> None:
        connection = self._connection
        if not isinstance(method, self._expected):
            text = f"expected {method_name(self._expected)}, got {method_name(type(method))}"
            raise PeerError(text, Reply.COMMAND_INVALID)
        if isinstance(method, m.ConnectionStartOk):
            connection.client_properties = method.client_properties
            connection.mechanism = method.mechanism
            connection.suspend(partial(self._log_in, method))
        elif isinstance(method, m.ConnectionTuneOk):
            settings = connection.broker.settings
            connection.channel_max = _agreed("channel_max", method.channel_max, 1, settings.channel_max or 65535)
            connection.inlet.frame_bytes_max = _agreed(
                "frame_max", method.frame_max, HANDSHAKE_FRAME_BYTES_MAX, settings.amqp_frame_bytes_max
            )
            connection.heartbeat_seconds = method.heartbeat
            self._expected = m.ConnectionOpen
        elif isinstance(method, m.ConnectionOpen):
            connection.open(method.virtual_host)

    async def _log_in(self, method: m.ConnectionStartOk) -> None:
        connection = self._connection
        try:
            connection.user = await connection.broker.access.login(method.mechanism, method.response, connection.peer)
        except AccessRefusedError as error:
            if connection.can("authentication_failure_close"):
                connection.fail(0, 0, error)
            else:
                connection.finish()
            return
        settings = connection.broker.settings
        self._expected = m.ConnectionTuneOk
        connection.say(
            m.ConnectionTune(
                settings.channel_max or 65535, settings.amqp_frame_bytes_max, settings.amqp_heartbeat_seconds
            )
        )


def _agreed(name: str, value: int, lowest: int, highest: int) -> int:
    if not lowest <= value <= highest:
        raise NotAllowedError(f"negotiated {name} = {value} is outside the allowed range of {lowest} to {highest}")
    return value

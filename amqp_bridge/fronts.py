"""The two protocols of the AMQP port, for whoever serves or lists them alike."""

from collections.abc import Callable
from functools import partial

from ..streams.connection import Connection
from ..streams.wire import Wire
from .amqp091.channel import Channel
from .amqp091.connection import AmqpConnection
from .amqp091.outlet import Subscription
from .amqp10.connection import HEADERS, Amqp10Connection
from .amqp10.outlet import Outbound
from .amqp10.session import Amqp10Session
from .bridge import Bridge

type AnyChannel = Channel | Amqp10Session
type AnyConsumer = Subscription | Outbound


def amqp_front(bridge: Bridge) -> Callable[[Wire], Connection]:
    """Each connection starts as 0-9-1, which hands it over on seeing a header of 1.0."""
    bridge.fronts |= dict.fromkeys(HEADERS, partial(Amqp10Connection, bridge))
    return partial(AmqpConnection, bridge)


def channels_of(connection: Connection) -> list[AnyChannel]:
    return [*connection.channels.values()] if isinstance(connection, AmqpConnection | Amqp10Connection) else []


def consumers_of(channel: AnyChannel) -> list[AnyConsumer]:
    return [*channel.outlet.subscriptions.values()] if isinstance(channel, Channel) else [*channel.consumers]

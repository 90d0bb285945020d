"""A Stream protocol client on trio, for Tailrace and RabbitMQ. See docs/client.md."""

from ...protocol.amqp10.message import Message
from ..position import PositionError
from .batch import Batch
from .client import Client, connect
from .consumer import Consumer
from .errors import (
    ClientError,
    ConnectionLostError,
    DamagedError,
    MessageTooLargeError,
    OffsetGapError,
    RefusedError,
    StreamChangedError,
    StreamNotFoundError,
    UriError,
)
from .offsets import Bounds
from .producer import Producer, SuperProducer
from .uri import Uri, parse_uri

__all__ = [
    "Batch",
    "Bounds",
    "Client",
    "ClientError",
    "ConnectionLostError",
    "Consumer",
    "DamagedError",
    "Message",
    "MessageTooLargeError",
    "OffsetGapError",
    "PositionError",
    "Producer",
    "RefusedError",
    "StreamChangedError",
    "StreamNotFoundError",
    "SuperProducer",
    "Uri",
    "UriError",
    "connect",
    "parse_uri",
]

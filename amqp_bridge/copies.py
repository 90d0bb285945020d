"""The CC and BCC headers, which give a message more routing keys."""

# Compiled with mypyc.

from ..protocol.amqp091.properties import decode_properties, encode_properties
from ..protocol.amqp091.tables import Value, encode_short_string, read_short_string
from ..streams.errors import PreconditionFailedError
from .formats import header_of
from .message import COPIED, Message, split_address


def note_copies(message: Message) -> None:
    """For a message that is about to be published with either header. BCC leaves its properties."""
    properties = decode_properties(message.properties)
    headers = properties.headers or {}
    if _keys("CC", headers.get("CC", [])):
        message.flags |= COPIED
    if "BCC" in headers:
        message.blind_copies = b"".join(map(encode_short_string, _keys("BCC", headers["BCC"])))
        del headers["BCC"]
        message.properties = encode_properties(properties)


def visible_keys(message: Message) -> list[str]:
    """The routing key, then those of CC."""
    key = split_address(message.address)[1]
    if not message.flags & COPIED:
        return [key]
    return [key, *_keys("CC", header_of(message, "CC") or [])]


def blind_keys(message: Message) -> list[str]:
    keys = []
    position = 0
    while position < len(message.blind_copies):
        key, position = read_short_string(message.blind_copies, position)
        keys.append(key)
    return keys


def _keys(name: str, items: Value) -> list[str]:
    """Items that cannot be keys are passed over, as on RabbitMQ."""
    if not isinstance(items, list):
        raise PreconditionFailedError(f"invalid message: the header {name} must be an array of routing keys")
    return [item for item in items if isinstance(item, str) and len(item.encode()) <= 255]

"""A queue's message as a line of JSON and back, with nothing lost. docs/administration.md describes the format."""

import base64
import math
from typing import Any, Final

import msgspec

from ...amqp_bridge.formats import as_amqp091
from ...amqp_bridge.message import Message, join_address, split_address
from ...protocol.amqp091 import tables
from ...protocol.amqp091.properties import Properties, decode_properties, encode_properties
from ...protocol.errors import PeerError

_TEXT_BYTES_MAX: Final = 4 * 2**20  # Escapes can make text six times as long, and a line must fit in a request.
_NUMBERS: Final[dict[str, type]] = {
    f"${kind.__name__.lower()}": kind for kind in (*tables.TaggedInt.__subclasses__(), tables.Float32)
}
_TAGS: Final = {*_NUMBERS, "$double", "$binary", "$string", "$decimal", "$table"}
_NUMERIC_PROPERTIES: Final = ("delivery_mode", "priority", "timestamp")
_PROPERTIES: Final = [name for name in Properties.__struct_fields__ if name != "headers"]


class Line(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    offset: Any = None
    timestamp: Any = None
    redelivered: Any = None
    exchange: Any = None
    routing_key: Any = None
    body: str | None = None
    body_base64: str | None = None
    truncated_from: int | None = None
    properties: dict[str, Any] | None = None
    headers: dict[str, Any] | None = None


_decode: Final = msgspec.json.Decoder(Line).decode


def content_of(message: Message) -> tuple[Properties, bytes]:
    """The properties and body as a consumer on AMQP 0-9-1 would get them."""
    message = as_amqp091(message)
    return decode_properties(message.properties), message.body


def to_line(message: Message, body_bytes_max: int = 2**62) -> Line:
    properties, body = content_of(message)
    exchange, key = map(_to_json, split_address(message.address))
    line = Line(exchange=exchange, routing_key=key)
    values = ((name, getattr(properties, name)) for name in _PROPERTIES)
    line.properties = {name: _to_json(value) for name, value in values if value is not None} or None
    line.headers = None if properties.headers is None else _to_json(properties.headers)
    if len(body) > body_bytes_max:
        end = body_bytes_max
        while end > max(0, body_bytes_max - 3) and body[end] & 0xC0 == 0x80:  # Text is cut between two characters.
            end -= 1
        line.truncated_from, body = len(body), body[:end]
    line.body = as_text(body) if len(body) <= _TEXT_BYTES_MAX else None
    if line.body is None:
        line.body_base64 = base64.b64encode(body).decode()
    return line


def from_line(text: bytes, queue: str) -> tuple[bytes, bytes, bytes]:
    """Return the address, properties and body. Raises `ValueError` with the reason."""
    try:
        line = _decode(text)
        if line.truncated_from is not None:
            raise ValueError("its body was truncated")
        if (line.body is None) == (line.body_base64 is None):
            raise ValueError("it needs either body or body_base64")
        body = base64.b64decode(line.body_base64 or "", validate=True) if line.body is None else line.body.encode()
        key = queue if line.routing_key is None else _text("routing_key", line.routing_key)
        headers = None if line.headers is None else _from_json(line.headers)
        return (
            join_address(_text("exchange", line.exchange or ""), key),
            make_properties(line.properties or {}, headers),
            body,
        )
    except (PeerError, RecursionError) as error:
        raise ValueError(str(error)) from None


def make_properties(given: dict[str, Any], headers: object) -> bytes:
    """Encode properties that were given by name. Raises `ValueError` or `PeerError`."""
    if headers is not None and not isinstance(headers, dict):
        raise ValueError("headers must be an object")
    values: dict[str, Any] = {}
    for name, value in given.items():
        if name not in _PROPERTIES:
            raise ValueError(f"there is no property {name!r}. Put it in headers, or use {', '.join(_PROPERTIES)}")
        if value is not None and name in _NUMERIC_PROPERTIES:
            if type(value) is not int:
                raise ValueError(f"{name} must be an integer")
            values[name] = value
        elif value is not None:
            values[name] = _text(name, value)
    return encode_properties(Properties(headers=headers, **values))


def as_text(body: bytes) -> str | None:
    try:
        return body.decode()
    except UnicodeDecodeError:
        return None


def _text(name: str, given: Any) -> str:
    value = _from_json(given)
    if isinstance(value, tables.LongString):
        return value.decode("utf-8", "surrogateescape")
    if not isinstance(value, str):
        raise ValueError(f"{name} must be a string")
    return value


def _is_utf8(text: str) -> bool:
    return text.isascii() or as_text(text.encode("utf-8", "surrogateescape")) is not None


def _is_tagged(value: dict[str, Any]) -> bool:
    return len(value) == 1 and next(iter(value)) in _TAGS


def _to_json(value: tables.Value) -> Any:
    match value:
        case str() if not _is_utf8(value):
            return _to_json(tables.LongString(value.encode("utf-8", "surrogateescape")))
        case bytes():
            return {"$string" if isinstance(value, tables.LongString) else "$binary": base64.b64encode(value).decode()}
        case tables.TaggedInt():
            return {f"${type(value).__name__.lower()}": int(value)}
        case float() if isinstance(value, tables.Float32) or not math.isfinite(value):
            tag = "$float32" if isinstance(value, tables.Float32) else "$double"
            return {tag: float(value) if math.isfinite(value) else str(float(value))}
        case tables.Decimal():
            return {"$decimal": list(value)}
        case list():
            return [_to_json(item) for item in value]
        case dict() if _is_tagged(value) or not all(map(_is_utf8, value)):
            return {"$table": [[_to_json(key), _to_json(item)] for key, item in value.items()]}
        case dict():
            return {key: _to_json(item) for key, item in value.items()}
    return value


def _from_json(value: Any) -> Any:
    if isinstance(value, list):
        return [_from_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    if not _is_tagged(value):
        return {key: _from_json(item) for key, item in value.items()}
    match next(iter(value.items())):
        case "$binary", str(text):
            return base64.b64decode(text, validate=True)
        case "$string", str(text):
            return tables.LongString(base64.b64decode(text, validate=True))
        case "$decimal", [int(scale), int(digits)]:
            return tables.Decimal(scale, digits)
        case "$table", list(pairs) if all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
            return {_text("a key", key): _from_json(item) for key, item in pairs}
        case "$double" | "$float32" as tag, str() | float() | int() as number:
            return _NUMBERS.get(tag, float)(str(number))
        case tag, int(number) if tag in _NUMBERS:
            return _NUMBERS[tag](number)
    raise ValueError(f"a {next(iter(value))} value is malformed")

"""The `jsonl` format: one message as one JSON object, and back. docs/messages.md describes it."""

from datetime import UTC, datetime, timedelta
from typing import Any, Final

import msgspec

from ...protocol.amqp10 import sections
from ...protocol.amqp10.codec import decode, encode
from ...protocol.amqp10.message import HEADER_FIELDS, PROPERTY_FIELDS, Message, decode_message, encode_message
from ...protocol.amqp10.types import Symbol
from ...protocol.errors import PeerError
from ...protocol.stream.bodies import FILTER_VALUE_KEY, plain_body_start
from ...streams.client import Batch
from .typed_json import from_base64, from_json, to_base64, to_json

_MAPS: Final = ("annotations", "delivery_annotations", "footer")
_BODY_TYPE: Final = "body_type"
_EPOCH: Final = datetime.fromtimestamp(0, UTC)


class _Line(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    partition: Any = None
    offset: Any = None
    timestamp: Any = None
    body: str | None = None
    body_base64: str | None = None
    properties: dict[str, Any] | None = None
    headers: dict[str, Any] | None = None


_ENCODER: Final = msgspec.json.Encoder()
_DECODER: Final = msgspec.json.Decoder(_Line)


def write_lines(batch: Batch, name_partition: bool) -> bytes:
    timestamp = (_EPOCH + timedelta(milliseconds=batch.timestamp)).isoformat(timespec="milliseconds")[:-6] + "Z"
    partition = batch.stream if name_partition else None
    lines = []
    for offset, data in enumerate(batch.encoded(), batch.first_offset):
        line = _Line(partition, offset, timestamp)
        start = plain_body_start(data, 0, len(data))
        body = data[start:] if start >= 0 else _describe(data, line)
        try:
            line.body = body.decode()
        except UnicodeDecodeError:
            line.body_base64 = to_base64(body)
        lines.append(line)
    return _ENCODER.encode_lines(lines)


def _describe(data: bytes, line: _Line) -> bytes:
    """Fill in the properties and headers, and return the body."""
    try:
        message = decode_message(data)
    except PeerError:
        line.properties = {_BODY_TYPE: "raw"}
        return data
    headers = message.application_properties
    if FILTER_VALUE_KEY not in headers and type(message.annotations.get(FILTER_VALUE_KEY)) is str:
        headers[FILTER_VALUE_KEY] = message.annotations.pop(FILTER_VALUE_KEY)
    properties = {
        **{name: to_json(value, PROPERTY_FIELDS[name]) for name, value in message.properties.items()},
        **{name: to_json(value, HEADER_FIELDS[name]) for name, value in message.header.items()},
        **{name: to_json(getattr(message, name), Symbol) for name in _MAPS if getattr(message, name)},
    }
    match message.body_kind, message.body:
        case sections.DATA, _:
            body = sections.body_of(data)
        case sections.VALUE, [str(text)] if type(text) is str:
            properties[_BODY_TYPE], body = "string", text.encode()
        case sections.VALUE, [bytes(body)] if type(body) is bytes:
            properties[_BODY_TYPE] = "binary"
        case sections.VALUE, [value]:
            properties[_BODY_TYPE], body = "value", encode(value)
        case _:
            properties[_BODY_TYPE], body = "sequence", encode(message.body)
    line.properties, line.headers = properties or None, to_json(headers) or None
    return body


def read_line(text: bytes) -> tuple[bytes, bytes, Message | None]:
    """Return the encoded message, its body, and its other parts if it has any.

    Raises:
        ValueError: With the reason, as a clause.
    """
    try:
        line = _DECODER.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(
            f"it is not a message in the jsonl format ({error}). The keys are body or body_base64, properties and "
            "headers; to publish each line as it stands, use --format raw"
        ) from None
    if line.body is not None and line.body_base64 is None:
        body = line.body.encode()
    elif line.body is None and line.body_base64 is not None:
        body = from_base64(line.body_base64)
    else:
        raise ValueError("it needs either body or body_base64; to publish each line as it stands, use --format raw")
    if not line.properties and not line.headers:
        return sections.wrap_body(body), body, None
    if line.properties == {_BODY_TYPE: "raw"} and not line.headers:
        return body, body, None
    try:
        message = _message(body, line.properties or {}, _map("headers", line.headers or {}))
        return encode_message(message), body, message
    except (PeerError, RecursionError) as error:
        raise ValueError(str(error)) from None


def _map(name: str, value: Any) -> dict[Any, Any]:
    if not isinstance(result := from_json(value), dict):
        raise ValueError(f"{name} must be an object")
    return result


def _message(body: bytes, properties: dict[str, Any], headers: dict[Any, Any]) -> Message:
    message = Message([body], application_properties=headers)
    for name, value in properties.items():
        if name in PROPERTY_FIELDS:
            message.properties[name] = _field(name, value, PROPERTY_FIELDS[name])
        elif name in HEADER_FIELDS:
            message.header[name] = _field(name, value, HEADER_FIELDS[name])
        elif name in _MAPS:
            setattr(message, name, _map(name, value))
        elif name == _BODY_TYPE:
            message.body_kind, message.body = _typed_body(value, body)
        else:
            known = ", ".join([*PROPERTY_FIELDS, *HEADER_FIELDS, *_MAPS, _BODY_TYPE])
            raise ValueError(f"there is no property {name!r}. Put it in headers, or use one of {known}")
    if FILTER_VALUE_KEY not in message.annotations and type(headers.get(FILTER_VALUE_KEY)) is str:
        message.annotations[FILTER_VALUE_KEY] = headers.pop(FILTER_VALUE_KEY)
    return message


def _field(name: str, value: Any, kind: type) -> Any:
    """Refuse a bare value of the wrong type, which other clients could not decode. A stated type is taken as meant."""
    if value is None or isinstance(value, dict) or issubclass(kind, type(value)):
        return from_json(value)
    if isinstance(value, str) and name in ("message_id", "correlation_id", "user_id"):
        return value.encode() if kind is bytes else value
    raise ValueError(f"the property {name} must be of type {kind.__name__.lower()}")


def _typed_body(body_type: Any, body: bytes) -> tuple[int, list[Any]]:
    match body_type:
        case "string":
            return sections.VALUE, [body.decode()]
        case "binary":
            return sections.VALUE, [body]
        case "value":
            return sections.VALUE, [decode(body)]
        case "sequence" if isinstance(parts := decode(body), list) and all(type(part) is list for part in parts):
            return sections.SEQUENCE, parts
    raise ValueError("body_type must be string, binary, value, sequence, or raw with no other property or header")

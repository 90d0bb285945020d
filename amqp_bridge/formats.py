"""A message keeps the format that it arrived in. Here it is read and changed whichever that is."""

# Compiled with mypyc.

from typing import Any, Final

from librt.strings import BytesWriter, write_i64_be
from mypy_extensions import i64

from ..protocol.amqp091 import basic
from ..protocol.amqp091.properties import Properties, decode_properties
from ..protocol.amqp091.tables import Table, Value, encode_table
from ..protocol.amqp10.codec import encode
from ..protocol.amqp10.envelope import Envelope, annotation
from ..protocol.amqp10.sections import Sections
from ..protocol.convert import layout
from ..protocol.convert.to_amqp091 import ToAmqp091
from ..protocol.convert.to_amqp10 import ToAmqp10
from ..protocol.convert.values import annotation_for, header_value
from ..protocol.errors import PeerError
from .message import AMQP10, DIED, NO_TTL, Message, StreamMessage

_ADDRESS_KEYS: Final = frozenset([layout.X_EXCHANGE, layout.X_ROUTING_KEY, layout.X_KEPT])
_OFFSET_KEYS: Final = frozenset([layout.X_OFFSET, layout.X_KEPT])
_OFFSET_KEY: Final = annotation(layout.X_OFFSET, b"\x81")
_ANNOTATIONS: Final = {"CC": layout.X_CC, "x-death": layout.X_DEATHS}


def as_amqp091(message: Message) -> Message:
    if not message.flags & AMQP10:
        return message
    converter = ToAmqp091(b"")
    converter.convert(message.body, 0, len(message.body))
    return message.with_content(converter.properties, converter.body, message.flags & ~AMQP10)


def properties_of(message: Message) -> Properties:
    return decode_properties(as_amqp091(message).properties)


def header_of(message: Message, name: str) -> Value:
    """`CC` or `x-death`, or None. Unlike `properties_of`, this depends on no other part of the message."""
    if not message.flags & AMQP10:
        return (decode_properties(message.properties).headers or {}).get(name)
    found = Sections()
    found.scan(message.body, 0, len(message.body))
    try:
        return header_value(name, found.annotation(_ANNOTATIONS[name]))
    except PeerError:
        return None


class AddedHeaders:
    """`x-` headers, which are annotations in AMQP 1.0. They are encoded once for any number of messages."""

    def __init__(self, headers: Table) -> None:
        self._headers = headers
        self._fields: dict[bytes, bytes] | None = None

    def on(self, message: Message, keeps_ttl: bool) -> Message:
        """A copy of the message that has them."""
        message = _original(message)
        if message.flags & AMQP10:
            values = dict([annotation_for(name, value) for name, value in self._headers.items()])
            return _annotated(message, values, keeps_ttl)
        if self._fields is None:
            self._fields = layout.header_fields(encode_table(self._headers))
        parts = layout.split_properties(message.properties)
        parts[basic.HEADERS] = layout.merged_headers(parts.get(basic.HEADERS, b""), self._fields)
        if not keeps_ttl:
            parts.pop(basic.EXPIRATION, None)
        copy = message.with_content(layout.join_properties(parts), message.body, message.flags)
        copy.ttl_ms = message.ttl_ms if keeps_ttl else NO_TTL
        return copy


def with_headers(message: Message, headers: Table) -> Message:
    return AddedHeaders(headers).on(message, True)


def with_annotations(message: Message, annotations: dict[Any, object]) -> Message:
    """As `with_headers`, for values of AMQP 1.0."""
    message = _original(message)
    if message.flags & AMQP10:
        return _annotated(message, {key.encode(): encode(value) for key, value in annotations.items()}, True)
    return with_headers(message, {str(key): header_value(key, value) for key, value in annotations.items()})


def _annotated(message: Message, values: dict[bytes, bytes], keeps_ttl: bool) -> Message:
    envelope = Envelope()
    envelope.open(message.body, frozenset(values))
    for key, value in values.items():
        if value:
            envelope.annotate(annotation(key, value), 1)
    copy = message.with_content(b"", envelope.stored(keeps_ttl), message.flags)
    copy.ttl_ms = message.ttl_ms if keeps_ttl else NO_TTL
    return copy


def _original(message: Message) -> Message:
    """A queue on a stream hands out converted messages. Go back to the entry, unless it was converted itself."""
    if not isinstance(message, StreamMessage):
        return message
    envelope = Envelope()
    envelope.open(message.entry, _OFFSET_KEYS)
    found = envelope.found
    if not found.is_amqp or found.find(found.annotations, layout.X_KEPT) >= 0:
        return message
    envelope.annotate(_offset_annotation(message.offset), 1)
    return message.with_content(b"", envelope.stored(), message.flags | AMQP10)


def _offset_annotation(offset: i64) -> bytes:
    out = BytesWriter()
    out.write(_OFFSET_KEY)
    write_i64_be(out, offset)
    return out.getvalue()


class Amqp10Writer:
    """Gives messages of either format as AMQP 1.0 sections. Use one object for many messages."""

    def __init__(self) -> None:
        self.filter_value = b""
        """Set by `entry`: the message's, or empty."""
        self._converter = ToAmqp10()
        self._envelope = Envelope()

    def entry(self, message: Message) -> bytes:
        """For a stream to store."""
        if not message.flags & AMQP10:
            entry = self._converter.convert(message.address, message.properties, message.body)
            self.filter_value = self._converter.filter_value
            return entry
        envelope = self._addressed(message.body, message.address)
        found = envelope.found
        self.filter_value = found.text(found.find(found.annotations, layout.X_FILTER_VALUE)) or b""
        return envelope.stored()

    def delivery(self, message: Message, redelivered: bool, failures: int) -> bytes:
        """For a consumer."""
        message = _original(message)
        data = message.body
        if not message.flags & AMQP10:
            data = self._converter.convert(message.address, message.properties, data)
        is_first = not redelivered and not message.flags & DIED
        return self._addressed(data, message.address).delivered(is_first, failures)

    def entry_delivery(self, entry: bytes, offset: int, address: bytes, redelivered: bool) -> bytes:
        """For a consumer of a stream. `address` stands in for an entry that has none."""
        envelope = self._envelope
        envelope.open(entry, _OFFSET_KEYS)
        found = envelope.found
        if found.find(found.annotations, layout.X_EXCHANGE) < 0 > found.find(found.annotations, layout.X_ROUTING_KEY):
            envelope.annotate(self._converter.annotations_for(address), 2)
        envelope.annotate(_offset_annotation(offset), 1)
        return envelope.delivered(not redelivered, 0)

    def _addressed(self, data: bytes, address: bytes) -> Envelope:
        self._envelope.open(data, _ADDRESS_KEYS)
        self._envelope.annotate(self._converter.annotations_for(address), 2)
        return self._envelope

"""An AMQP 1.0 message with every section decoded. Per-message loops use `sections` instead."""

from dataclasses import dataclass, field
from typing import Any, Final, cast

from librt.strings import BytesWriter

from ..errors import PeerError
from . import sections
from .codec import LIST8, decode, write_compound, write_value
from .types import Described, Symbol, Timestamp, Ubyte, Uint, Ulong, Value

# Each field in wire order, with the type that a plain int or str stands for there.
HEADER_FIELDS: Final[dict[str, type]] = {
    "durable": bool,
    "priority": Ubyte,
    "ttl": Uint,
    "first_acquirer": bool,
    "delivery_count": Uint,
}
PROPERTY_FIELDS: Final[dict[str, type]] = {
    "message_id": Ulong,
    "user_id": bytes,
    "to": str,
    "subject": str,
    "reply_to": str,
    "correlation_id": Ulong,
    "content_type": Symbol,
    "content_encoding": Symbol,
    "absolute_expiry_time": Timestamp,
    "creation_time": Timestamp,
    "group_id": str,
    "group_sequence": Uint,
    "reply_to_group_id": str,
}


@dataclass(slots=True)
class Message:
    """`header` and `properties` hold the fields that are set, by name. An empty section is an absent one.

    `body` has one item for each body section: bytes if `body_kind` is DATA, a list if SEQUENCE, anything if VALUE.
    """

    body: list[Value] = field(default_factory=list)
    body_kind: int = sections.DATA
    header: dict[str, Value] = field(default_factory=dict)
    delivery_annotations: dict[Any, Value] = field(default_factory=dict)
    annotations: dict[Any, Value] = field(default_factory=dict)
    properties: dict[str, Value] = field(default_factory=dict)
    application_properties: dict[Any, Value] = field(default_factory=dict)
    footer: dict[Any, Value] = field(default_factory=dict)


def decode_message(data: bytes) -> Message:
    """Raises PeerError if `data` is not an AMQP 1.0 message."""
    found = sections.Sections()
    if not found.scan(data, 0, len(data)):
        raise PeerError("The message is not a run of AMQP 1.0 sections.")

    def mapping(position: int) -> dict[Any, Value]:
        return cast("dict[Any, Value]", found.value_at(position) or {})

    def named(position: int, names: dict[str, type]) -> dict[str, Value]:
        values = cast("list[Value]", found.value_at(position) or [])
        return {name: value for name, value in zip(names, values, strict=False) if value is not None}

    return Message(
        body=_decode_body(found),
        body_kind=found.body_kind or sections.DATA,
        header=named(found.header, HEADER_FIELDS),
        delivery_annotations=mapping(found.delivery_annotations),
        annotations=mapping(found.annotations),
        properties=named(found.properties, PROPERTY_FIELDS),
        application_properties=mapping(found.application_properties),
        footer=mapping(found.footer),
    )


def _decode_body(found: sections.Sections) -> list[Value]:
    # Decoded as one list, so that all the sections share one bound on the number of values.
    positions = found.body_values()
    out = BytesWriter()
    write_compound(out, LIST8, len(positions), found.data[found.body_start : found.body_end])
    values = [section.value for section in cast("list[Described]", decode(out.getvalue()))]
    return [value or b"" for value in values] if found.body_kind == sections.DATA else values


def _coerced(value: Any, kind: type) -> Value:
    plain: type = type(value)
    return kind(value) if plain in (int, str) and issubclass(kind, plain) else value


def _listed(fields: dict[str, Value], kinds: dict[str, type]) -> list[Value]:
    if unknown := fields.keys() - kinds.keys():
        raise ValueError(f"AMQP 1.0 has no field {min(unknown)!r} here. The fields are {', '.join(kinds)}.")
    values = [_coerced(fields.get(name), kind) for name, kind in kinds.items()]
    while values and values[-1] is None:
        values.pop()
    return values


def _annotated(annotations: dict[Any, Value]) -> dict[Value, Value]:
    return {_coerced(_coerced(key, Symbol), Ulong): value for key, value in annotations.items()}


def encode_message(message: Message) -> bytes:
    """Raises ValueError for an unknown field, or a value that AMQP 1.0 cannot hold."""
    out = BytesWriter()

    def write(section: int, value: Value) -> None:
        sections.write_section_start(out, section)
        write_value(out, value)

    for section, value in [
        (sections.HEADER, _listed(message.header, HEADER_FIELDS)),
        (sections.DELIVERY_ANNOTATIONS, _annotated(message.delivery_annotations)),
        (sections.ANNOTATIONS, _annotated(message.annotations)),
        (sections.PROPERTIES, _listed(message.properties, PROPERTY_FIELDS)),
        (sections.APPLICATION_PROPERTIES, message.application_properties),
    ]:
        if value:
            write(section, value)
    for part in message.body:
        write(message.body_kind, part)
    if not message.body:
        sections.write_data(out, b"")
    if message.footer:
        write(sections.FOOTER, _annotated(message.footer))
    return out.getvalue()

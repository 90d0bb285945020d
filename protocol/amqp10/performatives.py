"""The composite types of AMQP 1.0: frame bodies, termini and outcomes. Fields are in wire order.

Transfer, flow and disposition are here in full, but per-message loops read and write them through `frames`.
"""

from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Final, NamedTuple, Union, get_args, get_origin, get_type_hints

import msgspec

from ..errors import PeerError
from . import codec, types
from .frames import AMQP_FRAME, SASL_FRAME, frame
from .types import Array, Described, Value

Ubyte = Annotated[int, types.Ubyte]
Ushort = Annotated[int, types.Ushort]
Uint = Annotated[int, types.Uint]
Ulong = Annotated[int, types.Ulong]
Symbol = Annotated[str, types.Symbol]
Symbols = Annotated[tuple[str, ...], Array]
Map = Annotated[dict[Any, Any], dict]
"""Plain `str` keys are written as symbols."""

UINT_MAX: Final = 2**32 - 1
SENDER: Final = False
RECEIVER: Final = True
UNSETTLED: Final = 0
SETTLED: Final = 1
MIXED: Final = 2
_SASL_CODES: Final = range(0x40, 0x45)


class Composite(msgspec.Struct):
    descriptor: ClassVar[tuple[int, str]]


class Error(Composite):
    descriptor = 0x1D, "error"
    condition: Symbol = ""
    """Mandatory, but the client in RabbitMQ's shovel leaves it out as it closes."""
    description: str | None = None
    info: Map | None = None


class Received(Composite):
    descriptor = 0x23, "received"
    section_number: Uint
    section_offset: Ulong


class Accepted(Composite):
    descriptor = 0x24, "accepted"


class Rejected(Composite):
    descriptor = 0x25, "rejected"
    error: Error | None = None


class Released(Composite):
    descriptor = 0x26, "released"


class Modified(Composite):
    descriptor = 0x27, "modified"
    delivery_failed: bool = False
    undeliverable_here: bool = False
    annotations: Map | None = None


class Terminus(Composite):
    address: str | None = None
    durable: Uint = 0
    expiry_policy: Symbol = "session-end"
    timeout: Uint = 0
    dynamic: bool = False
    dynamic_node_properties: Map | None = None


class Source(Terminus):
    descriptor = 0x28, "source"
    distribution_mode: Symbol | None = None
    filter: Map | None = None
    default_outcome: Composite | None = None
    outcomes: Symbols = ()
    capabilities: Symbols = ()


class Target(Terminus):
    descriptor = 0x29, "target"
    capabilities: Symbols = ()


class Coordinator(Composite):
    descriptor = 0x30, "coordinator"
    capabilities: Symbols = ()


class Open(Composite):
    descriptor = 0x10, "open"
    container_id: str
    hostname: str | None = None
    max_frame_size: Uint = UINT_MAX
    channel_max: Ushort = 0xFFFF
    idle_time_out: Uint = 0
    outgoing_locales: Symbols = ()
    incoming_locales: Symbols = ()
    offered_capabilities: Symbols = ()
    desired_capabilities: Symbols = ()
    properties: Map | None = None


class Begin(Composite):
    descriptor = 0x11, "begin"
    remote_channel: Ushort | None
    next_outgoing_id: Uint
    incoming_window: Uint
    outgoing_window: Uint
    handle_max: Uint = UINT_MAX
    offered_capabilities: Symbols = ()
    desired_capabilities: Symbols = ()
    properties: Map | None = None


class Attach(Composite):
    descriptor = 0x12, "attach"
    name: str
    handle: Uint
    role: bool
    snd_settle_mode: Ubyte = MIXED
    rcv_settle_mode: Ubyte = 0
    source: Source | None = None
    target: Composite | None = None
    unsettled: Map | None = None
    incomplete_unsettled: bool = False
    initial_delivery_count: Uint | None = None
    max_message_size: Ulong = 0
    offered_capabilities: Symbols = ()
    desired_capabilities: Symbols = ()
    properties: Map | None = None


class Flow(Composite):
    descriptor = 0x13, "flow"
    next_incoming_id: Uint | None
    incoming_window: Uint
    next_outgoing_id: Uint
    outgoing_window: Uint
    handle: Uint | None = None
    delivery_count: Uint | None = None
    link_credit: Uint | None = None
    available: Uint | None = None
    drain: bool = False
    echo: bool = False
    properties: Map | None = None


class Transfer(Composite):
    descriptor = 0x14, "transfer"
    handle: Uint
    delivery_id: Uint | None = None
    delivery_tag: bytes | None = None
    message_format: Uint | None = None
    settled: bool | None = None
    more: bool = False
    rcv_settle_mode: Ubyte | None = None
    state: Composite | None = None
    resume: bool = False
    aborted: bool = False
    batchable: bool = False


class Disposition(Composite):
    descriptor = 0x15, "disposition"
    role: bool
    first: Uint
    last: Uint | None = None
    settled: bool = False
    state: Composite | None = None
    batchable: bool = False


class Detach(Composite):
    descriptor = 0x16, "detach"
    handle: Uint
    closed: bool = False
    error: Error | None = None


class End(Composite):
    descriptor = 0x17, "end"
    error: Error | None = None


class Close(Composite):
    descriptor = 0x18, "close"
    error: Error | None = None


class SaslMechanisms(Composite):
    descriptor = 0x40, "sasl-mechanisms"
    mechanisms: Symbols = ()


class SaslInit(Composite):
    descriptor = 0x41, "sasl-init"
    mechanism: Symbol
    initial_response: bytes | None = None
    hostname: str | None = None


class SaslChallenge(Composite):
    descriptor = 0x42, "sasl-challenge"
    challenge: bytes


class SaslResponse(Composite):
    descriptor = 0x43, "sasl-response"
    response: bytes


class SaslOutcome(Composite):
    descriptor = 0x44, "sasl-outcome"
    code: Ubyte
    additional_data: bytes | None = None


_CLASSES: Final[dict[Value, type[Composite]]] = {
    key: kind
    for kind in [*Composite.__subclasses__(), *Terminus.__subclasses__()]
    if kind is not Terminus
    for key in (kind.descriptor[0], f"amqp:{kind.descriptor[1]}:list")
}
_UNSIGNED_BITS: Final[dict[type, int]] = {types.Ubyte: 8, types.Ushort: 16, types.Uint: 32, types.Ulong: 64}


class _Field(NamedTuple):
    name: str
    kind: type
    default: object


@cache
def _fields(composite: type[Composite]) -> list[_Field]:
    hints = get_type_hints(composite, include_extras=True)
    fields = []
    for field in msgspec.structs.fields(composite):
        hint, default = hints[field.name], field.default
        if get_origin(hint) in (Union, UnionType):
            hint, default = next(each for each in get_args(hint) if each is not NoneType), None
        fields.append(_Field(field.name, get_args(hint)[1] if get_origin(hint) is Annotated else hint, default))
    return fields


def _read_field(owner: str, field: _Field, value: Any) -> object:
    kind = field.kind
    if value is None:
        if field.default is not msgspec.NODEFAULT:
            return field.default
    elif issubclass(kind, Composite):
        if isinstance(composite := from_value(value), kind):
            return composite
    elif kind is Array:
        items = value.items if isinstance(value, Array) else [value]
        if all(isinstance(item, str) for item in items):
            return tuple(map(str, items))
    elif kind in _UNSIGNED_BITS:
        if isinstance(value, int) and 0 <= value < 2 ** _UNSIGNED_BITS[kind]:
            return int(value)
    elif issubclass(kind, str):
        if isinstance(value, str):
            return str(value)
    elif isinstance(value, kind):
        return value
    raise PeerError(f"The field {field.name.replace('_', '-')} of {owner} is missing or of the wrong type.")


def from_value(value: Value) -> Composite:
    """Raises PeerError unless `value` is one of the types here. Fields past the known ones are passed over."""
    if not isinstance(value, Described) or not isinstance(value.descriptor, (int, str)):
        raise PeerError("An AMQP 1.0 described list was expected.")
    kind = _CLASSES.get(value.descriptor)
    if kind is None or not isinstance(value.value, list):
        raise PeerError(f"The AMQP 1.0 type {value.descriptor!r} is unknown, or is not a list.")
    fields = _fields(kind)
    items = value.value + [None] * len(fields)
    return kind(*[_read_field(kind.descriptor[1], field, item) for field, item in zip(fields, items, strict=False)])


def _write_field(field: _Field, value: Any) -> Value:
    if value is None or value == field.default:
        return None
    if isinstance(value, Composite):
        return to_value(value)
    if field.kind is Array:
        return Array(types.Symbol, list(value))
    if field.kind is dict:
        return {types.Symbol(key) if type(key) is str else key: item for key, item in value.items()}
    return field.kind(value)


def to_value(composite: Composite) -> Described:
    items = [_write_field(field, getattr(composite, field.name)) for field in _fields(type(composite))]
    while items and items[-1] is None:
        items.pop()
    return Described(types.Ulong(composite.descriptor[0]), items)


def encode(composite: Composite) -> bytes:
    return codec.encode(to_value(composite))


def frame_kind(body: Composite) -> int:
    return SASL_FRAME if body.descriptor[0] in _SASL_CODES else AMQP_FRAME


def encode_frame(channel: int, body: Composite, payload: bytes = b"") -> bytes:
    return frame(frame_kind(body), channel, encode(body) + payload)


def decode_body(body: bytes) -> tuple[Composite, bytes]:
    """Return a frame's performative and the payload after it. Raises PeerError."""
    value, end = codec.decode_at(body, 0, len(body))
    return from_value(value), body[end:]

"""What field tables and message properties decode to. A value keeps its type tag.

The tags are RabbitMQ's, which differ from the specification's:

    t bool     b Int8     s Int16     I Int32     l int       f Float32   S str, or LongString if not UTF-8
    V None     B UInt8    u UInt16    i UInt32    T Timestamp d float     x bytes
    A list     F dict     D Decimal

The classes compare and hash as the plain values they extend.
"""

import struct
from typing import ClassVar, NamedTuple

import msgspec


class TaggedInt(int):
    """An integer of a wire type other than the signed 64 bits that a plain `int` is written as."""

    __slots__ = ()
    tag: ClassVar[bytes]
    layout: ClassVar[struct.Struct]


class Int8(TaggedInt):
    __slots__ = ()
    tag, layout = b"b", struct.Struct(">b")


class UInt8(TaggedInt):
    __slots__ = ()
    tag, layout = b"B", struct.Struct(">B")


class Int16(TaggedInt):
    __slots__ = ()
    tag, layout = b"s", struct.Struct(">h")


class UInt16(TaggedInt):
    __slots__ = ()
    tag, layout = b"u", struct.Struct(">H")


class Int32(TaggedInt):
    __slots__ = ()
    tag, layout = b"I", struct.Struct(">i")


class UInt32(TaggedInt):
    __slots__ = ()
    tag, layout = b"i", struct.Struct(">I")


class Int64(TaggedInt):
    """The specification's tag for 64 bits, which a few clients send in place of `l`."""

    __slots__ = ()
    tag, layout = b"L", struct.Struct(">q")


class Timestamp(TaggedInt):
    """Seconds since 1970."""

    __slots__ = ()
    tag, layout = b"T", struct.Struct(">Q")


class Float32(float):
    __slots__ = ()


class LongString(bytes):
    """A string that is not UTF-8."""

    __slots__ = ()


class Decimal(NamedTuple):
    """`digits / 10 ** scale`."""

    scale: int
    digits: int


type Value = "bool | int | float | str | bytes | Decimal | list[Value] | dict[str, Value] | None"
type Table = dict[str, Value]


class Properties(msgspec.Struct, kw_only=True, omit_defaults=True):
    content_type: str | None = None
    content_encoding: str | None = None
    headers: Table | None = None
    delivery_mode: int | None = None
    priority: int | None = None
    correlation_id: str | None = None
    reply_to: str | None = None
    expiration: str | None = None
    message_id: str | None = None
    timestamp: int | None = None
    type: str | None = None
    user_id: str | None = None
    app_id: str | None = None
    cluster_id: str | None = None

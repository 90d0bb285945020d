"""Field tables that keep their type tags, so that a value is encoded again exactly as it was read.

The tags are RabbitMQ's, which differ from the specification's:

    t bool     b Int8     s Int16     I Int32     l int       f Float32   S str, or LongString if not UTF-8
    V None     B UInt8    u UInt16    i UInt32    T Timestamp d float     x bytes
    A list     F dict     D Decimal

The classes compare and hash as the plain values they extend.
"""

import struct
from typing import ClassVar, Final, NamedTuple

from ..errors import PeerError
from ..limits import NESTING_DEPTH_MAX, TABLE_BYTES_MAX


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

_U32: Final = struct.Struct(">I")
_I64: Final = struct.Struct(">q")
_F32: Final = struct.Struct(">f")
_F64: Final = struct.Struct(">d")
_DECIMAL: Final = struct.Struct(">BI")
_TAGGED_INTS: Final = {kind.tag[0]: kind for kind in TaggedInt.__subclasses__()}
_STRING, _LONG, _BOOL, _TABLE, _ARRAY, _BYTES, _DOUBLE, _FLOAT, _SCALED, _VOID = b"SltFAxdfDV"


def decode_table(data: bytes) -> Table:
    """Read what `encode_table` wrote: a 32-bit size, then the fields, and nothing after them."""
    table, end = read_table(data, 0)
    if end != len(data):
        raise PeerError("bytes are left over after a field table")
    return table


def read_table(data: bytes, position: int) -> tuple[Table, int]:
    """Return the table whose size is at `position`, and the position after it.

    Raises:
        PeerError: The table is malformed, nested too deeply or too large.
    """
    try:
        return _read_table(data, position, 1)
    except IndexError, struct.error:
        raise PeerError("a field table is cut short") from None


def read_short_string(data: bytes, position: int) -> tuple[str, int]:
    """Bytes that are not UTF-8 become lone surrogates, which `encode_short_string` turns back."""
    if position >= len(data) or (end := position + 1 + data[position]) > len(data):
        raise PeerError("a short string is cut short")
    return data[position + 1 : end].decode("utf-8", "surrogateescape"), end


def read_long_string(data: bytes, position: int) -> tuple[bytes, int]:
    end = _sized_end(data, position)
    return data[position + 4 : end], end


def _sized_end(data: bytes, position: int) -> int:
    if position + 4 <= len(data):
        end: int = position + 4 + _U32.unpack_from(data, position)[0]
        if end <= len(data):
            return end
    raise PeerError("a field is longer than the data that holds it")


def _container_end(data: bytes, position: int, depth: int) -> int:
    if depth > NESTING_DEPTH_MAX:
        raise PeerError(f"a field table is nested more than {NESTING_DEPTH_MAX} levels deep")
    end = _sized_end(data, position)
    if end - position > TABLE_BYTES_MAX:
        raise PeerError(f"a field table of {end - position} bytes is larger than the limit of {TABLE_BYTES_MAX}")
    return end


def _read_table(data: bytes, position: int, depth: int) -> tuple[Table, int]:
    end = _container_end(data, position, depth)
    position += 4
    table: Table = {}
    while position < end:
        key, position = read_short_string(data, position)
        table[key], position = _read_value(data, position, depth)
    if position != end:
        raise PeerError("a field runs past the end of its table")
    return table, end


def _read_array(data: bytes, position: int, depth: int) -> tuple[list[Value], int]:
    end = _container_end(data, position, depth)
    position += 4
    items: list[Value] = []
    while position < end:
        item, position = _read_value(data, position, depth)
        items.append(item)
    if position != end:
        raise PeerError("an item runs past the end of its array")
    return items, end


def _read_value(data: bytes, position: int, depth: int) -> tuple[Value, int]:
    tag = data[position]
    position += 1
    if tag == _STRING:
        raw, end = read_long_string(data, position)
        try:
            return raw.decode(), end
        except UnicodeDecodeError:
            return LongString(raw), end
    if tag == _LONG:
        return _I64.unpack_from(data, position)[0], position + 8
    if kind := _TAGGED_INTS.get(tag):
        return kind(kind.layout.unpack_from(data, position)[0]), position + kind.layout.size
    if tag == _BOOL:
        return data[position] != 0, position + 1
    if tag == _TABLE:
        return _read_table(data, position, depth + 1)
    if tag == _ARRAY:
        return _read_array(data, position, depth + 1)
    if tag == _BYTES:
        return read_long_string(data, position)
    if tag == _DOUBLE:
        return _F64.unpack_from(data, position)[0], position + 8
    if tag == _FLOAT:
        return Float32(_F32.unpack_from(data, position)[0]), position + 4
    if tag == _SCALED:
        return Decimal(*_DECIMAL.unpack_from(data, position)), position + 5
    if tag == _VOID:
        return None, position
    raise PeerError(f"a field table holds the unknown type {chr(tag)!r}")


def encode_table(table: Table) -> bytes:
    """Write a 32-bit size, then the fields.

    Raises:
        PeerError: A key or number does not fit its wire type, or the table is past a limit.
    """
    try:
        encoded = _encode_table(table, 1)
    except (struct.error, OverflowError, UnicodeEncodeError) as error:
        raise PeerError(f"a value does not fit a field table: {error}") from None
    _container_end(encoded, 0, 1)
    return encoded


def encode_short_string(text: str) -> bytes:
    raw = text.encode("utf-8", "surrogateescape")
    if len(raw) > 255:
        raise PeerError(f"{text[:40]!r}... is longer than the 255 bytes that a short string holds")
    return bytes((len(raw),)) + raw


def encode_long_string(raw: bytes) -> bytes:
    return _U32.pack(len(raw)) + raw


def _encode_table(table: Table, depth: int) -> bytes:
    return encode_long_string(b"".join([encode_short_string(k) + _encode_value(v, depth) for k, v in table.items()]))


def _encode_value(value: Value, depth: int) -> bytes:
    if isinstance(value, str):
        return b"S" + encode_long_string(value.encode("utf-8", "surrogateescape"))
    if isinstance(value, bool):
        return b"t\x01" if value else b"t\x00"
    if isinstance(value, TaggedInt):
        return value.tag + value.layout.pack(value)
    if isinstance(value, int):
        return b"l" + _I64.pack(value)
    if isinstance(value, float):
        return b"f" + _F32.pack(value) if isinstance(value, Float32) else b"d" + _F64.pack(value)
    if isinstance(value, bytes):
        return (b"S" if isinstance(value, LongString) else b"x") + encode_long_string(value)
    if isinstance(value, Decimal):
        return b"D" + _DECIMAL.pack(*value)
    if value is None:
        return b"V"
    if depth >= NESTING_DEPTH_MAX:
        raise PeerError(f"a field table is nested more than {NESTING_DEPTH_MAX} levels deep")
    if isinstance(value, dict):
        return b"F" + _encode_table(value, depth + 1)
    return b"A" + encode_long_string(b"".join([_encode_value(item, depth + 1) for item in value]))

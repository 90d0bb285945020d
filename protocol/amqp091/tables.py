"""Reads and writes field tables, so that a value is encoded again exactly as it was read. See `values`."""

# Compiled with mypyc.

import struct
from typing import Any, Final

from librt.strings import BytesWriter, read_i64_be, read_u32_be, write_u32_be
from mypy_extensions import i64, u8

from ..errors import PeerError
from ..limits import NESTING_DEPTH_MAX, TABLE_BYTES_MAX
from .values import (
    Decimal,
    Float32,
    Int8,
    Int16,
    Int32,
    Int64,
    LongString,
    Table,
    TaggedInt,
    Timestamp,
    UInt8,
    UInt16,
    UInt32,
    Value,
)

__all__ = [
    "Decimal",
    "Float32",
    "Int8",
    "Int16",
    "Int32",
    "Int64",
    "LongString",
    "Table",
    "TaggedInt",
    "Timestamp",
    "UInt8",
    "UInt16",
    "UInt32",
    "Value",
]

_I64: Final = struct.Struct(">q")
_F32: Final = struct.Struct(">f")
_F64: Final = struct.Struct(">d")
_DECIMAL: Final = struct.Struct(">BI")
_TAGGED_INTS: Final[dict[int, Any]] = {kind.tag[0]: kind for kind in TaggedInt.__subclasses__()}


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
    end = position + 1 + (data[position] if position < len(data) else 0)
    if end > len(data):
        raise PeerError("a short string is cut short")
    raw = data[position + 1 : end]
    try:
        return raw.decode(), end  # Far faster compiled than with an error handler.
    except UnicodeDecodeError:
        return raw.decode("utf-8", "surrogateescape"), end


def read_long_string(data: bytes, position: int) -> tuple[bytes, int]:
    end = _sized_end(data, position)
    return data[position + 4 : end], end


def _sized_end(data: bytes, position: int) -> int:
    if position + 4 <= len(data):
        end = position + 4 + int(read_u32_be(data, position))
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
        value, position = _read_value(data, position, depth)
        table[key] = value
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
    if tag == ord("S"):
        raw, end = read_long_string(data, position)
        try:
            return raw.decode(), end
        except UnicodeDecodeError:
            return LongString(raw), end
    if tag == ord("l"):
        return int(read_i64_be(data, position)), position + 8
    if kind := _TAGGED_INTS.get(tag):
        return kind(kind.layout.unpack_from(data, position)[0]), position + kind.layout.size
    if tag == ord("t"):
        return data[position] != 0, position + 1
    if tag == ord("F"):
        return _read_table(data, position, depth + 1)
    if tag == ord("A"):
        return _read_array(data, position, depth + 1)
    if tag == ord("x"):
        return read_long_string(data, position)
    if tag == ord("d"):
        return _F64.unpack_from(data, position)[0], position + 8
    if tag == ord("f"):
        return Float32(_F32.unpack_from(data, position)[0]), position + 4
    if tag == ord("D"):
        return Decimal(*_DECIMAL.unpack_from(data, position)), position + 5
    if tag == ord("V"):
        return None, position
    raise PeerError(f"a field table holds the unknown type {chr(tag)!r}")


def encode_table(table: Table) -> bytes:
    """Write a 32-bit size, then the fields.

    Raises:
        PeerError: A key or number does not fit its wire type, or the table is past a limit.
    """
    out = BytesWriter()
    try:
        _write_value(out, table, 0)
    except (struct.error, OverflowError, UnicodeEncodeError) as error:
        raise PeerError(f"a value does not fit a field table: {error}") from None
    encoded = out.getvalue()[1:]
    _container_end(encoded, 0, 1)
    return encoded


def encode_short_string(text: str) -> bytes:
    out = BytesWriter()
    write_short_string(out, text)
    return out.getvalue()


def write_short_string(out: BytesWriter, text: str) -> None:
    raw = raw_text(text)
    if len(raw) > 255:
        raise PeerError(f"{text[:40]!r}... is longer than the 255 bytes that a short string holds")
    out.append(u8(len(raw)))
    out.write(raw)


def encode_long_string(raw: bytes) -> bytes:
    out = BytesWriter()
    write_long_string(out, raw)
    return out.getvalue()


def write_long_string(out: BytesWriter, raw: bytes) -> None:
    write_u32_be(out, len(raw))
    out.write(raw)


def fill_size(out: BytesWriter, position: i64) -> None:
    """Set the 32 bits at `position` to the size of what follows them."""
    size = len(out) - position - 4
    for index in range(i64(4)):
        out[position + index] = u8((size >> (24 - 8 * index)) & 0xFF)


def raw_text(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-8", "surrogateescape")


def _write_value(out: BytesWriter, value: Any, depth: int) -> None:
    """Subclasses come before their bases: compiled, a value known as an `int` or a `float` has lost its class."""
    if isinstance(value, str):
        out.append(ord("S"))
        write_long_string(out, raw_text(value))
    elif isinstance(value, bool):
        out.write(b"t\x01" if value else b"t\x00")
    elif isinstance(value, TaggedInt):
        out.write(value.tag + value.layout.pack(value))
    elif isinstance(value, int):
        out.write(b"l" + _I64.pack(value))
    elif isinstance(value, Float32):
        out.write(b"f" + _F32.pack(value))
    elif isinstance(value, float):
        out.write(b"d" + _F64.pack(value))
    elif isinstance(value, bytes):
        out.append(ord("S") if isinstance(value, LongString) else ord("x"))
        write_long_string(out, value)
    elif isinstance(value, Decimal):
        out.write(b"D" + _DECIMAL.pack(*value))
    elif value is None:
        out.append(ord("V"))
    else:
        _write_container(out, value, depth + 1)


def _write_container(out: BytesWriter, items: Any, depth: int) -> None:
    if depth > NESTING_DEPTH_MAX:
        raise PeerError(f"a field table is nested more than {NESTING_DEPTH_MAX} levels deep")
    out.append(ord("F") if isinstance(items, dict) else ord("A"))
    size_at = len(out)
    write_u32_be(out, 0)
    if isinstance(items, dict):
        for key, item in items.items():
            write_short_string(out, key)
            _write_value(out, item, depth)
    else:
        for item in items:
            _write_value(out, item, depth)
    fill_size(out, size_at)

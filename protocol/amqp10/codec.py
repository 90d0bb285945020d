"""The AMQP 1.0 type codec (part 1 of the specification). Values keep their types; widths are chosen afresh.

A value is a format code and a payload. The code's high four bits give the payload's size:

    4: none    5: 1    6: 2    7: 4    8: 8    9: 16    a, c, e: a u8 size    b, d, f: a u32 size

Code 0 is followed by two values: a descriptor, and the value that it describes.
"""

# Compiled with mypyc.

from struct import Struct
from struct import error as struct_error
from types import NoneType
from typing import Any, Final
from uuid import UUID

from librt.strings import BytesWriter, read_u32_be, write_u32_be
from mypy_extensions import i64, u8, u32

from ..errors import PeerError
from ..limits import DECODED_VALUES_MAX, NESTING_DEPTH_MAX
from .types import (
    Array,
    Byte,
    Char,
    Decimal32,
    Decimal64,
    Decimal128,
    Described,
    Float,
    Int,
    Short,
    Symbol,
    Timestamp,
    Ubyte,
    Uint,
    Ulong,
    Ushort,
    Value,
)

DESCRIBED: Final = 0x00
NULL: Final = 0x40
TRUE: Final = 0x41
FALSE: Final = 0x42
LIST0: Final = 0x45
BINARY8: Final = 0xA0
STRING8: Final = 0xA1
SYMBOL8: Final = 0xA3
LIST8: Final = 0xC0
MAP8: Final = 0xC1
ARRAY8: Final = 0xE0
WIDE: Final = 0x10  # Added to a code with a u8 size, gives its form with a u32 size.

# Array items can take no bytes at all, so the input's size alone does not bound what it decodes to.
_EMPTY_ITEMS_MAX: Final = 4096

# In these three tables a class's last code is the one that holds all its values.
_CONSTANTS: Final[dict[int, Value]] = {NULL: None, TRUE: True, FALSE: False, 0x43: Uint(0), 0x44: Ulong(0)}
_FIXED: Final[dict[int, tuple[Any, Struct]]] = {
    code: (kind, Struct(">" + layout))
    for code, kind, layout in [
        (0x50, Ubyte, "B"),
        (0x51, Byte, "b"),
        (0x52, Uint, "B"),
        (0x53, Ulong, "B"),
        (0x54, Int, "b"),
        (0x55, int, "b"),
        (0x56, bool, "?"),
        (0x60, Ushort, "H"),
        (0x61, Short, "h"),
        (0x70, Uint, "I"),
        (0x71, Int, "i"),
        (0x72, Float, "f"),
        (0x73, Char, "I"),
        (0x74, Decimal32, "4s"),
        (0x80, Ulong, "Q"),
        (0x81, int, "q"),
        (0x82, float, "d"),
        (0x83, Timestamp, "q"),
        (0x84, Decimal64, "8s"),
        (0x94, Decimal128, "16s"),
        (0x98, UUID, "16s"),
    ]
}
_SIZED: Final[dict[int, Any]] = {
    code + width: kind
    for code, kind in [
        (BINARY8, bytes),
        (STRING8, str),
        (SYMBOL8, Symbol),
        (LIST8, list),
        (MAP8, dict),
        (ARRAY8, Array),
    ]
    for width in (0, WIDE)
}
_KINDS: Final[dict[int, Any]] = {
    LIST0: list,
    **{code: type(value) for code, value in _CONSTANTS.items()},
    **{code: row[0] for code, row in _FIXED.items()},
    **_SIZED,
}
_CODES: Final[dict[Any, int]] = {kind: code for code, kind in _KINDS.items()}


def payload_end(data: bytes, code: i64, position: i64, end: i64) -> i64:
    """Return where the payload at `position` of a value with format `code` ends, or -1 if not by `end`."""
    category = code >> 4
    if category < 4:
        return -1
    if category == 4:
        return position
    if category < 10:
        position += i64(1) << (category - 5)
    elif category & 1:
        if position + 4 > end:
            return -1
        position += 4 + i64(read_u32_be(data, position))
    elif position < end:
        position += 1 + data[position]
    else:
        return -1
    if position > end:
        return -1
    return position


def value_end(data: bytes, position: i64, end: i64) -> i64:
    """Return where the value at `position` ends, or -1 if not by `end`. Its content is not checked."""
    pending: i64 = 1
    while 0 <= position < end:
        code: i64 = data[position]
        if code == DESCRIBED:
            position += 1
            pending += 1
            continue
        position = payload_end(data, code, position + 1, end)
        pending -= 1
        if pending == 0:
            return position
    return -1


def content_start(data: bytes, position: i64) -> i64:
    """Return where the bytes of the binary, string or symbol at `position` start."""
    return position + (5 if data[position] & WIDE else 2)


def items_start(data: bytes, position: i64) -> i64:
    """Return where the first item of the list or map at `position` starts. A null counts as empty."""
    code: i64 = data[position]
    if code < LIST8:
        return position + 1
    return position + (9 if code & WIDE else 3)


class _Decoder:
    def __init__(self, data: bytes, position: i64, end: i64) -> None:
        self.data = data
        self.position = position
        self.values_left: i64 = min(DECODED_VALUES_MAX, end - position + _EMPTY_ITEMS_MAX)

    def value(self, end: i64, depth: i64) -> Value:
        code = self._code(end, depth)
        if code == DESCRIBED:
            return Described(self.value(end, depth + 1), self.value(end, depth + 1))
        return self._payload(code, end, depth)

    def _code(self, end: i64, depth: i64) -> i64:
        if depth > NESTING_DEPTH_MAX:
            raise PeerError(f"An AMQP 1.0 value is nested more than {NESTING_DEPTH_MAX} deep.")
        if self.position >= end:
            raise PeerError("An AMQP 1.0 value is cut short.")
        code: i64 = self.data[self.position]
        self.position += 1
        if code != DESCRIBED and code not in _KINDS:
            raise PeerError(f"{hex(code)} is not an AMQP 1.0 format code.")
        return code

    def _payload(self, code: i64, end: i64, depth: i64) -> Value:
        self.values_left -= 1
        if self.values_left < 0:
            raise PeerError("An AMQP 1.0 value holds too many items.")
        start = self.position
        end = payload_end(self.data, code, start, end)
        if end < 0:
            raise PeerError("An AMQP 1.0 value is cut short.")
        if code >= LIST8:
            return self._compound(code, end, depth + 1)
        self.position = end
        if code >= BINARY8:
            content = self.data[start + (4 if code & WIDE else 1) : end]
            if code & ~WIDE == BINARY8:
                return content
            try:
                return _SIZED[code](content.decode())
            except UnicodeDecodeError:
                raise PeerError("An AMQP 1.0 string is not UTF-8.") from None
        if start == end:
            return [] if code == LIST0 else _CONSTANTS[code]
        kind, layout = _FIXED[code]
        unpacked = layout.unpack_from(self.data, start)[0]
        return UUID(bytes=unpacked) if kind is UUID else kind(unpacked)

    def _compound(self, code: i64, end: i64, depth: i64) -> Value:
        self.position += 8 if code & WIDE else 2
        if self.position > end:
            raise PeerError("An AMQP 1.0 list, map or array has no count.")
        count = i64(read_u32_be(self.data, self.position - 4)) if code & WIDE else i64(self.data[self.position - 1])
        result: Value
        if code >= ARRAY8:
            result = self._array(count, end, depth)
        else:
            items = [self.value(end, depth) for _ in range(count)]
            result = items if code & ~WIDE == LIST8 else _as_map(items)
        if self.position != end:
            raise PeerError("The size of an AMQP 1.0 list, map or array does not match its count.")
        return result

    def _array(self, count: i64, end: i64, depth: i64) -> Value:
        descriptors: list[Value] = []
        code = self._code(end, depth)
        while code == DESCRIBED:
            descriptors.append(self.value(end, depth + 1))
            code = self._code(end, depth)
        return Array(_KINDS[code], [self._payload(code, end, depth) for _ in range(count)], tuple(descriptors))


def _as_map(items: list[Value]) -> dict[Value, Value]:
    keys = items[::2]
    # The rest are unhashable or, for a uuid, can be chosen so that all their hashes collide.
    if not all(isinstance(key, (str, bytes, int, float, NoneType)) for key in keys):
        raise PeerError("The keys of an AMQP 1.0 map must be text, binary or numbers.")
    result = dict(zip(keys, items[1::2], strict=False))
    if 2 * len(result) != len(items):
        raise PeerError("An AMQP 1.0 map repeats a key or lacks a value.")
    return result


def decode_at(data: bytes, position: i64, end: i64) -> tuple[Value, int]:
    """Return the value at `position` and where it ends. Raises PeerError if it is malformed or runs past `end`."""
    decoder = _Decoder(data, position, end)
    value = decoder.value(end, 0)
    return value, decoder.position


def decode(data: bytes) -> Value:
    """Return the one value that `data` holds, or raise PeerError."""
    value, end = decode_at(data, 0, len(data))
    if end != len(data):
        raise PeerError("Bytes are left over after an AMQP 1.0 value.")
    return value


def write_sized(out: BytesWriter, code: i64, content: bytes) -> None:
    """Write a binary, string or symbol in its shortest form. `code` is the one with a u8 size."""
    size: i64 = len(content)
    if size < 256:
        out.append(u8(code))
        out.append(u8(size))
    else:
        out.append(code + WIDE)
        write_u32_be(out, u32(size))
    out.write(content)


def write_compound(out: BytesWriter, code: i64, count: i64, items: bytes) -> None:
    """Write a list, map or array of `count` encoded items in its shortest form. `code` is the one with a u8 size."""
    size: i64 = len(items)
    if size < 255 and count < 256:
        out.append(u8(code))
        out.append(u8(size + 1))
        out.append(u8(count))
    else:
        out.append(code + WIDE)
        write_u32_be(out, u32(size + 4))
        write_u32_be(out, u32(count))
    out.write(items)


def _code_for(kind: type) -> i64:
    if kind not in _CODES:
        raise ValueError(f"AMQP 1.0 has no type for {kind.__name__}.")
    return _CODES[kind]


def _small_code(code: i64, value: Any) -> i64:
    """Return the shortest code for `value`, whose class has the fixed-width `code`."""
    if code == 0x56:
        return TRUE if value else FALSE
    if code == 0x70 and 0 <= value < 256:
        return 0x52 if value else 0x43
    if code == 0x80 and 0 <= value < 256:
        return 0x53 if value else 0x44
    if code in (0x71, 0x81) and -128 <= value < 128:
        return 0x54 if code == 0x71 else 0x55
    return code


def _fixed_payload(code: i64, value: Any) -> bytes:
    if code < 0x50:
        return b""
    kind, layout = _FIXED[code]
    try:
        packed: bytes = layout.pack(value.bytes if kind is UUID else value)
    except struct_error, OverflowError:
        packed = b""
    if not packed or (isinstance(value, bytes) and packed != value):
        raise ValueError(f"{value!r} does not fit the AMQP 1.0 type {kind.__name__}.")
    return packed


def _content(value: Any) -> bytes:
    return value.encode() if isinstance(value, str) else bytes(value)


def _items(value: Any, depth: i64) -> tuple[i64, bytes]:
    out = BytesWriter()
    if not isinstance(value, Array):
        items = [part for pair in value.items() for part in pair] if isinstance(value, dict) else value
        for item in items:
            write_value(out, item, depth)
        return len(items), out.getvalue()
    _check_depth(depth)
    for descriptor in value.descriptors:
        out.append(DESCRIBED)
        write_value(out, descriptor, depth + 1)
    code = _code_for(value.kind)
    out.append(code)
    for item in value.items:
        if code < BINARY8:
            out.write(_fixed_payload(code, item))
        elif code < LIST8:
            content = _content(item)
            write_u32_be(out, u32(len(content)))
            out.write(content)
        else:
            count, content = _items(item, depth + 1)
            write_u32_be(out, u32(len(content) + 4))
            write_u32_be(out, u32(count))
            out.write(content)
    return len(value.items), out.getvalue()


def _check_depth(depth: i64) -> None:
    if depth > NESTING_DEPTH_MAX:
        raise ValueError(f"A value is nested more than {NESTING_DEPTH_MAX} deep.")


def write_value(out: BytesWriter, value: Value, depth: i64 = 0) -> None:
    """Write `value`. Raises ValueError if it has no AMQP type, does not fit its type or is nested too deep."""
    _check_depth(depth)
    if isinstance(value, Described):
        out.append(DESCRIBED)
        write_value(out, value.descriptor, depth + 1)
        write_value(out, value.value, depth + 1)
        return
    code = _code_for(type(value))
    if code < BINARY8:
        code = _small_code(code, value)
        out.append(code)
        out.write(_fixed_payload(code, value))
    elif code < LIST8:
        write_sized(out, code - WIDE, _content(value))
    elif code == LIST8 + WIDE and not value:
        out.append(LIST0)
    else:
        count, items = _items(value, depth + 1)
        write_compound(out, code - WIDE, count, items)


def encode(value: Value) -> bytes:
    """Return `value` encoded. Raises ValueError as `write_value` does."""
    out = BytesWriter()
    write_value(out, value)
    return out.getvalue()

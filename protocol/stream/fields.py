"""Readers and writers for the Stream protocol's field types, derived from annotations.

str    i16 length, UTF-8        list   i32 count, items
bytes  i32 length, data         dict   i32 count, keys and values in turn
"""

import struct
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Final, NamedTuple, get_args, get_origin, get_type_hints

from ..errors import PeerError
from .commands import OMISSIBLE, Code, OffsetSpec, OffsetType, Status

_I16: Final = struct.Struct(">h")
_I32: Final = struct.Struct(">i")
_OFFSET_VALUES: Final = {
    OffsetType.OFFSET: struct.Struct(">Q"),
    OffsetType.TIMESTAMP: struct.Struct(">q"),
}
_TEXT_BYTES_MAX: Final = 2**15 - 1


def malformed(reason: str) -> PeerError:
    return PeerError(f"malformed frame: {reason}", Code.UNKNOWN_FRAME)


class Source:
    """The unread part of one frame's body."""

    __slots__ = ("data", "position")

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0

    @property
    def left(self) -> int:
        return len(self.data) - self.position

    def take(self, size: int) -> bytes:
        start = self.position
        self.position = start + size
        if size < 0 or self.position > len(self.data):
            raise malformed("a field runs past its end")
        return self.data[start : self.position]

    def number(self, layout: struct.Struct) -> int:
        value: int = layout.unpack(self.take(layout.size))[0]
        return value

    def count(self) -> int:
        count = self.number(_I32)
        if not 0 <= count <= self.left:
            raise malformed("it counts more items than it holds")
        return count


class Field(NamedTuple):
    read: Callable[[Source], Any]
    write: Callable[[Any], bytes]


def _read_text(source: Source) -> str:
    try:
        return source.take(source.number(_I16)).decode()
    except UnicodeDecodeError:
        raise malformed("a string is not UTF-8") from None


def _write_text(text: str) -> bytes:
    data = text.encode()
    if len(data) > _TEXT_BYTES_MAX:
        raise ValueError(f"A string of {len(data)} bytes is over the limit of {_TEXT_BYTES_MAX}.")
    return _I16.pack(len(data)) + data


def _read_bytes(source: Source) -> bytes:
    size = source.number(_I32)
    return b"" if size == -1 else source.take(size)


def _read_offset(source: Source) -> OffsetSpec:
    try:
        kind = OffsetType(source.number(_I16))
    except ValueError:
        raise malformed("unknown offset type") from None
    layout = _OFFSET_VALUES.get(kind)
    return OffsetSpec(kind, source.number(layout) if layout else 0)


def _write_offset(spec: OffsetSpec) -> bytes:
    layout = _OFFSET_VALUES.get(spec.type)
    return _I16.pack(spec.type) + (layout.pack(spec.value) if layout else b"")


def _number(code: str) -> Field:
    layout = struct.Struct(">" + code)
    return Field(lambda source: source.number(layout), layout.pack)


def _list(item: Field) -> Field:
    return Field(
        lambda source: [item.read(source) for _ in range(source.count())],
        lambda items: _I32.pack(len(items)) + b"".join(map(item.write, items)),
    )


def _map(key: Field, value: Field) -> Field:
    return Field(
        lambda source: {key.read(source): value.read(source) for _ in range(source.count())},
        lambda items: _I32.pack(len(items)) + b"".join(key.write(k) + value.write(v) for k, v in items.items()),
    )


def _record(kind: Any) -> Field:
    hints = get_type_hints(kind, include_extras=True)
    names = kind.__struct_fields__[:-1] if kind is Status else kind.__struct_fields__
    writers = [(name, field_for(hints[name]).write) for name in names]
    readers = [(field_for(hints[name]).read, OMISSIBLE in get_args(hints[name])) for name in names]
    return Field(
        lambda source: kind(*[read(source) for read, omissible in readers if not omissible or source.left]),
        lambda record: b"".join([write(getattr(record, name)) for name, write in writers]),
    )


_SIMPLE: Final[dict[object, Field]] = {
    str: Field(_read_text, _write_text),
    bytes: Field(_read_bytes, lambda data: _I32.pack(len(data)) + data),
    bool: _number("?"),
    OffsetSpec: Field(_read_offset, _write_offset),
}


@cache
def field_for(annotation: Any) -> Field:
    """Return the reader and writer of a field type, or of a whole command."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return field_for(arguments[0]) if arguments[1] == OMISSIBLE else _number(arguments[1])
    if origin is list:
        return _list(field_for(arguments[0]))
    if origin is dict:
        return _map(field_for(arguments[0]), field_for(arguments[1]))
    return _SIMPLE.get(annotation) or _record(annotation)

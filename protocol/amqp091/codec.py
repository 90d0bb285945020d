"""Turns the classes in `methods` into frames and back."""

import functools
import inspect
import struct
from typing import Any, Final, get_args

import msgspec

from ..errors import PeerError
from .frames import METHOD, encode_frame
from .methods import Method
from .replies import Reply
from .tables import (
    Table,
    encode_long_string,
    encode_short_string,
    encode_table,
    read_long_string,
    read_short_string,
    read_table,
)

_IDS: Final = struct.Struct(">HH")
_METHODS: Final = {_IDS.pack(*kind.ids): kind for kind in Method.__subclasses__()}
_READERS: Final[dict[object, Any]] = {str: read_short_string, bytes: read_long_string, Table: read_table}
_WRITERS: Final[dict[object, Any]] = {str: encode_short_string, bytes: encode_long_string, Table: encode_table}


@functools.cache
def _layout(kind: type[Method]) -> tuple[object, ...]:
    """Each field's type, or for a number its size in bytes."""
    fields = inspect.get_annotations(kind).values()
    return tuple(field if field is bool or field in _READERS else get_args(field)[1] for field in fields)


def decode_method(payload: bytes) -> Method:
    """Read the payload of a method frame. Raises `PeerError` with the reply code to close with."""
    kind = _METHODS.get(payload[:4])
    if kind is None:
        raise PeerError(f"unknown method {payload[:4].hex(' ', 2)}", Reply.COMMAND_INVALID)
    values: list[object] = []
    position = 4
    bit = 0
    try:
        for field in _layout(kind):
            if field is bool:
                position += bit == 0
                values.append(bool(int.from_bytes(payload[position - 1 : position]) >> bit & 1))
                bit += 1
                continue
            bit = 0
            if isinstance(field, int):
                values.append(int.from_bytes(payload[position : position + field]))
                position += field
            else:
                value, position = _READERS[field](payload, position)
                values.append(value)
    except PeerError as error:
        raise PeerError(f"cannot decode {method_name(kind)}: {error}", Reply.SYNTAX_ERROR) from None
    if position != len(payload):
        raise PeerError(f"cannot decode {method_name(kind)}: the frame has the wrong size", Reply.FRAME_ERROR)
    return kind(*values)


def encode_method(channel: int, method: Method) -> bytes:
    """Return the whole frame."""
    payload = bytearray(_IDS.pack(*method.ids))
    bit = 0
    for field, value in zip(_layout(type(method)), msgspec.structs.astuple(method), strict=True):
        if field is bool:
            if bit == 0:
                payload.append(0)
            payload[-1] |= value << bit
            bit += 1
            continue
        bit = 0
        payload += value.to_bytes(field) if isinstance(field, int) else _WRITERS[field](value)
    return encode_frame(METHOD, channel, bytes(payload))


def method_name(kind: type[Method]) -> str:
    """The specification's spelling, such as `queue.declare-ok`."""
    words = "".join(f"-{letter.lower()}" if letter.isupper() else letter for letter in kind.__name__)
    return words[1:].replace("-", ".", 1)

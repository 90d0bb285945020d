"""A message's properties: 16 bits of flags, then each property that is present, in the order of the flags."""

# Compiled with mypyc.

import struct
from typing import Any, Final

from ..errors import PeerError
from .tables import encode_short_string, encode_table, read_short_string, read_table
from .values import Properties

__all__ = ["Properties"]

NO_PROPERTIES: Final = b"\x00\x00"

_NAMES: Final = list(Properties.__struct_fields__)
_NUMBER_BYTES: Final = {"delivery_mode": 1, "priority": 1, "timestamp": 8}


def decode_properties(data: bytes) -> Properties:
    """Raises `PeerError` unless `data` is exactly one well-formed property list."""
    flags = int.from_bytes(data[:2])
    position = 2
    found = Properties()
    flag = 0x10000
    for name in _NAMES:
        flag >>= 1
        if not flags & flag:
            continue
        value: Any
        if name == "headers":
            value, position = read_table(data, position)
        elif size := _NUMBER_BYTES.get(name):
            value = int.from_bytes(data[position : position + size])
            position += size
        else:
            value, position = read_short_string(data, position)
        setattr(found, name, value)
    if position != len(data):
        raise PeerError("the message properties do not match their flags")
    return found


def encode_properties(properties: Properties) -> bytes:
    """Raises `PeerError` if a value does not fit its wire type."""
    flags = 0
    parts = []
    for index, name in enumerate(_NAMES):
        value = getattr(properties, name)
        if value is None:
            continue
        flags |= 0x8000 >> index
        if name == "headers":
            parts.append(encode_table(value))
        elif size := _NUMBER_BYTES.get(name):
            if not 0 <= value < 256**size:
                raise PeerError(f"the property {name} cannot be {value}")
            parts.append(value.to_bytes(size))
        else:
            parts.append(encode_short_string(value))
    return struct.pack(">H", flags) + b"".join(parts)

"""A message's properties: 16 bits of flags, then each property that is present, in the order of the flags."""

import struct
from typing import Any, Final

import msgspec

from ..errors import PeerError
from .tables import Table, encode_short_string, encode_table, read_short_string, read_table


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


NO_PROPERTIES: Final = b"\x00\x00"

_FLAGS: Final = {name: 0x8000 >> index for index, name in enumerate(Properties.__struct_fields__)}
_NUMBER_BYTES: Final = {"delivery_mode": 1, "priority": 1, "timestamp": 8}


def decode_properties(data: bytes) -> Properties:
    """Raises `PeerError` unless `data` is exactly one well-formed property list."""
    flags = int.from_bytes(data[:2])
    position = 2
    found: dict[str, Any] = {}
    for name, flag in _FLAGS.items():
        if not flags & flag:
            continue
        if name == "headers":
            found[name], position = read_table(data, position)
        elif size := _NUMBER_BYTES.get(name):
            found[name] = int.from_bytes(data[position : position + size])
            position += size
        else:
            found[name], position = read_short_string(data, position)
    if position != len(data):
        raise PeerError("the message properties do not match their flags")
    return Properties(**found)


def encode_properties(properties: Properties) -> bytes:
    """Raises `PeerError` if a value does not fit its wire type."""
    flags = 0
    parts = []
    for (name, flag), value in zip(_FLAGS.items(), msgspec.structs.astuple(properties), strict=True):
        if value is None:
            continue
        flags |= flag
        if name == "headers":
            parts.append(encode_table(value))
        elif size := _NUMBER_BYTES.get(name):
            if not 0 <= value < 256**size:
                raise PeerError(f"the property {name} cannot be {value}")
            parts.append(value.to_bytes(size))
        else:
            parts.append(encode_short_string(value))
    return struct.pack(">H", flags) + b"".join(parts)

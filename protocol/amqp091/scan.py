"""Checks a message's properties and finds the few that a broker acts on, without building any value."""

# Compiled with mypyc.

from typing import Final

from librt.strings import read_u16_be, read_u32_be

from ..errors import PeerError
from ..limits import HEADERS_BYTES_MAX, NESTING_DEPTH_MAX
from . import basic

_SIZED: Final = 100
_ARRAY: Final = 101
_TABLE: Final = 102
_UNKNOWN: Final = 103
_TAGS: Final = {"V": 0, "tbB": 1, "su": 2, "Iif": 4, "D": 5, "lLTd": 8, "Sx": _SIZED, "A": _ARRAY, "F": _TABLE}


def _value_size(tag: int) -> int:
    for tags, size in _TAGS.items():
        if chr(tag) in tags:
            return size
    return _UNKNOWN


_VALUE_SIZES: Final = bytes([_value_size(tag) for tag in range(256)])


class PropertyScan:
    """What the last call of `scan` found. Properties that pass can be decoded without error."""

    def __init__(self) -> None:
        self.priority = 0
        self.has_copies = False  # There is a CC or BCC header.
        self.reply_to: bytes | None = None
        self.expiration: bytes | None = None
        self.user_id: bytes | None = None

    def scan(self, data: bytes) -> None:
        """Raises `PeerError` if the properties are malformed or past a limit."""
        self.priority = 0
        self.has_copies = False
        self.reply_to = None
        self.expiration = None
        self.user_id = None
        size = len(data)
        if size < 2:
            raise PeerError("the message properties have no flags")
        flags = int(read_u16_be(data, 0)) & -basic.CLUSTER_ID
        position = 2
        flag = basic.CONTENT_TYPE
        while flags and position < size:
            if flags & flag:
                flags ^= flag
                if flag == basic.HEADERS:
                    position = self._skip_container(data, position, size, True, 1)
                elif flag == basic.DELIVERY_MODE:
                    position += 1
                elif flag == basic.PRIORITY:
                    self.priority = data[position]
                    position += 1
                elif flag == basic.TIMESTAMP:
                    position += 8
                else:
                    start = position + 1
                    position = start + data[position]
                    if flag == basic.REPLY_TO:
                        self.reply_to = data[start:position]
                    elif flag == basic.EXPIRATION:
                        self.expiration = data[start:position]
                    elif flag == basic.USER_ID:
                        self.user_id = data[start:position]
            flag >>= 1
        if flags or position != size:
            raise PeerError("the message properties do not match their flags")

    def _skip_container(self, data: bytes, position: int, limit: int, keyed: bool, depth: int) -> int:
        if depth > NESTING_DEPTH_MAX:
            raise PeerError(f"the headers are nested more than {NESTING_DEPTH_MAX} levels deep")
        end = _sized_end(data, position, limit)
        if end - position > HEADERS_BYTES_MAX:
            raise PeerError(f"headers of {end - position} bytes are larger than the limit of {HEADERS_BYTES_MAX}")
        position += 4
        while position < end:
            if keyed:
                length = data[position]
                start = position + 1
                position = start + length
                if position >= end:
                    raise PeerError("a header has no value")
                if length <= 3 and depth == 1 and data[start:position] in (b"CC", b"BCC"):
                    self.has_copies = True
            size = _VALUE_SIZES[data[position]]
            position += 1
            if size < _SIZED:
                position += size
            elif size == _SIZED:
                position = _sized_end(data, position, end)
            elif size == _UNKNOWN:
                raise PeerError(f"a header has the unknown type {chr(data[position - 1])!r}")
            else:
                position = self._skip_container(data, position, end, size == _TABLE, depth + 1)
        if position != end:
            raise PeerError("a header runs past the end of its table")
        return end


def _sized_end(data: bytes, position: int, limit: int) -> int:
    if position + 4 <= limit:
        end = position + 4 + int(read_u32_be(data, position))
        if end <= limit:
            return end
    raise PeerError("a header is longer than the data that holds it")


def value_end(data: bytes, position: int) -> int:
    """Return the position after the header value whose tag is at `position`, in properties that passed a scan."""
    size = _VALUE_SIZES[data[position]]
    return position + 1 + size if size < _SIZED else _sized_end(data, position + 1, len(data))

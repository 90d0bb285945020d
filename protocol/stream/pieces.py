"""Pieces: stored chunks on their way along a link, with their filter values and their place in the source.

piece     u64 first offset | i64 timestamp | u32 messages | u32 size | payload, as in `chunk`
append    u32 size | key of Publish | LINK_VERSION | pieces
delivery  u32 size | key of Deliver | LINK_VERSION | u8 0 | u8 flags | u64 stream's end | u32 size, marks | pieces
"""

# Compiled with mypyc.

import struct
from typing import Final

from librt.strings import read_u16_be
from mypy_extensions import i64, u64
from zlib_ng.zlib_ng import crc32

from ..amqp10.sections import Sections
from ..convert.layout import X_FILTER_VALUE
from ..errors import PeerError
from ..limits import FILTER_VALUE_BYTES_MAX
from .bodies import unpack_or_mark
from .chunk import ENTRIES_AT, ChunkBuilder, entries_crc, entries_end, entry_count, filter_values
from .commands import Key
from .entries import SUB_BATCH, entry_end, entry_messages, select
from .transfer import FRAME_BYTES_AIM, PublishFrames, publish_entries

LINK_VERSION: Final = 0x7000
PAUSED: Final = 1
COMPRESSED: Final = 2
OFFSET_MAX: Final = 2**62
APPEND_OVERHEAD_BYTES: Final = 32

_PIECE: Final = struct.Struct(">QqII")
_APPEND: Final = struct.Struct(">IHH")
_DELIVERY: Final = struct.Struct(">IHHBBQI")
_PUBLISH_KEY: Final = int(Key.PUBLISH)
_DELIVER_KEY: Final = int(Key.DELIVER)
_OBJECT_BYTES: Final = 200


class Piece:
    def __init__(self, first_offset: int, count: int, timestamp: int, payload: bytes) -> None:
        self.first_offset = first_offset
        self.count = count
        self.next_offset = first_offset + count
        self.timestamp = timestamp
        self.payload = payload
        self.size = len(payload) + _OBJECT_BYTES
        """What it counts for in credit and in buffers."""


def pieces_of(builder: ChunkBuilder, first_offset: int, timestamp: int) -> list[Piece]:
    pieces: list[Piece] = []
    for count, parts in builder.take():
        pieces.append(Piece(first_offset, count, timestamp, b"".join(parts)))
        first_offset += count
    return pieces


def from_entries(first_offset: int, timestamp: int, entries: bytes) -> list[Piece]:
    """The pieces of a delivered chunk. It carries no filter values, but a message may name its own."""
    builder = ChunkBuilder()
    sections = Sections() if X_FILTER_VALUE in entries else None
    position: i64 = 0
    end: i64 = len(entries)
    while position < end:
        stop = entry_end(entries, position, end)
        value = b""
        if sections is not None and entries[position] < SUB_BATCH:
            value = _named_value(sections, entries, position + 4, stop)
        if entry_messages(entries, position):
            builder.add_entry(entries, position, stop, value)
        position = stop
    return pieces_of(builder, first_offset, timestamp)


def _named_value(sections: Sections, data: bytes, start: i64, end: i64) -> bytes:
    try:
        value = sections.annotation(X_FILTER_VALUE) if sections.scan(data, start, end) else None
    except PeerError:
        return b""
    return value.encode(errors="replace")[:FILTER_VALUE_BYTES_MAX] if isinstance(value, str) else b""


def run_of(piece: Piece) -> bytes:
    """Its messages as simple entries."""
    data, end = piece.payload, entries_end(piece.payload, 0)
    return unpack_or_mark(data, ENTRIES_AT, end) if data[ENTRIES_AT] >= SUB_BATCH else data[ENTRIES_AT:end]


def cut(piece: Piece, first_offset: int, next_offset: int) -> list[Piece]:
    """The part of a piece that lies in a range of offsets."""
    first: i64 = max(first_offset - piece.first_offset, 0)
    last: i64 = min(next_offset, piece.next_offset) - piece.first_offset
    if first >= last:
        return []
    if last - first == piece.count:
        return [piece]
    data = piece.payload
    position: i64 = ENTRIES_AT
    end = entries_end(data, 0)
    if data[position] >= SUB_BATCH:
        return from_entries(piece.first_offset + first, piece.timestamp, select(run_of(piece), first, last))
    builder = ChunkBuilder()
    values, numbers_at = filter_values(data, 0)
    for number in range(last):
        stop = entry_end(data, position, end)
        if number >= first:
            value = values[i64(read_u16_be(data, numbers_at + 2 * number))] if numbers_at else b""
            builder.add_entry(data, position, stop, value)
        position = stop
    return pieces_of(builder, piece.first_offset + first, piece.timestamp)


def join_pieces(pieces: list[Piece]) -> bytes:
    parts: list[bytes] = []
    for piece in pieces:
        parts.append(_PIECE.pack(piece.first_offset, piece.timestamp, piece.count, len(piece.payload)))
        parts.append(piece.payload)
    return b"".join(parts)


def split_pieces(data: bytes, position: int, end: int) -> list[Piece]:
    """Raises `PeerError` unless the range holds whole pieces. Their payloads are not looked at."""
    pieces: list[Piece] = []
    while position + _PIECE.size <= end:
        first_offset, timestamp, count, size = _PIECE.unpack_from(data, position)
        position += _PIECE.size + size
        if position > end or first_offset >= OFFSET_MAX or size < ENTRIES_AT + 4:
            raise PeerError("a piece has an impossible size or offset")
        pieces.append(Piece(first_offset, count, timestamp, data[position - size : position]))
    if position != end:
        raise PeerError("a piece is cut short")
    return pieces


def check_piece(piece: Piece) -> None:
    """Raise `PeerError` unless the payload is one that a `ChunkBuilder` could have made, since readers trust that."""
    data = piece.payload
    entries, end = entry_count(data, 0), entries_end(data, 0)
    if end > len(data) or crc32(memoryview(data)[ENTRIES_AT:end]) != entries_crc(data, 0):
        raise PeerError(f"the piece at offset {piece.first_offset} fails its checksum")
    position: i64 = ENTRIES_AT
    found: i64 = 0
    messages: i64 = 0
    while position < end:
        stop = entry_end(data, position, end)
        if data[position] >= SUB_BATCH and (entries != 1 or end != len(data)):
            break
        messages += entry_messages(data, position)
        found += 1
        position = stop
    if position != end or found != entries or not 0 < messages == piece.count or not _has_sound_values(data):
        raise PeerError(f"the piece at offset {piece.first_offset} does not hold what it declares")


def _has_sound_values(data: bytes) -> bool:
    if entries_end(data, 0) == len(data):
        return True
    try:
        values, position = filter_values(data, 0)
    except IndexError:
        return False
    size: i64 = len(data)
    distinct: i64 = len(values)
    if position + 2 * entry_count(data, 0) != size:
        return False
    while position < size and i64(read_u16_be(data, position)) < distinct:
        position += 2
    return position == size and max(map(len, values)) <= FILTER_VALUE_BYTES_MAX


def append_frames(pieces: list[Piece]) -> list[bytes]:
    """Small pieces share a frame, and a large one has its own."""
    groups: list[list[Piece]] = []
    size = FRAME_BYTES_AIM
    for piece in pieces:
        size += piece.size
        if size > FRAME_BYTES_AIM:
            groups.append([])
            size = piece.size
        groups[-1].append(piece)
    frames: list[bytes] = []
    for group in groups:
        body = join_pieces(group)
        frames += [_APPEND.pack(4 + len(body), _PUBLISH_KEY, LINK_VERSION), body]
    return frames


def delivery_head(flags: int, end_offset: int, marks: bytes, body_bytes: int) -> bytes:
    size = _DELIVERY.size - 4 + len(marks) + body_bytes
    return _DELIVERY.pack(size, _DELIVER_KEY, LINK_VERSION, 0, flags, end_offset, len(marks)) + marks


def read_delivery_head(frame: bytes) -> tuple[int, int, bytes, int]:
    """The flags, the stream's end, the marks and where the pieces start, of a frame without its size."""
    if len(frame) < _DELIVERY.size - 4:
        raise PeerError("a delivery is cut short")
    flags, end_offset, size = struct.unpack_from(">BQI", frame, 5)
    start = _DELIVERY.size - 4
    return flags, end_offset, frame[start : start + size], start + size


def stock_frames(piece: Piece, frame_bytes_max: int) -> list[bytes]:
    """Ordinary Publish frames for publisher 0. Each entry's id is its last offset plus one."""
    data = piece.payload
    end = entries_end(data, 0)
    values, numbers_at = filter_values(data, 0)
    if not numbers_at:
        return [frame for frame, _ in publish_entries(0, data[ENTRIES_AT:end], piece.first_offset + 1, frame_bytes_max)]
    frames = PublishFrames(2, 0, frame_bytes_max)
    position: i64 = ENTRIES_AT
    for number in range(entry_count(data, 0)):
        stop = entry_end(data, position, end)
        value = values[i64(read_u16_be(data, numbers_at + 2 * number))]
        frames.begin_filtered(u64(piece.first_offset + number + 1), stop - position, value).write(data[position:stop])
        position = stop
    return [frame for frame, _ in frames.seal()]

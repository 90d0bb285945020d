"""The frames that a server sends for every batch of messages: PublishConfirm and Deliver."""

# Compiled with mypyc.

import struct
from typing import Final

from zlib_ng.zlib_ng import crc32

from .commands import Key

# Magic, chunk type, entries, messages, timestamp, epoch, first offset, CRC, data size, then two unused fields.
CHUNK_HEADER: Final = struct.Struct(">BBHIqQQII8x")
CHUNK_MAGIC: Final = 0x50

_CONFIRM: Final = struct.Struct(">IHHBI")
_DELIVER_1: Final = struct.Struct(">IHHB")
_DELIVER_2: Final = struct.Struct(">IHHBQ")
_IDS_PER_CONFIRM_MAX: Final = 8000
_CONFIRM_KEY: Final = int(Key.PUBLISH_CONFIRM)
_DELIVER_KEY: Final = int(Key.DELIVER)


def confirm_frames(publisher_id: int, ids: bytes) -> list[bytes]:
    """`ids` is a run of big-endian u64."""
    frames: list[bytes] = []
    for start in range(0, len(ids), 8 * _IDS_PER_CONFIRM_MAX):
        some = ids[start : start + 8 * _IDS_PER_CONFIRM_MAX]
        frames += [_CONFIRM.pack(9 + len(some), _CONFIRM_KEY, 1, publisher_id, len(some) // 8), some]
    return frames


def chunk_header(
    first_offset: int, messages: int, timestamp: int, epoch: int, entries: int, crc: int, size: int
) -> bytes:
    return CHUNK_HEADER.pack(CHUNK_MAGIC, 0, entries, messages, timestamp, epoch, first_offset, crc, size)


def chunk_of(first_offset: int, messages: int, timestamp: int, epoch: int, entries: int, data: bytes) -> bytes:
    return chunk_header(first_offset, messages, timestamp, epoch, entries, crc32(data), len(data)) + data


def deliver_prefix(subscription_id: int, chunk_size: int, committed_chunk_id: int) -> bytes:
    """What goes before a chunk. A negative `committed_chunk_id` asks for version 1, which has none."""
    if committed_chunk_id < 0:
        return _DELIVER_1.pack(5 + chunk_size, _DELIVER_KEY, 1, subscription_id)
    return _DELIVER_2.pack(13 + chunk_size, _DELIVER_KEY, 2, subscription_id, committed_chunk_id)

"""Walks the entries of a chunk and unpacks sub-batches.

    simple entry   u32 size (top bit 0) | message
    sub-batch      u8 0x80 + (codec << 4) | u16 messages | u32 unpacked size | u32 size | data

A sub-batch unpacks to a *run*: simple entries and nothing else. Every message takes one offset.
Whatever is malformed raises `PeerError`.
"""

# Compiled with mypyc.

from collections.abc import Iterator
from typing import Final

from librt.strings import BytesWriter, read_u16_be, read_u32_be, write_u32_be
from mypy_extensions import i64, u32

from ..errors import PeerError
from ..limits import UNPACKED_BYTES_MAX

SUB_BATCH: Final = 0x80
_SUB_BATCH_HEADER_BYTES: Final = 11
_CODECS: Final = ("none", "gzip", "snappy", "lz4", "zstd")


def entry_end(data: bytes, position: i64, end: i64) -> i64:
    """Return the position after the entry at `position`, which must not pass `end`."""
    stop: i64 = end + 1
    if position + 4 <= end and data[position] < SUB_BATCH:
        stop = position + 4 + i64(read_u32_be(data, position))
    elif position + _SUB_BATCH_HEADER_BYTES <= end:
        stop = position + _SUB_BATCH_HEADER_BYTES + i64(read_u32_be(data, position + 7))
    if stop > end:
        raise PeerError("an entry runs past the end of its chunk")
    return stop


def entry_messages(data: bytes, position: i64) -> i64:
    """Return how many messages the entry at `position` holds. Call `entry_end` first."""
    return 1 if data[position] < SUB_BATCH else i64(read_u16_be(data, position + 1))


def _simple_entries(data: bytes, position: i64, end: i64) -> tuple[i64, i64]:
    """Return where the simple entries from `position` on stop, and how many there are."""
    count: i64 = 0
    while position < end and data[position] < SUB_BATCH:
        position = entry_end(data, position, end)
        count += 1
    return position, count


def unpack(data: bytes, position: i64, end: i64) -> bytes:
    """Return the run inside the sub-batch at `position`, checked against what it declares."""
    run = data[position + _SUB_BATCH_HEADER_BYTES : entry_end(data, position, end)]
    codec = (data[position] >> 4) & 7
    if codec:
        run = _decompress(codec, run, int(read_u32_be(data, position + 3)))
    stop, count = _simple_entries(run, 0, len(run))
    if stop != len(run) or count != entry_messages(data, position):
        raise PeerError("a sub-batch does not hold the messages that it declares")
    return run


def _decompress(codec: int, packed: bytes, size: int) -> bytes:
    if codec >= len(_CODECS):
        raise PeerError(f"a sub-batch uses the unknown codec {codec}")
    if size > UNPACKED_BYTES_MAX:
        raise PeerError(f"a sub-batch unpacks to {size} bytes, over the limit of {UNPACKED_BYTES_MAX}")
    import cramjam

    # A buffer of fixed size stops data that unpacks to more than it declares.
    buffer = bytearray(size)
    try:
        filled = getattr(cramjam, _CODECS[codec]).decompress_into(packed, buffer)
    except cramjam.DecompressionError as error:
        raise PeerError(f"a {_CODECS[codec]} sub-batch cannot be unpacked ({error})") from None
    return bytes(memoryview(buffer)[:filled])


def runs(data: bytes, position: int, end: int) -> Iterator[tuple[bytes, int]]:
    """Yield the entries in a range as runs, each with its number of messages.

    Sub-batches are unpacked one at a time, so memory stays bounded however many there are.
    """
    while position < end:
        stop, count = _simple_entries(data, position, end)
        if count:
            yield data[position:stop], count
            position = stop
        else:
            yield unpack(data, position, end), entry_messages(data, position)
            position = entry_end(data, position, end)


def split(run: bytes) -> list[bytes]:
    """Return the messages of a run."""
    messages: list[bytes] = []
    position: i64 = 0
    end: i64 = len(run)
    while position < end:
        stop = entry_end(run, position, end)
        messages.append(run[position + 4 : stop])
        position = stop
    return messages


def join(messages: list[bytes]) -> bytes:
    """Return the run that holds `messages`."""
    writer = BytesWriter()
    for message in messages:
        write_u32_be(writer, u32(len(message)))
        writer.write(message)
    return writer.getvalue()


def select(data: bytes, first: i64, last: i64) -> bytes:
    """Return the entries for messages number `first` up to but not including `last`.

    A sub-batch stays packed unless a boundary falls inside it.
    """
    writer = BytesWriter()
    position: i64 = 0
    number: i64 = 0
    end: i64 = len(data)
    while position < end and number < last:
        stop = entry_end(data, position, end)
        following = number + entry_messages(data, position)
        if number >= first and following <= last:
            writer.write(data[position:stop])
        elif following > first:
            writer.write(select(unpack(data, position, end), first - number, last - number))
        position, number = stop, following
    return writer.getvalue()

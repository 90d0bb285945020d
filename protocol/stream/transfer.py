"""A client's side of the frames that carry messages: Publish, PublishConfirm, Deliver and Credit."""

# Compiled with mypyc.

from struct import Struct
from typing import Final

from librt.strings import BytesWriter, read_u32_be, read_u64_be, write_u16_be, write_u32_be, write_u64_be
from mypy_extensions import i64, u16, u32, u64
from zlib_ng.zlib_ng import crc32

from ..errors import PeerError
from .commands import Key
from .entries import entry_end, entry_messages
from .outgoing import CHUNK_HEADER, CHUNK_MAGIC

# Frame size, key, version, publisher id, number of entries.
_PUBLISH: Final = Struct(">IHHBI")
_CREDIT: Final = Struct(">IHHBH")
_PUBLISH_KEY: Final = int(Key.PUBLISH)
_CREDIT_KEY: Final = int(Key.CREDIT)

_CHUNK_START: Final = 5
_ENTRIES_START: Final = 53

# Frames are cut at about this size, so that the broker works on one while the next travels.
FRAME_BYTES_AIM: Final = 2**17

# What a Publish frame of one message adds to the message and its filter value.
PUBLISH_OVERHEAD_BYTES: Final = 27


class PublishFrames:
    """Collects Publish frames, each with its number of messages."""

    def __init__(self, version: int, publisher: int, frame_bytes_max: int) -> None:
        self.version = version
        self.publisher = publisher
        self.room: i64 = min(frame_bytes_max, FRAME_BYTES_AIM) - PUBLISH_OVERHEAD_BYTES
        self.done: list[tuple[bytes, int]] = []
        self.out = BytesWriter()
        self.entries: i64 = 0
        self.messages: i64 = 0

    def begin_entry(self, publishing_id: u64, size: i64, messages: i64) -> BytesWriter:
        if len(self.out) + size > self.room:
            self.seal()
        self.entries += 1
        self.messages += messages
        write_u64_be(self.out, publishing_id)
        return self.out

    def begin_filtered(self, publishing_id: u64, size: i64, value: bytes) -> BytesWriter:
        """For version 2. An empty filter value is none."""
        out = self.begin_entry(publishing_id, size + len(value), 1)
        write_u16_be(out, u16(len(value) or 0xFFFF))
        out.write(value)
        return out

    def seal(self) -> list[tuple[bytes, int]]:
        if self.entries:
            header = _PUBLISH.pack(len(self.out) + 9, _PUBLISH_KEY, self.version, self.publisher, self.entries)
            self.done.append((header + self.out.getvalue(), self.messages))
            self.out.truncate(0)
            self.entries = self.messages = 0
        return self.done


def publish_messages(
    publisher: int, messages: list[bytes], ids: list[int], filter_values: list[bytes] | None, frame_bytes_max: int
) -> list[tuple[bytes, int]]:
    """Return Publish frames, each with its number of messages."""
    frames = PublishFrames(1 if filter_values is None else 2, publisher, frame_bytes_max)
    for index in range(len(messages)):
        message = messages[index]
        if filter_values is None:
            out = frames.begin_entry(u64(ids[index]), len(message), 1)
        else:
            out = frames.begin_filtered(u64(ids[index]), len(message), filter_values[index])
        write_u32_be(out, u32(len(message)))
        out.write(message)
    return frames.seal()


def publish_entries(publisher: int, entries: bytes, first_id: int, frame_bytes_max: int) -> list[tuple[bytes, int]]:
    """As `publish_messages`, for a chunk's entries. Ids count messages, and an entry takes that of its last."""
    frames = PublishFrames(1, publisher, frame_bytes_max)
    position: i64 = 0
    end: i64 = len(entries)
    next_id = first_id
    while position < end:
        stop = entry_end(entries, position, end)
        messages = entry_messages(entries, position)
        if messages:
            next_id += int(messages)
            frames.begin_entry(u64(next_id - 1), stop - position, messages).write(entries[position:stop])
        position = stop
    return frames.seal()


def highest_confirmed(frame: bytes) -> int:
    """Return the highest publishing id in a PublishConfirm frame (given without its size), or -1."""
    if len(frame) < 9 or len(frame) != 9 + 8 * int(read_u32_be(frame, 5)):
        raise PeerError("a PublishConfirm frame has the wrong size")
    highest: u64 = 0
    position: i64 = 9
    while position < len(frame):
        found = read_u64_be(frame, position)
        if found > highest:
            highest = found
        position += 8
    return int(highest) if position > 9 else -1


def credit_frame(subscription: int, chunks: int) -> bytes:
    return _CREDIT.pack(7, _CREDIT_KEY, 1, subscription, chunks)


def read_delivery(frame: bytes) -> tuple[int, int, int, bytes]:
    """Return the first offset, number of messages, timestamp and entries of a Deliver v1 frame (without its size).

    Raises:
        PeerError: The chunk is malformed or fails its checksum.
    """
    if len(frame) < _ENTRIES_START:
        raise PeerError("a chunk is cut short")
    magic, kind, _, count, timestamp, _, first, crc, size = CHUNK_HEADER.unpack_from(frame, _CHUNK_START)
    entries = frame[_ENTRIES_START:]
    if magic != CHUNK_MAGIC or kind != 0 or size != len(entries):
        raise PeerError(f"the chunk at offset {first} has a malformed header")
    if crc32(entries) != crc:
        raise PeerError(f"the chunk with offsets {first} to {first + count - 1} fails its checksum")
    return first, count, timestamp, entries


def end_of_run(data: bytes, start: i64) -> int:
    """Where the frames end that follow the one at `start` with the same key, version and publisher or subscription.

    The first nine bytes of that frame must be there. The last frame of the run may go on past the data.
    """
    size: i64 = len(data)
    kind, number = read_u32_be(data, start + 4), data[start + 8]
    at = start + 4 + i64(read_u32_be(data, start))
    while at + 9 <= size and read_u32_be(data, at + 4) == kind and data[at + 8] == number:
        length = i64(read_u32_be(data, at))
        if length < 5:
            break
        at += 4 + length
    return at

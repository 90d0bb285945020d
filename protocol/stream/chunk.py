"""A stream's messages as stored: the payload of one record.

    u16 entries | u32 CRC-32 | u32 size | entries, `size` bytes, exactly as they are delivered | filter values

    filter values, left out if no entry has one:
    u16 distinct values | (u16 size, value) for each | u16 for each entry: the number of its value, or 0 for none

Integers are big-endian. The CRC is the one that Stream clients check. Offset and time are in the record's envelope.
A sub-batch is always alone in its chunk, because the JavaScript client reads nothing after one.
"""

# Compiled with mypyc.

import struct
from typing import Final

from librt.strings import BytesWriter, read_u16_be, read_u32_be, read_u64_be, write_u16_be, write_u32_be, write_u64_be
from mypy_extensions import i64, u16, u32, u64
from zlib_ng.zlib_ng import crc32

from ..errors import PeerError
from ..limits import FILTER_VALUE_BYTES_MAX
from .commands import Code
from .entries import SUB_BATCH, entry_end, entry_messages

CHUNK_KIND: Final = 1
"""The record kind of such a payload."""
ENTRIES_AT: Final = 10
CHUNK_BYTES: Final = 256 * 1024
"""A chunk is closed once it has this much. Credit counts chunks, so small ones make replay slow."""
ENTRIES_MAX: Final = 0xFFFF

_HEAD: Final = struct.Struct(">HII")
_NULL: Final = 0xFFFF


class Sequence:
    """The highest publishing id stored under one name. An id of 0 is not the same as none."""

    def __init__(self, last: int | None) -> None:
        self.is_set = last is not None
        self.last: u64 = u64(last or 0)


class ChunkBuilder:
    """Gathers entries for one stream into chunks."""

    def __init__(self) -> None:
        self._chunks: list[tuple[int, list[bytes]]] = []
        self._entries = BytesWriter()
        self._count: i64 = 0
        self._values: dict[bytes, int] = {}
        self._value_bytes: i64 = 0
        self._value_numbers = BytesWriter()

    def add_message(self, message: bytes, filter_value: bytes) -> None:
        write_u32_be(self._entries, u32(len(message)))
        self._entries.write(message)
        self._added(filter_value)

    def add_entry(self, data: bytes, start: i64, end: i64, filter_value: bytes) -> None:
        """Add a whole entry, simple or sub-batch, whose bounds have been checked."""
        if data[start] < SUB_BATCH:
            self._entries.write(data[start:end])
            self._added(filter_value)
        else:
            self._close()
            self._chunks.append((entry_messages(data, start), _payload(1, data[start:end])))

    def add_published(
        self, data: bytes, position: i64, end: i64, has_values: bool, sequence: Sequence | None, ids: BytesWriter
    ) -> None:
        """Add the items of a Publish frame that passed `check_publish`, less those that `sequence` has seen.

        All their ids go to `ids`, as a confirm lists them.
        """
        value = b""
        while position < end:
            publishing_id = read_u64_be(data, position)
            write_u64_be(ids, publishing_id)
            position += 8
            if has_values:
                start = _after_value(data, position)
                value = data[position + 2 : start]
                position = start
            stop = entry_end(data, position, end)
            if sequence is None:
                self.add_entry(data, position, stop, value)
            elif not sequence.is_set or publishing_id > sequence.last:
                sequence.is_set = True
                sequence.last = publishing_id
                self.add_entry(data, position, stop, value)
            position = stop

    def take(self) -> list[tuple[int, list[bytes]]]:
        """The chunks gathered so far, each as its number of messages and its payload."""
        self._close()
        chunks, self._chunks = self._chunks, []
        return chunks

    def _added(self, value: bytes) -> None:
        if len(value):  # Compiled, this is far cheaper than its truth.
            if not self._values:
                self._value_numbers.write(bytes(2 * self._count))
            number = self._values.get(value)
            if number is None:
                number = self._values[value] = len(self._values) + 1
                self._value_bytes += len(value)
            write_u16_be(self._value_numbers, u16(number))
        elif self._value_bytes:
            write_u16_be(self._value_numbers, 0)
        self._count += 1
        if self._count == ENTRIES_MAX or len(self._entries) + self._value_bytes >= CHUNK_BYTES:
            self._close()

    def _close(self) -> None:
        if not self._count:
            return
        payload = _payload(self._count, self._entries.getvalue())
        if self._values:
            values = BytesWriter()
            write_u16_be(values, u16(len(self._values)))
            for value in self._values:
                write_u16_be(values, u16(len(value)))
                values.write(value)
            payload += [values.getvalue(), self._value_numbers.getvalue()]
            self._values, self._value_bytes, self._value_numbers = {}, 0, BytesWriter()
        self._chunks.append((self._count, payload))
        self._entries.truncate(0)
        self._count = 0


def _payload(count: int, entries: bytes) -> list[bytes]:
    return [_HEAD.pack(count, crc32(entries), len(entries)), entries]


def _after_value(data: bytes, position: i64) -> i64:
    size = i64(read_u16_be(data, position))
    return position + 2 + (0 if size == _NULL else size)


def check_publish(data: bytes, position: i64, end: i64, count: i64, has_values: bool) -> None:
    """Raise `PeerError` unless the range holds exactly `count` items of a Publish frame."""
    smallest: i64 = 14 if has_values else 12
    while count and position + smallest <= end:
        position += 8
        if has_values:
            start = position + 2
            position = _after_value(data, position)
            if position - start > FILTER_VALUE_BYTES_MAX:
                raise PeerError(f"a filter value is longer than {FILTER_VALUE_BYTES_MAX} bytes", Code.UNKNOWN_FRAME)
        stop = entry_end(data, position, end)
        if data[position] >= SUB_BATCH and (has_values or not entry_messages(data, position)):
            break
        position = stop
        count -= 1
    if count or position != end:
        raise PeerError("a Publish frame does not hold the messages that it declares", Code.UNKNOWN_FRAME)


def publishing_ids(data: bytes, position: i64, end: i64, has_values: bool) -> list[int]:
    """Of a Publish frame that passed `check_publish`."""
    ids: list[int] = []
    while position < end:
        ids.append(int(read_u64_be(data, position)))
        position = entry_end(data, _after_value(data, position + 8) if has_values else position + 8, end)
    return ids


def entry_count(data: bytes, start: i64) -> i64:
    """Of the payload at `start`, as are the next three."""
    return i64(read_u16_be(data, start))


def entries_crc(data: bytes, start: i64) -> i64:
    return i64(read_u32_be(data, start + 2))


def entries_end(data: bytes, start: i64) -> i64:
    """The entries lie between `start + ENTRIES_AT` and here."""
    return start + ENTRIES_AT + i64(read_u32_be(data, start + 6))


def filter_values(data: bytes, start: i64) -> tuple[list[bytes], i64]:
    """The distinct values, with b"" for none at number 0, and where the entries' numbers start (0 if not stored)."""
    values = [b""]
    position = entries_end(data, start)
    if position == len(data):
        return values, 0
    count = i64(read_u16_be(data, position))
    position += 2
    for _ in range(count):
        stop = _after_value(data, position)
        values.append(data[position + 2 : stop])
        position = stop
    return values, position


class Stretch:
    """Neighbouring entries of a chunk: `count` of them from number `first`, at bytes `start` to `end`."""

    def __init__(self, first: int, count: int, start: int, end: int) -> None:
        self.first = first
        self.count = count
        self.start = start
        self.end = end


def matching(data: bytes, start: i64, wanted: set[bytes]) -> list[Stretch]:
    """The entries whose filter value is wanted. b"" in `wanted` stands for those that have none."""
    values, numbers_at = filter_values(data, start)
    is_wanted = [value in wanted for value in values]
    count, position, end = entry_count(data, start), start + ENTRIES_AT, entries_end(data, start)
    if not numbers_at or not any(is_wanted):
        return [Stretch(0, count, position, end)] if is_wanted[0] else []
    stretches: list[Stretch] = []
    last: Stretch | None = None
    for number in range(count):
        stop = entry_end(data, position, end)
        if not is_wanted[i64(read_u16_be(data, numbers_at + 2 * number))]:
            last = None
        elif last is None:
            last = Stretch(number, 1, position, stop)
            stretches.append(last)
        else:
            last.count += 1
            last.end = stop
        position = stop
    return stretches

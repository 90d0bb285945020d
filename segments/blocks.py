"""Reading a segment: a block at a time, checked before anything is returned.

The classes here capture what they need from a segment when they are made, so that `read` can run on any thread.
"""

# Compiled with mypyc.

import errno
from collections.abc import Iterator
from compression import zstd
from contextlib import suppress
from typing import Final

from crc32c import crc32c

from .disk import Disk, read_surviving
from .errors import LogDamageError
from .index import MARK_BYTES, last_mark_of, marks_for
from .record import PACKED, PAYLOAD_AT, Record, record_size, split_records
from .segment import Segment

_SCAN_BYTES: Final = 2**20


class Span:
    """A range of a segment's bytes that starts and ends on records, with the offsets that it must hold."""

    def __init__(
        self, segment: Segment, start: int, end: int, first_offset: int, next_offset: int, step_bytes: int = _SCAN_BYTES
    ) -> None:
        self.segment = segment
        self.path = segment.path
        self.start = start
        self.end = end
        self.first_offset = first_offset
        self.next_offset = next_offset
        self._buffered = segment.buffered(start, end)
        self._file_end = end - len(self._buffered)
        self._fetched = b""
        self._step_bytes = step_bytes

    def is_cached(self, disk: Disk) -> bool:
        return self._file_end == self.start or disk.is_cached(self.path, self.start, self._file_end - self.start)

    def fetch(self, disk: Disk) -> None:
        """Do the first part of the next `read`, which waits for the device, now. That read reports any damage."""
        with suppress(LogDamageError):
            end = min(self.start + self._step_bytes, self.end)
            self._fetched = self._bytes(disk, self.start, end, self.first_offset)

    def read(self, disk: Disk) -> tuple[list[Record], LogDamageError | None]:
        """The good records from the start, unpacked, and the damage that stopped them short, if any."""
        records: list[Record] = []
        try:
            for stored in self.stored_records(disk):
                records += unpack(self.segment.log_id, stored)
        except LogDamageError as damage:
            return records, damage
        return records, None

    def stored_records(self, disk: Disk) -> Iterator[list[Record]]:
        """The records as they are stored, some at a time.

        Raises:
            LogDamageError: From the first offset that could not be read to the end of the span.
        """
        position, offset, size = self.start, self.first_offset, self._step_bytes
        while position < self.end:
            data = self._fetched or self._bytes(disk, position, min(position + size, self.end), offset)
            self._fetched = b""
            records = split_records(self.segment.log_id, data)
            if not records:
                claimed = record_size(data, 0) if len(data) >= PAYLOAD_AT else 0
                if size < claimed <= self.end - position and len(data) == size:
                    size = claimed
                    continue
                cut = len(data) < min(size, self.end - position)
                raise self._damage(offset, f"{'is cut short' if cut else 'fails its checksum'} at byte {position}")
            for record in records:
                gap = record.first_offset - offset
                if gap < 0 or (gap and not self.segment.sparse) or record.next_offset > self.next_offset:
                    raise self._damage(self.first_offset, f"has offset {record.first_offset} at byte {position}")
                if position == 0 and record.timestamp != self.segment.first_timestamp and not self.segment.sparse:
                    raise self._damage(self.first_offset, "holds other records than were committed")
                offset = record.next_offset
                position += len(record.data)
            size = self._step_bytes
            yield records

    def _bytes(self, disk: Disk, start: int, end: int, offset: int) -> bytes:
        wanted = min(end, self._file_end) - start
        try:
            data = disk.read(self.path, start, wanted) if wanted > 0 else b""
        except FileNotFoundError:
            raise self._damage(offset, "is missing") from None
        except OSError as error:
            if error.errno != errno.EIO:  # EIO: the device cannot give the bytes back. Anything else may pass.
                raise
            raise self._damage(offset, f"cannot be read at byte {start}") from None
        if end <= self._file_end or len(data) < wanted:
            return data
        return data + self._buffered[max(start - self._file_end, 0) : end - self._file_end]

    def _damage(self, offset: int, cause: str) -> LogDamageError:
        return LogDamageError(self.segment.log_id, self.path, offset, self.next_offset, cause)


def whole_segment(segment: Segment) -> Span:
    return Span(segment, 0, segment.size, segment.first_offset, segment.next_offset)


def block_count(segment: Segment) -> int:
    return segment.index.size // MARK_BYTES + 1


def block_edge(segment: Segment, number: int) -> tuple[int, int]:
    """The offset and position at which a block starts, or the segment ends. The index must be loaded."""
    if number == 0:
        return segment.first_offset, 0
    if number == block_count(segment):
        return segment.next_offset, segment.size
    offset, _, position = segment.index.mark(number - 1)
    return offset, position


def block(segment: Segment, number: int) -> Span:
    first_offset, start = block_edge(segment, number)
    next_offset, end = block_edge(segment, number + 1)
    return Span(segment, start, end, first_offset, next_offset, end - start)


def unpack(log_id: int, stored: list[Record]) -> list[Record]:
    if stored[0].kind != PACKED:
        return stored
    records: list[Record] = []
    for record in stored:
        records += split_records(log_id, zstd.decompress(memoryview(record.data)[PAYLOAD_AT:]))
    return records


class IndexLoad:
    """Fetches a segment's marks from its index file, or from the segment itself if that file is wrong."""

    def __init__(self, segment: Segment) -> None:
        self._segment = segment
        self._saved = segment.index.saved
        self._unsaved = segment.index.unsaved()
        self._crc = segment.index.crc
        self._span = whole_segment(segment)
        self._marks = b""
        self.rebuilt = False

    def read_file(self, disk: Disk) -> bytes | None:
        """The marks, unless the index file is missing or wrong."""
        try:
            marks = read_surviving(disk, self._segment.index_path, 0, self._saved) + self._unsaved
        except FileNotFoundError:
            return None
        return marks if len(marks) == self._saved + len(self._unsaved) and crc32c(marks) == self._crc else None

    def read(self, disk: Disk) -> None:
        if (saved := self.read_file(disk)) is not None:
            self._marks = saved
            return
        marks, position = b"", 0
        for records in self._span.stored_records(disk):
            marks += marks_for(records, position, last_mark_of(marks, 0))
            position += sum([len(record.data) for record in records])
        self._marks = marks
        self.rebuilt = True

    def finish(self, unsaved: dict[Segment, None]) -> None:
        index = self._segment.index
        if len(self._marks) + len(index.held) < index.size:
            return  # It grew and was saved meanwhile: the caller finds it still not loaded, and starts over.
        index.load(self._marks)
        if self.rebuilt and not self._segment.removed:
            index.saved = 0
            unsaved[self._segment] = None

"""A segment's sparse index: a mark at the start of each block but the first.

A mark is three little-endian i64: the first offset, the timestamp and the byte position of a record. A block is the
run of whole records from one mark to the next; it is what gets read, checked and cached at a time.

The index file is the marks and nothing else. Their length and checksum are part of the committed state, so a file
that is missing, old or wrong is noticed, and since marks follow from the records alone it can be rebuilt.
"""

# Compiled with mypyc.

import struct
from typing import Final

from crc32c import crc32c

from .record import PACKED, Record

BLOCK_BYTES: Final = 64 * 1024
MARK: Final = struct.Struct("<qqq")
MARK_BYTES: Final = 24
OFFSET: Final = 0
TIMESTAMP: Final = 1
POSITION: Final = 2


def marks_for(records: list[Record], position: int, last_mark: int) -> bytes:
    """The marks that `records` add to a segment of size `position` whose last block starts at `last_mark`."""
    marks = b""
    for record in records:
        size = len(record.data)
        if position and (position - last_mark >= BLOCK_BYTES or size >= BLOCK_BYTES or record.kind == PACKED):
            marks += MARK.pack(record.first_offset, record.timestamp, position)
            last_mark = position
        position += size
    return marks


def last_mark_of(marks: bytes, otherwise: int) -> int:
    return int(MARK.unpack_from(marks, len(marks) - MARK_BYTES)[POSITION]) if marks else otherwise


class Index:
    """`size` bytes of marks. The first `saved` are in the file, and the last `len(held)` are in memory."""

    def __init__(self, size: int = 0, crc: int = 0, last_mark: int = 0) -> None:
        self.size = size
        self.crc = crc
        self.last_mark = last_mark
        self.saved = size
        self.held = bytearray()
        self.wanted = False
        """A reader is using the marks, so saving them does not drop them from memory."""

    @property
    def is_loaded(self) -> bool:
        return len(self.held) == self.size

    def extend(self, marks: bytes) -> None:
        self.held.extend(marks)
        self.size += len(marks)
        self.crc = crc32c(marks, self.crc)
        self.last_mark = last_mark_of(marks, self.last_mark)

    def unsaved(self) -> bytes:
        return bytes(self.held[len(self.held) - (self.size - self.saved) :])

    def load(self, marks: bytes) -> None:
        """Take the checked `marks` as the start of the index; any added since they were read stay."""
        self.held = bytearray(marks[: self.size - len(self.held)]) + self.held

    def release(self) -> None:
        if not self.wanted:
            self.held = bytearray(self.unsaved())

    def mark(self, number: int) -> tuple[int, int, int]:
        offset, timestamp, position = MARK.unpack_from(self.held, number * MARK_BYTES)
        return offset, timestamp, position

    def marks_up_to(self, field: int, value: int) -> int:
        """How many marks have `field` at or below `value`: the number of the block where `value` falls."""
        low, high = 0, self.size // MARK_BYTES
        while low < high:
            middle = (low + high) >> 1
            if MARK.unpack_from(self.held, middle * MARK_BYTES)[field] <= value:
                low = middle + 1
            else:
                high = middle
        return low

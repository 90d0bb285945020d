"""A record: an envelope around a payload that this package does not look into.

    0      4        8              16          24      28      32        33     34
    | CRC | length | first offset | timestamp | count | epoch | version | kind | payload ...

Integers are little-endian. `length` is the payload's. The CRC-32C covers everything after itself and starts from
the log's id, so a record of another log does not pass. The record holds the `count` offsets from `first offset`.
"""

# Compiled with mypyc.

import struct
from typing import Final

from crc32c import crc32c
from librt.strings import read_i64_le, read_u32_le

FORMAT_VERSION: Final = 1
VERSION_AT: Final = 32
PAYLOAD_AT: Final = 34
PACKED: Final = 0
"""The one kind that belongs to this package: a zstd frame that holds other records. Callers choose the rest."""

_FIELDS: Final = struct.Struct("<IqqIIBB")
_CRC: Final = struct.Struct("<I")


class Record:
    """`data` is the whole record as stored; its payload starts at `PAYLOAD_AT`."""

    def __init__(self, data: bytes, kind: int, first_offset: int, count: int, timestamp: int) -> None:
        self.data = data
        self.kind = kind
        self.first_offset = first_offset
        self.count = count
        self.next_offset = first_offset + count
        self.timestamp = timestamp
        self.memo: object = None
        """A small thing that one reader worked out from the payload, for others who share this record."""

    @property
    def epoch(self) -> int:
        return int(read_u32_le(self.data, 28))


def build_record(
    log_id: int, epoch: int, kind: int, first_offset: int, count: int, timestamp: int, payload: list[bytes]
) -> Record:
    length = 0
    for part in payload:
        length += len(part)
    fields = _FIELDS.pack(length, first_offset, timestamp, count, epoch, FORMAT_VERSION, kind)
    crc = crc32c(fields, log_id & 0xFFFFFFFF, 0)
    for part in payload:
        crc = crc32c(part, crc, 0)
    return Record(b"".join([_CRC.pack(crc), fields, *payload]), kind, first_offset, count, timestamp)


def record_size(data: bytes, position: int) -> int:
    """The size that the envelope at `position` claims, unchecked."""
    return PAYLOAD_AT + int(read_u32_le(data, position + 4))


def claimed_offsets(data: bytes, position: int) -> tuple[int, int]:
    """The first offset and the one after the last that the envelope at `position` claims, unchecked."""
    first_offset = int(read_i64_le(data, position + 8))
    return first_offset, first_offset + int(read_u32_le(data, position + 24))


def split_records(log_id: int, data: bytes) -> list[Record]:
    """The records of `data`, up to the first that is cut short or fails its checksum."""
    records: list[Record] = []
    view = memoryview(data)
    position = 0
    while position + PAYLOAD_AT <= len(data):
        end = position + record_size(data, position)
        if end > len(data) or data[position + VERSION_AT] != FORMAT_VERSION:
            break
        if crc32c(view[position + 4 : end], log_id & 0xFFFFFFFF, 0) != int(read_u32_le(data, position)):
            break
        records.append(
            Record(
                data if end - position == len(data) else data[position:end],
                data[position + 33],
                int(read_i64_le(data, position + 8)),
                int(read_u32_le(data, position + 24)),
                int(read_i64_le(data, position + 16)),
            )
        )
        position = end
    return records


def first_ending_after(records: list[Record], offset: int) -> int:
    """The index of the first record that holds `offset` or a later one; the list's length if there is none."""
    low, high = 0, len(records)
    while low < high:
        middle = (low + high) >> 1
        if records[middle].next_offset <= offset:
            low = middle + 1
        else:
            high = middle
    return low

"""Turns stored records into the chunks that a subscription is sent."""

# Compiled with mypyc.

from typing import Final

from ...protocol.errors import PeerError
from ...protocol.stream.chunk import ENTRIES_AT, ENTRIES_MAX, Stretch, entries_crc, entries_end, entry_count, matching
from ...protocol.stream.entries import SUB_BATCH, select
from ...protocol.stream.outgoing import chunk_header, chunk_of
from ...segments.record import PAYLOAD_AT, Record

_START: Final = PAYLOAD_AT + ENTRIES_AT
_COPY_BYTES_MAX: Final = 4096
_MERGED_BYTES_MAX: Final = 64 * 1024
_STRETCHES_PLAIN_MAX: Final = 64
_GAP_BYTES_MAX: Final = 4096
_GAP_ENTRIES_MAX: Final = 4


class Chunk:
    """On the wire it is `head`, then `rest` if there is any. `rest` is a view, so a large record is never copied."""

    def __init__(self, head: bytes, rest: memoryview | None, messages: int, next_offset: int) -> None:
        self.head = head
        self.rest = rest
        self.size = len(head) + (0 if rest is None else len(rest))
        self.messages = messages
        self.next_offset = next_offset


def next_chunk(records: list[Record], index: int, offset: int) -> Chunk:
    """The chunk that starts at `offset` in `records[index]`, with any small neighbours of the same millisecond.

    Readers that are at the same place share it.
    """
    record = records[index]
    if offset > record.first_offset:
        return _tail(record, offset)
    chunk = record.memo
    if isinstance(chunk, Chunk):
        return chunk
    data = record.data
    end = entries_end(data, PAYLOAD_AT)
    count = _mergeable(records, index)
    if count > 1:
        merged = records[index : index + count]
        messages = merged[-1].next_offset - offset
        entries = b"".join([each.data[_START : entries_end(each.data, PAYLOAD_AT)] for each in merged])
        return _simple(record, offset, messages, entries)
    count, crc = entry_count(data, PAYLOAD_AT), entries_crc(data, PAYLOAD_AT)
    head = chunk_header(offset, record.count, record.timestamp, record.epoch, count, crc, end - _START)
    if end - _START <= _COPY_BYTES_MAX:
        chunk = Chunk(head + data[_START:end], None, record.count, record.next_offset)
    else:
        chunk = Chunk(head, memoryview(data)[_START:end], record.count, record.next_offset)
    record.memo = chunk
    return chunk


def _mergeable(records: list[Record], index: int) -> int:
    """How many records from `index` can travel as one chunk. They must share a timestamp, since a chunk has one."""
    first = records[index]
    size, offset, count = 0, first.first_offset, 0
    while index + count < len(records):
        record = records[index + count]
        size += len(record.data)
        if record.timestamp != first.timestamp or record.first_offset != offset or record.data[_START] >= SUB_BATCH:
            break
        if size > _MERGED_BYTES_MAX or record.next_offset - first.first_offset > ENTRIES_MAX:
            break
        offset = record.next_offset
        count += 1
    return count


def _simple(record: Record, offset: int, messages: int, entries: bytes) -> Chunk:
    head = chunk_of(offset, messages, record.timestamp, record.epoch, messages, entries)
    return Chunk(head, None, messages, offset + messages)


def _tail(record: Record, offset: int) -> Chunk:
    """The record from `offset` on. Clients skip earlier messages only when they asked for an offset themselves."""
    entries = record.data[_START : entries_end(record.data, PAYLOAD_AT)]
    try:
        entries = select(entries, offset - record.first_offset, record.count)
    except PeerError:  # A sub-batch that cannot be unpacked is still the publisher's data, and goes out as it came.
        return next_chunk([record], 0, record.first_offset)
    return _simple(record, offset, record.next_offset - offset, entries)


def filtered_chunks(record: Record, offset: int, wanted: set[bytes], is_exact: bool) -> list[Chunk]:
    """A chunk for each run of wanted messages from `offset` on, since a chunk cannot have holes."""
    stretches = matching(record.data, PAYLOAD_AT, wanted)
    if len(stretches) > _STRETCHES_PLAIN_MAX and not is_exact:
        stretches = _bridged(stretches)
    if len(stretches) == 1 and stretches[0].count == entry_count(record.data, PAYLOAD_AT):
        return [next_chunk([record], 0, offset)]
    chunks: list[Chunk] = []
    for stretch in stretches:
        first = record.first_offset + stretch.first
        skipped = max(0, offset - first)
        if skipped < stretch.count:
            entries = record.data[stretch.start : stretch.end]
            entries = select(entries, skipped, stretch.count) if skipped else entries
            chunks.append(_simple(record, first + skipped, stretch.count - skipped, entries))
    return chunks


def _bridged(stretches: list[Stretch]) -> list[Stretch]:
    """Join runs across short gaps. Clients filter again anyway, and a chunk costs them more than a few messages."""
    joined = [stretches[0]]
    for stretch in stretches[1:]:
        last = joined[-1]
        if stretch.start - last.end <= _GAP_BYTES_MAX and stretch.first - last.first - last.count <= _GAP_ENTRIES_MAX:
            last.count, last.end = stretch.first + stretch.count - last.first, stretch.end
        else:
            joined.append(stretch)
    return joined


def empty_chunk(offset: int, timestamp: int) -> Chunk:
    """Tells a Tailrace client that all before `offset` has been looked at."""
    return Chunk(chunk_of(offset, 0, timestamp, 0, 0, b""), None, 0, offset)


def gap_chunk(offset: int, next_offset: int) -> Chunk:
    """Tells a Tailrace client that a repair gave these offsets up: it counts messages, and has no entries."""
    count = min(next_offset - offset, 2**32 - 1)
    return Chunk(chunk_of(offset, count, 0, 0, 0, b""), None, 0, offset + count)

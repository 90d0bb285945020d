"""Finding every good record in damaged segment files."""

import heapq
from collections.abc import Iterable, Iterator
from typing import Final

from .blocks import unpack
from .disk import Disk, read_surviving
from .record import FORMAT_VERSION, PAYLOAD_AT, VERSION_AT, Record, claimed_offsets, record_size, split_records
from .segment import Segment

Range = tuple[int, int]
"""A first offset, and the one after the last."""

_WINDOW_BYTES: Final = 2**20


class _FileScan:
    """Steps over bad bytes to the next record that passes its checksum and can belong there."""

    def __init__(self, disk: Disk, log_id: int, path: str, size_max: int | None, offsets: Range) -> None:
        self._disk = disk
        self._log_id = log_id
        self._path = path
        try:
            size = disk.size(path)
        except FileNotFoundError:
            size = 0
        self._size_wanted = size if size_max is None else size_max
        self._size = min(size, self._size_wanted)
        self._offset, self._next_offset = offsets
        self.unread: list[Range] = []
        """The offsets that the bad bytes may have held."""

    def __iter__(self) -> Iterator[Record]:
        position, has_skipped = 0, False
        while position < self._size:
            records = self._records_at(position)
            if not records:
                position, has_skipped = self._next_start(position), True
                continue
            if has_skipped:
                self.unread.append((self._offset, records[0].first_offset))
                has_skipped = False
            position += sum(len(record.data) for record in records)
            self._offset = records[-1].next_offset
            yield from unpack(self._log_id, records)
        if has_skipped or position < self._size_wanted:
            self.unread.append((self._offset, self._next_offset))

    def _read(self, position: int, size: int) -> bytes:
        return read_surviving(self._disk, self._path, position, max(0, min(size, self._size - position)))

    def _is_plausible(self, data: bytes, at: int, position: int) -> bool:
        if at + PAYLOAD_AT > len(data):
            return False
        first, end = claimed_offsets(data, at)
        return self._offset <= first < end <= self._next_offset and position + record_size(data, at) <= self._size

    def _records_at(self, position: int, size_min: int = _WINDOW_BYTES) -> list[Record]:
        envelope = self._read(position, PAYLOAD_AT)
        if not self._is_plausible(envelope, 0, position):
            return []
        records, offset = [], self._offset
        for record in split_records(self._log_id, self._read(position, max(record_size(envelope, 0), size_min))):
            if record.first_offset < offset or record.next_offset > self._next_offset:
                break
            records.append(record)
            offset = record.next_offset
        return records

    def _next_start(self, bad: int) -> int:
        # Trusting a sound envelope first keeps the search out of payloads, where a message may imitate a record.
        envelope = self._read(bad, PAYLOAD_AT)
        if self._is_plausible(envelope, 0, bad):
            after, end = bad + record_size(envelope, 0), claimed_offsets(envelope, 0)[1]
            following = self._read(after, PAYLOAD_AT)
            if after == self._size and end == self._next_offset:
                return after
            if self._is_plausible(following, 0, after) and claimed_offsets(following, 0)[0] == end:
                return after
        for start in range(bad + 1, self._size, _WINDOW_BYTES):
            data = self._read(start, _WINDOW_BYTES + PAYLOAD_AT)
            found = data.find(FORMAT_VERSION, VERSION_AT)
            while found >= 0:
                at = found - VERSION_AT
                if self._is_plausible(data, at, start + at) and self._records_at(start + at, 0):
                    return start + at
                found = data.find(FORMAT_VERSION, found + 1)
        return self._size


class Salvage:
    """The good records of a segment, unpacked and in order. Made on the store's thread, and read on any.

    They come from its file and from what the journal holds of it. Where rounds were lost, the committed size and name
    may be out of date: then `next_offset` bounds the offsets, and all `other_paths` are searched too.
    """

    def __init__(
        self, disk: Disk, segment: Segment, next_offset: int | None = None, other_paths: Iterable[str] = ()
    ) -> None:
        self._disk = disk
        self.segment = segment
        self._offsets = (segment.first_offset, segment.next_offset if next_offset is None else next_offset)
        self._files = [(segment.path, segment.flushed if next_offset is None else None)]
        self._files += [(path, None) for path in other_paths]
        self._buffered = segment.unflushed()
        self.found: list[Range] = []
        self.lost: list[Range] = []
        """Both are known once `records` has ended."""

    def records(self) -> Iterator[Record]:
        log_id = self.segment.log_id
        scans = [_FileScan(self._disk, log_id, path, size, self._offsets) for path, size in self._files]
        buffered = (record for part in self._buffered for record in split_records(log_id, part))
        found: list[Range] = []
        for record in heapq.merge(*scans, buffered, key=lambda record: (record.first_offset, -record.count)):
            if not found or record.first_offset > found[-1][1]:
                found.append((record.first_offset, record.next_offset))
            elif record.first_offset == found[-1][1]:
                found[-1] = (found[-1][0], record.next_offset)
            else:
                continue
            yield record
        self.found = found
        # The holes of a sparse segment are no loss, unless they lie where bytes are bad.
        expected = scans[0].unread if self.segment.sparse else [self._offsets]
        self.lost = without(expected, [*found, (self.segment.next_offset, self._offsets[1])])

    def survey(self) -> list[Range]:
        """The offsets that are lost."""
        for _ in self.records():
            pass
        return self.lost


def without(ranges: Iterable[Range], removed: Iterable[Range]) -> list[Range]:
    """The offsets of `ranges` that are not in `removed`, in order and with neighbours joined."""
    edges = [(edge, step, 0) for first, end in ranges if first < end for edge, step in ((first, 1), (end, -1))]
    edges += [(edge, 0, step) for first, end in removed if first < end for edge, step in ((first, 1), (end, -1))]
    left: list[Range] = []
    inside = outside = start = 0
    for edge, step_in, step_out in sorted(edges):
        if inside > 0 and not outside and start < edge:
            left.append((left.pop()[0] if left and left[-1][1] == start else start, edge))
        inside, outside, start = inside + step_in, outside + step_out, edge
    return left

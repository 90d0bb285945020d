"""Writing a sealed segment again under a new name: compressed, or with records left out.

The new file counts only once the `Replace` that comes back is committed. Until then it is an orphan, which recovery
removes. A compressed segment is a segment of `PACKED` records, so it is indexed, checked and read like any other.
"""

from collections.abc import Callable, Iterable, Iterator
from compression import zstd
from functools import partial
from typing import Final

import msgspec

from .blocks import unpack, whole_segment
from .changes import Replace
from .disk import Disk
from .index import marks_for
from .record import PACKED, Record, build_record
from .segment import Segment, log_folder, segment_from

PACK_BYTES: Final = 256 * 1024
_PACK_LEVEL: Final = 6
"""Slower to write than the usual 3, but log lines come out a sixth smaller and are read back a third faster."""
_PACKED_SHARE_MAX: Final = 0.9
_TRIAL_BYTES: Final = 4 * 2**20


def can_rewrite(segment: Segment) -> bool:
    return segment.sealed and segment.flushed == segment.size and not segment.removed


def _runs(records: Iterable[Record]) -> Iterator[list[Record]]:
    run: list[Record] = []
    size = 0
    for record in records:
        run.append(record)
        size += len(record.data)
        if size >= PACK_BYTES:
            yield run
            run, size = [], 0
    if run:
        yield run


class SegmentWriter:
    """Fills a new sealed segment and its index."""

    def __init__(self, disk: Disk, segment: Segment) -> None:
        self._disk = disk
        self.segment = segment
        segment.sealed = True

    def write(self, records: list[Record]) -> None:
        new = self.segment
        if records:
            self._disk.write(new.path, new.size, [record.data for record in records])
            new.index.extend(marks_for(records, new.size, new.index.last_mark))
            new.size += sum(len(record.data) for record in records)

    def write_all(self, records: Iterable[Record]) -> None:
        """Write them, and take the segment's end and times from them."""
        new = self.segment
        for run in _runs(records):
            new.first_timestamp = new.first_timestamp if new.size else run[0].timestamp
            new.next_offset, new.last_timestamp = run[-1].next_offset, run[-1].timestamp
            self.write(run)

    def finish(self) -> Segment:
        """Sync the segment, and return it as it will be once committed."""
        new = self.segment
        if new.index.size:
            self._disk.write(new.index_path, 0, [new.index.unsaved()])
        self._disk.sync(new.path)
        self._disk.sync_folder(log_folder(new.log_id))
        return segment_from(new.log_id, new.facts())


class Rewrite:
    """Made on the store's thread; `pack` or `thin` then runs on any. Either may raise LogDamageError."""

    def __init__(self, segment: Segment) -> None:
        self._old = segment
        self._facts = segment.facts()
        self._span = whole_segment(segment)
        self._new = Segment(segment.log_id, segment.first_offset, segment.first_timestamp, segment.revision + 1)
        self._new.next_offset, self._new.last_timestamp = segment.next_offset, segment.last_timestamp
        self._new.sparse = segment.sparse

    @property
    def paths(self) -> list[str]:
        """The files to remove if the result is never committed."""
        return [self._new.path, self._new.index_path]

    def pack(self, disk: Disk) -> Replace:
        """Compress the segment, or note that this saves too little."""
        compress = partial(zstd.ZstdCompressor(_PACK_LEVEL).compress, mode=zstd.ZstdCompressor.FLUSH_FRAME)
        writer, taken = SegmentWriter(disk, self._new), 0
        for run in self._runs(disk):
            first, raw = run[0], b"".join([record.data for record in run])
            count = run[-1].next_offset - first.first_offset
            packed = build_record(
                self._new.log_id, first.epoch, PACKED, first.first_offset, count, first.timestamp, [compress(raw)]
            )
            writer.write([packed])
            taken += len(raw)
            if taken >= min(_TRIAL_BYTES, self._facts.size) and self._new.size > taken * _PACKED_SHARE_MAX:
                disk.remove(self._new.path)
                return msgspec.structs.replace(self._replace(), new=msgspec.structs.replace(self._facts, packed=False))
        self._new.packed = True
        return self._finish(writer)

    def thin(self, disk: Disk, keep: Callable[[Record], list[Record]]) -> Replace:
        """Put `keep(record)` in place of each record: itself, nothing, or new records that hold parts of it."""
        self._new.sparse = True
        writer = SegmentWriter(disk, self._new)
        for run in self._runs(disk):
            writer.write([kept for record in run for kept in keep(record)])
        return self._finish(writer) if self._new.size else self._replace()

    def _runs(self, disk: Disk) -> Iterator[list[Record]]:
        log_id = self._new.log_id
        return _runs(record for stored in self._span.stored_records(disk) for record in unpack(log_id, stored))

    def _finish(self, writer: SegmentWriter) -> Replace:
        return msgspec.structs.replace(self._replace(), new=writer.finish().facts())

    def _replace(self) -> Replace:
        return removal(self._old)


def removal(segment: Segment) -> Replace:
    """The change that drops a segment, wherever in its log it lies."""
    return Replace(segment.log_id, segment.first_offset, segment.revision, segment.next_offset, None)

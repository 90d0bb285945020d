"""A lane on a log that belongs to the queue."""

# Compiled with mypyc.

from typing import Final

from librt.strings import BytesWriter
from pyroaring import BitMap64

from ...segments.log import Log
from ...segments.record import PAYLOAD_AT, Record
from ...streams.commit import Committer
from ...streams.turns import Job
from ..message import NO_TTL, Message, entry_end, read_entry, write_entry
from .lane import Lane, Page

ENTRIES_KIND: Final = 2
_RECORD_BYTES: Final = 64 * 1024
_RESERVE_BYTES: Final = 2048
_SEGMENT_BYTES_MIN: Final = 2 * 2**20
"""While consumers keep up, a segment this small is settled and dropped before a checkpoint ever writes its file."""
_SEGMENT_BYTES_MAX: Final = 16 * 2**20


class EntryPage(Page):
    def __init__(self, record: Record) -> None:
        super().__init__(record)
        self.data = record.data
        position = PAYLOAD_AT
        self.positions = [position]
        """Where each entry starts, and the last one ends."""
        for _ in range(record.count):
            position = entry_end(self.data, position)
            self.positions.append(position)

    def message(self, offset: int) -> Message:
        return read_entry(self.data, self.positions[offset - self.first_offset])


class PrivateLane(Lane):
    """`reclaimable` is called when messages have been settled, so that their space can be taken back."""

    def __init__(self, commits: Committer, log: Log, priority: int, arrived: Job, reclaimable: Job) -> None:
        super().__init__(commits, log, priority, "", 0, False, arrived)
        self.incoming = 0
        """Messages that were added and are not committed yet."""
        self.incoming_bytes = 0
        self._reclaimable = reclaimable
        self._sealed_bytes = 0
        self._entries: BytesWriter | None = None
        self._entry_count = 0
        self._reserved = 0
        commits.watch(log, self.grown)

    def open_page(self, record: Record, offset: int) -> Page:
        return EntryPage(record)

    def add(self, message: Message) -> None:
        entries = self._entries
        if entries is None:
            entries = self._entries = BytesWriter()
            self.changed()
            self.commits.hurry()
        write_entry(entries, message)
        self._entry_count += 1
        self.incoming += 1
        self.incoming_bytes += len(message.body)
        if message.ttl_ms != NO_TTL:
            self.has_ttls = True
        size = len(entries)
        if size >= _RECORD_BYTES:
            self._append()
        elif size > self._reserved:
            self.commits.reserved_bytes += size + _RESERVE_BYTES - self._reserved
            self._reserved = size + _RESERVE_BYTES

    def _append(self) -> None:
        entries, self._entries = self._entries, None
        if entries is not None and not self.log.dropped:
            self.commits.append(self.log, ENTRIES_KIND, self._entry_count, [entries.getvalue()])
        self.commits.reserved_bytes -= self._reserved
        self._entry_count = self._reserved = 0

    def seal(self) -> None:
        self._append()
        self.log.segment_bytes = min(max(self.log.size // 2, _SEGMENT_BYTES_MIN), _SEGMENT_BYTES_MAX)
        self._sealed_bytes = self.incoming_bytes
        if self.has_ttls and not (self.incoming or self.out or self.ready()):
            self.has_ttls = False
        super().seal()

    def store_settled(self, offsets: BitMap64) -> None:
        super().store_settled(offsets)
        self.commits.after_commit(self._reclaimable)

    def unsettled_bytes(self) -> int:
        return super().unsettled_bytes() + self.incoming_bytes

    def grown(self) -> None:
        self.incoming -= self.log.next_offset - self.end
        self.incoming_bytes -= self._sealed_bytes
        self.ready_bytes += self._sealed_bytes
        super().grown()

    def drop(self) -> None:
        self.commits.drop_log(self.log)

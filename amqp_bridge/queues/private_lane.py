"""A lane on a log that belongs to the queue."""

# Compiled with mypyc.

from typing import Final

from librt.strings import BytesWriter, read_u32_le, write_u32_le
from mypy_extensions import i64, u32
from pyroaring import BitMap64

from ...segments.log import Log
from ...segments.record import PAYLOAD_AT, Record
from ...streams.commit import Committer
from ...streams.turns import Job
from ..message import LARGE_BODY_BYTES, NO_TTL, Message, begin_entry, entry_end, read_entry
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
        # A queue with no consumer keeps no page, so each basic.get opens one.
        positions = record.memo if isinstance(record.memo, bytes) else _positions(record)
        record.memo = self._positions = positions

    def position(self, offset: int) -> i64:
        """Where a message's entry starts, or with `next_offset` where the last one ends."""
        return i64(read_u32_le(self._positions, 4 * (offset - self.first_offset)))

    def message(self, offset: int) -> Message:
        return read_entry(self.data, self.position(offset))


def _positions(record: Record) -> bytes:
    out = BytesWriter()
    position: i64 = PAYLOAD_AT
    for _ in range(record.count):
        write_u32_le(out, u32(position))
        position = entry_end(record.data, position)
    write_u32_le(out, u32(position))
    return out.getvalue()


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
        begin_entry(entries, message)
        self._entry_count += 1
        self.incoming += 1
        self.incoming_bytes += message.size
        if message.ttl_ms != NO_TTL:
            self.has_ttls = True
        if message.size >= LARGE_BODY_BYTES:
            self._append(message.body)
            return
        entries.write(message.body)
        size = len(entries)
        if size >= _RECORD_BYTES:
            self._append()
        elif size > self._reserved:
            self.commits.reserved_bytes += size + _RESERVE_BYTES - self._reserved
            self._reserved = size + _RESERVE_BYTES

    def _append(self, last_body: bytes = b"") -> None:
        entries, self._entries = self._entries, None
        if entries is not None and not self.log.dropped:
            parts = [entries.getvalue(), last_body] if last_body else [entries.getvalue()]
            self.commits.append(self.log, ENTRIES_KIND, self._entry_count, parts)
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

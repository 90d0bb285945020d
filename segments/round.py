"""A commit round: everything that becomes durable together.

It is filled on the caller's thread, sealed there once the round before it is applied, written on any thread, and
applied on the caller's again.
"""

# Compiled with mypyc.

from typing import Final

from .changes import Append, Change, CreateLog, encode_changes
from .flush import Flush
from .index import marks_for
from .log import Log
from .record import Record
from .segment import Segment
from .state import State

DIRECT_BYTES_MIN: Final = 512 * 1024
"""Below this, writing a log's records twice (journal now, segment later) is cheaper than a second sync."""
DIRECT_LOGS_MAX: Final = 4


class Round:
    def __init__(self) -> None:
        self.created: list[Log] = []
        self.records: dict[Log, list[Record]] = {}
        self.changes: list[Change] = []
        self.transient_changes: list[Change] = []
        """Changes to logs that are not durable: applied, but never journaled."""
        self.size = 0

        self.number = 0
        """The journal record's number, once sealed; 0 if the round needs none."""
        self.issued = 0
        self.encoded = b""
        self.flushes: list[Flush] = []
        self._appends: list[tuple[Log, Append]] = []

    def add(self, log: Log, record: Record) -> None:
        records = self.records.get(log)
        if records is None:
            self.records[log] = [record]
        else:
            records.append(record)
        self.size += len(record.data)

    def seal(self, state: State, direct_bytes_min: int, always_journal: bool) -> None:
        """Give each record its segment and position, and encode the journal record."""
        direct = self._largest(direct_bytes_min) if self.size >= direct_bytes_min else []
        journaled: list[Change] = [CreateLog(log.id, log.first_offset) for log in self.created if log.durable]
        self.issued = state.issued
        for log, records in self.records.items():
            if log.durable:
                self.issued += records[-1].next_offset - records[0].first_offset
            start = 0
            segment = log.segments[-1] if log.segments else None
            while start < len(records):
                if segment is None or segment.sealed or _is_full(log, segment, segment.size, records[start]):
                    segment = Segment(log.id, records[start].first_offset, records[start].timestamp)
                end, size = start + 1, segment.size + len(records[start].data)
                while end < len(records) and not _is_full(log, segment, size, records[end]):
                    size += len(records[end].data)
                    end += 1
                # A round that spans many small segments would otherwise sync each of them.
                is_direct = log in direct and size - segment.size >= min(direct_bytes_min, log.segment_bytes)
                append = self._place(log, segment, records[start:end], size, is_direct)
                self._appends.append((log, append))
                if log.durable:
                    journaled.append(append)
                start, segment = end, None
        journaled += self.changes
        if journaled or always_journal:
            self.number = state.round + 1
            self.encoded = encode_changes(journaled)

    def _largest(self, bytes_min: int) -> list[Log]:
        sizes = {log: sum([len(record.data) for record in records]) for log, records in self.records.items()}
        large = [log for log, size in sizes.items() if size >= bytes_min and log.durable]
        return sorted(large, key=sizes.__getitem__)[-DIRECT_LOGS_MAX:]

    def _place(self, log: Log, segment: Segment, records: list[Record], size: int, is_direct: bool) -> Append:
        parts = [record.data for record in records]
        is_direct = is_direct and len(self.flushes) < DIRECT_LOGS_MAX
        if is_direct:
            self.flushes.append(Flush(log.id, segment.path, segment.flushed, segment.unflushed() + parts, True))
        return Append(
            log.id,
            segment.first_offset,
            size,
            records[-1].next_offset,
            segment.first_timestamp,
            records[-1].timestamp,
            marks_for(records, segment.size, segment.index.last_mark),
            b"" if is_direct else b"".join(parts),
        )

    def apply(self, state: State) -> None:
        """Make the written round the committed state, in the order that its journal record has."""
        for log in self.created:
            state.add_log(log)
        for log, append in self._appends:
            state.append(log, append)
        for change in self.changes:
            state.apply(change)
        for change in self.transient_changes:
            state.apply(change)
        if self.number:
            state.round = self.number


def _is_full(log: Log, segment: Segment, size: int, record: Record) -> bool:
    if size >= log.segment_bytes:
        return True
    return log.segment_span_ms > 0 and record.timestamp - segment.first_timestamp >= log.segment_span_ms

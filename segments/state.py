"""A store's committed state, and the one function that changes it: at a commit and in recovery alike."""

# Compiled with mypyc.

from collections.abc import Callable

from pyroaring import BitMap64

from .changes import STORE, AddOffsets, Append, Change, CreateLog, DropLog, Put, Reach, Replace, Seal, Tables, Trim
from .log import Log
from .segment import Segment, log_folder, segment_from


class State:
    def __init__(self) -> None:
        self.round = 0
        """The number of the last journal record applied."""
        self.epoch = 1
        self.issued = 0
        """How many offsets durable logs have had appended, all together."""
        self.next_log_id = 1
        self.logs: dict[int, Log] = {}
        self.tables: Tables = {}

        self.unsaved: dict[Segment, None] = {}
        """Segments with records or marks for the next checkpoint to write, in a repeatable order."""
        self.buffered_bytes = 0
        self.garbage: list[str] = []
        """Files and folders that nothing committed refers to any more."""
        self.before_change: Callable[[Log], None] | None = None
        """Set while a checkpoint has logs left to capture."""

    def apply(self, change: Change) -> None:
        if isinstance(change, CreateLog):
            self.add_log(Log(change.log_id, change.first_offset))
            return
        if isinstance(change, Put) and change.log_id == STORE:
            _put(self.tables, change)
            return
        log = self.logs[change.log_id]
        self._touch(log)
        if isinstance(change, Append):
            self.append(log, change)
        elif isinstance(change, Put):
            _put(log.tables, change)
        elif isinstance(change, AddOffsets):
            added = BitMap64.deserialize(change.bitmap)
            held = log.offset_sets.setdefault(change.name, added)
            if held is not added:
                held |= added
        elif isinstance(change, Trim):
            self._trim(log, min(change.first_offset, log.next_offset))
        elif isinstance(change, Replace):
            self._replace(log, change)
        elif isinstance(change, Seal):
            if log.segments:
                log.segments[-1].sealed = True
        elif isinstance(change, Reach):
            log.next_offset, log.last_timestamp = change.next_offset, change.last_timestamp
        elif isinstance(change, DropLog):
            self._remove(log, 0, len(log.segments))
            self.garbage.append(log_folder(log.id))
            del self.logs[log.id]
        else:
            log.offset_sets.pop(change.name, None)

    def add_log(self, log: Log) -> None:
        self.logs[log.id] = log
        self.next_log_id = max(self.next_log_id, log.id + 1)

    def append(self, log: Log, change: Append) -> None:
        self._touch(log)
        if not log.segments or log.segments[-1].first_offset != change.segment:
            if log.segments:
                log.segments[-1].sealed = True
            log.segments.append(Segment(log.id, change.segment, change.first_timestamp))
        segment = log.segments[-1]
        log.size += change.size - segment.size
        segment.extend(change)
        if log.durable:
            self.issued += segment.next_offset - log.next_offset
        log.next_offset = segment.next_offset
        log.last_timestamp = segment.last_timestamp
        self.unsaved[segment] = None
        if change.records:
            self.buffered_bytes += len(change.records)
        else:
            self.flushed(segment, segment.size)

    def flushed(self, segment: Segment, position: int) -> None:
        self.buffered_bytes -= segment.flushed_to(position)

    def _touch(self, log: Log) -> None:
        if self.before_change is not None:
            self.before_change(log)
        log.image = None

    def _trim(self, log: Log, first_offset: int) -> None:
        if first_offset > log.first_offset:
            log.first_offset = first_offset
            self._remove(log, 0, log.segment_number(first_offset))
            if log.gaps:
                log.gaps = [(max(first, first_offset), end) for first, end in log.gaps if end > first_offset]
            for offsets in log.offset_sets.values():
                offsets.remove_range(0, first_offset)

    def _replace(self, log: Log, change: Replace) -> None:
        number = log.segment_number(change.segment)
        old = log.segments[number] if number < len(log.segments) else None
        new = None if change.new is None else segment_from(log.id, change.new)
        expected = (change.segment, change.revision, change.next_offset)
        if old is None or (old.first_offset, old.revision, old.next_offset) != expected:
            if new is not None:
                self.garbage += [new.path, new.index_path]
        elif new is not None and new.revision == old.revision:
            old.packed = new.packed  # The same file: compressing it was not worth while.
        else:
            self._swap(log, number, new)

    def swap(self, log: Log, old: Segment, new: Segment | None) -> None:
        self._swap(log, log.segments.index(old), new)

    def _swap(self, log: Log, number: int, new: Segment | None) -> None:
        self._remove(log, number, number + 1)
        if new is not None:
            log.segments.insert(number, new)
            log.size += new.size

    def _remove(self, log: Log, start: int, end: int) -> None:
        for segment in log.segments[start:end]:
            segment.removed = True
            log.size -= segment.size
            self.flushed(segment, segment.size)
            self.unsaved.pop(segment, None)
            self.garbage += [segment.path, segment.index_path]
        del log.segments[start:end]


def _put(tables: Tables, change: Put) -> None:
    rows = tables.setdefault(change.table, {})
    if change.value is None:
        rows.pop(change.key, None)
        if not rows:  # Some tables are named after a queue or a virtual host, and must go with it.
            del tables[change.table]
    else:
        rows[change.key] = change.value

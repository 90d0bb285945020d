"""A queue's cursor on one log: which offsets are ready, which are out, and which are settled.

Only the settled set is stored. Whatever was out at a stop is ready again at the next start.
"""

# Compiled with mypyc.

from typing import Any, Final

from pyroaring import BitMap64

from ...segments.log import Log
from ...segments.record import Record
from ...streams.commit import Committer
from ...streams.table import Table
from ...streams.turns import Job
from ..message import Message
from .rows import LaneRow, Note

_NAME_PREFIX: Final = "queue:"


class Page:
    """The messages of one record, or of a part of it."""

    def __init__(self, record: Record) -> None:
        self.first_offset = record.first_offset
        self.next_offset = record.next_offset
        self.timestamp = record.timestamp

    def message(self, offset: int) -> Message:
        raise NotImplementedError


class NotLoadedError(Exception):
    """The message is not in memory. Read at `offset`, pass the records to `lane.turn_to` and try again."""

    def __init__(self, lane: Lane, offset: int) -> None:
        super().__init__()
        self.lane = lane
        self.offset = offset


class Lane:
    """A message is ready if its offset is in `returned` or from `next` up to `end`.

    `name` sets this lane's rows apart from others on the same log. `arrived` is called when messages are committed.
    A lane that `is_new` ignores rows under its name, since those are about to be dropped.
    """

    def __init__(
        self, commits: Committer, log: Log, number: int, name: str, start: int, is_new: bool, arrived: Job
    ) -> None:
        self.commits = commits
        self.log = log
        self.number = number
        self.name = _NAME_PREFIX + name
        self._arrived = arrived
        self._rows = Table(commits, self.name, LaneRow, log)
        row = LaneRow() if is_new else self._rows.load().get((), LaneRow())
        self.ready_bytes: int = row.body_bytes
        self.delivered_below: int = row.delivered_below
        self.has_ttls: bool = row.has_ttls
        self.out = 0
        self.out_bytes = 0
        self.is_paused = False
        self.page: Page | None = None
        returns = {} if is_new else self._return_rows().load()
        self.returns: dict[int, int] = {int(key[0]): count for key, count in returns.items()}
        """How often each message has come back, where the queue counts that."""
        notes = {} if is_new else self._note_rows().load()
        self.notes: dict[int, Note] = {int(key[0]): note for key, note in notes.items()}
        """Only for messages in `returns`."""

        self.first = max(start, log.first_offset)
        self.end = log.next_offset
        self.arrived_from = self.end
        settled = BitMap64() if is_new else self.settled()
        for first, end in log.gaps:  # What a repair gave up counts as settled.
            if lost := offset_range(max(first, self.first), end) - settled:
                settled = settled | lost
                commits.add_offsets(log, self.name, lost)
        self.next: int = max(self.first, settled.max() + 1 if settled else 0)
        self.returned = offset_range(self.first, self.next) - settled
        self._returned_count: int = len(self.returned)

        self._is_changed = False
        self._run_start = 0
        self._run_end = 0
        self._settling: BitMap64 | None = None
        self._changed_returns: list[int] = []
        self._changed_notes: list[int] = []

    def open_page(self, record: Record, offset: int) -> Page:
        """A page that holds `offset`."""
        raise NotImplementedError

    def ready(self) -> int:
        if self.log.first_offset > self.first:
            self._pass_over(self.first, self.log.first_offset)
            self.first = self.log.first_offset
        return self._returned_count + self.end - self.next

    def head(self) -> int:
        """The first ready offset. There must be one."""
        if self._returned_count:
            offset: int = self.returned.min()
            return offset
        return self.next

    def is_ready(self, offset: int) -> bool:
        return self.ready() > 0 and (self.next <= offset < self.end or offset in self.returned)

    def ready_offsets(self) -> BitMap64:
        return self.returned | offset_range(self.next, self.end) if self.ready() else BitMap64()

    def settled(self) -> BitMap64:
        """As committed. The caller must not change it."""
        found = self.log.offset_sets.get(self.name)
        return BitMap64() if found is None else found

    # Reading.

    def find(self, offset: int) -> Page | None:
        """The page that holds `offset`, or None if retention or a repair has removed the message.

        Raises:
            NotLoadedError: It takes a read from the disk.
            LogDamageError: It cannot be read.
        """
        page = self.page
        if page is not None and page.first_offset <= offset < page.next_offset:
            return page
        records = self.commits.reader.read_nowait(self.log, offset)
        if records is None:
            raise NotLoadedError(self, offset)
        return self.turn_to(offset, records)

    def turn_to(self, offset: int, records: list[Record]) -> Page | None:
        """Take the result of reading at `offset`."""
        found = records[0].first_offset if records else self.end
        if found > offset:
            end = min(found, self.end)
            lost = (self.returned | offset_range(self.next, end)) & offset_range(offset, end)
            self._pass_over(offset, end)
            self._settle_all(lost)
            return None
        self.page = self.open_page(records[0], offset)
        return self.page

    def _pass_over(self, start: int, end: int) -> None:
        """Forget ready messages that are no longer in the log."""
        self.returned.remove_range(start, end)
        self._returned_count = len(self.returned)
        if start <= self.next < end:
            self.next = end
            self.end = max(self.end, end)
        for offset in [offset for offset in self.returns if start <= offset < end]:
            self._forget_returns(offset)
        if not self._returned_count and self.next == self.end:
            self.ready_bytes = 0

    # Moving messages between the three states.

    def take(self, offset: int, size: int) -> bool:
        """Hand out the head. Return whether it may have been handed out before."""
        if offset == self.next:
            self.next = offset + 1
        else:
            self.returned.remove(offset)
            self._returned_count -= 1
        self.ready_bytes -= size
        self.out += 1
        self.out_bytes += size
        page = self.page
        if page is not None and offset + 1 == page.next_offset:
            self.page = None
        if offset < self.delivered_below:
            return True
        self.delivered_below = offset + 1
        return False

    def put_back(self, offset: int, size: int) -> None:
        self.out -= 1
        self.out_bytes -= size
        if offset >= self.first:
            self.returned.add(offset)
            self._returned_count += 1
            self.ready_bytes += size

    def count_return(self, offset: int) -> int:
        count = self.returns[offset] = self.returns.get(offset, 0) + 1
        self._changed_returns.append(offset)
        self.changed()
        return count

    def note(self, offset: int, note: Note) -> None:
        self.returns.setdefault(offset, 0)
        self.notes[offset] = note
        self._changed_returns.append(offset)
        self._changed_notes.append(offset)
        self.changed()

    def settle(self, offset: int, size: int) -> None:
        self.out -= 1
        self.out_bytes -= size
        if offset != self._run_end:
            self._end_run()
            self._run_start = offset
        self._run_end = offset + 1
        if len(self.returns) and offset in self.returns:
            self._forget_returns(offset)
        self.changed()

    def withdraw(self, offset: int, size: int) -> None:
        """Settle a ready message from anywhere in the lane. Those before it do not count as delivered."""
        if offset < self.next:
            self.returned.remove(offset)
            self._returned_count -= 1
        else:
            self.returned.add_range(self.next, offset)
            self._returned_count += offset - self.next
            self.next = offset + 1
        self.ready_bytes -= size
        self.out += 1
        self.out_bytes += size
        self.settle(offset, size)

    def purge(self) -> int:
        count = self.ready()
        purged = self.ready_offsets()
        for offset in [offset for offset in self.returns if offset in purged]:
            self._forget_returns(offset)
        self.returned, self._returned_count = BitMap64(), 0
        self.next, self.ready_bytes, self.page = self.end, 0, None
        self._settle_all(purged)
        return count

    def _settle_all(self, offsets: BitMap64) -> None:
        self._settling = offsets if self._settling is None else self._settling | offsets
        self.changed()

    def revive(self, offsets: BitMap64, body_bytes: int) -> None:
        """Make settled messages ready again. Call it from `before_seal`, when no other round is under way."""
        self.commits.drop_offsets(self.log, self.name)
        self.commits.add_offsets(self.log, self.name, self.settled() - offsets)
        self.returned |= offsets
        self._returned_count = len(self.returned)
        self.ready_bytes += body_bytes
        self.has_ttls = True
        self.changed()

    def grown(self) -> None:
        self.arrived_from, self.end = self.end, self.log.next_offset
        self._arrived()

    # Storing.

    def changed(self) -> None:
        if not self._is_changed:
            self._is_changed = True
            self.commits.before_seal(self.seal, False)

    def seal(self) -> None:
        self._is_changed = False
        self._end_run()
        settling, self._settling = self._settling, None
        if settling is not None:
            self.store_settled(settling)
        if self._changed_returns:
            _store(self._return_rows(), self.returns, self._changed_returns)
            _store(self._note_rows(), self.notes, self._changed_notes)
            self._changed_returns, self._changed_notes = [], []
        self._rows.put((), LaneRow(self.unsettled_bytes(), self.delivered_below, self.has_ttls))

    def store_settled(self, offsets: BitMap64) -> None:
        self.commits.add_offsets(self.log, self.name, offsets)

    def unsettled_bytes(self) -> int:
        return self.ready_bytes + self.out_bytes

    def drop(self) -> None:
        """Remove all that is stored for this lane."""
        raise NotImplementedError

    def drop_rows(self) -> None:
        _store(self._return_rows(), {}, [*self.returns, *self._changed_returns])
        _store(self._note_rows(), {}, [*self.notes, *self._changed_notes])
        self._rows.remove(())
        self.commits.drop_offsets(self.log, self.name)

    def _end_run(self) -> None:
        if self._run_start < self._run_end:
            if self._settling is None:
                self._settling = BitMap64()
            self._settling.add_range(self._run_start, self._run_end)
            self._run_start = self._run_end

    def _forget_returns(self, offset: int) -> None:
        del self.returns[offset]
        if self.notes.pop(offset, None) is not None:
            self._changed_notes.append(offset)
        self._changed_returns.append(offset)
        self.changed()

    def _return_rows(self) -> Table[int]:
        return Table(self.commits, "returns:" + self.name, int, self.log)

    def _note_rows(self) -> Table[Note]:
        return Table(self.commits, "notes:" + self.name, Note, self.log)


def _store(rows: Table[Any], values: dict[int, Any], changed: list[int]) -> None:
    for offset in dict.fromkeys(changed):
        if offset in values:
            rows.put((str(offset),), values[offset])
        else:
            rows.remove((str(offset),))


def offset_range(start: int, end: int) -> BitMap64:
    offsets = BitMap64()
    if start < end:
        offsets.add_range(start, end)
    return offsets

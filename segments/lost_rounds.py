"""Replaying a journal that has lost rounds: every round that is left is applied, and what is in doubt is noted.

Each record and the witness say how many offsets the store had issued. Those that the surviving rounds do not account
for went to some log that has not been appended to since. Every such log skips that many, so none is issued twice.
"""

from typing import Final

from .changes import STORE, Append, Change, CreateLog, Trim, decode_changes
from .disk import Disk
from .errors import StoreDamageError
from .journal import JournalFile
from .log import Log
from .record import claimed_offsets
from .replay import lost_end, newest_snapshot
from .salvage import Range
from .segment import LOGS_FOLDER, segment_files_of
from .snapshot import decode_snapshot, encode_snapshot
from .state import State
from .witness import read_witness

_UNBOUNDED_SKIP: Final = 2**32
"""With the witness gone too, nothing bounds the loss. This is far more than a journal of real messages holds."""


class LostRounds:
    """Changes no file. `salt` is for a store that has lost every record of its own."""

    def __init__(self, disk: Disk, salt: int) -> None:
        try:
            start = newest_snapshot(disk)
        except StoreDamageError:
            start = None
        witness = read_witness(disk, start.salt if start else None)
        start = start or decode_snapshot(encode_snapshot(State(), witness.salt if witness else salt, 1), "")
        assert start is not None
        self._disk = disk
        self.salt = start.salt
        self.state = state = start.state()
        self.rounds: list[tuple[int, int | None]] = []
        """The first and last of each lost run; None for the journal's end."""
        self.doubts: dict[int, list[Range]] = {}
        """By log: offsets that lost rounds may have issued."""
        self.skipped: dict[int, Range] = {}
        """Those of them that are at a log's end, and may never have been issued."""
        self._unseen: set[int] = set()
        self._dropped: set[int] = set()
        self._first_new_id = state.next_log_id

        files = [JournalFile(disk, self.salt, step) for step in (0, 1)]
        found = [
            (file, entry)
            for file in files
            for position in file.headers_from(0, max(start.round, 1))
            if (entry := file.entry_at(position))
        ]
        found.sort(key=lambda each: each[1].round)
        issued = state.issued
        for _, entry in found:
            if entry.round > state.round + 1:
                self._lose(entry.round - 1)
            if entry.round > state.round:
                for change in decode_changes(entry.changes):
                    self._apply(change)
                state.round, issued = entry.round, entry.issued
        if lost_end(start, found[-1] if found else None, witness):
            self._lose(None)
            is_usable = witness is not None and witness.ceiling >= issued
            issued = witness.ceiling if witness is not None and is_usable else issued + _UNBOUNDED_SKIP
        self._adopt_folders()
        self.skip = issued - state.issued
        """How many offsets are not accounted for."""
        for log in state.logs.values():
            if log.id in self._unseen:
                self._skip(log)
        state.issued = issued
        state.round = max(state.round, witness.round if witness else 0) + 2  # Past the witness, which may lag by one.

    def _lose(self, last_round: int | None) -> None:
        self.rounds.append((self.state.round + 1, last_round))
        self._unseen = set(self.state.logs)

    def _adopt(self, log_id: int) -> Log:
        """A log that a lost round created."""
        files = segment_files_of(self._disk, log_id)
        log = Log(log_id, min(files, default=0))
        self.state.add_log(log)
        self._unseen.add(log_id)
        return log

    def _adopt_folders(self) -> None:
        for name in self._disk.names(LOGS_FOLDER):
            is_new = name.isdecimal() and int(name) >= self._first_new_id
            if is_new and int(name) not in self.state.logs and int(name) not in self._dropped:
                self._adopt(int(name))

    def _apply(self, change: Change) -> None:
        state = self.state
        if change.log_id == STORE or isinstance(change, CreateLog):
            state.apply(change)
            return
        log = state.logs.get(change.log_id) or self._adopt(change.log_id)
        if log.id in self._unseen and isinstance(change, Append):
            self._unseen.remove(log.id)
            if not log.segments and change.segment < log.first_offset:
                log.first_offset = log.next_offset = change.segment
            elif not log.segments and log.id >= self._first_new_id:
                state.issued -= change.segment - log.next_offset  # It may have been created to start there.
            if not change.records or claimed_offsets(change.records, 0)[0] != log.next_offset:
                self.doubts.setdefault(log.id, []).append((log.next_offset, change.next_offset))
        elif log.id in self._unseen and isinstance(change, Trim) and change.first_offset > log.next_offset:
            state.issued += change.first_offset - log.next_offset
            log.next_offset = change.first_offset
        state.apply(change)
        if log.id not in state.logs:
            self._dropped.add(log.id)

    def _skip(self, log: Log) -> None:
        if self.skip > 0:
            self.skipped[log.id] = (log.next_offset, log.next_offset + self.skip)
            self.doubts.setdefault(log.id, []).append(self.skipped[log.id])
            log.next_offset += self.skip

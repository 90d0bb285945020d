"""A store: one journal and the logs, rows and offset sets that are committed through it."""

# Compiled with mypyc.

from typing import Final

from .changes import STORE, Change, DropLog
from .checkpoint import Checkpoint
from .disk import Disk
from .errors import LogDamageError
from .flush import write_flushes
from .journal import Journal
from .log import Log
from .pins import Pins
from .record import build_record
from .reserve import Reserve
from .round import DIRECT_BYTES_MIN, Round
from .state import State

_JOURNAL_BYTES: Final = 32 * 2**20
_JOURNAL_BYTES_WHEN_SHORT: Final = 512 * 1024
_BUFFERED_BYTES: Final = 12 * 2**20
_RESERVE_BYTES_MIN: Final = 8 * 2**20
"""For the round that is filling, and for the journal to grow by acknowledgements and deletes."""
_FILE_OVERHEAD_BYTES: Final = 3 * 4096


class Store:
    """Get one from `recovery.open_store`.

    Changes gather in `pending`. A commit is `seal`, `write` and `apply`, one round at a time; only `write` touches
    the disk, so a caller can run it on another thread while the next round fills. A step that raised
    `DiskFullError` may be tried again. After any other OSError the store must be abandoned: the kernel may have
    dropped the pages, so a retry proves nothing.
    """

    def __init__(self, disk: Disk, state: State, salt: int, generation: int) -> None:
        self.disk = disk
        self.state = state
        self.reserve = Reserve(disk)
        """The same disk, for the writes that must succeed when it is full."""
        self.journal = Journal(self.reserve, salt, generation)
        self.pending = Round()
        self.damage: dict[str, LogDamageError] = {}
        """What recovery and readers have found, by file."""
        self.pins = Pins()
        self.is_short_of_space = False
        """Set by whoever watches the disk. The journal is then reused early rather than grown."""
        self.snapshot_bytes = 0
        self.direct_bytes_min = DIRECT_BYTES_MIN
        self.journal_bytes = _JOURNAL_BYTES
        self.buffered_bytes = _BUFFERED_BYTES
        self._next_log_id = state.next_log_id

    def create_log(self, durable: bool = True, first_offset: int = 0) -> Log:
        log = Log(self._next_log_id, first_offset, durable)
        self._next_log_id += 1
        self.pending.created.append(log)
        return log

    def drop_log(self, log: Log) -> None:
        self.change(log, DropLog(log.id))
        log.dropped = True

    def append(self, log: Log, kind: int, count: int, timestamp: int, payload: list[bytes]) -> int:
        """Add a record of `count` messages to the pending round, and return its first offset."""
        if log.dropped or count < 1:
            raise ValueError(f"cannot append {count} messages to log {log.id}")
        first_offset = log.pending_offset
        log.pending_offset += count
        log.pending_timestamp = timestamp = max(timestamp, log.pending_timestamp)
        self.pending.add(log, build_record(log.id, self.state.epoch, kind, first_offset, count, timestamp, payload))
        return first_offset

    def change(self, log: Log | None, change: Change) -> None:
        """Add a change to the pending round. It takes effect after the round's records; on a dropped log, never."""
        if change.log_id != (STORE if log is None else log.id):
            raise ValueError(f"{change} is for another log")
        if log is None or (log.durable and not log.dropped):
            self.pending.changes.append(change)
        elif not log.dropped:
            self.pending.transient_changes.append(change)

    def seal(self, always_journal: bool = False) -> Round:
        sealed, self.pending = self.pending, Round()
        sealed.seal(self.state, self.direct_bytes_min, always_journal)
        return sealed

    def write(self, sealed: Round) -> None:
        self.reserve.keep(self.bytes_owed() + sealed.size)
        if sealed.flushes:
            write_flushes(self.reserve, sealed.flushes)
        if sealed.number:
            self.journal.append(sealed.number, sealed.issued, sealed.encoded)  # The commit point.

    def apply(self, sealed: Round) -> None:
        sealed.apply(self.state)

    def commit(self, always_journal: bool = False) -> None:
        sealed = self.seal(always_journal)
        self.write(sealed)
        self.apply(sealed)

    def checkpoint_need(self) -> float:
        """1 or more when a checkpoint is due. A large snapshot stretches the interval, to keep its share small."""
        limit = max(self.journal_bytes, 4 * self.snapshot_bytes)
        if self.is_short_of_space:
            limit = min(limit, max(_JOURNAL_BYTES_WHEN_SHORT, self.snapshot_bytes))
        return max(self.journal.position / limit, self.state.buffered_bytes / self.buffered_bytes)

    def bytes_owed(self) -> int:
        """The room that it takes to checkpoint what is committed, and to go on without publishers."""
        unsaved = self.state.buffered_bytes + len(self.state.unsaved) * _FILE_OVERHEAD_BYTES
        return _RESERVE_BYTES_MIN + unsaved + 3 * self.snapshot_bytes

    def switch_journal(self) -> None:
        """The first step of a checkpoint, between rounds and after the last checkpoint has finished."""
        self.journal.switch(self.state.round + 1, self.state.issued)

    def begin_checkpoint(self) -> Checkpoint:
        """The second step, right after `switch_journal`."""
        self.state.round += 1
        return Checkpoint(self.state, self.journal.salt, self.journal.generation)

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        """The third step, on any thread, once it is captured. `checkpoint.finish` is the last."""
        checkpoint.write(self.reserve)
        self.snapshot_bytes = checkpoint.snapshot_bytes

    def checkpoint(self) -> None:
        self.remove_files(self.take_garbage())
        self.switch_journal()
        checkpoint = self.begin_checkpoint()
        checkpoint.capture()
        self.write_checkpoint(checkpoint)
        checkpoint.finish()
        self.reserve.fit(self.bytes_owed())

    def close(self) -> None:
        """A clean stop, after which the journal holds nothing that the snapshot lacks."""
        self.checkpoint()
        self.journal.close(self.state.round, self.state.issued)

    def take_garbage(self) -> list[str]:
        """Paths for `remove_files`, which must not run beside a checkpoint: that could write them again."""
        garbage, self.state.garbage = self.state.garbage, []
        for path in garbage:
            self.damage.pop(path, None)
        return self.pins.withhold(garbage)

    def remove_files(self, paths: list[str]) -> None:
        for path in paths:
            self.disk.remove(path)

"""The open round of one store: what the engine adds to it, and who is told when it is on disk.

Everything done between two awaits lands in one round, and so is atomic. Whatever arrives while a round syncs forms
the next one.
"""

# Compiled with mypyc.

from collections.abc import Callable
from functools import partial
from typing import Final

import trio
from pyroaring import BitMap64

from ..segments.changes import AddOffsets, DropOffsets, Replace, Seal, Trim
from ..segments.disk import Disk
from ..segments.errors import LogDamageError
from ..segments.log import Log
from ..segments.rewrite import Rewrite, removal
from ..segments.round import Round
from ..segments.segment import Segment
from ..segments.store import Store
from .machine import Machine
from .reader import Reader
from .replication import Directory, Replication
from .turns import Job, Signal, Turns

ROUND_BYTES_MAX: Final = 4 * 2**20
"""Publishers wait once this much is pending. The last one admitted may pass it."""
_REWRITE_MARGIN_BYTES: Final = 16 * 2**20


class Committer:
    def __init__(self, store: Store, turns: Turns, machine: Machine) -> None:
        self.store = store
        self.turns = turns
        self.machine = machine
        self.clock = machine.clock
        self.random = machine.random
        self.reader = Reader(store, turns, machine)
        self.round_id = 0
        """Names the open round. It changes when that round is sealed."""
        self.reserved_bytes = 0
        """What `before_seal` callbacks will append. Whoever holds bytes back for one adds them here."""
        self.observers: list[Callable[[Round, float], None]] = []
        """Told of every round once it is committed, with the seconds that writing it took."""
        self.replication: Replication | None = None
        self.directory: Directory | None = None
        self._watchers: dict[Log, Job] = {}
        self._before_seal: list[Job] = []
        self._after_commit: list[Job] = []
        self._room_waiters: list[Job] = []
        self._is_due = False
        self._after_sealed: list[Job] = []
        self._rewriting: set[Segment] = set()
        self.is_behind = False
        """Publishers wait for a checkpoint."""
        self.wants_checkpoint = False
        self.background_jobs = 0
        self.due, self.activity = Signal(), Signal()

    @property
    def damage_remedy(self) -> str:
        if self.replication is None:
            return "stop the broker and run `tailrace repair`"
        return "wait until a good copy is fetched from another replica"

    # Filling the open round.

    def create_log(self, durable: bool = True, first_offset: int = 0) -> Log:
        self.hurry()
        return self.store.create_log(durable, first_offset)

    def log(self, log_id: int) -> Log:
        """A log that was committed earlier."""
        return self.store.state.logs[log_id]

    def drop_log(self, log: Log) -> None:
        """Delete a log with its rows and offset sets. Later changes to it are void, and appending is an error."""
        self._watchers.pop(log, None)
        self.store.drop_log(log)
        self.hurry()

    def watch(self, log: Log, grown: Job) -> None:
        """Call `grown` after each commit that adds records to the log. A log has one watcher: its owner."""
        self._watchers[log] = grown

    def append(self, log: Log, kind: int, count: int, parts: list[bytes], timestamp: int | None = None) -> int:
        """Add one record of `count` messages, and return its first offset."""
        self.hurry()
        return self.store.append(log, kind, count, self.clock() if timestamp is None else timestamp, parts)

    def trim(self, log: Log, first_offset: int) -> None:
        """Give up everything before `first_offset`, in the log and in its offset sets."""
        self.store.change(log, Trim(log.id, first_offset))
        self.hurry()

    def roll(self, log: Log) -> None:
        """End the log's last segment."""
        self.store.change(log, Seal(log.id))
        self.hurry()

    def drop_segment(self, log: Log, segment: Segment) -> None:
        """Remove a segment wherever it lies. Nothing happens if it grows first."""
        self.store.change(log, removal(segment))
        self.hurry()

    def add_offsets(self, log: Log, name: str, offsets: BitMap64) -> None:
        """Add to the set `log.offset_sets[name]`, which only ever shows what is committed."""
        offsets.run_optimize()
        self.store.change(log, AddOffsets(log.id, name, offsets.serialize()))
        self.hurry()

    def drop_offsets(self, log: Log, name: str) -> None:
        self.store.change(log, DropOffsets(log.id, name))
        self.hurry()

    async def rewrite(self, log: Log, segment: Segment, write: Callable[[Rewrite, Disk], Replace]) -> bool:
        """Swap a segment that passes `can_rewrite` for the file that `write` makes of it on a thread.

        `write` is `Rewrite.pack` or calls `Rewrite.thin`. Returns False, leaving the segment as it is, if it is
        damaged, is being rewritten already, or the disk has no room for a second copy.
        """
        disk = self.store.disk
        if segment in self._rewriting or segment.path in self.store.damage:
            return False
        if disk.free_bytes() < segment.size + _REWRITE_MARGIN_BYTES:
            return False
        rewrite = Rewrite(segment)
        self._rewriting.add(segment)
        try:
            change = await self.in_background(partial(write, rewrite, disk))
            if self.replication is not None:
                await self.replication.share(change)
            self.store.change(log, change)
            await self.synced()
        except (LogDamageError, OSError) as error:
            # The new file is not committed, so losing it loses nothing.
            if isinstance(error, LogDamageError) and not segment.removed:
                self.reader.report(error)
            await self.in_background(partial(self.store.remove_files, rewrite.paths))
            return False
        finally:
            self._rewriting.remove(segment)
        return True

    def before_seal(self, callback: Job, urgent: bool = True) -> None:
        """Call `callback` once, as the open round closes, so that it can add what it has gathered.

        If nobody waits for the result, pass `urgent=False`: it then rides on the next round, within some 20 ms.
        """
        self._before_seal.append(callback)
        if urgent:
            self.hurry()
        else:
            self.activity.set()

    def after_commit(self, callback: Job) -> None:
        """Call `callback` once all that was done so far is on disk. Callbacks run in the order they were added."""
        self._after_commit.append(callback)
        self.hurry()

    async def synced(self) -> None:
        done = trio.Event()
        self.after_commit(done.set)
        await done.wait()

    def hurry(self) -> None:
        if not self._is_due:
            self._is_due = True
            self.due.set()

    def checkpoint_soon(self) -> None:
        """Have buffered records written to their segments, which only then can be rewritten."""
        self.wants_checkpoint = True
        self.hurry()

    # Back-pressure.

    def is_full(self) -> bool:
        return self.is_behind or self.store.pending.size + self.reserved_bytes >= ROUND_BYTES_MAX

    def when_room(self, callback: Job) -> None:
        """Call `callback` once a round has room. Those who waited longest go first."""
        self._room_waiters.append(callback)
        self.hurry()

    def _make_room(self) -> None:
        served = 0
        while served < len(self._room_waiters) and not self.is_full():
            self._room_waiters[served]()
            served += 1
        del self._room_waiters[:served]

    async def in_background[T](self, work: Callable[[], T]) -> T:
        """Run work that writes to the store's disk on a thread."""
        self.background_jobs += 1
        try:
            return await self.machine.offload(work)
        finally:
            self.background_jobs -= 1

    # For the loop to call.

    @property
    def is_gathering(self) -> bool:
        return bool(self._before_seal)

    def seal(self, always_journal: bool) -> Round:
        """Close the open round, once the one before it is finished."""
        with self.turns:
            while self._before_seal:
                gatherers, self._before_seal = self._before_seal, []
                for callback in gatherers:
                    callback()
            sealed = (
                self.store.seal(always_journal) if self.replication is None else self.replication.seal(always_journal)
            )
            self._after_sealed, self._after_commit = self._after_commit, []
            self.round_id += 1
            self.reserved_bytes = 0
            self._is_due = False
            if self._room_waiters:
                self.turns.later(self._make_room)
        return sealed

    def finish(self, sealed: Round, seconds: float) -> None:
        """The sealed round is on disk: apply it, confirm, and wake readers."""
        with self.turns:
            self.store.apply(sealed)
            for log, records in sealed.records.items():
                self.reader.cache.add_recent(log, records)
            callbacks, self._after_sealed = self._after_sealed, []
            for callback in callbacks:
                callback()
            for log in sealed.records:
                if watcher := self._watchers.get(log):
                    watcher()
            for observer in self.observers:
                observer(sealed, seconds)

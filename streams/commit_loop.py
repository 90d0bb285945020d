"""The commit loop of one store: writes each round, and checkpoints beside them."""

import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Final

import trio

from ..segments.checkpoint import Checkpoint
from ..segments.errors import DiskFullError, StoreError
from ..segments.journal import NO_CHANGES
from ..segments.round import Round
from .commit import Committer
from .turns import Signal

_INLINE_BYTES_MAX: Final = 256 * 1024
_UNHURRIED_SECONDS: Final = 0.02
_CHECKPOINT_NEED_MAX: Final = 2.0
_FULL_DISK_SECONDS: Final = 0.2


class CommitLoop:
    def __init__(self, commits: Committer) -> None:
        self._commits = commits
        self._store = commits.store
        self._machine = commits.machine
        self._is_stopping = False
        self._needs_end_mark = False
        self._wants_end_mark = False
        self._small_write_seconds = 0.0
        """Of the last one alone: an average would keep rounds on the thread long after one outlier."""
        self._checkpoint: Checkpoint | None = None
        self._chores = Signal()

    async def run(self) -> None:
        """Commit until cancelled, then commit what is left and checkpoint.

        Raises:
            StoreError: A write or a sync failed. Nothing more is confirmed.
        """
        try:
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._commit_unhurried)
                    nursery.start_soon(self._do_chores)
                    nursery.start_soon(self._notice_stop)
                    while True:
                        await self._commits.due.wait()
                        with trio.CancelScope(shield=True):
                            await self._commit()
            except BaseExceptionGroup as group:
                if group.split(trio.Cancelled)[1] is None:
                    with trio.CancelScope(shield=True):
                        await self._stop()
                raise
        except* OSError as errors:
            raise StoreError(
                f"Writing to {self._store.disk.location} failed: {errors.exceptions[0]}. The broker has stopped, "
                "because a retry could not prove that the data is on disk. Every confirmed message is safe. "
                "Check the disk, then start the broker again."
            ) from errors

    async def _commit(self) -> None:
        commits, store = self._commits, self._store
        if commits.turns.is_broken:
            return
        end_mark, self._wants_end_mark = self._wants_end_mark, False
        sealed = commits.seal(end_mark)
        if not sealed.number:
            seconds = 0.0
        elif commits.replication is None:
            seconds = await self._patiently(self._write, sealed)
        else:
            seconds = await commits.replication.commit(partial(self._patiently, self._write, sealed))
        commits.finish(sealed, seconds)
        if sealed.number:
            self._needs_end_mark = sealed.encoded != NO_CHANGES
            commits.activity.set()
        if store.state.garbage:
            self._chores.set()
        if (need := store.checkpoint_need()) >= 1 or commits.wants_checkpoint:
            if self._checkpoint is None:
                commits.wants_checkpoint = False
                await self._patiently(partial(self._machine.offload, urgent=True), store.switch_journal)
                self._checkpoint = store.begin_checkpoint()
                self._chores.set()
            elif need >= _CHECKPOINT_NEED_MAX:
                commits.is_behind = True

    async def _write(self, sealed: Round) -> float:
        def write() -> float:
            started = time.perf_counter()
            self._store.write(sealed)
            return time.perf_counter() - started

        is_small = len(sealed.encoded) <= _INLINE_BYTES_MAX and not sealed.flushes
        # Another job's sync can hold up this one for long, and the loop must not wait for that.
        is_alone = not self._commits.background_jobs
        if is_small and is_alone and self._small_write_seconds < self._machine.inline_seconds_max:
            seconds = write()
        else:
            seconds = await self._machine.offload(write, urgent=True)
        if not is_alone:
            self._small_write_seconds = math.inf  # The device may still be busy with that job when it has returned.
        elif is_small:
            self._small_write_seconds = seconds
        return seconds

    async def _patiently[A, T](self, write: Callable[[A], Awaitable[T]], argument: A) -> T:
        """With the disk full and the reserve used up, wait for room. Only a stop gives up."""
        while True:
            try:
                return await write(argument)
            except DiskFullError:
                if self._is_stopping:
                    raise
            await trio.sleep(_FULL_DISK_SECONDS)

    async def _notice_stop(self) -> None:
        try:
            await trio.sleep_forever()
        finally:
            self._is_stopping = True

    async def _commit_unhurried(self) -> None:
        """Starts the rounds that nobody waits for: gathered changes, and the empty record that marks an idle end."""
        commits = self._commits
        while True:
            await commits.activity.wait()
            round_id = commits.round_id
            await trio.sleep(_UNHURRIED_SECONDS)
            if commits.is_gathering:
                commits.hurry()
            elif self._needs_end_mark and round_id == commits.round_id:
                self._wants_end_mark = True
                commits.hurry()

    async def _do_chores(self) -> None:
        """Checkpoints and the removal of files, one at a time, beside the commits."""
        store = self._store
        while True:
            await self._chores.wait()
            await self._finish_checkpoint()
            if self._checkpoint is None and store.state.garbage:
                await self._commits.in_background(partial(store.remove_files, store.take_garbage()))

    async def _finish_checkpoint(self) -> None:
        commits = self._commits
        if self._checkpoint is not None:
            while self._checkpoint.capture_some():
                await trio.lowlevel.checkpoint()
            await self._patiently(commits.in_background, partial(self._store.write_checkpoint, self._checkpoint))
            while self._checkpoint.finish_some():
                await trio.lowlevel.cancel_shielded_checkpoint()
            self._checkpoint = None
            commits.is_behind = False
            commits.hurry()

    async def _stop(self) -> None:
        await self._commit()
        await self._finish_checkpoint()
        await self._machine.offload(self._store.close)

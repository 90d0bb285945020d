"""Copying a running store, for a backup or for a follower that is far behind."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ..segments.capture import Capture, Holdings
from .commit import Committer


class Outgoing:
    """The bytes for a `segments.copy.Copy`. They hold every round up to `round`, and nothing later."""

    def __init__(self, commits: Committer, capture: Capture) -> None:
        self.round = capture.round
        self._commits = commits
        self._capture = capture
        self._released = 0
        commits.store.pins.add(capture.pinned)

    async def read(self) -> bytes:
        """About a megabyte at a time; none at the end."""
        data = await self._commits.machine.offload(self._capture.read)
        self.release(self._capture.pins_done)
        if data and self._capture.damage is not None:
            self._commits.reader.report(self._capture.damage)
        return data

    def release(self, up_to: int) -> None:
        store = self._commits.store
        freed = store.pins.release(self._capture.pinned[self._released : up_to])
        self._released = up_to
        if freed:
            store.state.garbage += freed
            self._commits.hurry()


@asynccontextmanager
async def capture_store(commits: Committer, held: Holdings) -> AsyncIterator[Outgoing]:
    """Capture the committed state as the block is entered, before any await. Commits go on meanwhile.

    A file that is removed from the store during the block stays on the disk until it has been read.

    Raises:
        DivergedError: `held` is not a past state of this store.
    """
    store = commits.store
    capture = Capture(store.disk, store.state, store.journal.salt, held)
    outgoing = Outgoing(commits, capture)
    commits.background_jobs += 1  # It keeps the disk busy, so the loop must not wait for a sync meanwhile.
    try:
        await commits.machine.offload(capture.check)
        yield outgoing
    finally:
        commits.background_jobs -= 1
        outgoing.release(len(capture.pinned))

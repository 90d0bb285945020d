"""Runs small synchronous jobs in turns, so that work done for many frames or readers is finished off once."""

# Compiled with mypyc.

from collections import deque
from collections.abc import Awaitable, Callable
from typing import Final

import trio

Job = Callable[[], object]

TURN_BYTES: Final = 2 * 2**20
"""What all readers together may go through in one turn. It takes a millisecond or two."""


class Signal:
    """An event for one waiting task, which clears itself as that task wakes."""

    def __init__(self) -> None:
        self._lot = trio.lowlevel.ParkingLot()
        self._is_set = False

    def set(self) -> None:
        if not self._is_set:
            self._is_set = True
            self._lot.unpark_all()

    async def wait(self) -> None:
        if self._is_set:
            await trio.lowlevel.checkpoint()
        else:
            await self._lot.park()
        self._is_set = False


class Turns:
    """A turn is one synchronous stretch of work, such as a pass over the ready sockets or a commit's callbacks.

    Whoever starts one writes `with turns:`. Jobs asked for outside any turn get one of their own shortly.
    An exception from a job is a broken invariant, and stops the node.
    """

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._soon: list[Job] = []
        self._later: list[Job] = []
        self._readers: deque[Job] = deque()
        self.read_bytes = 0
        """In this turn. Readers add to it, and from `TURN_BYTES` on they call `queue_reader`."""
        self._in_turn = False
        self._is_stopping = False
        self.is_broken = False
        """A turn ended in an exception, so what it had begun must not be committed."""
        self._signal = Signal()
        nursery.start_soon(self._run)

    def soon(self, job: Job) -> None:
        """Run `job` as this turn ends."""
        self._soon.append(job)
        if not self._in_turn:
            self._signal.set()

    def later(self, job: Job) -> None:
        """Run `job` once sockets and commits have had a turn. Long work goes on in steps this way."""
        self._later.append(job)
        self._signal.set()

    def queue_reader(self, job: Job) -> None:
        """As `later`, but only in a turn that has bytes to spare, and first come first served."""
        self._readers.append(job)
        self._signal.set()

    def spawn(self, job: Callable[[], Awaitable[object]]) -> None:
        """Start a task that is cancelled when the node stops. The last commits come after that, and start none."""
        if not self._is_stopping or self._nursery.child_tasks:
            self._nursery.start_soon(job)

    def __enter__(self) -> None:
        self._in_turn = True

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        was_broken, self.is_broken = self.is_broken, True
        while self._soon and kind is None:
            jobs, self._soon = self._soon, []
            for job in jobs:
                job()
        self._in_turn = False
        self.read_bytes = 0
        self.is_broken = was_broken or kind is not None

    async def _run(self) -> None:
        try:
            await self._take_turns()
        finally:
            self._is_stopping = True

    async def _take_turns(self) -> None:
        while True:
            await self._signal.wait()
            with self:
                jobs, self._later = self._later, []
                for job in jobs:
                    job()
                while self._readers and self.read_bytes < TURN_BYTES:
                    self._readers.popleft()()
            if self._readers:
                self._signal.set()

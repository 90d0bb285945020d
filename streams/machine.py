"""What the engine takes from the machine that it runs on. A simulator passes its own."""

import selectors
import time
from collections.abc import Callable
from random import Random, SystemRandom
from typing import Any

import trio

from .memory import Memory


class Machine:
    def __init__(self) -> None:
        self.random: Random = SystemRandom()
        self.memory = Memory()
        self.inline_seconds_max = 0.0005
        """While small commits take less than this, handing them to a thread would cost more than it frees."""
        self._threads = trio.CapacityLimiter(16)
        self._commit_threads = trio.CapacityLimiter(64)

    def clock(self) -> int:
        """Milliseconds since 1970. It may jump either way."""
        return time.time_ns() // 1_000_000

    def new_selector(self) -> selectors.BaseSelector:
        return selectors.DefaultSelector()

    async def wait_ready(self, selector: Any) -> None:
        """Wait until one of the selector's sockets is ready."""
        await trio.lowlevel.wait_readable(selector.fileno())

    async def offload[T](self, work: Callable[[], T], *, urgent: bool = False) -> T:
        """Run blocking work on a thread. Cancelling waits for it, so a write is never abandoned halfway.

        Urgent work never queues behind the rest.
        """
        return await trio.to_thread.run_sync(work, limiter=self._commit_threads if urgent else self._threads)

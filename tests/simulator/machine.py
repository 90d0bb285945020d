"""A machine whose disk, threads, clock and dice all follow from the seed."""

import trio
from greenlet import getcurrent, greenlet

from simulator.network import Selector
from support.faulty_disk import FaultyDisk
from tailrace.streams.machine import Machine

START_MS = 1_800_000_000_000


class Thread(greenlet):
    """Blocking work that can be set aside at any disk operation, as a real thread can."""


class Disk(FaultyDisk):
    def read(self, path, position, size):
        self.before_read()
        return super().read(path, position, size)

    def at_once(self, work, paths):
        super().at_once(work, self.dice.sample(paths, len(paths)))

    def before_read(self):
        """The node puts its own here."""


class FixedMemory:
    def used(self):
        return 2**26

    def total(self):
        return 2**34


class SimulatedMachine(Machine):
    def __init__(self, dice):
        super().__init__()
        self.random = dice
        self.memory = FixedMemory()
        self.skew_ms = 0
        self.jumped_ms = 0
        """All jumps of the clock added up, whatever their direction."""
        self.switch_share = 0.0
        """Of a thread's disk operations, those before which everything else may run."""

    def clock(self):
        return START_MS + int(trio.current_time() * 1000) + self.skew_ms

    def jump(self, milliseconds):
        self.skew_ms += milliseconds
        self.jumped_ms += abs(milliseconds)

    def new_selector(self):
        return Selector()

    async def wait_ready(self, selector):
        await selector.wait_ready()

    async def offload(self, work, *, urgent=False):
        await trio.lowlevel.checkpoint_if_cancelled()
        thread = Thread(work)
        try:
            result = thread.switch()
            while not thread.dead:
                await self._take_time()
                result = thread.switch()
            return result
        finally:
            await self._take_time()

    def maybe_switch(self):
        if self.random.random() < self.switch_share and isinstance(thread := getcurrent(), Thread):
            thread.parent.switch()

    async def _take_time(self):
        if seconds := self.random.choice([0, 0, 0, 0.001, 0.001, 0.03]):
            with trio.CancelScope(shield=True):
                await trio.sleep(seconds)
        else:
            await trio.lowlevel.cancel_shielded_checkpoint()

"""One run of the simulator: nodes, workloads and faults, all chosen by a seed."""

import logging
from collections import Counter
from contextlib import contextmanager
from random import Random
from unittest import mock

import trio
from trio.testing import MockClock

from simulator.disk_checks import check_at_rest, orphans
from simulator.faults import disturb, end_lives
from simulator.network import MemoryNetwork
from simulator.node import Node
from simulator.queue_work import DeadLetters, Definitions, FanOut, QueueShovel, Transactions
from simulator.stream_work import LinkedStream, NamedStream
from tailrace.segments.changes import Replace

LOCAL = [NamedStream, NamedStream, NamedStream, FanOut, FanOut, DeadLetters, Transactions, Definitions]
LINKED = [LinkedStream, QueueShovel]
HOSTS = ["192.0.2.1", "192.0.2.2"]
PATIENCE_SECONDS = 120


class World:
    make_target = "soak"

    def __init__(self, seed):
        self.seed = seed
        self.dice = Random(seed)
        self.network = MemoryNetwork(self.dice)
        self.nodes = []
        self.trace = []
        self.counts = Counter()
        """What happened how often, to show what the seeds have covered."""

    def note(self, event, counted_as=None):
        self.trace.append(f"{trio.current_time():9.4f} {event}")
        self.counts[counted_as] += 1

    def observe(self, sealed):
        counts = self.counts
        counts["commits"] += 1
        counts["direct writes"] += len(sealed.flushes)
        for change in sealed.changes:
            if isinstance(change, Replace) and change.new is not None:
                counts["thinned segments" if change.new.sparse else "compressed segments"] += 1
            elif type(change).__name__ in ("Trim", "DropLog"):
                counts["trims and deletes"] += 1

    def plan(self):
        """Fill `nodes`, and return the workloads."""
        dice = self.dice
        kinds = dice.choices(LOCAL, k=dice.choice([1, 1, 2]))
        is_linked = dice.random() < 0.2
        if is_linked:
            kinds[0] = dice.choice(LINKED)
        self.nodes = [Node(self, host) for host in HOSTS[: 1 + (is_linked and dice.random() < 0.6)]]
        sites, pace = (self.nodes[0], self.nodes[-1]), dice.choice([1, 3, 3, 6, 6])
        return [kind(f"{kind.__name__}{number}", dice, *sites, pace) for number, kind in enumerate(kinds)]

    async def run(self):
        workloads = self.plan()
        self.note(f"{len(self.nodes)} nodes run {', '.join(each.name for each in workloads)}")
        async with trio.open_nursery() as nursery:
            for node in self.nodes:
                nursery.start_soon(node.run)
            with _in_time("the faults"):
                await self._suffer(workloads)
            with _in_time("the audit"):
                await self._audit(workloads)
            for node in self.nodes:
                node.stop(for_good=True)
        for node in self.nodes:
            check_at_rest(node.disk)

    async def _suffer(self, workloads):
        async with trio.open_nursery() as background:
            for workload in workloads:
                background.start_soon(workload.run)
            async with trio.open_nursery() as lives:
                for node in self.nodes:
                    background.start_soon(disturb, node)
                    lives.start_soon(end_lives, node, self.dice.randint(1, 3))
            await trio.sleep(self.dice.choice([0.1, 0.1, 1.5]) * self.dice.random())
            background.cancel_scope.cancel()

    async def _audit(self, workloads):
        self.note("the clients have gone")
        await trio.sleep(self.dice.choice([0] * 7 + [4.5]))  # Time for queues to thin their segments.
        for node in self.nodes:
            store = (await node.serving()).commits.store
            for _ in range(100):
                if left := orphans(node.disk, store.state):
                    await trio.sleep(0.1)
                else:
                    break
            assert not left, f"nothing refers to {left}, and nothing removes it"
            node.die(loses_power=True)
            await node.next_life()
        for workload in workloads:
            if workload.is_set_up:
                self.counts["messages"] += await workload.audit()
                self.counts[type(workload).__name__] += 1


@contextmanager
def _in_time(phase):
    with trio.move_on_after(PATIENCE_SECONDS) as scope:
        yield
    assert not scope.cancelled_caught, f"{phase} did not end: a message is lost, or something is stuck"


class _Log(logging.Handler):
    """The broker's log joins the trace, and an error in it fails the run."""

    def __init__(self, world):
        super().__init__()
        self.world, self.errors = world, []

    def emit(self, record):
        self.world.note(self.format(record))
        if record.levelno >= logging.ERROR:
            self.errors.append(self.format(record))


def simulate(seed, kind=World):
    """Return the world as the run left it. An error carries the seed and the trace as notes."""
    world, logger = kind(seed), logging.getLogger("tailrace")
    log = _Log(world)
    try:
        # These are trio's own hooks for a repeatable order of tasks, which it offers to Hypothesis.
        with (
            mock.patch.multiple(trio._core._run, _ALLOW_DETERMINISTIC_SCHEDULING=True, _r=Random(seed)),
            mock.patch.multiple(logger, handlers=[log], propagate=False),
        ):
            trio.run(world.run, clock=MockClock(autojump_threshold=0))
        assert not log.errors, log.errors[0]
    except Exception as error:
        error.add_note("\n".join(world.trace[-40:]))
        error.add_note(f"Seed {seed} failed. Replay it with: make {kind.make_target} ARGS='--first {seed} --seeds 1'")
        raise
    del world.counts[None]
    return world

"""One simulated broker, through all its lives."""

import math
from functools import partial

import trio

from simulator.disk_checks import check_at_rest, check_recovered
from simulator.machine import Disk, SimulatedMachine
from support.faulty_disk import PowerLoss
from tailrace.amqp_bridge.bridge import Bridge
from tailrace.amqp_bridge.fronts import amqp_front
from tailrace.amqp_bridge.links.service import Links
from tailrace.segments import reserve
from tailrace.segments.errors import StoreError
from tailrace.streams.broker import open_broker
from tailrace.streams.client.errors import ConnectionLostError
from tailrace.streams.listener import StreamConnection
from tailrace.streams.settings import Settings

PORTS = {"stream": 5552, "amqp": 5672}
CLIENTS = "192.0.2.100"
ROOMY_BYTES = 2**40
_WHAT_IF_SHARE = 0.15


class Node:
    """`run` starts it again after each death or stop. To workloads it is a site; see `simulator.workload`."""

    def __init__(self, world, host):
        self.world, self.host, self.dice = world, host, world.dice
        self.machine = SimulatedMachine(self.dice)
        self.disk = Disk(self.dice.random())
        self.broker = None
        """Set while it serves."""
        self.on_step = lambda operation, path: None
        """Called before each operation that changes the disk. It may call `die`."""
        self.lives = 0
        self._loses_power = False
        self._is_dead = False
        self._is_last_life = False
        self._is_mending = False
        """It is recovering from files that may be in the page cache alone."""
        self._end = trio.Event()
        self._changes = trio.lowlevel.ParkingLot()

    # As a site.

    async def connect(self, protocol):
        await self.serving()
        return self.world.network.dial(CLIENTS, self.host, PORTS[protocol])

    def uri(self, protocol, seen_from):
        scheme = "amqp" if protocol == "amqp" else "rabbitmq-stream"
        return f"{scheme}://" if seen_from is self else f"{scheme}://guest:guest@{self.host}:{PORTS[protocol]}"

    async def put_parameter(self, component, name, value):
        stored = []
        while not stored:
            broker, life = await self.serving(), self.lives
            broker.vhosts["/"].parameters.put(component, name, value)
            broker.commits.after_commit(lambda: (stored.append(True), self._changes.unpark_all()))
            while life == self.lives and not stored:
                await self._changes.park()

    def age_bound(self):
        return trio.current_time() + self.machine.jumped_ms / 1000

    # For faults.

    async def serving(self):
        while self.broker is None:
            await self._changes.park()
        return self.broker

    async def next_life(self):
        life = self.lives
        while self.lives == life:
            await self._changes.park()

    def die(self, loses_power):
        """From now on nothing leaves the node, and nothing reaches its disk."""
        self._loses_power |= loses_power
        self._is_dead, self.disk.power_fails_at = True, -1
        self.world.network.unplug(self.host)
        self.stop()

    def stop(self, for_good=False):
        self._is_last_life |= for_good
        self.broker = None
        self._end.set()

    # Living.

    async def run(self):
        while True:
            self._prepare()
            try:
                await self._live()
            except* PowerLoss:
                pass
            except* StoreError, OSError:
                if not self.disk.has_failed_sync:
                    raise
                self.world.note(f"{self.host} stops after the failed sync", "stops after a failed sync")
            self.world.network.unplug(self.host)
            if self._is_last_life:
                return
            self._replace_disk()

    def _prepare(self):
        dice, disk = self.dice, self.disk
        self.machine.inline_seconds_max = dice.choice([math.inf, -1])
        self.machine.switch_share = dice.choice([0, 0.05, 0.3])
        disk.cached_share = dice.choice([1, 0.5, 0])
        disk.before_step, disk.before_read = self._step, self.machine.maybe_switch
        self._end, self._is_dead, self._loses_power = trio.Event(), False, False

    def _step(self, operation, path):
        # The reserve has a lock, and a thread that was set aside while it holds that could never be resumed.
        if self.disk.capacity == ROOMY_BYTES and path != reserve.PATH:
            self.machine.maybe_switch()
        if not self._is_dead:
            # Some windows are one step wide, after a kill that was as exact. Asking "what if" is cheaper than luck.
            is_narrow = (operation, path) == ("sync_folder", "") or (self._is_mending and "sync" in operation)
            if is_narrow and self.dice.random() < _WHAT_IF_SHARE:
                check_at_rest(self.disk.reboot())
            self.on_step(operation, path)

    def _replace_disk(self):
        loses_power = self._loses_power or (not self._is_dead and self.dice.random() < 0.5)
        self.disk = (self.disk.reboot if loses_power else self.disk.restart)(capacity=self.disk.capacity)
        self.world.note(f"{self.host} starts again after {'a loss of power' if loses_power else 'its process ended'}")
        self._is_mending = not loses_power
        check_at_rest(self.disk)
        self.lives += 1
        self._changes.unpark_all()

    async def _live(self):
        settings = Settings(loopback_users=(), compress_after_seconds=self.dice.choice([None, 0.1, 0.1]))
        try:
            async with open_broker(self.disk, settings, self.machine) as broker:
                store, self._is_mending = broker.commits.store, False
                store.direct_bytes_min = self.dice.choice([1, 3000, store.direct_bytes_min])
                store.journal_bytes = self.dice.choice([40_000, 200_000, store.journal_bytes])
                broker.commits.observers.append(lambda sealed, _: self.world.observe(sealed))
                if not self._end.is_set():
                    check_recovered(self.disk, store)
                    self._serve(broker)
                await self._end.wait()
                assert not store.damage, f"found damage: {store.damage}"
        finally:
            self.broker = None

    def _serve(self, broker):
        fronts = {"stream": partial(StreamConnection, broker), "amqp": amqp_front(Bridge(broker))}
        Links(broker, fronts, _Dial(self))
        for protocol, front in fronts.items():
            self.world.network.listeners[self.host, PORTS[protocol]] = partial(self._accept, broker, front)
        broker.network.fronts.update(fronts)
        self.broker = broker
        self._changes.unpark_all()

    def _accept(self, broker, front, socket):
        if self.broker is broker:
            broker.network.adopt(socket, front)
        else:
            socket.close()


class _Dial:
    def __init__(self, node):
        self._node = node

    async def open(self, address, protocol, setter):
        await trio.lowlevel.checkpoint()
        node = self._node
        host, port = (node.host, PORTS[protocol]) if address.is_local else (address.uri.host, address.uri.port)
        if node.broker is None or (host, port) not in node.world.network.listeners:
            raise ConnectionLostError(f"Cannot connect to {host}:{port}.")
        return node.world.network.dial(node.host, host, port)

"""One simulated member of a cluster, through all its lives."""

import contextlib
import math
from functools import partial

import trio

from simulator.cluster.etcd import EtcdClient
from simulator.cluster.network import PORT, MemoryTransport
from simulator.disk_checks import check_at_rest
from simulator.machine import Disk, SimulatedMachine
from simulator.node import PORTS
from support.faulty_disk import PowerLoss
from tailrace.amqp_bridge.bridge import Bridge
from tailrace.amqp_bridge.fronts import amqp_front
from tailrace.amqp_bridge.links.service import Links
from tailrace.segments import reserve
from tailrace.segments.errors import StoreError
from tailrace.streams.cluster.errors import ClusterError
from tailrace.streams.cluster.membership import open_membership
from tailrace.streams.cluster.settings import ClusterSettings
from tailrace.streams.cluster.view import HOME, Member
from tailrace.streams.listener import StreamConnection
from tailrace.streams.settings import Settings


class SimulatedMember:
    """`run` starts it again after each death or stop, once `rest_seconds` have passed. It is its own `Host`."""

    def __init__(self, world, number):
        self.world, self.dice = world, world.dice
        self.name, self.host = f"n{number}", f"192.0.2.{number}"
        self.machine = SimulatedMachine(self.dice)
        self.disks = {}
        self.membership = None
        """Set while it takes clients."""
        self.on_step = lambda operation, path: None
        self.rest_seconds = 0
        self.lives = 0
        self.is_dead = self.is_removed = self.is_last_life = self.is_shunned = False
        self.will_be_wiped = self._loses_power = False
        self._life = trio.CancelScope()
        self._ties = []
        self._brokers = set()

    @property
    def home(self):
        """The home store's engine, while this node serves it."""
        keeper = self.membership and self.membership.keepers.get(HOME)
        return keeper and keeper.broker

    # For faults.

    def die(self, loses_power):
        self._loses_power |= loses_power
        self.is_dead = True
        for disk in self.disks.values():
            disk.power_fails_at = -1
        for tie in self._ties:
            tie.is_dead = True
        self.world.network.unplug(self.host)
        self.stop()

    def stop(self):
        self.membership = None
        self._life.cancel()

    # As a host.

    def stores(self):
        return list(self.disks)

    def disk(self, number):
        if number not in self.disks:
            self._use(number, Disk(self.dice.random(), power_fails_at=-1 if self.is_dead else None))
        return self.disks[number]

    def http_url(self, has_tls):
        return None

    def refusal(self, protocol, reason):
        return b""

    @contextlib.asynccontextmanager
    async def serve(self, broker):
        fronts = {"stream": partial(StreamConnection, broker), "amqp": amqp_front(Bridge(broker))}
        broker.network.fronts.update(fronts)
        Links(broker, fronts, _Dial(self, broker, fronts))

        def door(protocol, socket, tls, relay):
            if relay is None:
                broker.network.adopt(socket, fronts[protocol])
            else:
                broker.network.adopt_relayed(socket, fronts[protocol], relay)

        yield door

    # Living.

    async def run(self):
        while not self.is_last_life:
            self._life, self.is_dead, self._loses_power = trio.CancelScope(), False, False
            try:
                with self._life:
                    await self._live()
            except* PowerLoss:
                pass
            except* StoreError, OSError:
                if not any(disk.has_failed_sync for disk in self.disks.values()):
                    raise
                self.world.note(f"{self.name} stops after the failed sync", "stops after a failed sync")
            except* ClusterError:
                if not self.is_removed:
                    raise
            self.membership = None
            self.world.network.unplug(self.host)
            self._replace_disks()
            self.lives += 1
            while self.is_removed and not self.is_last_life:  # noqa: ASYNC110
                await trio.sleep(0.5)  # The removal may yet be refused.
            rest_seconds, self.rest_seconds = self.rest_seconds, 0
            await trio.sleep(rest_seconds)

    def _replace_disks(self):
        disks, self.disks = {} if self.will_be_wiped else self.disks, {}
        self.will_be_wiped = False
        for number, disk in disks.items():
            self._use(number, disk.reboot() if self._loses_power else disk.restart())
            check_at_rest(self.disks[number])

    def _use(self, number, disk):
        self.disks[number] = disk
        disk.cached_share = self.dice.choice([1, 0.5, 0])
        disk.before_step, disk.before_read = self._step, self.machine.maybe_switch

    def _step(self, operation, path):
        if path != reserve.PATH:  # A thread that was set aside with the reserve's lock could never be resumed.
            self.machine.maybe_switch()
        if not self.is_dead:
            self.on_step(operation, path)

    async def _live(self):
        world, dice = self.world, self.dice
        self.machine.inline_seconds_max = dice.choice([math.inf, -1])
        self.machine.switch_share = dice.choice([0, 0.05, 0.3])
        settings = Settings(loopback_users=(), compress_after_seconds=dice.choice([None, 0.1, 0.1]))
        cluster = ClusterSettings(node=self.name, **world.settings)
        self._ties = EtcdClient(world.etcd, self.host), MemoryTransport(world.network, self.host)
        entry = Member("", self.host, PORT, clients={"stream": (self.host, PORTS["stream"])})
        async with open_membership(cluster, settings, entry, *self._ties, self, self.machine) as membership:
            membership.registry.watchers.add(partial(self._meet_brokers, membership))
            await membership.registry.until(lambda: membership.registry.is_connected)
            if not self._life.cancel_called:
                self.membership = membership
            await trio.sleep_forever()

    def _meet_brokers(self, membership):
        for number, keeper in membership.keepers.items():
            if keeper.replica.store is not None:
                assert not keeper.replica.store.damage, f"found damage: {keeper.replica.store.damage}"
            if (broker := keeper.broker) is not None and broker not in self._brokers:
                self._brokers.add(broker)
                store = broker.commits.store
                store.direct_bytes_min = self.dice.choice([1, 3000, store.direct_bytes_min])
                store.journal_bytes = self.dice.choice([40_000, 200_000, store.journal_bytes])
                broker.commits.observers.append(partial(self.world.committed, number, keeper.leader))
                self.world.note(f"{self.name} leads store {number} in {keeper.leader.placement.epoch}", "terms")


class _Dial:
    def __init__(self, member, broker, fronts):
        self._member, self._broker, self._fronts = member, broker, fronts

    async def open(self, address, protocol, setter):
        await trio.lowlevel.checkpoint()
        member = self._member
        ours, theirs = member.world.network.pair((member.host, 0), (member.host, 0))
        self._broker.network.adopt(theirs, self._fronts[protocol])
        return ours

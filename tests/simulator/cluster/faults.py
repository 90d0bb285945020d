"""What goes wrong in a cluster. Each fault lasts for its call, and two run side by side."""

import contextlib

import trio

from simulator.cluster.etcd import HOST as ETCD
from simulator.faults import Fuse
from tailrace.streams.cluster import steering
from tailrace.streams.cluster.errors import EtcdError
from tailrace.streams.cluster.view import ALIVE
from tailrace.streams.errors import BrokerError


class Faults:
    def __init__(self, world):
        self.world, self.dice, self.network = world, world.dice, world.network

    async def some(self, count):
        kinds = [self.kill] * 4 + [self.part] * 3 + [self.restart, self.fail_sync, self.black_out, self.wipe]
        kinds += [self.isolate, self.expire, self.lose_etcd, self.shake_etcd, self.cut, self.jump, self.steer]
        for _ in range(count):
            await trio.sleep(self.dice.choice([0.05, 0.5, 1.5]) * self.dice.random())
            await self.dice.choice(kinds)()

    def victim(self):
        """Most often a leader."""
        leaders = [each.leader for each in self.world.view.stores.values()]
        members = self.world.members
        return self.dice.choice(members + [each for each in members for name in leaders if name == each.name] * 2)

    async def last(self):
        await trio.sleep(self.dice.choice([0.3, 2.5, 5, 8]) * self.dice.uniform(0.5, 1))

    async def kill(self):
        node, loses_power = self.victim(), self.dice.random() < 0.5
        life, struck = node.lives, trio.Event()

        def crash():
            self.world.note(f"{node.name} {'loses power' if loses_power else 'is killed'}", "crashes")
            if loses_power and self.dice.random() < 0.5:  # Its peers then hear nothing, not even a refusal.
                self._part_from(node, [each.host for each in self.world.nodes])
            node.rest_seconds = self.dice.choice([0, 0.2, 4])
            node.die(loses_power)
            struck.set()

        node.on_step = Fuse(self.dice, self.dice.randint(1, 3), crash)
        with trio.move_on_after(self.dice.random()):
            await struck.wait()
        node.on_step = lambda operation, path: None
        if not struck.is_set() and node.lives == life:
            crash()
        await trio.sleep(self.dice.choice([0, 0.3, 4]))
        self.network.heal()

    async def restart(self):
        node = self.victim()
        self.world.note(f"{node.name} is restarted", "restarts")
        node.stop()

    async def fail_sync(self):
        if disks := list((node := self.victim()).disks.values()):
            self.world.note(f"{node.name} fails its next sync")
            self.dice.choice(disks).sync_fails_at = 0

    async def black_out(self):
        self.world.note("all nodes lose power", "blackouts")
        for node in self.world.members:
            node.rest_seconds = self.dice.choice([0, 0, 1, 5])
            node.die(loses_power=True)

    async def wipe(self):
        node = self.victim()
        if self.world.is_whole() and not any(each.will_be_wiped for each in self.world.nodes):
            self.world.note(f"{node.name} is wiped", "wipes")
            node.will_be_wiped = True
            node.die(loses_power=True)

    async def part(self):
        node, dice = self.victim(), self.dice
        others = [ETCD, *(each.host for each in self.world.nodes if each is not node)]
        chosen, way = dice.sample(others, dice.randint(1, len(others))), dice.choice(["to", "from", "to and from"])
        self.world.note(f"nothing passes {way} {node.name} and {chosen}", "partitions")
        for other in chosen:
            if "to" in way:
                self.network.block(other, node.host)
            if "from" in way:
                self.network.block(node.host, other)
        await self.last()
        self.network.heal()

    async def isolate(self):
        node = self.victim()
        self.world.note(f"{node.name} is cut off", "partitions")
        self._part_from(node, [ETCD, *(each.host for each in self.world.nodes)])
        await self.last()
        self.network.heal()

    async def expire(self):
        """As after a pause, a node goes on leading although its lease has lapsed, and others can reach it."""
        node, etcd = self.victim(), self.world.etcd
        self.world.note(f"the lease of {node.name} lapses behind its back", "unnoticed lapses")
        node.is_shunned = True  # It would give a new client old answers, which a leader with a true clock does not.
        self._part_from(node, [ETCD])
        for lease, (_, _, keys) in list(etcd.leases.items()):
            if ALIVE + node.name in keys:
                etcd.revoke(lease)
        await trio.sleep(3.5)
        node.is_shunned = False
        self.network.heal()

    async def lose_etcd(self):
        self.world.note("etcd is down", "outages of etcd")
        self.world.etcd.is_up = False
        await self.last()
        self.world.etcd.is_up = True

    async def shake_etcd(self):
        self.world.note("etcd answers some calls late or never", "outages of etcd")
        self.world.etcd.flaky_share = 0.3
        await self.dice.choice([self.kill, self.part, self.cut])()
        await trio.sleep(1)
        self.world.etcd.flaky_share = 0

    async def cut(self):
        for _ in range(self.dice.randint(1, 4)):
            if ends := [end for end in self.network.ends if end.here[0] != end.there[0]]:
                end = self.dice.choice(ends)
                self.world.note(f"a connection between {end.here} and {end.there} is cut", "cut connections")
                end.cut()
            await trio.sleep(0.2 * self.dice.random())

    async def jump(self):
        node, milliseconds = self.victim(), self.dice.choice([-1, 1]) * self.dice.choice([300, 5000, 10**9])
        self.world.note(f"the clock of {node.name} jumps by {milliseconds} ms", "clock jumps")
        node.machine.jump(milliseconds)

    async def steer(self):
        node, registry = self.victim(), self.world.operator
        with contextlib.suppress(BrokerError, EtcdError):
            await steering.drain(registry, node.name)
            self.world.note(f"{node.name} is drained", "drains")
            await self.last()
            if len(self.world.members) > 3 and self.dice.random() < 0.5:
                node.is_removed = True
                await steering.remove(registry, node.name, self.world.quorum)
                self.world.note(f"{node.name} is removed", "removals")
        await trio.sleep(5 * node.is_removed)  # The request may still be under way.
        node.is_removed &= node.name not in self.world.view.members
        with contextlib.suppress(BrokerError, EtcdError):
            await steering.drain(registry, node.name, False)
            await steering.rebalance(registry, self.world.settings["replicas"])

    def _part_from(self, node, hosts):
        for host in hosts:
            if host != node.host:
                self.network.part(node.host, host)

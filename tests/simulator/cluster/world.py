"""One run of a simulated cluster. To the single node's workloads, the whole of it is one site."""

import zlib
from unittest import mock

import trio

from simulator import peers
from simulator.cluster.etcd import EtcdClient, MemoryEtcd
from simulator.cluster.faults import Faults
from simulator.cluster.member import SimulatedMember
from simulator.cluster.network import ClusterNetwork
from simulator.node import CLIENTS, PORTS
from simulator.world import LINKED, LOCAL, PATIENCE_SECONDS, World
from support import stream_peer
from tailrace.protocol.stream import commands as c
from tailrace.segments.blocks import whole_segment
from tailrace.streams.cluster.history import stamp_of
from tailrace.streams.cluster.placing import live_plan
from tailrace.streams.cluster.registry import Registry
from tailrace.streams.cluster.replica import read_mark
from tailrace.streams.cluster.settings import ClusterSettings
from tailrace.streams.cluster.view import View

_POLL_SECONDS = 0.1


class MovingStreamPeer(peers.StreamPeer):
    """As stock clients do, it connects again when it is told that a stream has moved."""

    async def receive(self):
        frame = await stream_peer.Peer.receive(self)
        code = getattr(frame, "code", None)
        if frame is None or code == c.Code.STREAM_NOT_AVAILABLE or (isinstance(frame, c.Close) and code == c.Code.OK):
            raise peers.LostError
        assert not isinstance(frame, c.Close), frame
        return frame


class ClusterWorld(World):
    make_target = "soak-cluster"

    def __init__(self, seed):
        super().__init__(seed)
        dice = self.dice
        self.network = ClusterNetwork(dice)
        self.etcd = MemoryEtcd(self)
        self.operator = Registry(EtcdClient(self.etcd, CLIENTS))
        self.nodes = [SimulatedMember(self, number + 1) for number in range(dice.choice([3, 3, 3, 3, 4]))]
        self.settings = {"replicas": 3, "stores": dice.choice([1, 2, 2])}
        self.quorum = 2
        self._rounds = {}

    @property
    def view(self):
        return View(self.etcd.read())

    @property
    def members(self):
        return [node for node in self.nodes if not node.is_removed]

    def committed(self, number, leader, sealed, seconds):
        if sealed.changes:
            self.observe(sealed)
            digest = zlib.crc32(sealed.encoded)
            known = self._rounds.setdefault((number, leader.sequence), digest)
            assert known == digest, f"round {leader.sequence} of store {number} was committed twice"

    def is_whole(self):
        """Every store has all its replicas in sync, by the identities that are on their disks."""
        view, nodes = self.view, {node.name: node for node in self.members}

        def holds(number, name, identity):
            mark = name in nodes and number in nodes[name].disks and read_mark(nodes[name].disks[number])
            return mark and mark.identity == identity

        def is_settled(number, store):
            is_held = all(holds(number, *replica) for replica in store.in_sync.items())
            return is_held and len(store.in_sync) == 3 and not live_plan(view, number)

        return len(view.stores) == self.settings["stores"] and all(is_settled(*each) for each in view.stores.items())

    # As a site.

    async def connect(self, protocol):
        await self._until(lambda: any(node.membership and not node.is_shunned for node in self.nodes))
        node = self.dice.choice([node for node in self.nodes if node.membership and not node.is_shunned])
        ours, theirs = self.network.pair((CLIENTS, 0), (node.host, PORTS[protocol]))
        node.membership.gateway.take(protocol, theirs, None)
        await trio.sleep(0.1 * self.dice.random())  # Or a node that refuses at once would be dialled without end.
        return ours

    def uri(self, protocol, seen_from):
        return "amqp://" if protocol == "amqp" else "rabbitmq-stream://"

    async def put_parameter(self, component, name, value):
        stored = []
        while not stored:
            if brokers := [node.home for node in self.nodes if node.home]:
                brokers[0].vhosts["/"].parameters.put(component, name, value)
                brokers[0].commits.after_commit(lambda: stored.append(True))
            await trio.sleep(0.5)

    def age_bound(self):
        return trio.current_time() + sum(node.machine.jumped_ms for node in self.nodes) / 1000

    # The run.

    async def run(self):
        dice = self.dice
        kinds = dice.choices(LOCAL + LINKED, k=dice.choice([1, 1, 2]))
        workloads = [kind(f"{kind.__name__}{n}", dice, self, self, dice.choice([4, 8])) for n, kind in enumerate(kinds)]
        self.note(f"{len(self.nodes)} nodes with {self.settings} run {', '.join(each.name for each in workloads)}")
        with (
            mock.patch.object(peers, "StreamPeer", MovingStreamPeer),
            trio.move_on_after(PATIENCE_SECONDS * 2) as limit,
        ):
            async with trio.open_nursery() as surroundings:
                surroundings.start_soon(self.etcd.run)
                async with trio.open_nursery() as lives:
                    for node in self.nodes:
                        lives.start_soon(node.run)
                    await self._suffer(workloads)
                    await self._audit(workloads)
                    for node in self.nodes:
                        node.is_last_life = True
                        node.stop()
                surroundings.cancel_scope.cancel()
        assert not limit.cancelled_caught, f"a message is lost, or something is stuck: {self.view.stores}"

    async def _suffer(self, workloads):
        if self.dice.random() < 0.9:
            await self._until(self.is_whole)
        faults = Faults(self)
        async with trio.open_nursery() as clients:
            for workload in workloads:
                clients.start_soon(workload.run)
            async with trio.open_nursery() as nursery:
                for _ in range(self.dice.choice([1, 2])):
                    nursery.start_soon(faults.some, self.dice.randint(1, 3))
            self.network.heal()
            await trio.sleep(2 * self.dice.random())
            clients.cancel_scope.cancel()

    async def _audit(self, workloads):
        self.note("the clients have gone")
        # The audit drains queues with no acknowledgements, so no fault, move or lapse of a lease may be left to come.
        for disk in (disk for node in self.nodes for disk in node.disks.values()):
            disk.sync_fails_at = None
        await trio.sleep(ClusterSettings(node="").patience_seconds)  # Calls that a fault has swallowed time out.
        await self._until(lambda: not any(live_plan(self.view, number) for number in self.view.stores))
        await self._until(lambda: all(end > trio.current_time() + 2 for _, end, _ in self.etcd.leases.values()))
        for node in self.members if self.dice.random() < 0.3 else ():
            node.die(loses_power=True)
        for workload in workloads:
            if workload.is_set_up:
                self.counts["messages"] += await workload.audit()
                self.counts[type(workload).__name__] += 1
        self.note("the replicas are compared")
        await self._until(lambda: self.is_whole() and all(map(self._is_alike_everywhere, self.view.stores)))

    def _is_alike_everywhere(self, number):
        """False while a round is under way. Replicas that are at the same round must hold the same."""
        names = self.view.stores[number].in_sync
        keepers = [node.membership and node.membership.keepers.get(number) for node in self.nodes if node.name in names]
        stores = [keeper and keeper.replica.store for keeper in keepers]
        if not all(stores) or len({stamp_of(store.state) for store in stores}) > 1:
            return False
        first, *others = map(_contents, stores)
        assert all(other == first for other in others), f"the replicas of store {number} differ"
        return True

    async def _until(self, condition):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(_POLL_SECONDS)


def _contents(store):
    def records(segment):
        return [record.data for run in whole_segment(segment).stored_records(store.disk) for record in run]

    return store.state.tables, {
        log.id: (log.first_offset, log.next_offset, log.tables, log.offset_sets, list(map(records, log.segments)))
        for log in store.state.logs.values()
        if log.durable
    }

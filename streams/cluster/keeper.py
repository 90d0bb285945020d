"""What one node does about one store: lead it, follow its leader, or wait."""

import contextlib
import logging
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Final

import msgspec
import trio

from ...segments.errors import DiskFullError
from ..broker import Broker, run_broker
from ..commit import Committer
from . import healing
from .depot import Depot
from .directory import StreamDirectory
from .errors import DeposedError, EtcdError, PeerGoneError, PeerLostError, PeerSilentError
from .follower import Follower
from .leader import Leader
from .peers import cause_of
from .placing import live_plan
from .replica import Replica
from .site import Door, Site
from .view import HOME, Placement, store_key

_logger = logging.getLogger(__name__)

REPLICAS_ALARM: Final = "replicas"
REPLICA_DISK_ALARM: Final = "replica disk"
_RETRY_SECONDS: Final = 0.1
_HEAL_SECONDS: Final = 0.5
_HEAL_SECONDS_MAX: Final = 30.0


class Keeper:
    def __init__(self, site: Site, number: int, replica: Replica) -> None:
        self.number = number
        self.replica = replica
        self.leader: Leader | None = None
        self.directory: StreamDirectory | None = None
        self.broker: Broker | None = None
        """While this node serves the store. The home store then has a door, and any other a depot."""
        self.door: Door | None = None
        self.depot: Depot | None = None
        self._site = site
        self._name = site.cluster.node
        self._registry = site.registry
        self._is_stopping = False
        self._gone_in_epoch = 0
        self._complaint = ""

    def stop(self) -> None:
        """Have `run` return. Cancelling it instead would keep the last commit from reaching the followers."""
        self._is_stopping = True
        self._registry.notify()

    def close_orphans(self) -> None:
        """Close the connections that came by way of a node that is down."""
        for connection in list(self.broker.connections) if self.broker else ():
            if (relay := connection.wire.relay) is not None and relay.node not in self._registry.view.alive:
                connection.close(f"node {relay.node}, which it came through, is down")

    async def run(self) -> None:
        registry = self._registry
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_healing)
            while not self._is_stopping:
                placement = registry.view.stores[self.number]
                if registry.has_lapsed():
                    await registry.changed(_RETRY_SECONDS)
                elif self._name not in (*placement.replicas, *placement.in_sync):
                    await self._stand_by(placement)
                elif self._should_lead(placement):
                    with contextlib.suppress(EtcdError):
                        if await self._stand(placement):
                            await self._lead()
                            continue
                    await registry.changed(_RETRY_SECONDS)
                elif placement.leader == self._name:
                    await self._abdicate(placement)
                elif placement.leader in registry.view.alive:
                    await self._follow(placement)
                else:
                    await registry.changed()
            nursery.cancel_scope.cancel()

    async def _stand_by(self, placement: Placement) -> None:
        if len(placement.in_sync) >= self._site.cluster.replicas and self.replica.mark.epoch:
            await self._site.machine.offload(self.replica.clear)
        if self._registry.view.stores[self.number] == placement and not self._is_stopping:
            await self._registry.changed()

    # Leading.

    async def _abdicate(self, placement: Placement) -> None:
        """This node has come back without its data before another took over."""
        heirs = [name for name in placement.in_sync if name != self._name and name in self._registry.view.alive]
        with contextlib.suppress(EtcdError):
            if heirs:
                await self._appoint(placement, self._site.machine.random.choice(heirs), is_absent=True)
        await self._registry.changed(_RETRY_SECONDS)

    def _should_lead(self, placement: Placement) -> bool:
        view = self._registry.view
        if placement.in_sync.get(self._name) != self.replica.mark.identity:
            return False
        is_vacant = placement.leader not in view.alive or placement.epoch == self._gone_in_epoch
        return placement.leader == self._name or is_vacant

    async def _stand(self, placement: Placement) -> bool:
        return await self._appoint(placement, self._name, is_absent=placement.leader != self._name)

    async def _appoint(self, placement: Placement, leader: str, is_absent: bool) -> bool:
        """Begin a new epoch. If the last leader `is_absent`, it leaves the set now and spares the next one a wait."""
        view, key, in_sync = self._registry.view, store_key(self.number), placement.in_sync
        if view.stores[self.number] != placement or leader not in in_sync:
            return False
        if is_absent and len(in_sync) > self._site.cluster.quorum:
            in_sync = {name: identity for name, identity in in_sync.items() if name != placement.leader}
        wanted = msgspec.structs.replace(placement, epoch=placement.epoch + 1, leader=leader, in_sync=in_sync)
        has_won = await self._registry.swap(view.revisions(key), {key: wanted})
        return has_won and self._registry.view.stores[self.number] == wanted

    async def _lead(self) -> None:
        site, replica = self._site, self.replica
        self.leader = leader = Leader(self.number, site.cluster, self._registry)
        settings = site.settings if self.number == HOME else replace(site.settings, seeds_defaults=False)

        async def prepare(commits: Committer) -> None:
            if self.number == HOME:
                self.directory = StreamDirectory(site, leader.placement.epoch, commits)
            await leader.establish(commits)

        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(leader.supervise)
                nursery.start_soon(self._yield_when_asked, leader)
                await site.machine.offload(partial(replica.enter, leader.placement.epoch))
                replica.store = None  # A follower keeps no account of what is pending, so the store is opened anew.
                store = await site.machine.offload(replica.open)
                async with run_broker(store, settings, site.machine, prepare) as broker:
                    await self._serve(leader, broker)
                nursery.cancel_scope.cancel()
        except* DeposedError:
            pass
        finally:
            leader.close()
            self.leader = self.directory = replica.store = None
            await self._release_feeds(leader)
        if leader.successor is not None and self._registry.is_connected:
            await self._appoint(leader.placement, leader.successor, is_absent=leader.is_stuck)

    async def _release_feeds(self, leader: Leader) -> None:
        """None may still be reading the store when it is opened again."""
        while leader.feeds:  # noqa: ASYNC110
            await trio.sleep(0.005)

    async def _serve(self, leader: Leader, broker: Broker) -> None:
        def check_replicas() -> None:
            count, quorum = len(leader.placement.in_sync), self._site.cluster.quorum
            reason = f"Store {self.number} has {count} of the {quorum} in-sync replicas that it needs. Add a node."
            broker.alarms.set(REPLICAS_ALARM, reason if count < quorum else None)
            shortages = (f"On node {name}, {feed.shortage}" for name, feed in leader.feeds.items() if feed.shortage)
            broker.alarms.set(REPLICA_DISK_ALARM, next(shortages, None))

        check_replicas()
        self._registry.watchers.add(check_replicas)
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self._registry.watchers.discard, check_replicas)
            try:
                if self.directory is not None:
                    self.directory.attach(broker)
                    self.door = await stack.enter_async_context(self._site.host.serve(broker))
                else:
                    self.depot = Depot(broker)
                    stack.callback(self.depot.close)
                self.broker = broker
                _logger.info("This node leads store %d in epoch %d.", self.number, leader.placement.epoch)
                self._registry.notify()
                await leader.ended.wait()
            finally:
                self.broker = self.door = self.depot = None

    async def _yield_when_asked(self, leader: Leader) -> None:
        while not self._is_stopping:
            view = self._registry.view
            ready = [name for name in view.serving if name in leader.placement.in_sync and name in leader.feeds]
            led = Counter(each.leader for each in view.stores.values())
            heirs = ready if self._name not in view.serving else [*live_plan(view, self.number)[:1]]
            if heirs := [name for name in heirs if name in ready]:
                await trio.sleep(self._site.cluster.beat_seconds)  # The operator's request is answered first.
                return leader.end("an operator has moved it", min(heirs, key=lambda name: led[name]), is_deposed=False)
            await self._registry.changed(self._site.cluster.beat_seconds)
        return leader.end("it is stopping", is_deposed=False)

    # Following.

    async def _follow(self, placement: Placement) -> None:
        site, replica, registry = self._site, self.replica, self._registry

        def is_over() -> bool:
            has_ended = registry.view.has_ended(self.number, placement.epoch)
            return self._is_stopping or not registry.is_connected or has_ended

        async def end_when_over() -> None:
            await registry.until(is_over)
            nursery.cancel_scope.cancel()

        member, rest = registry.view.members[placement.leader], _RETRY_SECONDS
        try:
            await site.machine.offload(partial(replica.enter, placement.epoch))
            await site.machine.offload(replica.open)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(end_when_over)
                async with site.peers.call(placement.leader, member) as channel:
                    follower = Follower(replica, channel, site)
                    await follower.run(self.number, placement.epoch)
                nursery.cancel_scope.cancel()
            rest = 0
        except* PeerGoneError:
            # Epochs keep this safe even if the leader is in fact alive, and it spares the wait for its lease.
            self._gone_in_epoch = placement.epoch
        except* (PeerLostError, DiskFullError) as errors:
            if errors.subgroup(PeerSilentError):
                site.peers.silences[placement.leader] += 1
                registry.notify()
            complaint = f"Store {self.number} cannot follow node {placement.leader}: {cause_of(errors)}."
            if complaint != self._complaint:
                _logger.warning("%s", complaint)
                rest = 0
            self._complaint = complaint
        if not is_over() and not self._should_lead(registry.view.stores[self.number]):
            await registry.changed(rest)

    # Healing.

    async def _keep_healing(self) -> None:
        rest = _HEAL_SECONDS
        while True:
            await trio.sleep(rest)
            store = self.replica.store
            for damage in list(store.damage.values()) if store else ():
                await self._heal(damage.log_id, damage.path)
            rest = min(2 * rest, _HEAL_SECONDS_MAX) if store and store.damage else _HEAL_SECONDS

    async def _heal(self, log_id: int, path: str) -> None:
        site, view = self._site, self._registry.view
        for name in view.stores[self.number].replicas:
            store = self.replica.store
            segment = healing.find_segment(store, log_id, path) if store else None
            if store and segment and name != self._name and name in view.alive:
                try:
                    async with site.peers.call(name, view.members[name]) as channel:
                        return await healing.fetch(channel, self.number, self.replica, segment, site.machine)
                except PeerLostError as error:
                    _logger.warning("Cannot mend %s from node %s: %s.", path, name, error)
        return None

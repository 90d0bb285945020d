"""A running member of a cluster: its lease, a keeper for each store, and the answers to other nodes' calls."""

import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Final

import trio

from ..machine import Machine
from ..settings import Settings
from . import healing
from .errors import ClusterError, EtcdError, PeerLostError
from .etcd import Agreement
from .gateway import Gateway
from .joining import join
from .keeper import Keeper
from .messages import Fetch, Follow, Forward, Message, Refusal, Tend
from .peers import Channel
from .placing import should_found_store
from .registry import Registry
from .replica import Replica
from .settings import ClusterSettings
from .site import Host, Site
from .transport import Transport
from .view import HOME, Member, Placement, store_key

_logger = logging.getLogger(__name__)

_RETRY_SECONDS: Final = 0.25


@contextlib.asynccontextmanager
async def open_membership(
    cluster: ClusterSettings,
    settings: Settings,
    member: Member,
    etcd: Agreement,
    transport: Transport,
    host: Host,
    machine: Machine,
) -> AsyncIterator[Membership]:
    """Join the cluster, or found it, and take part for the length of the block.

    Raises:
        ClusterError: The node cannot join or, in an exception group, has been removed.
    """
    registry = Registry(etcd)
    peers, replicas = await join(registry, cluster, member, host, machine, transport.dial)
    site = Site(cluster, settings, machine, registry, peers, transport, host)

    async def take_part(task_status: trio.TaskStatus[Membership]) -> None:
        # Shielded, because the last commit needs the lease and the followers after the block is cancelled.
        with trio.CancelScope(shield=True):
            async with contextlib.AsyncExitStack() as stack:
                stack.push_async_callback(registry.leave)
                async with trio.open_nursery() as nursery:
                    membership = Membership(site, replicas, nursery)
                    stack.callback(membership.gateway.network.close)
                    task_status.started(membership)
                    await membership.run()
                    nursery.cancel_scope.cancel()

    async with trio.open_nursery() as outer:
        with trio.CancelScope(shield=True):
            membership = await outer.start(take_part)
        try:
            yield membership
        finally:
            membership.stop()


class Membership:
    def __init__(self, site: Site, replicas: dict[int, Replica], nursery: trio.Nursery) -> None:
        self.site = site
        self.name = site.cluster.node
        self.registry = site.registry
        self.keepers: dict[int, Keeper] = {}
        self.gateway = Gateway(site, self.keepers, nursery)
        self.handlers: dict[type[Message], Callable[..., Awaitable[None]]] = {
            Follow: self._feed,
            Fetch: self._give,
            Tend: self._be_tended,
            Forward: self.gateway.answer,
        }
        """For each kind of call, what is given the channel and its first message."""
        self._replicas = replicas
        self._is_stopping = False
        self._complaint = ""
        nursery.start_soon(site.transport.accept, self._answer)
        nursery.start_soon(self._stay_alive)

    def stop(self) -> None:
        self._is_stopping = True
        self.registry.notify()

    async def _answer(self, stream: trio.abc.Stream) -> None:
        """Serve one connection to the cluster port."""
        try:
            try:
                channel = await self.site.peers.greet(stream, is_caller=False)
            except PeerLostError as error:
                if str(error) != self._complaint:
                    _logger.warning("A caller on the cluster port was turned away: %s.", error)
                self._complaint = str(error)
                return
            request, _ = await channel.receive()
            if handler := self.handlers.get(type(request)):
                await handler(channel, request)
        except PeerLostError as error:
            _logger.debug("A call from another node ended: %s.", error)
        finally:
            await trio.aclose_forcefully(stream)

    async def _stay_alive(self) -> None:
        await self.registry.stay_alive(self.name, self._replicas[HOME].mark.member, self.site.cluster.lease_seconds)
        raise ClusterError(f"Node {self.name} was removed from the cluster, or another has taken its name.")

    async def run(self) -> None:
        """Keep a replica of each store that is placed here, until `stop`."""
        registry = self.registry
        async with trio.open_nursery() as nursery:
            while not self._is_stopping:
                view = registry.view
                for number, placement in view.stores.items():
                    if number not in self.keepers and (number in self._replicas or self.name in placement.replicas):
                        self.keepers[number] = Keeper(self.site, number, await self._replica(number))
                        nursery.start_soon(self.keepers[number].run)
                if should_found_store(view, self.name, self.site.cluster.stores):
                    key, replica = store_key(number := max(view.stores) + 1), await self._replica(number)
                    placement = Placement(1, self.name, (self.name,), {self.name: replica.mark.identity})
                    with contextlib.suppress(EtcdError):
                        await registry.swap({key: 0}, {key: placement})
                    await registry.changed(_RETRY_SECONDS * (registry.view is view))
                elif registry.view is view and not self._is_stopping:
                    await registry.changed()
            for keeper in self.keepers.values():
                keeper.stop()

    async def _replica(self, number: int) -> Replica:
        if number not in self._replicas:
            site, mark = self.site, self._replicas[HOME].mark
            make = partial(Replica, site.host.disk(number), site.machine.random, mark.cluster, mark.member)
            self._replicas[number] = await site.machine.offload(make)
        return self._replicas[number]

    async def _feed(self, channel: Channel, request: Follow) -> None:
        def is_ready() -> bool:
            leader = keeper.leader if (keeper := self.keepers.get(request.store)) else None
            return leader is not None and leader.is_open and leader.placement.epoch >= request.epoch

        with trio.move_on_after(channel.patience_seconds / 2):  # A follower often hears of an epoch first.
            await self.registry.until(is_ready)
        leader = self.keepers[request.store].leader if is_ready() else None
        if leader is None or leader.placement.epoch != request.epoch:
            await channel.send(Refusal("it does not lead the store in that epoch"))
        else:
            await leader.serve(channel, request)

    async def _give(self, channel: Channel, request: Fetch) -> None:
        keeper = self.keepers.get(request.store)
        await healing.give(channel, request, keeper.replica.store if keeper else None, self.site.machine)

    async def _be_tended(self, channel: Channel, request: Tend) -> None:
        keeper = self.keepers.get(request.store)
        if keeper is None or keeper.depot is None or request.epoch < self.registry.view.stores[HOME].epoch:
            await channel.send(Refusal("one of the two nodes does not lead its store"))
        else:
            await keeper.depot.serve(channel, request.epoch)

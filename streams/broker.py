"""One node's engine: its store, its virtual hosts and the connections to them."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

import trio

from ..protocol.limits import CONNECTIONS_MEMORY_DIVISOR
from ..segments.disk import Disk
from ..segments.recovery import open_store
from ..segments.store import Store
from .access import Access, User
from .alarms import Alarms, DiskGauge, MemoryGauge
from .commit import Committer
from .commit_loop import CommitLoop
from .connection import Connection
from .equivalence import require_name
from .errors import NotAllowedError, NotFoundError, PreconditionFailedError
from .machine import Machine
from .network import Network
from .parameters import GLOBAL, Parameters
from .replication import require_standalone
from .scrub import Scrubber
from .settings import Limits, Settings
from .standstill import Standstill
from .stream import load_streams
from .table import Table
from .turns import Turns
from .upkeep import keep_up
from .vhost import VhostFacts, VirtualHost
from .watchers import Watchers

_NAME = ("cluster_name",)


class Broker:
    """Get one from `open_broker`. Methods change memory at once: await `commits.synced()` before telling anyone."""

    def __init__(self, commits: Committer, settings: Settings) -> None:
        self.commits = commits
        self.settings = settings
        self.started_at = commits.clock()
        self.http_url: str | None = None
        """Where the HTTP API listens, for the command line to learn. A wildcard host means the one dialled."""
        self.https_url: str | None = None
        """The same for clients that come over TLS, if there is HTTPS."""
        self.connections: dict[Connection, None] = {}
        self.alarms = Alarms()
        self.memory = MemoryGauge(commits.machine.memory, self.alarms, settings)
        budget_bytes = max(self.memory.total_bytes // CONNECTIONS_MEMORY_DIVISOR, 4 * settings.message_bytes_max)
        self.network = Network(commits.turns, commits.machine, budget_bytes)
        self.disk = DiskGauge(commits, self.alarms, settings.disk_floor_bytes(self.memory.total_bytes))
        self.scrubber = Scrubber(commits, settings.scrub_bytes_per_second)
        self.standstill = Standstill(commits)
        self.access = Access(commits, settings)
        self.parameters = Parameters(commits, None)
        self.vhosts: dict[str, VirtualHost] = {}
        self.vhost_watchers: Watchers[VirtualHost, bool] = Watchers()
        """Told of a virtual host and True once it is added, or False once it is deleted."""
        self.stop_watchers: Watchers[[]] = Watchers()
        """Told at a clean stop, after connections have closed and before the last commit."""
        self._connections_by_user: Counter[str] = Counter()
        self._vhost_rows = Table(commits, "vhosts", VhostFacts)

        for (name,), facts in self._vhost_rows.load().items():
            load_streams(self.vhosts.setdefault(name, VirtualHost(commits, self.alarms, self.standstill, name, facts)))
        self._identity = Table(commits, "identity", str)
        self._own_name = self._identity.load().get(_NAME, "")
        if not self._own_name:
            self.take_new_name()
            if settings.seeds_defaults:
                self.put_vhost(settings.default_vhost)
        self.access.watchers.add(self._check_rights)
        self.alarms.watchers.add(self._check_alarms)

    @property
    def cluster_name(self) -> str:
        """Stable and unique, since federation finds loops by it."""
        chosen = self.parameters.of(GLOBAL).get("cluster_name")
        return chosen if isinstance(chosen, str) else self.settings.cluster_name or self._own_name

    def take_new_name(self) -> str:
        self._own_name = f"tailrace-{self.commits.random.getrandbits(48):012x}"
        self._identity.put(_NAME, self._own_name)
        return self._own_name

    def vhost(self, name: str) -> VirtualHost:
        if name not in self.vhosts:
            raise NotFoundError(f"vhost {name} not found")
        return self.vhosts[name]

    def put_vhost(self, name: str, facts: VhostFacts | None = None) -> VirtualHost:
        """Create a virtual host, or change the facts of the one that is there."""
        require_name("vhost", name)
        vhost = self.vhosts.get(name)
        if vhost is None and (limit := self.settings.vhosts_max) is not None and len(self.vhosts) >= limit:
            raise PreconditionFailedError(f"cannot create vhost '{name}': vhost limit of {limit} is reached")
        facts = facts or (vhost.facts if vhost else VhostFacts())
        self._vhost_rows.put((name,), facts)
        if vhost is None:
            vhost = self.vhosts[name] = VirtualHost(self.commits, self.alarms, self.standstill, name, facts)
            self.vhost_watchers.notify(vhost, True)
        vhost.facts = facts
        return vhost

    def delete_vhost(self, name: str) -> None:
        vhost = self.vhost(name)
        vhost.drop()
        del self.vhosts[name]
        self._vhost_rows.remove((name,))
        self.access.forget_vhost(name)
        self.vhost_watchers.notify(vhost, False)

    @property
    def connection_limit_reached(self) -> str | None:
        limit = self.settings.connections_max
        is_reached = limit is not None and self._connections_by_user.total() >= limit
        return f"node connection limit ({limit}) is reached" if is_reached else None

    def admit_connection(self, connection: Connection, user: User, vhost_name: str) -> VirtualHost:
        """For `Connection.enter`."""
        if (vhost := self.vhosts.get(vhost_name)) is None:
            raise NotAllowedError(f"vhost {vhost_name} not found")
        self.access.check_vhost(user, vhost_name)
        if refusal := self.connection_limit_reached:
            raise NotAllowedError(f"connection refused: {refusal}")
        self.access.check_connection_limit(user, self._connections_by_user[user.name])
        if (limit := vhost.parameters.limit("max-connections")) is not None and len(vhost.connections) >= limit:
            raise NotAllowedError(
                f"access to vhost '{vhost_name}' refused for user '{user.name}': connection limit ({limit}) is reached"
            )
        vhost.connections[connection] = None
        vhost.tally.connections_opened += 1
        self._connections_by_user[user.name] += 1
        return vhost

    def forget_connection(self, connection: Connection) -> None:
        del self.connections[connection]
        if connection.vhost is not None and connection.user is not None:
            del connection.vhost.connections[connection]
            self._connections_by_user[connection.user.name] -= 1

    def stop(self) -> None:
        for connection in list(self.connections):
            connection.close("broker forced connection closure with reason 'shutdown'")
        self.stop_watchers.notify()

    def set_limits(self, limits: Limits) -> None:
        self.settings = settings = replace(self.settings, **limits)
        self.memory.used_bytes_max, self.memory.share_max = settings.memory_bytes_max, settings.memory_share_max
        self.disk.free_bytes_min = settings.disk_floor_bytes(self.memory.total_bytes)
        self.memory.measure()
        self.disk.measure()

    def _check_rights(self) -> None:
        for connection in list(self.connections):
            connection.check_rights()

    def _check_alarms(self) -> None:
        for connection in list(self.connections):
            connection.check_alarms()


@asynccontextmanager
async def open_broker(disk: Disk, settings: Settings, machine: Machine | None = None) -> AsyncIterator[Broker]:
    """Recover the store on `disk` and run the engine on it. Leaving the block stops it cleanly.

    Raises:
        StoreError: The store cannot be opened or, in an exception group, a write to it failed.
    """
    machine = machine or Machine()
    require_standalone(disk)
    store = await machine.offload(partial(open_store, disk, machine.random))
    async with run_broker(store, settings, machine) as broker:
        yield broker


@asynccontextmanager
async def run_broker(
    store: Store, settings: Settings, machine: Machine, prepare: Callable[[Committer], Awaitable[object]] | None = None
) -> AsyncIterator[Broker]:
    """As `open_broker`, on a store that is open. Nothing is loaded or committed before `prepare` has returned."""
    # Shielded, so that even a cancelled block gets its last commit, and gets it after every other task has ended.
    committing = trio.CancelScope(shield=True)

    async def commit(commits: Committer) -> None:
        with committing:
            await CommitLoop(commits).run()

    broker = None
    async with trio.open_nursery() as outer:
        try:
            async with trio.open_nursery() as services:
                commits = Committer(store, Turns(services), machine)
                if prepare is not None:
                    await prepare(commits)
                broker = Broker(commits, settings)
                outer.start_soon(commit, commits)
                await commits.synced()
                services.start_soon(keep_up, broker)
                yield broker
                services.cancel_scope.cancel()
        finally:
            try:
                if broker is not None:
                    broker.stop()
                    broker.network.close()
            finally:
                committing.cancel()

"""A virtual host: one namespace of streams, queues, exchanges and policies."""

from typing import TYPE_CHECKING

import msgspec

from .alarms import Alarms
from .commit import Committer
from .destination import Destination
from .equivalence import describe, require_name
from .errors import AccessRefusedError, AlreadyExistsError, NotFoundError, PreconditionFailedError
from .parameters import Parameters
from .policies import Policies
from .routing import Router
from .standstill import Standstill
from .tally import Tally
from .watchers import Watchers

if TYPE_CHECKING:
    from .connection import Connection


class VhostFacts(msgspec.Struct, frozen=True):
    description: str = ""
    tags: tuple[str, ...] = ()
    default_queue_type: str | None = None


class VirtualHost:
    def __init__(
        self, commits: Committer, alarms: Alarms, standstill: Standstill, name: str, facts: VhostFacts
    ) -> None:
        self.commits = commits
        self.alarms = alarms
        self.standstill = standstill
        self.name = name
        self.facts = facts
        self.policies = Policies(commits, name)
        self.parameters = Parameters(commits, name)
        self.router = Router(commits, name, self.policies)
        self.destinations: dict[str, Destination] = {}
        self.destination_watchers: Watchers[Destination, bool] = Watchers()
        """Told of a stream or queue and True when it is added, or False when it is deleted."""
        self.connections: dict[Connection, None] = {}
        self.tally = Tally()
        self.policies.watchers.add(self._apply_policies)

    def destination(self, name: str) -> Destination:
        if (destination := self.destinations.get(name)) is None:
            raise NotFoundError(f"no {describe('queue', name, self.name)}")
        return destination

    def require_vacancy(self, name: str, *, server_named: bool = False, count: int = 1) -> None:
        """Refuse unless a new stream or queue could take this name, and there is room for `count` new ones."""
        require_name("queue", name)
        if name in self.destinations:
            raise AlreadyExistsError(f"{describe('queue', name, self.name)} already exists")
        if name.startswith("amq.") and not server_named:
            raise AccessRefusedError(f"queue name '{name}' contains reserved prefix 'amq.*'")
        if (limit := self.parameters.limit("max-queues")) is not None and len(self.destinations) + count > limit:
            raise PreconditionFailedError(
                f"cannot declare queue '{name}': queue limit in vhost '{self.name}' ({limit}) is reached"
            )

    def require_replicas(self, count: object) -> None:
        """Refuse a stream or queue that would get fewer replicas than it asks for and there are nodes for."""
        if self.commits.directory is not None:
            self.commits.directory.require_replicas(count)

    def add(self, destination: Destination) -> None:
        self.destinations[destination.name] = destination
        self.tally.queues_created += 1
        self.router.version += 1  # The default exchange now leads there.
        self.destination_watchers.notify(destination, True)

    def remove(self, destination: Destination) -> None:
        """For `Destination.delete`."""
        del self.destinations[destination.name]
        self.router.forget_destination(destination.name)
        self.destination_watchers.notify(destination, False)

    def drop(self) -> None:
        """Delete everything in the virtual host."""
        for connection in list(self.connections):
            connection.close(f"vhost '{self.name}' was deleted")
        self.parameters.drop()
        for destination in list(self.destinations.values()):
            destination.delete()
        self.router.drop()
        self.policies.drop()

    def _apply_policies(self) -> None:
        for destination in list(self.destinations.values()):
            destination.apply_policies()

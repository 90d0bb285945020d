"""What the engine knows of a cluster. On a single node there is none, and `streams/cluster/` is never imported."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Final, NamedTuple, Protocol

from ..protocol.amqp091.tables import Table
from ..protocol.stream.commands import Command
from ..segments.changes import Replace
from ..segments.disk import Disk
from ..segments.errors import StoreError
from ..segments.round import Round

if TYPE_CHECKING:
    from .listener import StreamConnection

MARK_PATH: Final = "replica"
"""The file that marks a store's folder as one replica of several."""


class Replication(Protocol):
    """Takes part in each round of a `Committer`. A round is sealed only once the one before is applied."""

    def seal(self, always_journal: bool) -> Round:
        """In place of `Store.seal`."""

    async def commit(self, write: Callable[[], Awaitable[float]]) -> float:
        """Run `write`, and return its result once the sealed round counts as committed."""

    async def share(self, change: Replace) -> None:
        """A rewritten file is about to be swapped in."""


class Directory(Protocol):
    """Knows the cluster's other stores, on behalf of the one that has the definitions."""

    def place(self, arguments: Table, is_local: bool) -> int:
        """The store for a new stream's messages; 0 for this one. `is_local` is the choice if it has no locator."""

    def require_replicas(self, count: object) -> None:
        """Raise `PreconditionFailedError` if there are nodes for this many replicas, yet stores keep fewer."""

    def intercept(self, connection: StreamConnection, command: Command) -> bool:
        """Serve a request that concerns other nodes. False leaves it to the listener."""


class TlsFacts(NamedTuple):
    certificate: dict[str, Any] | None
    cipher: tuple[str, str, int] | None


class Relay(NamedTuple):
    """How a client reached the node that passes its connection on."""

    node: str
    peer_address: tuple[str, int]
    local_address: tuple[str, int]
    tls: TlsFacts | None
    advertised: tuple[str, int]
    http_url: str | None


def require_standalone(disk: Disk) -> None:
    """A replica that changed on its own would no longer be what the other nodes take it for."""
    if MARK_PATH in disk.names(""):
        raise StoreError(
            f"{disk.location} belongs to a cluster. No file was changed. Start the node with --etcd and --node; "
            "if its data is damaged, move the data folder away first, and it rebuilds from the others. "
            "To use this data without that cluster, run `tailrace cluster detach`."
        )

"""What etcd holds about a cluster, as of one revision.

| Key | Value | Written by |
|---|---|---|
| `cluster` | `Charter` | the first node |
| `members/NAME` | `Member` | that node as it starts, and an operator |
| `alive/NAME` | nothing; it goes with the node's lease | that node |
| `stores/NUMBER` | `Placement` | the store's leader, an in-sync replica that takes over, and an operator |
"""

from typing import Final

import msgspec

from .errors import ClusterError
from .etcd import Reading

CHARTER: Final = "cluster"
MEMBERS: Final = "members/"
ALIVE: Final = "alive/"
STORES: Final = "stores/"
HOME: Final = 0
"""The store that a single node has. In a cluster it keeps the definitions, the queues and every cursor."""
VERSIONS: Final = (1, 1)
"""The oldest and the newest replication version that this release speaks."""


class Charter(msgspec.Struct, frozen=True):
    id: str
    secret: str | None
    """None if each node is given it."""


class Member(msgspec.Struct, frozen=True):
    id: str
    """Of its data folder."""
    host: str
    port: int
    versions: tuple[int, int] = VERSIONS
    release: str = ""
    clients: dict[str, tuple[str, int]] = {}
    """Where clients reach it, by listener: `stream`, `stream+tls`, `amqp` and so on."""
    drained: bool = False


class Placement(msgspec.Struct, frozen=True):
    epoch: int
    """Raised by each node that begins to lead."""
    leader: str
    replicas: tuple[str, ...]
    in_sync: dict[str, str]
    """By node, the identity of each replica that holds every committed round."""
    plan: tuple[str, ...] = ()
    """Where an operator wants the store to move: its leader, then the other replicas."""


class View:
    def __init__(self, reading: Reading) -> None:
        self.revision = reading.revision
        self._entries = reading.entries
        self.charter = self._under(CHARTER, Charter).get("")
        self.members = self._under(MEMBERS, Member)
        self.stores = dict(sorted((int(number), each) for number, each in self._under(STORES, Placement).items()))
        self.alive = [name for name in self.members if ALIVE + name in self._entries]

    @property
    def serving(self) -> list[str]:
        """The nodes that take clients and leadership."""
        return [name for name in self.alive if not self.members[name].drained]

    @property
    def version(self) -> int:
        """The newest replication version that every member speaks."""
        return min((member.versions[1] for member in self.members.values()), default=VERSIONS[1])

    def led(self, number: int) -> Placement | None:
        """The store's placement, if its leader is up."""
        placement = self.stores.get(number)
        return placement if placement is not None and placement.leader in self.alive else None

    def has_ended(self, number: int, epoch: int) -> bool:
        return (placement := self.led(number)) is None or placement.epoch != epoch

    def revisions(self, *keys: str) -> dict[str, int]:
        """For a swap that must fail if any of these keys has been written since."""
        return {key: self._entries[key].revision if key in self._entries else 0 for key in keys}

    def _under[T](self, prefix: str, shape: type[T]) -> dict[str, T]:
        try:
            return {
                key.removeprefix(prefix): msgspec.json.decode(entry.value, type=shape)
                for key, entry in sorted(self._entries.items())
                if key.startswith(prefix)
            }
        except msgspec.DecodeError as error:
            raise ClusterError(f"A key {prefix} in etcd is not one that Tailrace wrote: {error}.") from None


def store_key(number: int) -> str:
    return f"{STORES}{number}"

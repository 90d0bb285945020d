"""What an operator can set about replication."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class ClusterSettings:
    node: str
    replicas: int = 3
    in_sync_min: int | None = None
    """None for a majority of `replicas`."""
    stores: int | None = None
    """None for one for each node."""
    lease_seconds: int = 3
    secret: str | None = field(default=None, repr=False)
    """None for the one that the first node left in etcd."""

    @property
    def quorum(self) -> int:
        return self.in_sync_min or self.replicas // 2 + 1

    @property
    def patience_seconds(self) -> float:
        """How long a peer may be silent, or take over a round."""
        return self.lease_seconds * 2 / 3

    @property
    def beat_seconds(self) -> float:
        return self.lease_seconds / 8

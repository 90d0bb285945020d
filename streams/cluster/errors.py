"""What can go wrong between nodes, sorted by who must act."""


class ClusterError(Exception):
    """The node cannot join, or an operator's request cannot be met. The text names the cause and the way out."""


class EtcdError(ClusterError):
    """etcd gave no answer, or refused. A write may still have taken effect."""


class PeerLostError(Exception):
    """A connection between nodes is of no more use. Whoever opened it tries again."""


class PeerGoneError(PeerLostError):
    """The peer's machine answered that nothing listens there, so its process has ended."""


class PeerSilentError(PeerLostError):
    """Nothing came from the peer in time, so the way to it may be cut."""


class DeposedError(Exception):
    """This node no longer leads the store, and must confirm nothing more."""

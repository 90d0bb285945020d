"""What is stored about a queue besides its messages."""

import msgspec


class QueueRow(msgspec.Struct, array_like=True, gc=False):
    kind: str
    auto_delete: bool
    arguments: bytes
    log_ids: dict[int, int]
    """By priority, for those that have been used."""
    has_source: bool = False
    is_delivering: bool = False
    """Set before the first delivery and cleared at a clean stop. Found set, any message may have been delivered."""


class LaneRow(msgspec.Struct, array_like=True, gc=False):
    body_bytes: int = 0
    """Of the messages that are not settled."""
    delivered_below: int = 0
    has_ttls: bool = False


class Note(msgspec.Struct, array_like=True):
    """What AMQP 1.0 consumers have said about a message in handing it back."""

    failures: int = 0
    annotations: bytes = b""
    """An encoded map, or empty."""

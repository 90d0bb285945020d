"""A stream's stored definition."""

from random import Random
from typing import Final

import msgspec

from .table import Table
from .vhost import VirtualHost

NO_LIMIT: Final = -1

changed_row = msgspec.structs.replace


class StreamRow(msgspec.Struct, frozen=True, omit_defaults=True):
    log_id: int
    uid: str
    """Tells this stream from any other that has had its name, on any broker."""
    arguments: bytes
    age_ms_max: int | None = None
    """This and the next are set by an operator, over the arguments and policies."""
    bytes_max: int | None = None
    is_mirror: bool = False
    """Only its link writes to it."""
    store: int = 0
    """In a cluster, the other store that has its messages. Its log here has no records, and only shows their range."""
    outbox_id: int = 0
    """For such a stream, the log that keeps what is published here until that store has it."""


def new_uid(random: Random) -> str:
    return f"{random.getrandbits(96):024x}"


def stream_rows(vhost: VirtualHost) -> Table[StreamRow]:
    return Table(vhost.commits, f"streams:{vhost.name}", StreamRow)

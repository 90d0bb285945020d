"""What nodes say to each other.

    | head size | CRC | head, in MessagePack | parts ...

The head holds one message and the sizes of the parts, which are bulk bytes. The CRC-32C covers head and parts. Sizes
and the CRC are little-endian u32. A reader ignores fields that it does not know, so adding one needs no new version.
"""

import struct
from collections.abc import Sequence
from typing import Final

import msgspec
from crc32c import crc32c

from ...segments.capture import Holdings
from ...segments.changes import SegmentFacts
from ..replication import Relay
from .history import Stamp

PREFIX: Final = struct.Struct("<II")


class _Message(msgspec.Struct, tag=True, gc=False):
    pass


class Greeting(_Message):
    """The first message each way. `Proof` is the second."""

    cluster: str
    node: str
    versions: tuple[int, int]
    nonce: bytes


class Proof(_Message):
    digest: bytes


class Refusal(_Message):
    reason: str


class Follow(_Message):
    """Asks for a store's rounds. The answer is `Resume`, `CatchUp` or `Cut`."""

    store: int
    epoch: int
    identity: str
    stamp: Stamp | None


class Resume(_Message):
    """The follower is level with the leader, and rounds follow."""


class CatchUp(_Message):
    """The follower is behind. It answers with `Held`, and is sent a copy in `Parcel`s, then `Resume` or `Cut`."""


class Cut(_Message):
    """The follower holds what was never committed: its last round or, if `whole`, who knows what."""

    whole: bool = False


class Held(_Message):
    holdings: Holdings


class Parcel(_Message):
    """Its one part is more of a copy or a file. With none, that has ended."""


class Shipment(_Message):
    """A round. Its parts are the journal record's changes, then each run of records that bypasses the journal."""

    sequence: int
    issued: int


class Rewritten(_Message):
    """Records of a segment that a coming round will swap in."""

    log_id: int
    facts: SegmentFacts


class Ack(_Message):
    """The follower has synced the rounds up to `sequence`."""

    sequence: int
    shortage: str | None = None
    """Its disk alarm."""


class Beat(_Message):
    """The sender is still there."""


class Fetch(_Message):
    """Asks for a good copy of a segment. The answer is `Offer`, then `Parcel`s."""

    store: int
    log_id: int
    path: str


class Offer(_Message):
    stamp: Stamp


class Tend(_Message):
    """From the home store's leader to another store's. `Visit`, `Read` and `Seek` follow, and `News` and `Answer`."""

    store: int
    epoch: int


class Wish(msgspec.Struct):
    """A stream that the store must have, and what it must keep of it."""

    title: str
    first_offset: int
    age_ms_max: int | None
    bytes_max: int | None
    segment_bytes: int
    hold: tuple[str, str, int] | None
    """The name, kind and position of the cursor that holds retention furthest back."""


class Visit(_Message):
    number: int
    wishes: list[Wish]
    deleted: list[str]
    parcels: list[tuple[str, int]]
    """For each part, the stream that it is for and the outbox whose records it holds."""


class Progress(msgspec.Struct):
    title: str
    first_offset: int
    next_offset: int
    last_timestamp: int
    size: int
    segments: int
    delivered: int
    taken: int
    """How far the stream has the outbox."""
    blocked_by: str | None
    sequences: dict[str, int | None]


class News(_Message):
    answered: int
    """The last visit that is committed."""
    streams: list[Progress]
    alarm: str | None


class Read(_Message):
    number: int
    title: str
    offset: int


class Seek(_Message):
    number: int
    title: str
    timestamp: int


class Answer(_Message):
    """Its part is the records that were read."""

    number: int
    offset: int = 0
    """For a `Read`, the id of the log, which the records' checksums start from."""
    damage: tuple[str, int, int, str] | None = None


class Forward(_Message):
    """Asks the store's leader to serve a client. After its `Resume`, the connection carries that client's bytes."""

    store: int
    protocol: str
    relay: Relay
    terms: tuple[int, int] = (0, 0)
    """From a `Referral`."""


class Enquire(_Message):
    """Asks a node for its `Report`, and perhaps to change its limits first or to stop afterwards."""

    stop: bool = False
    limits: dict[str, int | float | None] = {}


class Report(_Message):
    pid: int
    uptime_ms: int
    data_dir: str
    memory_used: int
    memory_limit: int
    disk_free: int
    disk_free_limit: int
    damaged_files: int
    alarms: dict[str, str]
    """Those of the stores that it leads."""
    listeners: list[tuple[str, bool, str, int]]
    """Protocol, whether it has TLS, host and port."""


Message = (
    Greeting
    | Proof
    | Refusal
    | Follow
    | Resume
    | CatchUp
    | Cut
    | Held
    | Parcel
    | Shipment
    | Rewritten
    | Ack
    | Beat
    | Fetch
    | Offer
    | Tend
    | Visit
    | News
    | Read
    | Seek
    | Answer
    | Forward
    | Enquire
    | Report
)

decode_head: Final = msgspec.msgpack.Decoder(tuple[Message, list[int]]).decode
_encode: Final = msgspec.msgpack.Encoder().encode


def frame(message: Message, parts: Sequence[Sequence[bytes]] = ()) -> bytes:
    """Each part is given in pieces."""
    head = _encode((message, [sum(map(len, part)) for part in parts]))
    pieces = [head, *(piece for part in parts for piece in part)]
    return b"".join([PREFIX.pack(len(head), checksum(pieces)), *pieces])


def checksum(pieces: Sequence[bytes]) -> int:
    crc = 0
    for piece in pieces:
        crc = crc32c(piece, crc, 0)
    return crc

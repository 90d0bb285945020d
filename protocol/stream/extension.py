"""Commands that one Tailrace broker sends to another for a link. A stock client sends none, and so gets none.

A connection serves one end of one link. The frames that carry messages are in `pieces`.
"""

from typing import Final

from msgspec import Struct, field

from .commands import U32, U64, Command, Request, Response, Status

# In place of a connection's first frame, this turns it into an AMQP connection. One address then serves any link.
AMQP_PREFIX: Final = b"LINK"

CURSOR_KINDS: Final = ("shovel", "mirror")


def shovel_reference(name: str, link_id: str, source_uid: str, epoch: int) -> str:
    """A shovel's name as a publisher. Under an old one, a new source's or a reset's messages would be dropped."""
    return f"shovel:{name[:40]}:{link_id}:{source_uid}:{epoch}"


def source_uids(references: list[str]) -> list[str]:
    """Of those publishers that are shovels."""
    return [each.split(":")[-2] for each in references if each.startswith("shovel:")]


class Inspect(Request):
    stream: str
    with_groups: bool = False


class InspectResponse(Response):
    uid: str = ""
    first_offset: U64 = 0
    next_offset: U64 = 0
    arguments: bytes = b""
    """As declared, in an AMQP field table."""
    groups: dict[str, U64] = field(default_factory=dict)
    fed_from: list[str] = field(default_factory=list)
    """The uids of the streams that shovels are copying into this one."""


class Hold(Request):
    """Take over a link's cursor. One that is missing, or any if `is_new`, is made at `offset` with `resets`."""

    stream: str
    cursor: str
    kind: str
    holds_retention: bool
    is_new: bool
    offset: U64
    resets: U32


class HoldResponse(Response):
    offset: U64 = 0
    resets: U32 = 0


class Follow(Request):
    """After Hold: start sending pieces. A mirror gets them compressed, and with `Marks`."""

    offset: U64
    credit_bytes: U32


class Advance(Command):
    """Store the cursor's position, and grant more credit."""

    offset: U64
    credit_bytes: U32


class Release(Request):
    """Delete a link's cursor."""

    stream: str
    cursor: str


class OpenAppend(Request):
    """Declare publisher 0, which sends whole pieces. Under a name, a message's id is its source offset plus one."""

    stream: str
    reference: str


class OpenAppendResponse(Response):
    uid: str = ""
    sequence: U64 = 0
    message_bytes_max: U32 = 0


class Obstacle(Command):
    """Why the broker is not reading from this publisher; empty once it is again."""

    reason: str


class Marks(Struct, omit_defaults=True):
    """What has changed beside a mirrored stream's messages. It travels as MessagePack, and None means deleted."""

    sequences: dict[str, int | None] = {}
    """As they stood when the last of the pieces in this frame was committed."""
    groups: dict[str, int | None] = {}


REQUESTS: Final[dict[int, tuple[type[Command], type[Command]]]] = {
    0x7001: (Inspect, InspectResponse),
    0x7002: (Hold, HoldResponse),
    0x7003: (Follow, Status),
    0x7004: (Release, Status),
    0x7005: (OpenAppend, OpenAppendResponse),
}
FROM_CLIENT: Final[dict[int, type[Command]]] = {0x7006: Advance}
FROM_SERVER: Final[dict[int, type[Command]]] = {0x7007: Obstacle}

"""What a link keeps across restarts, beside its definition."""

from typing import Literal

import msgspec

from .address import Address, parse_address


class Leftover(msgspec.Struct, frozen=True):
    """Something that a link has made on a broker, and that goes when the link is removed."""

    kind: Literal["cursor", "queue", "exchange"]
    name: str
    stream: str
    uris: tuple[str, ...]
    vhost: str
    """For a URI that names none."""
    setter: str | None

    @property
    def addresses(self) -> list[Address]:
        return [parse_address(uri, self.vhost) for uri in self.uris]

    def is_same(self, other: Leftover) -> bool:
        """Whether both are one thing in one place, however they log in there."""
        if (self.kind, self.name, self.stream) != (other.kind, other.name, other.stream):
            return False
        return bool({each.place for each in self.addresses} & {each.place for each in other.addresses})


class LinkRow(msgspec.Struct, omit_defaults=True):
    id: str
    """Tells this link from an earlier one of the same name."""
    is_paused: bool = False
    moved: int = 0
    leftovers: list[Leftover] = msgspec.field(default_factory=list)
    remaining: int | None = None
    """How many more messages it moves before it deletes itself."""

    # From a stream.
    cursor: str = ""
    is_held: bool = False
    """The source has made the cursor for this link, so one of that name is no predecessor's."""
    source_uid: str = ""
    resets: int = 0
    """The cursor's count, as last seen."""
    epoch: int = 0
    """Goes up with each reset, and is part of the publisher's name."""
    began: int = 0
    """The position at which this epoch began."""
    position: int | None = None
    """The destination has confirmed all before this offset."""
    waits_since: int | None = None
    """When it first asked for new messages over AMQP, where only a delivery tells the position."""
    end_offset: int | None = None
    """It deletes itself on getting here. A count would not do: RabbitMQ's own bookkeeping takes offsets."""
    witness: tuple[int, int] | None = None
    """The offset and timestamp of a message that was moved. A source that was rewound no longer has it."""

    # From an exchange.
    bound_key: str | None = None
    suffix: str = "B"
    """Of the upstream's internal exchange that is in use."""

    @property
    def is_finished(self) -> bool:
        return self.remaining == 0 or (self.end_offset is not None and (self.position or 0) >= self.end_offset)

"""Asking a stream's leader where things are. Tailrace says so exactly; RabbitMQ has to be probed."""

from typing import Final, NamedTuple

from ...protocol.errors import PeerError
from ...protocol.stream import commands as c
from ...protocol.stream.commands import Code, OffsetSpec, OffsetType
from ...protocol.stream.transfer import read_delivery
from ..position import Position
from .batch import Batch
from .connection import Connection
from .errors import DamagedError, NotInStreamError, check

_PROBE_ID: Final = 255

# The stored offset of a group that has read nothing: -1, as Java's clients see it.
_BEFORE_ZERO: Final = 2**64 - 1


class Bounds(NamedTuple):
    """A stream holds the offsets from `first_offset` up to but not including `next_offset`."""

    first_offset: int
    next_offset: int

    def describe(self) -> str:
        if self.first_offset == self.next_offset:
            return f"it is empty, and its next offset is {self.next_offset}"
        return f"it has offsets {self.first_offset} to {self.next_offset - 1}"


def read_batch(stream: str, frame: bytes) -> Batch:
    try:
        return Batch(stream, *read_delivery(frame))
    except PeerError as error:
        raise DamagedError(f"Cannot read stream {stream!r}: {error}.") from None


async def stats(connection: Connection, stream: str) -> dict[str, int]:
    response = await connection.ask(c.StreamStats(0, stream), c.StreamStatsResponse)
    check(response.code, stream, "read")
    return response.stats


async def bounds(connection: Connection, stream: str) -> Bounds:
    if connection.is_tailrace:
        first = await _resolve(connection, stream, OffsetSpec(OffsetType.FIRST))
        return Bounds(first, await _resolve(connection, stream, OffsetSpec(OffsetType.NEXT)))
    # RabbitMQ's statistics give only where the last chunk starts, and that chunk may be bookkeeping.
    first = max((await stats(connection, stream)).get("first_chunk_id", 0), 0)
    last = await _probe(connection, stream, OffsetSpec(OffsetType.LAST))
    if last is None and await _probe(connection, stream, OffsetSpec(OffsetType.FIRST)):
        # There are messages, so the last chunk was only waiting for its replicas.
        last = await _probe(connection, stream, OffsetSpec(OffsetType.LAST), wait=True)
    return Bounds(first, last.last_offset + 1 if last else first)


async def start_offset(connection: Connection, stream: str, position: Position, held: Bounds) -> int:
    """Return the first offset at or after `position`. Raises NotInStreamError for an offset outside the stream."""
    match position.kind:
        case "first":
            return held.first_offset
        case "last":
            return max(held.first_offset, held.next_offset - 1)
        case "next":
            return held.next_offset
        case "offset":
            if not held.first_offset <= position.value <= held.next_offset:
                raise NotInStreamError(f"Offset {position.value} is not in stream {stream!r}: {held.describe()}.")
            return position.value
    spec = OffsetSpec(OffsetType.TIMESTAMP, max(position.value, 0))
    if connection.is_tailrace:
        return await _resolve(connection, stream, spec)
    batch = await _probe(connection, stream, spec)
    return batch.first_offset if batch else held.next_offset


async def stored_offset(connection: Connection, stream: str, group: str) -> int | None:
    """Return the last offset that `group` has processed: -1 if it stands at the very start, None if it is new."""
    response = await connection.ask(c.QueryOffset(0, group, stream), c.QueryOffsetResponse)
    if response.code != Code.NO_OFFSET:
        check(response.code, stream, "read")
    if response.offset == _BEFORE_ZERO:
        return -1
    return response.offset if response.code == Code.OK else None


async def store_offset(connection: Connection, stream: str, group: str, offset: int) -> int | None:
    """Store an offset and return what the broker then holds. StoreOffset has no response of its own."""
    connection.tell(c.StoreOffset(group, stream, _BEFORE_ZERO if offset == -1 else offset))
    return await stored_offset(connection, stream, group)


async def _resolve(connection: Connection, stream: str, spec: OffsetSpec) -> int:
    response = await connection.ask(c.ResolveOffsetSpec(0, stream, spec), c.ResolveOffsetSpecResponse)
    check(response.code, stream, "read")
    return response.offset.value


async def _probe(connection: Connection, stream: str, spec: OffsetSpec, wait: bool = False) -> Batch | None:
    """Return the chunk at `spec`, if there is one. RabbitMQ sends it before it answers the next request."""
    found: list[Batch] = []

    def deliver(frame: bytes) -> None:
        found.append(read_batch(stream, frame))
        connection.changed.notify()

    connection.deliveries[_PROBE_ID] = deliver
    check((await connection.ask(c.Subscribe(0, _PROBE_ID, stream, spec, 1), c.Status)).code, stream, "read")
    await connection.until(lambda: found or not wait)
    await connection.ask(c.Unsubscribe(0, _PROBE_ID), c.Status)
    return found[0] if found else None

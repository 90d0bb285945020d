"""Mends a damaged segment with the bytes of another replica's."""

import logging
from collections.abc import Iterator
from functools import partial

from ...segments.blocks import Span, whole_segment
from ...segments.disk import Disk
from ...segments.errors import DiskFullError, LogDamageError
from ...segments.flush import Flush
from ...segments.segment import Segment
from ...segments.store import Store
from ..machine import Machine
from .errors import PeerLostError
from .history import includes, stamp_of
from .messages import Fetch, Offer, Parcel, Refusal
from .peers import Channel
from .replica import Replica

_logger = logging.getLogger(__name__)


def find_segment(store: Store, log_id: int, path: str) -> Segment | None:
    log = store.state.logs.get(log_id)
    return next((each for each in log.segments if each.path == path), None) if log and log.durable else None


async def give(channel: Channel, request: Fetch, store: Store | None, machine: Machine) -> None:
    segment = find_segment(store, request.log_id, request.path) if store else None
    if store is None or segment is None or (stamp := stamp_of(store.state)) is None:
        return await channel.send(Refusal("it does not hold that segment"))
    runs = _runs(whole_segment(segment), store.disk)
    await channel.send(Offer(stamp))
    try:
        while data := await machine.offload(partial(next, runs, b"")):
            await channel.send(Parcel(), data)
    except LogDamageError:
        return await channel.send(Refusal("its copy is damaged too"))
    return await channel.send(Parcel())


async def fetch(channel: Channel, number: int, replica: Replica, segment: Segment, machine: Machine) -> None:
    """Write over the file in place: each byte is the one that belongs there, so readers and commits can go on.

    Raises:
        PeerLostError: The peer has no whole copy of this history's segment.
    """
    store = replica.store
    if store is None or find_segment(store, segment.log_id, segment.path) is not segment:
        return
    await channel.send(Fetch(number, segment.log_id, segment.path))
    theirs, ours = (await channel.expect(Offer)).stamp, stamp_of(store.state)
    if not includes(store.state, theirs) and (ours is None or ours.epoch != theirs.epoch):
        raise PeerLostError("its replica may have another history")
    position, end = 0, segment.flushed
    while position < end and not segment.removed:
        _, parts = await channel.receive()
        if not parts:
            raise PeerLostError("its copy is shorter")
        data = parts[0][: end - position]
        flush = Flush(segment.log_id, segment.path, position, [data], True)
        try:
            if not await machine.offload(partial(replica.patch, store, flush)):
                return
        except DiskFullError:
            raise PeerLostError("this node's disk is full") from None
        position += len(data)
    store.damage.pop(segment.path, None)
    _logger.warning("Mended %s in %s with the copy on node %s.", segment.path, store.disk.location, channel.peer)


def _runs(span: Span, disk: Disk) -> Iterator[bytes]:
    for records in span.stored_records(disk):
        yield b"".join([record.data for record in records])

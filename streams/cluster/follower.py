"""One connection to a store's leader: come level with it, then sync each round that it ships."""

import contextlib
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Final

import trio

from ...segments.capture import CopyError
from ...segments.changes import Replace
from ...segments.errors import DiskFullError
from ...segments.record import split_records
from ...segments.rewrite import SegmentWriter
from ...segments.round import Round
from ...segments.segment import LOGS_FOLDER, Segment, log_folder
from ...segments.store import Store
from ..alarms import DISK, Alarms, DiskGauge
from ..commit import Committer
from ..commit_loop import CommitLoop
from ..scrub import Scrubber
from ..turns import Turns
from .errors import PeerLostError
from .history import START
from .messages import Ack, CatchUp, Cut, Follow, Held, Message, Parcel, Resume, Rewritten, Shipment
from .peers import Channel
from .replica import Replica
from .rounds import received_round
from .site import Site

_logger = logging.getLogger(__name__)

_MEASURE_SECONDS: Final = 1.0


class Follower:
    """Runs the same commit loop as a leader, on rounds that arrive whole. So it checkpoints and scrubs alike."""

    def __init__(self, replica: Replica, channel: Channel, site: Site) -> None:
        self._replica = replica
        self._channel = channel
        self._site = site
        self._machine = site.machine
        self._sequence = 0
        self._shortage: str | None = None
        self._sending = trio.Lock()
        self._alarms = Alarms()
        self._store: Store | None = None
        self._arrived: tuple[Shipment, list[bytes]] | None = None
        self._writers: dict[tuple[int, int], SegmentWriter] = {}

    async def run(self, number: int, epoch: int) -> None:
        """Return if it is worth asking again at once. Otherwise raise `PeerLostError`, perhaps in a group."""
        replica, channel = self._replica, self._channel
        await channel.send(Follow(number, epoch, replica.mark.identity, replica.stamp))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(channel.keep_beating)
            answer, _ = await channel.receive()
            if isinstance(answer, CatchUp):
                answer = await self._copy()
            if isinstance(answer, Cut):
                _logger.warning("Store %d has what its leader lacks here, and gives that up.", number)
                await self._machine.offload(partial(replica.cut, answer.whole))
            elif isinstance(answer, Resume):
                await self._follow(nursery)
            else:
                raise PeerLostError(f"it answered with {type(answer).__name__}")
            nursery.cancel_scope.cancel()

    async def _copy(self) -> Message:
        offload = self._machine.offload
        try:
            copy = await offload(self._replica.begin_copy)
            await self._channel.send(Held(copy.holdings))
            while isinstance((received := await self._channel.receive())[0], Parcel):
                await offload(partial(copy.feed, received[1][0]))
            if isinstance(received[0], Resume):
                await offload(partial(self._replica.finish_copy, copy))
        except (CopyError, DiskFullError) as error:
            raise PeerLostError(f"the copy failed: {error}") from None
        return received[0]

    async def _follow(self, nursery: trio.Nursery) -> None:
        self._store = self._replica.store
        assert self._store is not None
        commits = Committer(self._store, Turns(nursery), self._machine)
        commits.replication = self
        nursery.start_soon(CommitLoop(commits).run)
        nursery.start_soon(Scrubber(commits, self._site.settings.scrub_bytes_per_second).run)
        self._sequence = (self._replica.stamp or START).sequence
        nursery.start_soon(self._watch_disk, DiskGauge(commits, self._alarms, self._site.disk_floor_bytes))
        await self._acknowledge()
        while True:
            message, parts = await self._channel.receive()
            if isinstance(message, Shipment) and message.sequence == self._sequence + 1:
                self._arrived = message, parts
                await commits.synced()
                self._sequence = message.sequence
                await self._acknowledge()
            elif isinstance(message, Rewritten):
                try:
                    await commits.in_background(partial(self._write_rewritten, message, parts[0]))
                except DiskFullError:
                    raise PeerLostError("this node's disk is full") from None
            elif isinstance(message, CatchUp):
                return
            else:
                raise PeerLostError(f"it sent {message} after round {self._sequence}")

    async def _acknowledge(self) -> None:
        async with self._sending:
            self._shortage = self._alarms.active.get(DISK)
            await self._channel.send(Ack(self._sequence, self._shortage))

    async def _watch_disk(self, gauge: DiskGauge) -> None:
        """The leader blocks publishers while any replica is short of space."""
        while True:
            await trio.sleep(_MEASURE_SECONDS)
            gauge.free_bytes_min = self._site.disk_floor_bytes
            gauge.measure()
            if (DISK in self._alarms.active) != (self._shortage is not None):
                await self._acknowledge()

    def _write_rewritten(self, message: Rewritten, data: bytes) -> None:
        disk, log_id, facts = self._replica.disk, message.log_id, message.facts
        if (key := (log_id, facts.first_offset)) not in self._writers:
            disk.make_folder(log_folder(log_id))
            disk.sync_folder(LOGS_FOLDER)
            self._writers[key] = SegmentWriter(disk, Segment(log_id, facts.first_offset, 0, facts.revision))
        writer = self._writers[key]
        with contextlib.suppress(FileNotFoundError):  # The log was dropped meanwhile, so nothing will be swapped.
            writer.write(split_records(log_id, data))
            if writer.segment.size < facts.size:
                return disk.sync(writer.segment.path)  # In steps, since rounds wait for each.
            writer.finish()
        del self._writers[key]
        return None

    # As the store's `Replication`.

    def seal(self, always_journal: bool) -> Round:
        assert self._store is not None
        if self._arrived is None:
            return self._store.seal(always_journal)
        (shipment, parts), self._arrived = self._arrived, None
        return received_round(self._store.state, shipment.issued, *parts)

    async def commit(self, write: Callable[[], Awaitable[float]]) -> float:
        return await write()

    async def share(self, change: Replace) -> None:
        raise AssertionError("a follower rewrites nothing")

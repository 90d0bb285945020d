"""The leader's end of one follower's connection: a copy if it needs one, then every round."""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Final, NamedTuple

import trio

from ...segments.blocks import whole_segment
from ...segments.capture import DivergedError
from ...segments.errors import LogDamageError
from ...segments.segment import Segment
from ..capture import capture_store
from ..commit import Committer
from ..turns import Signal
from .errors import PeerLostError
from .messages import Ack, CatchUp, Cut, Held, Parcel, Resume, Rewritten, frame
from .peers import Channel

_logger = logging.getLogger(__name__)

BACKLOG_BYTES_MAX: Final = 64 * 2**20
"""Rounds wait up to this for a follower that is being sent a copy. Past it, the follower asks for another."""


class Outbound(NamedTuple):
    """A round, framed once for all followers."""

    sequence: int
    data: bytes
    files: list[Segment]
    """The rewritten segments that it swaps in."""


class Feed:
    def __init__(self, commits: Committer, channel: Channel, identity: str, acked: Callable[[Feed, Ack], None]) -> None:
        self.name = channel.peer
        self.identity = identity
        self.gates_since: float | None = None
        """From this time on, commits wait for the follower."""
        self.shortage: str | None = None
        self.scope = trio.CancelScope()
        self._commits = commits
        self._channel = channel
        self._acked = acked
        self._rounds: deque[Outbound] | None = None
        self._backlog_bytes = 0
        self._files: dict[str, Iterator[bytes]] = {}
        self._files_sent: set[str] = set()
        self._work = Signal()

    def add(self, outbound: Outbound) -> None:
        if self._rounds is not None:
            if self._backlog_bytes > BACKLOG_BYTES_MAX and self.gates_since is None:
                self._rounds = None
                return
            self._rounds.append(outbound)
            self._backlog_bytes += len(outbound.data)
            self._work.set()

    def add_file(self, segment: Segment) -> None:
        """Send a rewritten segment between rounds, so that the round which swaps it in need not wait for it."""
        if segment.path not in self._files_sent and segment.path not in self._files:
            self._files[segment.path] = self._frames_of(segment)
            self._work.set()

    def is_sending(self, segment: Segment) -> bool:
        return self.gates_since is not None and segment.path in self._files

    def resume(self, in_flight: Outbound | None) -> None:
        """Queue the rounds that follow the committed state as it is now."""
        self._rounds = deque()
        if in_flight is not None:
            self.add(in_flight)

    async def run(self, in_flight: Callable[[], Outbound | None]) -> None:
        """Until the connection ends. The follower is sent a copy first, unless `resume` was called."""
        channel = self._channel
        async with trio.open_nursery() as nursery:
            nursery.start_soon(channel.keep_beating)
            held = None
            if self._rounds is None:
                await channel.send(CatchUp())
                held = await channel.expect(Held)
            nursery.start_soon(self._take_acks)
            if held is not None:
                self.resume(in_flight())
                await self._send_copy(held)
            await channel.send(Resume())
            await self._send_rounds()

    async def _send_copy(self, held: Held) -> None:
        try:
            async with capture_store(self._commits, held.holdings) as outgoing:
                while data := await outgoing.read():
                    await self._channel.send(Parcel(), data)
        except DivergedError as error:
            _logger.warning("Node %s must rebuild its replica: %s.", self.name, error)
            await self._channel.send(Cut(whole=True))
            await trio.sleep_forever()

    async def _send_rounds(self) -> None:
        while (rounds := self._rounds) is not None:
            if rounds:
                outbound = rounds.popleft()
                for segment in outbound.files:
                    self.add_file(segment)
                    while segment.path in self._files:
                        await self._send_part_of(segment.path)
                    self._files_sent.remove(segment.path)
                await self._channel.send_frames(outbound.data)
                self._backlog_bytes -= len(outbound.data)
            elif self._files:
                await self._send_part_of(next(iter(self._files)))
            else:
                await self._work.wait()
        # The follower takes in what was sent, then reads this.
        await self._channel.send(CatchUp())
        await trio.sleep_forever()

    async def _send_part_of(self, path: str) -> None:
        try:
            data = await self._commits.machine.offload(partial(next, self._files[path], b""))
        except LogDamageError as damage:  # Or it has been removed since, and the next copy will not list it.
            raise PeerLostError(f"a rewritten segment could not be sent: {damage}") from None
        if data:
            await self._channel.send_frames(data)
        else:
            del self._files[path]
            self._files_sent.add(path)

    def _frames_of(self, segment: Segment) -> Iterator[bytes]:
        message = Rewritten(segment.log_id, segment.facts())
        for records in whole_segment(segment).stored_records(self._commits.store.disk):
            yield frame(message, [[record.data for record in records]])

    async def _take_acks(self) -> None:
        while True:
            ack = await self._channel.expect(Ack)
            if self.gates_since is None and self._rounds is not None:
                self.gates_since = trio.current_time()
            self._acked(self, ack)

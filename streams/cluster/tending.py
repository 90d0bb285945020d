"""The home store's side of the streams whose messages are in one other store.

Here such a stream has its definition, its cursors and two logs. One has no records: it follows the range that the
other store has committed, so readers, groups and queues use it like any log. The other is an outbox. What is published
here is committed to it, with the rest of its round, and then carried over exactly once.

The other store is told only what is committed here, and tells only what is committed there.
"""

import logging
from collections.abc import Callable
from typing import Final

import trio

from ...segments.changes import Reach
from ...segments.errors import LogDamageError
from ..commit import ROUND_BYTES_MAX, Committer
from ..stream import Stream
from ..table import Table
from ..turns import Signal
from .errors import PeerLostError
from .messages import Answer, News, Progress, Read, Seek, Tend, Visit, Wish
from .peers import Channel, cause_of
from .site import Site
from .view import Placement

_logger = logging.getLogger(__name__)

_OUTBOX_SEGMENT_BYTES: Final = 8 * 2**20
_OUTBOX_BYTES_MAX: Final = 64 * 2**20
_REVIEW_SECONDS: Final = 1.0
_RETRY_SECONDS: Final = 0.1


def title_of(stream: Stream) -> str:
    """Its name in the other store, which never belongs to a second stream."""
    return f"{stream.name} #{stream.row.uid}"


class Away:
    """What is known of one stream beyond its logs."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.wish: Wish | None = None
        """As last sent on this connection."""
        self.taken = stream.inlet.first_offset
        self.reach = stream.next_offset
        self.delivered: int | None = None
        self.blocked_by: str | None = None


class Tender:
    def __init__(self, site: Site, number: int, epoch: int, commits: Committer, lost: Callable[[int], None]) -> None:
        self.streams: dict[str, Away] = {}
        self.alarm: str | None = None
        self.is_connected = False
        self._site = site
        self._number = number
        self._lost = lost
        self._epoch = epoch
        self._commits = commits
        self._departed = Table(commits, f"departed:{number}", bool)
        self._deleted = [title for (title,) in self._departed.load()]
        self._due: dict[Away, None] = {}
        self._visits = 0
        self._answered = 0
        """The last visit whose news is committed here."""
        self._heard = 0
        self._channel: Channel | None = None
        self._sending = trio.Lock()
        self._questions = 0
        self._answers: dict[int, tuple[Answer, bytes] | None] = {}
        self._work = Signal()
        self._moved = trio.Event()

    def add(self, stream: Stream) -> None:
        away = self.streams[title_of(stream)] = Away(stream)
        stream.inlet.segment_bytes = _OUTBOX_SEGMENT_BYTES
        self._commits.watch(stream.inlet, lambda: self._outbox_grown(away))
        self.review(away)

    def remove(self, stream: Stream) -> None:
        self._due.pop(self.streams.pop(title := title_of(stream)), None)
        self._departed.put((title,), True)
        self._deleted.append(title)
        self._work.set()

    def review(self, *streams: Away) -> None:
        """Tell the other store of whatever has changed about these."""
        self._due.update(dict.fromkeys(streams))
        self._work.set()

    def review_if_stale(self, stream: Stream) -> None:
        if self._is_stale(away := self.streams[title_of(stream)]):
            self.review(away)

    async def refresh(self) -> None:
        """Return once each store has what the other had committed before the call."""
        ends = [(away, away.stream.inlet.next_offset) for away in self._due]
        wanted = self._visits + 1
        self._work.set()
        await self._until(lambda: self._answered >= wanted)
        await self._until(lambda: self.alarm or all(away.taken >= end or away.stream.is_deleted for away, end in ends))

    async def ask(self, question: Callable[[int], Read | Seek]) -> tuple[Answer, bytes]:
        """Waits for the store as long as it takes."""
        self._questions = number = self._questions + 1
        self._answers[number] = None
        try:
            while (found := self._answers[number]) is None:
                await self._until(lambda: self.is_connected)
                channel = self._channel
                self._commits.turns.spawn(lambda: self._pose(channel, question(number)))  # noqa: B023
                await self._until(lambda: self._answers[number] or self._channel is not channel)  # noqa: B023
            return found
        finally:
            del self._answers[number]

    async def run(self) -> None:
        registry, complaint = self._site.registry, ""
        while True:
            try:
                if (placement := registry.view.led(self._number)) is not None:
                    await self._call(placement)
            except* PeerLostError as errors:
                if complaint != (complaint := str(cause_of(errors))):
                    _logger.info("Waiting for the leader of store %d: %s.", self._number, complaint)
            if self.is_connected:
                with self._commits.turns:
                    self._lost(self._number)
            self._channel, self.is_connected = None, False
            self._wake()
            await registry.changed(_RETRY_SECONDS)

    async def _call(self, placement: Placement) -> None:
        """Until that term ends. A leader whose machine has died says nothing, and would be waited for in vain."""
        registry = self._site.registry

        async def end_with_term() -> None:
            await registry.until(lambda: registry.view.has_ended(self._number, placement.epoch))
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(end_with_term)
            async with self._site.peers.call(placement.leader, registry.view.members[placement.leader]) as channel:
                await self._tend(channel)

    async def _tend(self, channel: Channel) -> None:
        await channel.send(Tend(self._number, self._epoch))
        for away in self.streams.values():
            away.wish = away.delivered = None
            self.review(away)
        self._channel = channel
        self._work.set()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(channel.keep_beating)
            nursery.start_soon(self._keep_visiting, channel)
            nursery.start_soon(self._keep_reviewing)
            while True:
                message, parts = await channel.receive()
                if isinstance(message, News):
                    with self._commits.turns:
                        self._take(message)
                elif isinstance(message, Answer) and message.number in self._answers:
                    self._answers[message.number] = message, parts[0]
                    self._wake()

    async def _pose(self, channel: Channel | None, question: Read | Seek) -> None:
        """In a task of its own, since a reader that is cancelled must not leave half a message."""
        async with self._sending:
            try:
                if channel is not None and channel is self._channel:
                    await channel.send(question)
            except PeerLostError:
                pass  # `_tend` notices too.

    async def _keep_reviewing(self) -> None:
        while True:
            for away in self.streams.values():
                self._release(away)
                self.review_if_stale(away.stream)
            await trio.sleep(_REVIEW_SECONDS)

    def _is_stale(self, away: Away) -> bool:
        return away.wish != _wish_of(away.stream) or away.taken < away.stream.inlet.next_offset

    async def _keep_visiting(self, channel: Channel) -> None:
        while True:
            await self._work.wait()
            self._visits = number = self._visits + 1
            due, deleted = list(self._due), self._deleted.copy()
            visit, parcels, room = Visit(number, [], deleted, []), [], ROUND_BYTES_MAX
            for away in due:
                if away.wish != (wish := _wish_of(away.stream)):
                    away.wish = wish
                    visit.wishes.append(wish)
            if visit.wishes or deleted:
                await self._commits.synced()
            for away in due:
                if room > 0 and not self.alarm and (parcel := await self._parcel(away, room)):
                    visit.parcels.append((title_of(away.stream), away.stream.inlet.id))
                    parcels.append(parcel)
                    room -= len(parcel)
                    self._due.pop(away, None)  # To the back of the line.
                    if not away.stream.is_deleted:
                        self.review(away)
                elif (room > 0 or self.alarm) and not away.stream.is_deleted and away.wish == _wish_of(away.stream):
                    self._due.pop(away, None)
            async with self._sending:
                await channel.send(visit, *parcels)
            await self._until(lambda: self._heard >= number)  # noqa: B023
            self._deleted = self._deleted[len(deleted) :]
            for title in deleted:
                self._departed.remove((title,))

    async def _parcel(self, away: Away, room: int) -> bytes:
        outbox, offset, parts = away.stream.inlet, away.taken, []
        try:
            while room > 0 and not outbox.dropped and (records := await self._commits.reader.read(outbox, offset)):
                parts += [record.data for record in records]
                room -= sum(len(record.data) for record in records)
                offset = records[-1].next_offset
        except LogDamageError:
            pass  # It has been reported, and what follows waits until a replica has mended it.
        return b"".join(parts)

    def _take(self, news: News) -> None:
        def answered() -> None:
            self._answered = max(self._answered, news.answered)
            self.is_connected = self._channel is channel and channel is not None and news.answered > 0
            self._wake()

        channel, self.alarm, self._heard = self._channel, news.alarm, max(self._heard, news.answered)
        for progress in news.streams:
            if (away := self.streams.get(progress.title)) is not None:
                self._follow(away, progress)
        self._commits.after_commit(answered)
        self._wake()

    def _follow(self, away: Away, progress: Progress) -> None:
        stream, log = away.stream, away.stream.log
        if progress.next_offset > away.reach:
            direct = max(0, progress.next_offset - away.reach - max(0, progress.taken - away.taken))
            stream.published += direct
            stream.vhost.tally.received += direct
            away.reach = progress.next_offset
            self._commits.store.change(log, Reach(log.id, progress.next_offset, progress.last_timestamp))
            self._commits.after_commit(stream.grown)
        if progress.first_offset > log.first_offset:
            self._commits.trim(log, progress.first_offset)
        for name, last in progress.sequences.items():
            stream.sequences.copy(name, last)
        stream.delivered += 0 if away.delivered is None else progress.delivered - away.delivered
        log.size, stream.segments_away, away.delivered = progress.size, progress.segments, progress.delivered
        away.taken = max(away.taken, progress.taken)
        away.blocked_by = progress.blocked_by and progress.blocked_by.replace(repr(progress.title), repr(stream.name))
        if stream.inlet.size > _OUTBOX_SEGMENT_BYTES:
            self._release(away)
        self._block(away)

    def _release(self, away: Away) -> None:
        if away.taken > away.stream.inlet.first_offset:
            self._commits.trim(away.stream.inlet, away.taken)
        self._block(away)

    def _outbox_grown(self, away: Away) -> None:
        self.review(away)
        self._block(away)

    def _block(self, away: Away) -> None:
        stream, reason = away.stream, away.blocked_by
        if stream.inlet.size > _OUTBOX_BYTES_MAX and away.taken < stream.inlet.next_offset:
            reason = f"Store {self._number} has yet to take what was published to stream {stream.name!r}."
        if reason != stream.blocked_by:
            stream.block(reason)

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._moved.wait()

    def _wake(self) -> None:
        moved, self._moved = self._moved, trio.Event()
        moved.set()


def _wish_of(stream: Stream) -> Wish:
    holder = min(stream.cursors.holders(), key=lambda cursor: cursor.next_offset, default=None)
    limits = (None, None) if stream.vhost.standstill.reason else (stream.age_ms_max, stream.bytes_max)
    hold = None if holder is None else (holder.name, holder.kind, holder.next_offset)
    return Wish(title_of(stream), stream.first_offset, *limits, stream.log.segment_bytes, hold)

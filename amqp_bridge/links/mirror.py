"""Mirrors: a read-only copy of a stream on another Tailrace, with its offsets, times, sequences and groups."""

from collections import deque
from collections.abc import Mapping
from functools import partial
from typing import Any, Final

import trio

from ...protocol.amqp091.tables import decode_table
from ...protocol.stream.commands import TEMPORARY_PUBLISHER_PREFIX
from ...protocol.stream.extension import InspectResponse, Marks
from ...protocol.stream.pieces import Piece, check_piece
from ...streams.access import User
from ...streams.client.errors import ClientError
from ...streams.cursor import GROUP, Cursor
from ...streams.destination import Destination
from ...streams.errors import AlreadyExistsError, PreconditionFailedError
from ...streams.parameters import Component
from ...streams.position import Position
from ...streams.stream import Stream, create_stream
from ...streams.stream_row import changed_row
from ...streams.table import Table
from ..queues.queue import Queue
from .address import redact
from .attempt import Attempt, run_attempt
from .definitions import (
    RECONNECT_SECONDS,
    Definition,
    Seconds,
    Uris,
    addresses,
    check_addresses,
    check_names,
    read,
    texts,
)
from .errors import LinkStoppedError, feeds_itself
from .link import Link
from .loops import Leg, stops
from .pump import Sink, pump
from .site import Site
from .stream.source import TailraceSource, inspect, open_source, watch_stream

MIRROR: Final = "mirror"
_ASK_SECONDS: Final = 5.0
_GROUPS_SECONDS: Final = 0.5


class MirrorDefinition(Definition, kw_only=True):
    uri: Uris
    stream: str | None = None
    """Its name at the source, if that differs."""
    hold: bool = True
    reconnect_delay: Seconds = RECONNECT_SECONDS


class Mirror(Link):
    """It is named after the local stream."""

    kind = MIRROR

    def __init__(self, site: Site, name: str, definition: MirrorDefinition) -> None:
        super().__init__(site, (name,), site.vhost.parameters.setters[MIRROR, name], definition.reconnect_delay)
        self.definition = definition
        self.sources = addresses(definition.uri)
        self.source_stream = definition.stream or name
        self.leg = _leg(site, name, definition)

    @property
    def stream(self) -> Stream | None:
        found = self.site.vhost.destinations.get(self.name)
        return found if isinstance(found, Stream) and found.row.is_mirror else None

    def local_source(self) -> Cursor | Queue | None:
        return self.find_local(self.sources, self.source_stream)

    async def work(self, attempt: Attempt) -> None:
        it, row, address = self.definition, self.row, attempt.pick(self.sources)
        await self.site.commits.synced()
        if (stored := self.stream) and row.position is not None:  # After a crash the row is a moment behind.
            row.moved += max(0, stored.log.next_offset - row.position)
            row.position = stored.log.next_offset
        source = await open_source(self, attempt, address, texts(it.uri), self.source_stream, it.hold)
        if not isinstance(source, TailraceSource):
            raise LinkStoppedError(f"{address.title} is not Tailrace, and cannot be mirrored. Use a shovel.")
        source.way_out = "Promote or remove the mirror. To start over, delete its stream and add it again."
        await source.place(Position("first"))
        if self.is_stopping:
            return
        stream = self.stream or self._create(source.facts)
        if stream.row.uid == source.facts.uid:
            raise feeds_itself("the stream is its own source")
        await self.site.commits.synced()
        # The stream itself says how far it has got, whatever the row or the cursor at the source do.
        log = stream.log
        row.witness = (log.next_offset - 1, log.last_timestamp) if log.next_offset > log.first_offset else None
        sink = _MirrorSink(self, attempt, stream)
        source.on_marks = sink.note
        await source.start(log.next_offset)
        sink.groups.replace(source.facts.groups)
        attempt.nursery.start_soon(sink.keep_groups)
        await pump(self, attempt, source, sink)

    async def watch(self, attempt: Attempt) -> None:
        await watch_stream(self, attempt, attempt.pick(self.sources), self.source_stream)

    async def promote(self, force: bool) -> int | None:
        """Let the stream take writes. Return how many messages it lacks, or None if the source cannot say."""
        facts = await self._ask_source()
        stream = self.stream
        if stream is None or self.site.links.get(self.key) is not self:
            raise PreconditionFailedError(f"Mirror {self.name!r} has no stream to promote: it has never connected.")
        behind = None if facts is None else max(0, facts.next_offset - stream.log.pending_offset)
        if behind and not force:
            raise PreconditionFailedError(
                f"The source of mirror {self.name!r} is reachable and {behind:,} messages ahead. "
                "Stop its publishers and let the mirror catch up, or use --force to go on without them."
            )
        if facts is not None:
            _Groups(stream).replace(facts.groups)
        self.site.vhost.parameters.remove(MIRROR, self.name)
        return behind

    def _create(self, facts: InspectResponse) -> Stream:
        if self.name in self.site.vhost.destinations:
            raise LinkStoppedError(f"This broker already has a stream or queue {self.name!r}, which is not a mirror.")
        stream = create_stream(self.site.vhost, self.name, decode_table(facts.arguments), facts.first_offset)
        stream.save(changed_row(stream.row, is_mirror=True))
        return stream

    async def _ask_source(self) -> InspectResponse | None:
        found: list[InspectResponse] = []

        async def ask(attempt: Attempt) -> None:
            connection = await attempt.stream_leader(attempt.pick(self.sources), self.source_stream, "read")
            if connection.is_tailrace:
                found.append(await inspect(connection, self.source_stream, True))

        for number in range(len(self.sources)):
            with trio.move_on_after(_ASK_SECONDS):
                try:
                    await run_attempt(self.site.dial, f"Tailrace {self.title}", self.setter, number, ask)
                except ClientError:
                    continue
            if found:
                return found[0] if found[0].uid == self.row.source_uid else None
        return None


def _leg(site: Site, name: str, it: MirrorDefinition) -> Leg:
    here = frozenset([("", site.vhost.name, name)])
    return Leg(f"{MIRROR} {name!r}", stops(addresses(it.uri), it.stream or name), here)


class _Groups:
    """Copies the source's group positions, as far as the mirror has messages.

    A group is in use here if it has members, or is not where the mirror last put it. Such a group is left alone.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._rows = Table(stream.commits, "mirrored", int, stream.log)
        self._applied = {name: position for (name,), position in self._rows.load().items()}
        self._wanted: dict[str, int | None] = {}

    def replace(self, positions: Mapping[str, int]) -> None:
        self.update({**dict.fromkeys(self._applied), **positions, **self._wanted})

    def update(self, positions: Mapping[str, int | None]) -> None:
        self._wanted.update(positions)
        for name, wanted in list(self._wanted.items()):
            if self._apply(name, wanted):
                del self._wanted[name]

    def _apply(self, name: str, wanted: int | None) -> bool:
        """Return whether that is the last of it."""
        cursors = self._stream.cursors
        cursor = cursors.by_name.get(name)
        if cursor is not None and (cursor.kind != GROUP or cursor.row.position not in (None, self._applied.get(name))):
            return True
        if cursor is not None and cursor.members:
            return False
        if wanted is None:
            if self._applied.pop(name, None) is not None:
                self._rows.remove((name,))
                if cursor is not None:
                    cursors.discard(cursor)
            return True
        position = min(wanted, self._stream.log.pending_offset)
        if cursor is None or cursor.row.position != position:
            cursor = cursors.open(name)
            cursor.row.position = self._applied[name] = position
            cursor.save()
            self._rows.put((name,), position)
        return position == wanted


class _MirrorSink(Sink[Piece]):
    def __init__(self, mirror: Mirror, attempt: Attempt, stream: Stream) -> None:
        self.groups = _Groups(stream)
        self._attempt = attempt
        self._stream = stream
        self._alarms = mirror.site.broker.alarms
        self._marks: deque[tuple[int, Mapping[str, int | None]]] = deque()
        self._unsynced = 0
        self._awaits_room = False

    def has_room(self) -> bool:
        commits = self._stream.commits
        if commits.is_full() and not self._awaits_room:
            self._awaits_room = True
            commits.when_room(self._room_made)
        return not (commits.is_full() or self.obstacle())

    def is_busy(self) -> bool:
        return self._unsynced > 0

    def obstacle(self) -> str | None:
        return next(iter(self._alarms.active.values()), self._stream.blocked_by)

    def send(self, items: list[Piece]) -> None:
        stream = self._stream
        if not self._is_open():
            raise LinkStoppedError("The stream is no longer a mirror.")
        for piece in items:
            check_piece(piece)
        for piece in items:
            stream.append(piece.count, piece.payload, piece.timestamp)
        self._apply_sequences()
        self._unsynced += 1
        stream.commits.after_commit(partial(self._synced, items))

    def note(self, offset: int, marks: Marks) -> None:
        if self._is_open():
            self.groups.update(marks.groups)
            if marks.sequences:
                self._marks.append((offset, marks.sequences))
                self._apply_sequences()

    async def keep_groups(self) -> None:
        """Positions that had to wait are tried again. An alarm that has ended is noticed here too."""
        while self._is_open():
            self.groups.update({})
            self._attempt.changed.notify()
            await trio.sleep(_GROUPS_SECONDS)

    def _is_open(self) -> bool:
        return self._stream.row.is_mirror and not self._stream.is_deleted

    def _apply_sequences(self) -> None:
        sequences = self._stream.sequences
        while self._marks and self._marks[0][0] <= self._stream.log.pending_offset:
            for name, last in self._marks.popleft()[1].items():
                if last is not None and not name.startswith(TEMPORARY_PUBLISHER_PREFIX):
                    sequences.advance(name, last)

    def _room_made(self) -> None:
        self._awaits_room = False
        self._attempt.changed.notify()

    def _synced(self, pieces: list[Piece]) -> None:
        self._unsynced -= 1
        self.on_done(pieces)


class Mirrors:
    """Keeps a virtual host's mirrors as its parameters say."""

    def __init__(self, site: Site) -> None:
        self._site = site
        site.vhost.parameters.register(MIRROR, Component(self._validate, self._changed, redact))
        site.vhost.destination_watchers.add(self._destination_changed)
        for name, value in site.vhost.parameters.of(MIRROR).items():
            self._changed(name, value)

    def _validate(self, name: str, value: Any, user: User | None) -> None:
        site, it = self._site, read(value, MirrorDefinition)
        sources = addresses(it.uri)
        check_addresses(sources, user)
        check_names(it.stream)
        if sources[0].is_amqp:
            raise PreconditionFailedError("a mirror needs a rabbitmq-stream:// URI")
        site.refuse_circle((MIRROR, name), _leg(site, name, it))
        if user is not None and not user.has_tag("administrator"):
            site.broker.access.check(user, site.vhost.name, "configure", "queue", name)
            site.broker.access.check(user, site.vhost.name, "write", "queue", name)
        if (MIRROR, name) not in site.links:
            if name in site.vhost.destinations:
                raise AlreadyExistsError(f"there is already a stream or queue {name!r}: give the mirror another name")
            site.vhost.require_vacancy(name)

    def _changed(self, name: str, value: Any) -> None:
        site, old = self._site, self._site.links.get((MIRROR, name))
        if value is not None:
            site.start(Mirror(site, name, read(value, MirrorDefinition)))
        elif isinstance(old, Mirror):
            if stream := old.stream:
                stream.save(changed_row(stream.row, is_mirror=False))
            site.remove(old.key)

    def _destination_changed(self, destination: Destination, exists: bool) -> None:
        if not exists and isinstance(destination, Stream) and destination.row.is_mirror:
            self._site.vhost.parameters.remove(MIRROR, destination.name)

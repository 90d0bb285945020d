"""A store other than the home store, while this node leads it: it keeps the messages of the streams placed in it.

It has no definitions of its own. The home store's leader says which streams exist and what they must keep, and hears
how far each has come (see `tending.py`).
"""

import socket
from functools import partial
from typing import Final

import trio

from ...protocol.amqp091 import tables
from ...protocol.amqp091.tables import encode_table
from ...segments.changes import Put
from ...segments.errors import LogDamageError
from ...segments.record import PAYLOAD_AT, split_records
from ...segments.round import Round
from ..access.user import BrokerUser
from ..broker import Broker
from ..listener import StreamConnection
from ..stream import Stream, streams_of
from ..stream_row import NO_LIMIT, StreamRow, changed_row
from ..table import Table
from ..turns import Signal
from ..wire import Wire
from .errors import PeerLostError
from .messages import Answer, Forward, News, Progress, Read, Refusal, Seek, Visit, Wish
from .peers import Channel

VHOST: Final = "depot"
_NEWS_SECONDS: Final = 0.02
"""Each piece of news costs the home store a round."""
_READ_BYTES_AIM: Final = 2**20


class Depot:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._commits = commits = broker.commits
        self._vhost = broker.vhosts.get(VHOST) or broker.put_vhost(VHOST)
        self._streams = {stream.log.id: stream for stream in streams_of(self._vhost)}
        self._taken = {stream: self._taken_rows(stream).load().get((), 0) for stream in self._streams.values()}
        self._epoch = 0
        self._caller = trio.CancelScope()
        self._changed: dict[Stream, dict[str, None]] = {}
        """What the caller has not heard of: streams, and in each the publishers' names."""
        self._answered = 0
        self._news = Signal()
        commits.observers.append(self._committed)
        broker.alarms.watchers.add(self._alarms_changed)

    async def serve(self, channel: Channel, epoch: int) -> None:
        """Until the connection ends, a later leader of the home store calls, or `close`."""
        if epoch < self._epoch:
            return await channel.send(Refusal("the home store has a later leader"))
        self.close()
        self._epoch, self._caller, self._answered = epoch, trio.CancelScope(), 0
        self._changed = {stream: dict.fromkeys(stream.sequences.by_name) for stream in self._streams.values()}
        sending = trio.Lock()
        try:
            with self._caller as caller:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(channel.keep_beating)
                    nursery.start_soon(self._tell, channel, sending)
                    while True:
                        request, parts = await channel.receive()
                        if caller.cancel_called:
                            break
                        if isinstance(request, Visit):
                            self._visit(request, parts, caller)
                        elif isinstance(request, Read | Seek):
                            nursery.start_soon(self._answer, channel, sending, request)
        except* PeerLostError:
            pass
        return None

    def let_in(self, sock: socket.socket, forward: Forward) -> None:
        """Serve a leg of a client's connection. The home store has checked its rights."""

        def front(wire: Wire) -> StreamConnection:
            connection = StreamConnection(self._broker, wire)
            connection.user = BrokerUser("(cluster)")
            connection.frame_bytes_max, connection.deliver_version = forward.terms
            self._commits.turns.soon(partial(self._broker.network.admission.settled, wire))
            connection.enter(VHOST)
            return connection

        self._broker.network.adopt_relayed(sock, front, forward.relay)

    def close(self) -> None:
        self._caller.cancel()

    def _visit(self, visit: Visit, parcels: list[bytes], caller: trio.CancelScope) -> None:
        def answer() -> None:
            if caller is self._caller:
                self._answered = visit.number
                self._news.set()

        with self._commits.turns:
            for wish in visit.wishes:
                self._grant(wish)
            for title in visit.deleted:
                if (stream := self._find(title)) is not None:
                    stream.delete()
                    del self._streams[stream.log.id], self._taken[stream]
            for (title, outbox_id), parcel in zip(visit.parcels, parcels, strict=True):
                if (stream := self._find(title)) is not None and not self._broker.alarms.active:
                    self._take(stream, outbox_id, parcel)
            self._commits.after_commit(answer)

    def _grant(self, wish: Wish) -> None:
        stream = self._find(wish.title)
        if stream is None:
            log = self._commits.create_log(first_offset=wish.first_offset)
            stream = self._streams[log.id] = Stream(
                self._vhost, wish.title, StreamRow(log.id, "", encode_table({})), log
            )
            self._taken[stream] = 0
            self._vhost.add(stream)
        arguments: tables.Table = {"x-stream-max-segment-size-bytes": wish.segment_bytes}
        row = changed_row(
            stream.row,
            arguments=encode_table(arguments),
            age_ms_max=NO_LIMIT if wish.age_ms_max is None else wish.age_ms_max,
            bytes_max=NO_LIMIT if wish.bytes_max is None else wish.bytes_max,
        )
        if row != stream.row:
            stream.save(row)
            stream.arguments = dict(arguments)
            stream.apply_policies()
            stream.policy_changed()
        for holder in stream.cursors.holders():
            if wish.hold is None or (holder.name, holder.kind) != wish.hold[:2]:
                stream.cursors.discard(holder)
        if wish.hold is not None:
            holder = stream.cursors.open(*wish.hold[:2], holds=True)
            if holder.row.position != wish.hold[2]:
                holder.store(wish.hold[2])
        if wish.first_offset > stream.first_offset:
            self._commits.trim(stream.log, wish.first_offset)
        self._changed.setdefault(stream, {})

    def _take(self, stream: Stream, outbox_id: int, parcel: bytes) -> None:
        """The outbox's offsets tell what was sent twice."""
        for record in split_records(outbox_id, parcel):
            if record.next_offset > self._taken[stream]:
                stream.append(record.count, record.data[PAYLOAD_AT:])
                self._taken[stream] = record.next_offset
        self._taken_rows(stream).put((), self._taken[stream])

    def _committed(self, sealed: Round, seconds: float) -> None:
        for log in sealed.records:
            if (stream := self._streams.get(log.id)) is not None:
                self._changed.setdefault(stream, {})
        for change in sealed.changes:
            if (stream := self._streams.get(change.log_id)) is not None:
                names = self._changed.setdefault(stream, {})
                if type(change) is Put and change.table == "sequences":
                    names[change.key[0]] = None
        if self._changed:
            self._news.set()

    def _alarms_changed(self) -> None:
        for stream in self._streams.values():
            self._changed.setdefault(stream, {})
        self._news.set()

    async def _tell(self, channel: Channel, sending: trio.Lock) -> None:
        while True:
            changed, self._changed, answered = self._changed, {}, self._answered
            progress = [self._progress(stream, names) for stream, names in changed.items() if not stream.is_deleted]
            async with sending:
                await channel.send(News(answered, progress, next(iter(self._broker.alarms.active.values()), None)))
            with trio.move_on_after(_NEWS_SECONDS):
                while answered == self._answered:
                    await self._news.wait()
            if answered == self._answered and not self._changed:
                await self._news.wait()

    def _progress(self, stream: Stream, names: dict[str, None]) -> Progress:
        """Of what is committed."""
        log, sequences = stream.log, Table(self._commits, "sequences", int, stream.log)
        return Progress(
            stream.name,
            log.first_offset,
            log.next_offset,
            log.last_timestamp,
            log.size,
            len(log.segments),
            stream.delivered,
            self._taken_rows(stream).get(()) or 0,
            stream.blocked_by,
            {name: sequences.get((name,)) for name in names},
        )

    async def _answer(self, channel: Channel, sending: trio.Lock, request: Read | Seek) -> None:
        reader, answer, records, room = self._commits.reader, Answer(request.number), [], _READ_BYTES_AIM
        try:
            if (stream := self._find(request.title)) is None:
                pass
            elif isinstance(request, Seek):
                answer.offset = await reader.offset_at(stream.log, request.timestamp)
            else:
                answer.offset = stream.log.id
                for record in await reader.read(stream.log, request.offset):
                    records.append(record.data)
                    if (room := room - len(record.data)) <= 0:
                        break
        except LogDamageError as damage:
            answer.damage = (damage.path, damage.first_offset, damage.next_offset, damage.cause)
        async with sending:
            await channel.send(answer, b"".join(records))

    def _find(self, title: str) -> Stream | None:
        stream = self._vhost.destinations.get(title)
        return stream if isinstance(stream, Stream) else None

    def _taken_rows(self, stream: Stream) -> Table[int]:
        return Table(self._commits, "taken", int, stream.log)

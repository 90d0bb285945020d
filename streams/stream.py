"""A stream: a log with retention."""

# Compiled with mypyc.

from typing import TYPE_CHECKING, Final

from ..protocol.amqp091 import tables
from ..protocol.stream.chunk import CHUNK_KIND, ChunkBuilder
from ..segments.errors import LogDamageError, StoreError
from ..segments.log import Log
from ..segments.record import Record
from ..segments.retention import segment_bytes_for, segment_span_for, start_for_size
from .ages import parse_max_age
from .cursor import Cursors
from .destination import Destination
from .equivalence import describe
from .errors import NotFoundError, PreconditionFailedError, StreamDamageError
from .position import Position
from .sequences import Sequences
from .stream_arguments import check_arguments, require_same_arguments
from .stream_row import NO_LIMIT, StreamRow, changed_row, new_uid, stream_rows
from .vhost import VirtualHost

if TYPE_CHECKING:
    from .feed import Feed
    from .single_active import Election

KIND: Final = "stream"


class Stream(Destination):
    def __init__(self, vhost: VirtualHost, name: str, row: StreamRow, log: Log, outbox: Log | None = None) -> None:
        super().__init__(vhost, name, KIND, tables.decode_table(row.arguments))
        self.row = row
        self.log = log
        self.inlet = outbox or log
        """Where what is published here goes."""
        self.sequences = Sequences(vhost.commits, log)
        self.feeds: dict[Feed, None] = {}
        self.elections: dict[str, Election] = {}
        self.age_ms_max: int | None = None
        self.bytes_max: int | None = None
        self.last_chunk_offset = -1
        """Where the last record starts; -1 if none has been committed or read since the start."""
        self.segments_away = 0
        self._builder: ChunkBuilder | None = None
        self._moved_sequences: dict[str, None] = {}
        self.cursors = Cursors(self)
        vhost.commits.watch(log, self.grown)
        self.policy_changed()

    @property
    def first_offset(self) -> int:
        return self.log.first_offset

    @property
    def next_offset(self) -> int:
        return self.log.next_offset

    @property
    def segment_count(self) -> int:
        return len(self.log.segments) + self.segments_away

    # Publishing. Each of these adds to the open round; the caller has passed `Connection.admit`.

    def require_writable(self) -> None:
        if self.row.is_mirror:
            raise PreconditionFailedError(f"Stream {self.name!r} is a mirror: it takes no writes until promoted.")

    def append(self, count: int, payload: bytes, timestamp: int | None = None) -> None:
        """Add a whole chunk that another stream has stored."""
        self.commits.append(self.inlet, CHUNK_KIND, count, [payload], timestamp)
        self.published += count

    def publish(self, message: bytes, filter_value: bytes = b"") -> None:
        self.gather(len(message) + 4).add_message(message, filter_value)

    def gather(self, size: int, publisher: str = "") -> ChunkBuilder:
        """The builder of this round's chunks, for about `size` more bytes. The publisher's sequence is saved too."""
        self.commits.reserved_bytes += size
        if len(publisher):
            self._moved_sequences[publisher] = None
        if self._builder is None:
            self._builder = ChunkBuilder()
            self.commits.before_seal(self._seal)
        return self._builder

    def _seal(self) -> None:
        builder, self._builder = self._builder, None
        if builder is not None and not self.is_deleted:
            for count, payload in builder.take():
                self.commits.append(self.inlet, CHUNK_KIND, count, payload)
                self.published += count
            for name in self._moved_sequences:
                self.sequences.save(name)
        self._moved_sequences.clear()

    def grown(self) -> None:
        recent = self.log.recent
        self.last_chunk_offset = recent[-1].first_offset if recent else -1
        for feed in list(self.feeds):
            feed.grown()
        if self.bytes_max is not None and self.log.size > self.bytes_max:
            self.retain_from(self.log.first_offset)

    # Finding a place.

    async def read(self, offset: int) -> list[Record]:
        """As `Reader.read`, but damage raises `StreamDamageError`."""
        try:
            return await self.commits.reader.read(self.log, offset)
        except LogDamageError as damage:
            raise self.damaged(damage) from None

    async def offset_at(self, timestamp: int) -> int:
        try:
            return await self.commits.reader.offset_at(self.log, timestamp)
        except LogDamageError as damage:
            raise self.damaged(damage) from None

    async def timestamp_at(self, offset: int) -> int | None:
        """When the first message from `offset` on was stored; None if there is none."""
        records = await self.read(max(offset, self.first_offset))
        return records[0].timestamp if records else None

    async def last_chunk(self) -> int:
        """The offset at which the last chunk starts; the end if the stream is empty."""
        if self.last_chunk_offset < 0 and self.first_offset < self.next_offset:
            records = await self.read(self.next_offset - 1)
            if records:
                self.last_chunk_offset = max(self.last_chunk_offset, records[-1].first_offset)
        return max(self.last_chunk_offset, self.first_offset)

    async def resolve(self, position: Position) -> int:
        """The offset of a position that a user gave. An offset outside the stream is an error."""
        if position.kind == "time":
            return await self.offset_at(position.value)
        return position.within(self.first_offset, self.next_offset, f"stream {self.name!r}")

    def damaged(self, damage: LogDamageError) -> StreamDamageError:
        return StreamDamageError(
            f"In stream {self.name!r}, {damage}. Read on from offset {damage.next_offset}, "
            f"or {self.commits.damage_remedy}."
        )

    # Retention.

    def set_retention(self, age_ms_max: int | None = None, bytes_max: int | None = None) -> None:
        """Override the declared limits and policies. None leaves a limit as it is, and `NO_LIMIT` lifts it."""
        if any(limit is not None and not NO_LIMIT <= limit < 2**63 for limit in (age_ms_max, bytes_max)):
            raise PreconditionFailedError("a retention limit must be from 0 to 2^63")
        self.save(
            changed_row(
                self.row,
                age_ms_max=self.row.age_ms_max if age_ms_max is None else age_ms_max,
                bytes_max=self.row.bytes_max if bytes_max is None else bytes_max,
            )
        )
        self.policy_changed()

    def save(self, row: StreamRow) -> None:
        stream_rows(self.vhost).put((self.name,), row)
        self.row = row

    def policy_changed(self) -> None:
        values = self.effective.values
        age, size, segment = (
            values.get("max-age"),
            values.get("max-length-bytes"),
            values.get("stream-max-segment-size-bytes"),
        )
        self.age_ms_max = _overridden(self.row.age_ms_max, None if age is None else parse_max_age(age))
        self.bytes_max = _overridden(self.row.bytes_max, size if isinstance(size, int) else None)
        self.log.segment_bytes = segment if isinstance(segment, int) else segment_bytes_for(self.bytes_max)
        self.log.segment_span_ms = 0 if self.age_ms_max is None else segment_span_for(self.age_ms_max)

    def retain_from(self, offset: int) -> None:
        """Drop what lies before `offset` or past the size limit, as far as no cursor holds it."""
        if self.vhost.standstill.reason or self.row.store:
            return
        for_size = self.first_offset if self.bytes_max is None else start_for_size(self.log, self.bytes_max)
        offset, reason = max(offset, for_size), None
        for holder in self.cursors.holders():
            offset = min(offset, holder.next_offset)
            if holder.next_offset < for_size:
                reason = (
                    f"Stream {self.name!r} is past its size limit, because the {holder.kind} {holder.name!r} has not "
                    "finished with its oldest messages. Let it catch up, remove it, or raise the limit."
                )
        if offset > self.first_offset:
            self.commits.trim(self.log, offset)
        if reason != self.blocked_by:
            self.block(reason)

    def truncate(self, offset: int) -> None:
        """Delete the messages before `offset`."""
        for holder in self.cursors.holders():
            if holder.next_offset < offset:
                raise PreconditionFailedError(
                    f"The {holder.kind} {holder.name!r} has not finished with stream {self.name!r} from offset "
                    f"{holder.next_offset} on. Truncate before that, or reset or remove it first."
                )
        self.commits.trim(self.log, min(offset, self.next_offset))

    def deleted(self) -> None:
        stream_rows(self.vhost).remove((self.name,))
        self.commits.drop_log(self.log)
        if self.row.store:
            self.commits.drop_log(self.inlet)


def _overridden(override: int | None, declared: int | None) -> int | None:
    if override is None:
        return declared
    return None if override == NO_LIMIT else override


def load_streams(vhost: VirtualHost) -> None:
    commits = vhost.commits
    for key, row in stream_rows(vhost).load().items():
        if row.store and commits.directory is None:
            raise StoreError(
                f"The messages of stream {key[0]!r} are in store {row.store}, and a single node runs only store 0. "
                "Start this data as the first node of a cluster, with --etcd and --node."
            )
        outbox = commits.log(row.outbox_id) if row.store else None
        vhost.add(Stream(vhost, key[0], row, commits.log(row.log_id), outbox))


def find_stream(vhost: VirtualHost, name: str) -> Stream:
    stream = vhost.destinations.get(name)
    if not isinstance(stream, Stream):
        raise NotFoundError(f"no {describe(KIND, name, vhost.name)}")
    return stream


def streams_of(vhost: VirtualHost) -> list[Stream]:
    return [each for each in vhost.destinations.values() if isinstance(each, Stream)]


def stored_arguments(arguments: tables.Table) -> bytes:
    """Raises `PeerError` if they do not fit a field table."""
    return tables.encode_table({**arguments, "x-queue-type": KIND})


def create_stream(
    vhost: VirtualHost, name: str, arguments: tables.Table, first_offset: int | None = None, is_local: bool = False
) -> Stream:
    """In a cluster, a stream stays in this store if it has a `first_offset`, or `is_local` and no locator."""
    check_arguments(describe("queue", name, vhost.name), arguments)
    vhost.require_vacancy(name)
    vhost.require_replicas(arguments.get("x-initial-cluster-size"))
    encoded = stored_arguments(arguments)
    commits, store = vhost.commits, 0
    if commits.directory is not None and first_offset is None:
        store = commits.directory.place(arguments, is_local)
    log = commits.create_log(first_offset=first_offset or 0)
    outbox = commits.create_log() if store else None
    row = StreamRow(log.id, new_uid(commits.random), encoded, store=store, outbox_id=outbox.id if outbox else 0)
    stream = Stream(vhost, name, row, log, outbox)
    stream.save(stream.row)
    vhost.add(stream)
    return stream


def declare_stream(vhost: VirtualHost, name: str, arguments: tables.Table, is_local: bool = False) -> Stream:
    """Create the stream, or return the one that is there if it was declared alike."""
    current = vhost.destinations.get(name)
    if current is None:
        return create_stream(vhost, name, arguments, is_local=is_local)
    check_arguments(current.title, arguments)
    if not isinstance(current, Stream):
        raise PreconditionFailedError(
            f"inequivalent arg 'x-queue-type' for {current.title}: received 'stream' but current is '{current.kind}'"
        )
    require_same_arguments(current.title, arguments, current.arguments)
    return current

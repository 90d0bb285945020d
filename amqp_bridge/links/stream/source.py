"""A stream as a link's source: in order, with no gap and no repeat, or else an error."""

from collections import deque
from collections.abc import Callable
from compression import zstd
from typing import Final

import msgspec
import trio

from ....protocol.errors import PeerError
from ....protocol.limits import NAME_BYTES_MAX, REMOTE_FRAME_BYTES_MAX
from ....protocol.stream import commands as c
from ....protocol.stream import extension as x
from ....protocol.stream.pieces import (
    COMPRESSED,
    OFFSET_MAX,
    PAUSED,
    Piece,
    cut,
    from_entries,
    read_delivery_head,
    split_pieces,
)
from ....protocol.stream.transfer import credit_frame, read_delivery
from ....streams.client import offsets
from ....streams.client.connection import Connection
from ....streams.client.errors import NotInStreamError, check
from ....streams.position import Position
from ..address import Address
from ..attempt import Attempt
from ..errors import LinkError, LinkStoppedError
from ..link import Link
from ..pump import Source
from ..rows import Leftover

_TAKE_BYTES: Final = 2**20
_CHUNKS_MAX: Final = 2000
_BOUNDS_SECONDS: Final = 2.0


class StreamSource(Source[Piece]):
    """Call `place`, which sets the row's position, and then `start`."""

    def __init__(self, link: Link, attempt: Attempt, connection: Connection, stream: str, window_bytes: int) -> None:
        self.connection = connection
        self.stream = stream
        self.bounds = offsets.Bounds(0, 0)
        self.way_out = f"Remove the {link.kind} and add it again."
        """How an operator chooses a new position."""
        self._link = link
        self._row = link.row
        self._attempt = attempt
        self._window_bytes = window_bytes
        self._inbox: deque[Piece] = deque()
        self._taken_up_to = self._received_up_to = 0
        self._witness: tuple[int, int] | None = None

    async def place(self, start: Position) -> None:
        raise NotImplementedError

    async def start(self, offset: int) -> None:
        first, end = self.bounds
        if offset > end:
            raise self._rewound(offset - 1)
        if offset < first:
            raise self._overrun(offset, first)
        self._row.position = self._taken_up_to = self._received_up_to = offset
        # Reading one message again shows whether this is still the history that was moved.
        witness = self._row.witness
        self._witness = witness if witness and first <= witness[0] < offset else None
        await self._subscribe(self._witness[0] if self._witness else offset)
        with trio.move_on_after(_BOUNDS_SECONDS):
            await self._attempt.changed.until(lambda: self._witness is None or self.is_paused)

    def has_items(self) -> bool:
        return bool(self._inbox)

    def is_exhausted(self) -> bool:
        return self._row.end_offset is not None and self._taken_up_to >= self._row.end_offset

    async def take(self, limit: int) -> list[Piece]:
        pieces: list[Piece] = []
        inbox, size = self._inbox, 0
        while inbox and limit and size < _TAKE_BYTES and not self.is_exhausted():
            if inbox[0].first_offset > self._taken_up_to:
                await self._cross_gap(inbox[0].first_offset)
            piece = inbox.popleft()
            if piece.count > limit:
                middle = piece.first_offset + limit
                parts = cut(piece, 0, middle) + cut(piece, middle, piece.next_offset)
                self._buffered(sum(part.size for part in parts) - piece.size)
                inbox.extendleft(reversed(parts))
                self._taken_up_to = piece.first_offset
                continue
            pieces.append(piece)
            limit, size, self._taken_up_to = limit - piece.count, size + piece.size, piece.next_offset
        self._buffered(-size)
        return pieces

    def count(self, items: list[Piece]) -> int:
        return sum(piece.count for piece in items)

    def settle(self, items: list[Piece]) -> None:
        last = items[-1]
        self._row.position, self._row.witness = last.next_offset, (last.next_offset - 1, last.timestamp)

    def lag(self) -> int:
        return max(self.bounds.next_offset, self._received_up_to) - (self._row.position or 0)

    async def _subscribe(self, offset: int) -> None:
        raise NotImplementedError

    def _buffered(self, change_bytes: int) -> None:
        """The inbox has grown or shrunk."""
        raise NotImplementedError

    async def _cross_gap(self, offset: int) -> None:
        raise self._overrun(self._taken_up_to, offset)

    async def _first_position(self, start: Position) -> int:
        try:
            return await offsets.start_offset(self.connection, self.stream, start, self.bounds)
        except NotInStreamError as error:
            raise LinkStoppedError(str(error)) from None

    def _accept(self, pieces: list[Piece]) -> None:
        size = 0
        for piece in pieces:
            if self._witness is not None and piece.next_offset > self._witness[0]:
                # If the witness lies before this piece, retention has just removed it.
                if piece.first_offset <= self._witness[0] and piece.timestamp != self._witness[1]:
                    raise self._rewound(self._witness[0])
                self._witness = None
            for part in cut(piece, self._received_up_to, piece.next_offset):
                self._inbox.append(part)
                self._received_up_to = part.next_offset
                size += part.size
        self._buffered(size)
        self._attempt.changed.notify()

    def _rewound(self, offset: int) -> LinkStoppedError:
        return LinkStoppedError(
            f"Stream {self.stream!r} was recreated or rewound at the source: the message that was moved from offset "
            f"{offset} is no longer there. {self.way_out}"
        )

    def _overrun(self, offset: int, first_offset: int) -> LinkStoppedError:
        return LinkStoppedError(
            f"Offsets {offset} to {first_offset - 1} of stream {self.stream!r} were removed at the source before they "
            f"were moved. {self.way_out}"
        )


class TailraceSource(StreamSource):
    """The link has a cursor at the source, which shows its lag there and may hold retention."""

    def __init__(
        self, link: Link, attempt: Attempt, connection: Connection, window_bytes: int, cursor: Leftover, holds: bool
    ) -> None:
        super().__init__(link, attempt, connection, cursor.stream, window_bytes)
        self.facts = x.InspectResponse(0)
        self.on_marks: Callable[[int, x.Marks], None] | None = None
        """Given marks, and the offset up to which messages must be stored first."""
        self._cursor = cursor
        self._holds = holds
        self._owed_bytes = 0

    async def place(self, start: Position) -> None:
        link, row = self._link, self._row
        self.facts = facts = await inspect(self.connection, self.stream, link.kind == "mirror")
        self.bounds = offsets.Bounds(facts.first_offset, facts.next_offset)
        if row.source_uid not in ("", facts.uid):
            raise LinkStoppedError(f"Stream {self.stream!r} was recreated at the source. {self.way_out}")
        if row.position is None:
            row.position = row.began = await self._first_position(start)
        row.source_uid = facts.uid
        await link.will_leave(self._cursor)
        hold = x.Hold(0, self.stream, row.cursor, link.kind, self._holds, not row.is_held, row.position, row.resets)
        held = await self.connection.ask(hold, x.HoldResponse)
        if held.code == c.Code.PRECONDITION_FAILED:
            raise LinkStoppedError(f"Stream {self.stream!r} already has a group or queue named {row.cursor!r}.")
        check(held.code, self.stream, "read")
        if held.resets > row.resets:
            row.epoch, row.began, row.position, row.witness = row.epoch + 1, held.offset, held.offset, None
        elif row.position < held.offset:  # After a crash the row is a moment behind.
            row.moved, row.position = row.moved + held.offset - row.position, held.offset
        row.is_held, row.resets = True, held.resets
        if link.kind != "mirror":
            self.way_out = f"Choose where to go on with `tailrace groups reset` of {row.cursor!r} at the source."
        await link.saved()

    def settle(self, items: list[Piece]) -> None:
        super().settle(items)
        self._advance()

    async def _subscribe(self, offset: int) -> None:
        self.connection.deliveries[0] = self._deliver
        check((await self.connection.ask(x.Follow(0, offset, self._window_bytes), c.Status)).code, self.stream, "read")
        self._advance()

    def _advance(self) -> None:
        granted = max(self._owed_bytes, 0)
        self._owed_bytes -= granted
        self.connection.tell(x.Advance(self._row.position or 0, granted))

    def _buffered(self, change_bytes: int) -> None:
        self._owed_bytes -= change_bytes
        if self._owed_bytes >= _TAKE_BYTES:
            self._advance()

    def _deliver(self, frame: bytes) -> None:
        flags, end_offset, marks, start = read_delivery_head(frame)
        self.is_paused = bool(flags & PAUSED)
        self.bounds = offsets.Bounds(self.bounds.first_offset, end_offset)
        if flags & COMPRESSED:
            frame, start = _unpack(frame[start:]), 0
        pieces = split_pieces(frame, start, len(frame))
        self._owed_bytes += sum(piece.size for piece in pieces)
        self._accept(pieces)
        if marks and self.on_marks is not None:
            try:
                self.on_marks(self._received_up_to, msgspec.msgpack.decode(marks, type=x.Marks))
            except msgspec.DecodeError as error:
                raise PeerError(str(error)) from None


class StockSource(StreamSource):
    """RabbitMQ. The position is kept here alone: storing it there would put bookkeeping into the stream."""

    _inbox_bytes = 0
    _credit = 0
    _chunk_bytes = _TAKE_BYTES

    async def place(self, start: Position) -> None:
        self.bounds = await offsets.bounds(self.connection, self.stream)
        if self._row.position is None:
            self._row.position = self._row.began = await self._first_position(start)
            await self._link.saved()

    async def _subscribe(self, offset: int) -> None:
        connection, self._credit = self.connection, 2
        connection.deliveries[0] = self._deliver
        connection.on_command = self._told
        request = c.Subscribe(0, 0, self.stream, c.OffsetSpec(c.OffsetType.OFFSET, offset), self._credit)
        check((await connection.ask(request, c.Status)).code, self.stream, "read")
        self._attempt.nursery.start_soon(self._watch_bounds)

    def _buffered(self, change_bytes: int) -> None:
        """Credit counts chunks, whatever their size, so it follows the size of recent ones."""
        self._inbox_bytes += change_bytes
        self.connection.pause(self._inbox_bytes > 2 * self._window_bytes)
        wanted = min(max(self._window_bytes // self._chunk_bytes, 2), _CHUNKS_MAX)
        if self._inbox_bytes < self._window_bytes and self._credit <= wanted * 3 // 4:
            self.connection.send(credit_frame(0, wanted - self._credit))
            self._credit = wanted

    async def _cross_gap(self, offset: int) -> None:
        """RabbitMQ's own bookkeeping takes offsets too, so a gap is a loss only if the stream now starts after it."""
        if (await offsets.stats(self.connection, self.stream)).get("first_chunk_id", 0) > self._taken_up_to:
            await super()._cross_gap(offset)

    def _deliver(self, frame: bytes) -> None:
        self._credit -= 1
        self._chunk_bytes = max(len(frame), self._chunk_bytes * 7 // 8)
        first_offset, _, timestamp, entries = read_delivery(frame)
        self._accept(from_entries(first_offset, timestamp, entries))

    def _told(self, command: c.Command) -> None:
        if isinstance(command, c.MetadataUpdate):
            raise LinkError(f"Stream {self.stream!r} was deleted at the source, or is not available.")

    async def _watch_bounds(self) -> None:
        while True:
            await trio.sleep(_BOUNDS_SECONDS)
            self.bounds = await offsets.bounds(self.connection, self.stream)


async def inspect(connection: Connection, stream: str, with_groups: bool = False) -> x.InspectResponse:
    facts = await connection.ask(x.Inspect(0, stream, with_groups), x.InspectResponse)
    check(facts.code, stream, "read")
    if not facts.first_offset <= facts.next_offset < OFFSET_MAX:
        raise LinkError(f"The source gives impossible offsets for stream {stream!r}.")
    return facts


async def open_source(
    link: Link, attempt: Attempt, address: Address, uris: tuple[str, ...], stream: str, holds: bool
) -> StreamSource:
    connection = await attempt.stream_leader(address, stream, "read")
    if not connection.is_tailrace:
        return StockSource(link, attempt, connection, stream, address.window_bytes)
    link.row.cursor = link.row.cursor or _cursor_name(link, address)
    cursor = Leftover("cursor", link.row.cursor, stream, uris, address.uri.vhost, link.setter)
    return TailraceSource(link, attempt, connection, address.window_bytes, cursor, holds)


async def watch_stream(link: Link, attempt: Attempt, address: Address, stream: str) -> None:
    connection = await attempt.stream_leader(address, stream, "read")

    async def lag() -> int | None:
        first, end = await offsets.bounds(connection, stream)
        return max(0, end - (first if link.row.position is None else link.row.position))

    await link.keep_lag(lag)


def _cursor_name(link: Link, address: Address) -> str:
    vhost = link.site.vhost.name
    name = link.name if address.is_local else f"{link.name}@{link.site.broker.cluster_name}"
    name += "" if address.uri.vhost == vhost else f":{vhost}"
    return name if len(name.encode()) <= NAME_BYTES_MAX else f"{link.name[:50]}@{link.row.id}"


def _unpack(packed: bytes) -> bytes:
    try:
        unpacker = zstd.ZstdDecompressor()
        pieces = unpacker.decompress(packed, REMOTE_FRAME_BYTES_MAX)
    except zstd.ZstdError as error:
        raise PeerError(f"compressed pieces cannot be unpacked: {error}") from None
    if not unpacker.eof:
        raise PeerError("compressed pieces are cut short, or too large")
    return pieces

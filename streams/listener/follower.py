"""The source's side of a link from a stream: owns the link's cursor, and sends stored records as they are."""

from compression import zstd
from functools import partial
from typing import TYPE_CHECKING, Final

import msgspec

from ...protocol.stream.commands import Code
from ...protocol.stream.extension import Advance, Marks
from ...protocol.stream.pieces import COMPRESSED, PAUSED, Piece, cut, delivery_head, join_pieces
from ...segments.record import PAYLOAD_AT
from ..cursor import GROUP, Cursor
from ..destination import Destination
from ..errors import StreamDamageError
from ..feed import Feed
from ..stream import Stream

if TYPE_CHECKING:
    from .connection import StreamConnection

_FRAME_BYTES_AIM: Final = 2**19


def group_positions(stream: Stream) -> dict[str, int]:
    rows = ((name, cursor.row) for name, cursor in stream.cursors.by_name.items())
    return {name: row.position for name, row in rows if row.kind == GROUP and row.position is not None}


class Follower:
    def __init__(self, connection: StreamConnection, cursor: Cursor) -> None:
        self.cursor = cursor
        self.stream = stream = cursor.stream
        self._connection = connection
        self._feed: Feed | None = None
        self._credit_bytes = 0
        self._is_awake = False
        self._told_end = -1
        self._mirror = _Mirroring(stream) if cursor.kind == "mirror" else None
        if isinstance(cursor.owner, Follower):  # Its peer has gone, unnoticed so far.
            cursor.owner.evict("the link has connected again")
        cursor.owner = self
        stream.delete_watchers.add(self._stream_deleted)

    def start(self, offset: int, credit_bytes: int) -> None:
        self._feed = self._feed or Feed(self.stream, self._pump)
        self._feed.seek(offset)
        self._credit_bytes = credit_bytes
        self._send([])
        self.wake()

    def advance(self, command: Advance) -> None:
        offset = min(command.offset, self.stream.next_offset)
        if offset != self.cursor.row.position:
            self.cursor.store(offset)
        self._credit_bytes += command.credit_bytes
        if command.credit_bytes:
            self.wake()

    def wake(self) -> None:
        if not self._is_awake:
            self._is_awake = True
            self.stream.commits.turns.later(self._pump)

    def tick(self) -> None:
        """Keep the link's idea of its lag, and a mirror's of the groups, fresh even while no message moves."""
        if self._feed is not None and self._feed.missed and self._feed.is_at_end:  # No later message shows it the gap.
            self.evict("messages were removed before the link got them")
        elif self._feed is not None and not self._connection.congested:
            groups = self._mirror.changed_groups() if self._mirror else {}
            if groups or self._told_end != self.stream.next_offset:
                self._send([], Marks(groups=groups) if groups else None)

    def evict(self, reason: str) -> None:
        self._connection.close(reason)

    def close(self) -> None:
        if self._feed is not None:
            self._feed.close()
            self._feed = None
        self.stream.delete_watchers.discard(self._stream_deleted)
        if self.cursor.owner is self:
            self.cursor.owner = None

    # As the cursor's owner.

    def lag(self) -> int:
        return max(0, self.stream.next_offset - self.cursor.next_offset)

    def cursor_reset(self) -> None:
        self.evict("the link's position was reset")

    def cursor_paused(self, is_paused: bool) -> None:
        if self._feed is not None:
            self._send([])
            self.wake()

    def _stream_deleted(self, stream: Destination) -> None:
        self.evict(f"stream {stream.name!r} was deleted")

    def _pump(self) -> None:
        self._is_awake = False
        feed = self._feed
        if feed is None or self.cursor.paused or self._credit_bytes <= 0 or self._connection.congested:
            return
        stop_offset = self._mirror.stop_offset() if self._mirror else self.stream.next_offset
        try:
            pieces = self._read(feed, stop_offset)
        except StreamDamageError as error:
            self._connection.fail(Code.INTERNAL_ERROR, str(error))
            return
        marks = self._mirror.reach(feed.offset) if self._mirror else None
        if pieces or marks:
            self._send(pieces, marks)
        if pieces:
            self.wake()

    def _read(self, feed: Feed, stop_offset: int) -> list[Piece]:
        pieces: list[Piece] = []
        room = min(_FRAME_BYTES_AIM, self._credit_bytes)
        for record in feed.read():
            if room <= 0 or (pieces and record.first_offset >= stop_offset):
                break
            piece = Piece(record.first_offset, record.count, record.timestamp, record.data[PAYLOAD_AT:])
            for part in cut(piece, self.stream.log.first_offset, piece.next_offset):  # A truncation may end inside it.
                pieces.append(part)
                room -= part.size
                self._credit_bytes -= part.size
            self.stream.delivered += record.next_offset - max(feed.offset, record.first_offset)
            feed.offset = record.next_offset
        return pieces

    def _send(self, pieces: list[Piece], marks: Marks | None = None) -> None:
        flags, body = PAUSED * self.cursor.paused, join_pieces(pieces)
        if self._mirror is not None and body:
            flags, body = flags | COMPRESSED, self._mirror.compress(body)
        self._told_end = self.stream.next_offset
        encoded = msgspec.msgpack.encode(marks) if marks else b""
        self._connection.send(delivery_head(flags, self._told_end, encoded, len(body)))
        if body:
            self._connection.send(body)


class _Mirroring:
    """What a mirror is sent beside the messages.

    Records do not say who published them, so sequences are known only for the stream's end. They are noted together
    with that end, and sent in the frame that reaches it. Any sooner, a promoted mirror would drop what it lacks.
    """

    def __init__(self, stream: Stream) -> None:
        self.compress = partial(zstd.ZstdCompressor(1).compress, mode=zstd.ZstdCompressor.FLUSH_FRAME)
        self._stream = stream
        self._groups: dict[str, int] = {}
        self._sequences: dict[tuple[str, ...], bytes] = {}
        self._noted: tuple[int, Marks | None] | None = None

    def stop_offset(self) -> int:
        if self._noted is None:
            committed = self._stream.log.tables.get("sequences", {})
            changes: dict[str, int | None] = {key[0]: None for key in self._sequences.keys() - committed.keys()}
            for key, value in committed.items() - self._sequences.items():
                changes[key[0]] = msgspec.msgpack.decode(value)
            self._sequences = dict(committed)
            self._noted = self._stream.next_offset, Marks(sequences=changes) if changes else None
        return self._noted[0]

    def reach(self, offset: int) -> Marks | None:
        if self._noted is None or offset < self._noted[0]:
            return None
        marks, self._noted = self._noted[1], None
        return marks

    def changed_groups(self) -> dict[str, int | None]:
        before, self._groups = self._groups, group_positions(self._stream)
        return {**dict.fromkeys(before.keys() - self._groups.keys()), **dict(self._groups.items() - before.items())}

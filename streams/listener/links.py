"""Serves the extension by which another Tailrace broker, or this one, runs a link over a Stream connection."""

from functools import partial
from typing import TYPE_CHECKING, Final

from ...protocol.errors import PeerError
from ...protocol.limits import NAME_BYTES_MAX
from ...protocol.stream import extension as x
from ...protocol.stream.codec import encode, respond
from ...protocol.stream.commands import Code, Command
from ...protocol.stream.outgoing import confirm_frames
from ...protocol.stream.pieces import check_piece, cut, split_pieces
from ..access import Right
from ..cursor import Cursor
from ..errors import PreconditionFailedError
from ..stream import Stream, find_stream
from .follower import Follower, group_positions
from .publisher import Publisher

if TYPE_CHECKING:
    from .connection import StreamConnection

COMMANDS: Final = (x.Inspect, x.Hold, x.Follow, x.Advance, x.Release, x.OpenAppend)
_CHUNK_OVERHEAD_BYTES: Final = 2**19
"""A piece is one message, after up to a chunk's worth of others and their filter values."""


class LinkEnd:
    def __init__(self, connection: StreamConnection) -> None:
        self._connection = connection
        self.follower: Follower | None = None
        self._publisher: Publisher | None = None

    def serve(self, command: Command) -> None:
        connection = self._connection
        match command:
            case x.Inspect():
                stream = self._stream("read", command.stream)
                row, groups = stream.row, group_positions(stream) if command.with_groups else {}
                fed_from = x.source_uids(stream.sequences.in_use())
                facts = row.uid, stream.first_offset, stream.next_offset, row.arguments, groups, fed_from
                connection.send_after_commit(encode(x.InspectResponse(command.correlation_id, Code.OK, *facts)))
            case x.Hold() if self.follower is None:
                cursor = self._hold(command)
                self.follower = Follower(connection, cursor)
                held = x.HoldResponse(command.correlation_id, Code.OK, cursor.row.position or 0, cursor.row.resets)
                connection.send_after_commit(encode(held))
            case x.Follow() if self.follower is not None:
                self.follower.start(command.offset, command.credit_bytes)
                connection.reply(respond(command))
            case x.Advance() if self.follower is not None:
                self.follower.advance(command)
            case x.Release():
                found = self._stream("read", command.stream).cursors.by_name.get(command.cursor)
                if found is not None and found.kind in x.CURSOR_KINDS:
                    _discard(found)
                connection.send_after_commit(encode(respond(command)))
            case x.OpenAppend() if not connection.publishers:
                self._open_append(command)
            case _:
                raise PeerError(f"{type(command).__name__} is out of turn", Code.UNKNOWN_FRAME)

    def append(self, data: bytes, start: int, end: int) -> bool:
        """Store the pieces of one frame. False means that the connection is held, and the frame must come again."""
        publisher = self._publisher
        if publisher is None:
            raise PeerError("pieces came before OpenAppend", Code.UNKNOWN_FRAME)
        if self._connection.publishers.get(0) is not publisher:
            return True  # The stream is gone, and the peer is being told.
        stream, name = publisher.stream, publisher.name
        if not self._connection.admit(stream):
            return False
        pieces = split_pieces(data, start, end)
        for piece in pieces:
            check_piece(piece)
        for piece in pieces:
            for part in cut(piece, (stream.sequences.last(name) or 0) if name else 0, piece.next_offset):
                stream.append(part.count, part.payload)
                if name:
                    stream.sequences.advance(name, part.next_offset)
        if pieces:
            count = sum(piece.count for piece in pieces)
            publisher.published += count
            stream.vhost.tally.received += count
            stream.commits.after_commit(partial(self._confirm, publisher, count, pieces[-1].next_offset))
        return True

    def blocked(self, reason: str | None) -> None:
        if self._publisher is not None:
            self._connection.reply(x.Obstacle(reason or ""))

    def writable(self) -> None:
        if self.follower is not None:
            self.follower.wake()

    def tick(self) -> None:
        if self.follower is not None:
            self.follower.tick()

    def close(self) -> None:
        if self.follower is not None:
            self.follower.close()

    def rights_changed(self) -> None:
        if self.follower is not None and not self._connection.may("read", self.follower.stream.name):
            self.follower.evict(f"the user may no longer read stream {self.follower.stream.name!r}")

    def _stream(self, right: Right, name: str) -> Stream:
        assert self._connection.vhost is not None
        self._connection.require(right, name)
        return find_stream(self._connection.vhost, name)

    def _hold(self, request: x.Hold) -> Cursor:
        stream = self._stream("read", request.stream)
        if request.kind not in x.CURSOR_KINDS or request.offset >= 2**63:
            raise PreconditionFailedError("no link has such a cursor")
        cursor = stream.cursors.open(request.cursor, request.kind, request.holds_retention)
        if request.is_new or cursor.row.holds != request.holds_retention:
            kept = cursor.row
            _discard(cursor)
            cursor = stream.cursors.open(request.cursor, request.kind, request.holds_retention)
            if not request.is_new:
                cursor.row, kept.holds = kept, request.holds_retention
        if cursor.row.position is None:
            cursor.row.position, cursor.row.resets = request.offset, request.resets
        cursor.save()
        return cursor

    def _open_append(self, request: x.OpenAppend) -> None:
        connection, name = self._connection, request.reference
        stream = self._stream("write", request.stream)
        stream.require_writable()
        if len(name.encode()) > NAME_BYTES_MAX:
            raise PreconditionFailedError("the name is too long")
        self._publisher = Publisher(connection, 0, stream, name)
        connection.frame_bytes_max = connection.broker.settings.message_bytes_max + _CHUNK_OVERHEAD_BYTES
        facts = stream.row.uid, stream.sequences.last(name) or 0, connection.broker.settings.message_bytes_max
        connection.send_after_commit(encode(x.OpenAppendResponse(request.correlation_id, Code.OK, *facts)))

    def _confirm(self, publisher: Publisher, count: int, publishing_id: int) -> None:
        publisher.confirmed += count
        self._connection.send(b"".join(confirm_frames(0, publishing_id.to_bytes(8))))


def _discard(cursor: Cursor) -> None:
    if isinstance(cursor.owner, Follower):
        cursor.owner.evict("the link's position was deleted")
    cursor.stream.cursors.discard(cursor)

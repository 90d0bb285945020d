"""A stream as a link's destination. Under a publisher's name, it drops what it has already."""

from collections import deque

from ....protocol.stream import commands as c
from ....protocol.stream import extension as x
from ....protocol.stream.chunk import ENTRIES_AT
from ....protocol.stream.entries import SUB_BATCH, split
from ....protocol.stream.pieces import Piece, append_frames, cut, from_entries, run_of, stock_frames
from ....protocol.stream.transfer import PUBLISH_OVERHEAD_BYTES
from ....streams.client.connection import Connection
from ....streams.client.errors import check, refusal
from ..attempt import Attempt
from ..errors import LinkError
from ..pump import Sink


class StreamSink(Sink[Piece]):
    def __init__(self, attempt: Attempt, connection: Connection, stream: str, window_bytes: int) -> None:
        self.connection = connection
        self.uid = ""
        self._attempt = attempt
        self._stream = stream
        self._window_bytes = window_bytes
        self._pending: deque[Piece] = deque()
        self._pending_bytes = 0
        self._message_bytes_max = connection.frame_bytes_max - PUBLISH_OVERHEAD_BYTES
        self._alarm = ""
        self._too_large = ""

    async def open(self, name: str) -> int:
        """Return the source offset after the last message that the stream has under this name; 0 for none."""
        connection, stream = self.connection, self._stream
        connection.on_confirm, connection.on_command = self._confirm, self._told
        if connection.is_tailrace:
            opened = await connection.ask(x.OpenAppend(0, stream, name), x.OpenAppendResponse)
            if opened.code == c.Code.PRECONDITION_FAILED:
                raise LinkError(f"Stream {stream!r} is a mirror at the destination, and takes no writes.")
            check(opened.code, stream, "write")
            self.uid, self._message_bytes_max = opened.uid, opened.message_bytes_max
            return opened.sequence
        check((await connection.ask(c.DeclarePublisher(0, 0, name, stream), c.Status)).code, stream, "write")
        if not name:
            return 0
        stored = await connection.ask(c.QueryPublisherSequence(0, name, stream), c.QueryPublisherSequenceResponse)
        check(stored.code, stream, "read the link's sequence on")
        return stored.sequence

    def has_room(self) -> bool:
        return self._pending_bytes < self._window_bytes and not self._too_large

    def is_busy(self) -> bool:
        return bool(self._pending or self._too_large)

    def obstacle(self) -> str | None:
        return self._too_large or self._alarm or None

    def send(self, items: list[Piece]) -> None:
        fitting: list[Piece] = []
        for piece in items:
            fitting += [piece] if len(piece.payload) <= self._message_bytes_max else self._fit(piece)
            if self._too_large:
                break
        self._pending += fitting
        self._pending_bytes += sum(piece.size for piece in fitting)
        connection = self.connection
        if connection.is_tailrace:
            frames = append_frames(fitting)
        else:
            frames = [frame for piece in fitting for frame in stock_frames(piece, connection.frame_bytes_max)]
        for frame in frames:
            connection.send(frame)

    def _fit(self, piece: Piece) -> list[Piece]:
        """The piece up to its first message that is too large. Then nothing more is sent, to keep the order."""
        run, is_packed = run_of(piece), piece.payload[ENTRIES_AT] >= SUB_BATCH
        whole = from_entries(piece.first_offset, piece.timestamp, run) if is_packed else [piece]
        for offset, message in enumerate(split(run), piece.first_offset):
            if len(message) > self._message_bytes_max:
                self._too_large = (
                    f"A message of {len(message):,} bytes is larger than the {self._message_bytes_max:,} that the "
                    "destination takes. It stays at the source: raise that broker's limit."
                )
                return [part for each in whole for part in cut(each, 0, offset)]
        return whole

    def _confirm(self, highest: int) -> None:
        # One publisher's ids are stored in order, so a confirm stands for every lower id too.
        done: list[Piece] = []
        while self._pending and self._pending[0].next_offset <= highest:
            done.append(self._pending.popleft())
            self._pending_bytes -= done[-1].size
        self.on_done(done)

    def _told(self, command: c.Command) -> None:
        if isinstance(command, x.Obstacle):
            reason = "".join(filter(str.isprintable, command.reason)).rstrip(".")
            self._alarm = reason and f"The destination blocks publishers: {reason}."
        elif isinstance(command, c.MetadataUpdate):
            raise LinkError(f"Stream {self._stream!r} was deleted at the destination, or is not available.")
        elif isinstance(command, c.PublishError) and command.failures:
            raise refusal(command.failures[0].code, self._stream, "write")

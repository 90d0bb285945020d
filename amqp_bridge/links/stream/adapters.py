"""A stream's pieces as AMQP messages: for a link whose other end speaks AMQP, or which edits messages."""

from collections import deque
from collections.abc import Callable
from typing import Final

from ....protocol.amqp091.parcels import Parcel
from ....protocol.convert.to_amqp10 import ToAmqp10
from ....protocol.stream.chunk import ChunkBuilder, filter_values
from ....protocol.stream.pieces import Piece, pieces_of
from ...crossing.entries import EntryConverter
from ..pump import Sink, Source
from ..watermark import Watermark
from .convert import to_parcels, to_pieces
from .sink import StreamSink
from .source import StreamSource

_TAKE_MESSAGES_MAX: Final = 4096
_OPEN_PIECES_MAX: Final = 50_000


class MessagesOfStream(Source[Parcel]):
    """The position passes a piece once all its messages, and all before them, are settled."""

    def __init__(self, source: StreamSource) -> None:
        self._source = source
        self._converter = EntryConverter(source.stream)
        self._mark = Watermark()
        self._last_tag = 0
        self._open: deque[tuple[int, Piece]] = deque()

    @property
    def is_paused(self) -> bool:  # type: ignore[override]
        return self._source.is_paused

    def has_items(self) -> bool:
        return self._source.has_items() and len(self._open) < _OPEN_PIECES_MAX

    def is_exhausted(self) -> bool:
        return self._source.is_exhausted()

    async def take(self, limit: int) -> list[Parcel]:
        parcels: list[Parcel] = []
        for piece in await self._source.take(min(limit, _TAKE_MESSAGES_MAX)):
            parcels += to_parcels(self._converter, piece, self._last_tag + 1)
            self._last_tag += piece.count
            self._open.append((self._last_tag, Piece(piece.first_offset, piece.count, piece.timestamp, b"")))
        return parcels

    def settle(self, items: list[Parcel]) -> None:
        self._mark.add(items)
        done = []
        while self._open and self._open[0][0] <= self._mark.tag:
            done.append(self._open.popleft()[1])
        if done:
            self._source.settle(done)

    def lag(self) -> int:
        return self._source.lag()


class MessagesToStream(Sink[Parcel]):
    def __init__(self, sink: StreamSink) -> None:
        self._sink = sink
        self._converter = ToAmqp10()
        self._sent: list[Parcel] = []
        self._next_offset = 0
        sink.on_done = self._done

    def has_room(self) -> bool:
        return self._sink.has_room()

    def is_busy(self) -> bool:
        return self._sink.is_busy()

    def obstacle(self) -> str | None:
        return self._sink.obstacle()

    def send(self, items: list[Parcel]) -> None:
        self._sent += items
        self._sink.send(to_pieces(self._converter, items, self._next_offset))
        self._next_offset += len(items)

    def _done(self, pieces: list[Piece]) -> None:
        count = sum(piece.count for piece in pieces)
        done = self._sent[:count]
        del self._sent[:count]
        self.on_done(done)


class PieceEditor:
    """Lets `edit` change a stream's messages on their way to another. They keep their offsets and filter values."""

    def __init__(self, stream: str, edit: Callable[[list[Parcel]], None]) -> None:
        self._reader = EntryConverter(stream)
        self._writer = ToAmqp10()
        self._edit = edit

    def apply(self, pieces: list[Piece]) -> list[Piece]:
        edited: list[Piece] = []
        for piece in pieces:
            self._edit(parcels := to_parcels(self._reader, piece, 0))
            data, builder = piece.payload, ChunkBuilder()
            values, numbers_at = filter_values(data, 0)
            for parcel in parcels:
                at = numbers_at + 2 * parcel.tag
                value = values[int.from_bytes(data[at : at + 2])] if numbers_at else b""
                builder.add_message(self._writer.convert(parcel.address, parcel.properties, parcel.body), value)
            edited += pieces_of(builder, piece.first_offset, piece.timestamp)
        return edited

"""Messages as a consumer gets them."""

from collections.abc import Collection, Iterator
from typing import Self

from msgspec import Struct

from ...protocol.amqp10.message import Message, decode_message
from ...protocol.errors import PeerError
from ...protocol.stream import entries as chunk
from ...protocol.stream.bodies import bodies_of, matching_ranges
from .errors import DamagedError


class Batch(Struct, frozen=True, gc=False):
    """`count` messages with consecutive offsets, written at `timestamp` (milliseconds since 1970).

    `entries` holds them as the Stream protocol does, sub-batches still packed. Nothing is decoded until asked for.
    """

    stream: str
    first_offset: int
    count: int
    timestamp: int
    entries: bytes

    def __len__(self) -> int:
        return self.count

    def __repr__(self) -> str:
        return f"<Batch of {self.stream!r}, offsets {self.first_offset} to {self.last_offset}>"

    @property
    def last_offset(self) -> int:
        return self.first_offset + self.count - 1

    @property
    def offsets(self) -> range:
        return range(self.first_offset, self.first_offset + self.count)

    def bodies(self) -> Iterator[bytes]:
        """Yield each message's body. A message that is not AMQP 1.0 is its own body."""
        for part in self.unpacked():
            yield from bodies_of(part.entries)

    def encoded(self) -> Iterator[bytes]:
        """Yield each message as it was published."""
        for part in self.unpacked():
            yield from chunk.split(part.entries)

    def messages(self) -> Iterator[Message]:
        """Yield each message decoded. One that is not AMQP 1.0 is its own body."""
        for data in self.encoded():
            try:
                yield decode_message(data)
            except PeerError:
                yield Message([data])

    def unpacked(self) -> Iterator[Self]:
        """Yield the same messages as batches with no sub-batch in them, unpacking one at a time."""
        offset = self.first_offset
        try:
            for run, count in chunk.runs(self.entries, 0, len(self.entries)):
                yield self._part(offset, count, run)
                offset += count
            if offset != self.first_offset + self.count:
                raise PeerError("the chunk does not hold the messages that it declares")
        except PeerError as error:
            raise self._unreadable(offset, error) from None

    def between(self, start: int, stop: int) -> Self:
        """Return the part from offset `start` up to but not including `stop`."""
        first, last = max(start - self.first_offset, 0), min(stop - self.first_offset, self.count)
        if last - first == self.count:
            return self
        if last <= first:
            return self._part(self.first_offset, 0, b"")
        try:
            return self._part(self.first_offset + first, last - first, chunk.select(self.entries, first, last))
        except PeerError as error:
            raise self._unreadable(self.first_offset, error) from None

    def matching(self, filter_values: Collection[str]) -> Iterator[Self]:
        """Yield the parts whose messages hold one of these values as `x-stream-filter-value`."""
        wanted = {value.encode() for value in filter_values}
        for part in self.unpacked():
            if any(value in part.entries for value in wanted):
                for index, run, count in matching_ranges(part.entries, wanted):
                    yield self._part(part.first_offset + index, count, run)

    def _part(self, first_offset: int, count: int, entries: bytes) -> Self:
        return type(self)(self.stream, first_offset, count, self.timestamp, entries)

    def _unreadable(self, offset: int, error: PeerError) -> DamagedError:
        return DamagedError(f"Cannot read offsets {offset} to {self.last_offset} of stream {self.stream!r}: {error}.")

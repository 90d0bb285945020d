"""Reading a stream's records message by message."""

# Compiled with mypyc.

from typing import Final

from mypy_extensions import i64

from ...protocol.convert.to_amqp091 import ToAmqp091
from ...protocol.stream.bodies import unpack_or_mark
from ...protocol.stream.chunk import ENTRIES_AT, Stretch, entries_end, matching
from ...protocol.stream.entries import SUB_BATCH, entry_end
from ...segments.record import PAYLOAD_AT, Record
from ..message import DIED, Message, StreamMessage

_TAKE_BYTES: Final = 256 * 1024
# A large sub-batch is taken in this many parts, so a stalled reader holds little and none unpacks it very often.
_PARTS_MAX: Final = 8
_ENTRY_BYTES: Final = 80


class Entries:
    """The wanted messages of a record from `offset` up to `next_offset`, which may be short of the record's end.

    `wanted` holds filter values, with b"" for messages that have none. None takes every message.
    """

    def __init__(self, record: Record, offset: int, wanted: set[bytes] | None = None) -> None:
        self.offsets: list[int] = []
        self.entries: list[bytes] = []
        self.size: i64 = 0
        """Roughly, in memory."""
        self.next_offset = record.next_offset
        data = record.data
        start = PAYLOAD_AT + ENTRIES_AT
        end = entries_end(data, PAYLOAD_AT)
        stretches = [Stretch(0, record.count, start, end)] if wanted is None else matching(data, PAYLOAD_AT, wanted)
        if stretches and data[start] >= SUB_BATCH:
            data = unpack_or_mark(data, start, end)
            stretches = [Stretch(0, record.count, 0, len(data))]
        self.scanned_bytes = len(data)
        self._take(data, stretches, record.first_offset, offset)

    def _take(self, data: bytes, stretches: list[Stretch], first_offset: int, from_offset: int) -> None:
        room: i64 = max(_TAKE_BYTES, len(data) // _PARTS_MAX)
        for stretch in stretches:
            offset = first_offset + stretch.first
            position: i64 = stretch.start
            while position < stretch.end:
                end = entry_end(data, position, stretch.end)
                if offset >= from_offset:
                    if room <= 0:
                        self.next_offset = offset
                        return
                    room -= end - position
                    self.size += end - position + _ENTRY_BYTES
                    self.offsets.append(offset)
                    self.entries.append(data[position + 4 : end])
                offset += 1
                position = end


class EntryConverter:
    """Turns the entries of one stream into AMQP 0-9-1 messages, each with the header `x-stream-offset`."""

    def __init__(self, stream_name: str) -> None:
        self._converter = ToAmqp091(stream_name.encode())

    def message(self, entry: bytes, offset: int) -> Message:
        converter = self._converter
        converter.convert(entry, 0, len(entry), offset)
        message = StreamMessage(converter.address, converter.properties, converter.body, entry, offset)
        message.priority = converter.priority
        message.ttl_ms = converter.ttl_ms
        if converter.has_died:
            message.flags = DIED
        converter.release()
        return message

"""A link's reading of a stream."""

# Compiled with mypyc.

from ...protocol.amqp10.filters import PropertyFilter
from ...streams.stream import Stream
from ..crossing.source import StreamSource
from ..message import Message, join_address


class EntrySource(StreamSource):
    """The body of each message is an entry as it is stored."""

    def __init__(self, stream: Stream, properties: PropertyFilter) -> None:
        super().__init__(stream)
        self._properties = properties
        self._address = join_address("", stream.name)

    def wants(self, entry: bytes) -> bool:
        return self._properties.passes(entry)

    def message(self, entry: bytes, offset: int) -> Message:
        return Message(self._address, b"", entry)

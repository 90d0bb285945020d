"""Publishing an AMQP message to a stream."""

# Compiled with mypyc.

from ...protocol.limits import FILTER_VALUE_BYTES_MAX
from ...streams.stream import Stream
from ..formats import Amqp10Writer
from ..message import Message
from ..ports import Target


class StreamTarget(Target):
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._writer = Amqp10Writer()

    def has_room(self, message: Message) -> bool:
        return not self._stream.row.is_mirror

    def put(self, message: Message) -> bool:
        if self._stream.is_deleted:
            return True
        if self._stream.row.is_mirror:
            return False
        entry = self._writer.entry(message)
        # A longer value is compared by its start, which can only match more.
        self._stream.publish(entry, self._writer.filter_value[:FILTER_VALUE_BYTES_MAX])
        return True

"""A declared publisher: adds its frames to the stream, and confirms them once they are on disk."""

# Compiled with mypyc.

from functools import partial
from typing import TYPE_CHECKING

from librt.strings import BytesWriter

from ...protocol.stream.outgoing import confirm_frames
from ..stream import Stream

if TYPE_CHECKING:
    from .connection import StreamConnection


class Publisher:
    def __init__(self, connection: StreamConnection, publisher_id: int, stream: Stream, name: str) -> None:
        self._connection = connection
        self.id = publisher_id
        self.stream = stream
        self.name = name
        self.published = 0
        self.confirmed = 0
        self._sequence = stream.sequences.open(name) if name else None
        self._ids = BytesWriter()
        self._round_id = -1
        connection.publishers[publisher_id] = self
        connection.use(stream)

    def publish(self, data: bytes, start: int, end: int, count: int, has_values: bool) -> None:
        stream = self.stream
        if self._round_id != stream.commits.round_id:
            self._round_id = stream.commits.round_id
            self._ids = BytesWriter()
            stream.commits.after_commit(partial(self._confirm, self._ids))
        stream.gather(end - start, self.name).add_published(data, start, end, has_values, self._sequence, self._ids)
        self.published += count

    def close(self, is_done: bool) -> None:
        """`is_done` means that the client said so. Its id cannot be declared again before its last confirm is sent."""
        del self._connection.publishers[self.id]
        if self.name:
            self.stream.sequences.close(self.name, is_done)

    def _confirm(self, ids: BytesWriter) -> None:
        self.stream.vhost.tally.received += len(ids) // 8
        # The client is told of a deleted stream after this, so a confirm cannot reach a later holder of the id.
        if self._connection.publishers.get(self.id, self) is self:
            self.confirmed += len(ids) // 8
            for part in confirm_frames(self.id, ids.getvalue()):
                self._connection.send(part)

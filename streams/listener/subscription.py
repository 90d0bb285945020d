"""A subscription: sends chunks from a feed for as long as it has credit and the socket has room."""

# Compiled with mypyc.

from functools import partial
from typing import TYPE_CHECKING, Final

import trio

from ...protocol.stream import commands as c
from ...protocol.stream.commands import Code, OffsetSpec, OffsetType
from ...protocol.stream.outgoing import deliver_prefix
from ...segments.record import Record
from ..cursor import Cursor
from ..errors import StreamDamageError
from ..feed import Feed
from ..single_active import Election
from ..stream import Stream
from ..turns import TURN_BYTES
from ..wire import CONGESTED_BYTES
from .chunks import Chunk, empty_chunk, filtered_chunks, gap_chunk, next_chunk

if TYPE_CHECKING:
    from .connection import StreamConnection

_ANSWER_SECONDS: Final = 60.0
_CREDIT_MAX: Final = 2**30
# Roughly what each costs in memory.
_BASE_BYTES: Final = 1500
_PROPERTY_BYTES: Final = 250
_CHUNK_BYTES: Final = 200
_NEED_READING: Final = (OffsetType.LAST, OffsetType.TIMESTAMP)


async def resolve(stream: Stream, spec: OffsetSpec) -> int:
    """The offset at which a subscription would start."""
    if spec.type not in _NEED_READING:
        return _plain_offset(stream, spec)
    return await stream.last_chunk() if spec.type == OffsetType.LAST else await stream.offset_at(spec.value)


def _plain_offset(stream: Stream, spec: OffsetSpec) -> int:
    if spec.type == OffsetType.NEXT:
        return stream.next_offset
    wanted: int = spec.value if spec.type == OffsetType.OFFSET else 0
    return min(max(wanted, stream.first_offset), stream.next_offset)


class Subscription:
    is_subscriber: Final = True

    def __init__(self, connection: StreamConnection, request: c.Subscribe, stream: Stream) -> None:
        properties: dict[str, str] = request.properties
        self._connection = connection
        self.id: int = request.subscription_id
        self.stream = stream
        self.properties = properties
        self.credit: int = request.credit
        self.delivered = 0
        self.feed = Feed(stream, self._pump, stream.next_offset)
        self.cursor: Cursor | None = None
        self.election: Election | None = None
        self.is_chosen = True
        """False while another member of its single active group is."""
        self.question = -1
        """The correlation id of the ConsumerUpdate that awaits an answer."""
        self._asked_at = 0.0
        self._start = request.offset
        self._is_active = False
        self._is_awake = False
        self._ready: list[Chunk] = []
        """Filtered chunks that wait for credit, last first."""
        self._wanted = {value.encode() for key, value in properties.items() if key.startswith("filter.") and value}
        if self._wanted and properties.get("match-unfiltered") == "true":
            self._wanted.add(b"")
        self._ready_bytes = 0
        self._own_bytes = _BASE_BYTES + sum(
            [2 * len(value) + len(key) + _PROPERTY_BYTES for key, value in properties.items()]
        )
        self._wants_progress = properties.get("tailrace-progress") == "true"
        self._reported_offset = -1
        connection.subscriptions[self.id] = self
        connection.use(stream)

    def held_bytes(self) -> int:
        return self._own_bytes + (self._ready_bytes if self._ready else 0)

    def start(self, spec: OffsetSpec) -> None:
        if self._connection.memberships.must_start_at_zero(self, spec):
            self.feed.seek(0)
        elif spec.type in _NEED_READING:
            self.feed.seek_to(partial(resolve, self.stream, spec))
        else:
            self.feed.seek(_plain_offset(self.stream, spec))
        self._is_active = True
        self.wake()

    def add_credit(self, credit: int) -> None:
        if self.credit <= 0:  # Otherwise something else has stopped it, and will wake it.
            self.wake()
        self.credit = min(self.credit + max(credit, 0), _CREDIT_MAX)

    def wake(self) -> None:
        if not self._is_awake:
            self._is_awake = True
            self.stream.commits.turns.soon(self._pump)

    def close(self) -> None:
        self._is_active = False
        del self._connection.subscriptions[self.id]
        self.feed.close()
        if self.cursor is not None:
            self.cursor.leave(self)
        if self.election is not None:
            self.election.leave(self)
            if not self.election.members:
                del self.stream.elections[self.properties["name"]]

    # Delivering.

    def _pump(self) -> None:
        self._is_awake = False
        if not self._is_active or (self.cursor is not None and self.cursor.paused):
            return
        turns = self.stream.commits.turns
        try:
            while self._has_room():
                if turns.read_bytes >= TURN_BYTES:
                    self._is_awake = True
                    turns.queue_reader(self._pump)
                    return
                if self._ready:
                    self._send(self._ready.pop())
                    continue
                if self._wants_progress and self._report_gap():
                    continue
                records = self.feed.read()
                if self._wants_progress and self.feed.missed:
                    self._stop(Code.PRECONDITION_FAILED, self._overtaken())
                elif not records:
                    self._report_progress()
                    return
                else:
                    turns.read_bytes += self._filter(records) if self._wanted else self._send_records(records)
        except StreamDamageError as error:
            self._stop(Code.INTERNAL_ERROR, str(error))

    def _has_room(self) -> bool:
        return self.credit > 0 and self._is_active and self._connection.wire.queued_bytes < CONGESTED_BYTES

    def _send_records(self, records: list[Record]) -> int:
        feed, spent = self.feed, 0
        for index in range(len(records)):
            record = records[index]
            if record.next_offset <= feed.offset:
                continue  # It went out with the one before it.
            if record.first_offset > feed.offset or not self._has_room():
                break
            chunk = next_chunk(records, index, feed.offset)
            feed.offset = chunk.next_offset
            spent += chunk.size
            self._send(chunk)
        return spent

    def _filter(self, records: list[Record]) -> int:
        feed, spent = self.feed, 0
        for record in records:
            if self._ready or record.first_offset > feed.offset:
                break
            self._ready = filtered_chunks(record, feed.offset, self._wanted, self._wants_progress)[::-1]
            feed.offset = record.next_offset
            spent += len(record.data) + 256
            if self._ready:
                self._ready_bytes = len(record.data) + len(self._ready) * _CHUNK_BYTES
                self._connection.grew(self._ready_bytes)
        return spent

    def _send(self, chunk: Chunk) -> None:
        connection, stream = self._connection, self.stream
        committed = -1
        if connection.deliver_version == 2:
            committed = max(stream.last_chunk_offset, chunk.next_offset - chunk.messages)
        connection.wire.send(deliver_prefix(self.id, chunk.size, committed) + chunk.head)
        if chunk.rest is not None:
            connection.wire.send(chunk.rest)
        self.credit -= 1
        self.delivered += chunk.messages
        stream.delivered += chunk.messages
        self._reported_offset = chunk.next_offset

    def _report_gap(self) -> bool:
        end = self.stream.log.gap_end(self.feed.offset)
        if end == self.feed.offset:
            return False
        chunk = gap_chunk(self.feed.offset, end)
        self.feed.offset = chunk.next_offset
        self._send(chunk)
        return True

    def _report_progress(self) -> None:
        if self._wants_progress and self.feed.is_at_end and self._reported_offset < self.feed.offset:
            self._send(empty_chunk(self.feed.offset, self.stream.log.last_timestamp))

    def _overtaken(self) -> str:
        first, last = self.feed.offset - self.feed.missed, self.feed.offset - 1
        return f"Offsets {first} to {last} of stream {self.stream.name!r} were removed before they were read."

    def _stop(self, code: int, reason: str) -> None:
        # The protocol has no way to fail one subscription with a reason.
        self._is_active = False
        self._connection.fail(code, reason)

    # As a member of a group.

    def describe(self) -> str:
        return f"subscription {self.id} of {self._connection.name}"

    def evict(self, reason: str) -> None:
        self._connection.close(reason)

    def cursor_resumed(self) -> None:
        self.wake()

    def ask(self, active: bool) -> None:
        connection = self._connection
        self.is_chosen = active
        self._is_active = False
        self._ready = []
        self.question = connection.questions_asked
        self._asked_at = trio.current_time()
        connection.questions_asked += 1
        connection.reply(c.ConsumerUpdate(self.question, self.id, active))

    def answer(self, spec: OffsetSpec) -> None:
        assert self.election is not None
        self.question = -1
        if self.is_chosen:
            self.start(self._start if spec.type == OffsetType.NONE else spec)
        self.election.answered(self)

    def is_overdue(self, now: float) -> bool:
        return self.question >= 0 and now - self._asked_at > _ANSWER_SECONDS

"""Publishing to one stream, and to the partitions of a super stream."""

import os
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from itertools import islice
from operator import lt
from typing import Final

import trio

from ...protocol.amqp10.message import Message, encode_message
from ...protocol.errors import PeerError
from ...protocol.limits import NAME_BYTES_MAX
from ...protocol.stream import commands as c
from ...protocol.stream.bodies import FILTER_VALUE_KEY, wrap_bodies
from ...protocol.stream.commands import Code
from ...protocol.stream.transfer import PUBLISH_OVERHEAD_BYTES, publish_entries, publish_messages
from .attachment import Attachment
from .connection import Connection
from .dialer import Dialer, log
from .duplex import GOODBYE_SECONDS
from .errors import ClientError, MessageTooLargeError, StreamChangedError, check, refusal
from .tasks import Signal

WINDOW_BYTES_DEFAULT: Final = 8 * 2**20
TURN_NOTICE_SECONDS: Final = 2.0
_PUBLISHER_ID: Final = 0
_SILENCE_SECONDS: Final = 10.0
_JAVA_HASH_SEED: Final = 104729


def encode(message: bytes | Message, filter_value: str | None = None) -> bytes:
    """Return a message or a bare body in the form that a stream stores, with its filter value written into it."""
    if isinstance(message, bytes):
        message = Message([message])
    if filter_value:
        message = replace(message, annotations={**message.annotations, FILTER_VALUE_KEY: filter_value})
    return encode_message(message)


class Producer(Attachment):
    """Appends to a stream in order, each message once. Get one from `Client.producer`.

    The `send` methods wait only for room in the window. A cancelled call has sent nothing.

    Attributes:
        name: The name that the broker deduplicates by.
        last_id: The highest publishing id that this name had stored at the start or has sent since, or 0.
        confirmed_id: The highest publishing id that is known to be stored, or 0.
        confirmed: How many of this producer's messages the broker has confirmed.
        message_bytes_max: The most that an encoded message and its filter value may take.
    """

    def __init__(self, dialer: Dialer, stream: str, name: str | None, window_bytes: int, exclusive: bool) -> None:
        super().__init__(dialer, stream, "publish to", Signal())
        if name is not None and not 0 < len(name.encode(errors="replace")) <= NAME_BYTES_MAX:
            raise ClientError(f"A producer's name must have 1 to {NAME_BYTES_MAX} bytes.")
        self.name = name or c.TEMPORARY_PUBLISHER_PREFIX + os.urandom(12).hex()
        self.last_id = 0
        self.confirmed_id = 0
        self.confirmed = 0
        self.message_bytes_max = 0
        self._named = name is not None
        self._exclusive = exclusive and self._named
        self._has_turn = False
        self._window_bytes = window_bytes
        self._frame_bytes_max = 0
        self._can_filter = False
        self._sent_id = -1
        # Frames that are not yet wholly confirmed, each with the ids of its unconfirmed messages.
        self._pending: deque[tuple[bytes, Sequence[int]]] = deque()
        self._pending_bytes = 0

    async def send(
        self, message: bytes | Message, *, publishing_id: int | None = None, filter_value: str | None = None
    ) -> int:
        """Send one message, or one body as a data section. Return its publishing id."""
        return await self.send_encoded(
            [encode(message, filter_value)],
            ids=None if publishing_id is None else [publishing_id],
            filter_values=[filter_value] if filter_value else None,
        )

    async def send_batch(self, bodies: Sequence[bytes]) -> int:
        """Send each body as a data section. Return the last publishing id."""
        return await self.send_encoded(wrap_bodies(list(bodies)))

    async def send_encoded(
        self,
        messages: Sequence[bytes],
        *,
        ids: Sequence[int] | None = None,
        filter_values: Sequence[str | None] | None = None,
    ) -> int:
        """Send messages as they are, and return the last publishing id.

        `ids` must rise, from call to call too. Those that the name has already stored are confirmed and dropped.
        """
        await self._wait_for_room()
        if ids is None:
            ids = range(self.last_id + 1, self.last_id + 1 + len(messages))
        if len(ids) != len(messages) or (filter_values is not None and len(filter_values) != len(messages)):
            raise ValueError("There must be as many ids and filter values as messages.")
        if not messages:
            return self.last_id
        self._check_ids(ids)
        values = None
        if filter_values is not None and any(filter_values):
            values = [value.encode() if value else b"" for value in filter_values]
            if not self._can_filter:
                raise ClientError("This broker has no filter values: they need RabbitMQ 3.13 or Tailrace.")
            if max(map(len, values)) > NAME_BYTES_MAX:
                raise ClientError(f"A filter value may have at most {NAME_BYTES_MAX} bytes.")
        frames = publish_messages(_PUBLISHER_ID, list(messages), list(ids), values, self._frame_bytes_max)
        return self._queue(frames, ids if isinstance(ids, range) else list(ids))

    async def send_entries(self, entries: bytes, first_id: int | None = None) -> int:
        """Forward `Batch.entries` untouched, sub-batches included, and return the last publishing id.

        Ids count messages from `first_id`. A sub-batch is kept or dropped whole, by the id of its last message.
        """
        await self._wait_for_room()
        if first_id is None:
            first_id = self.last_id + 1
        self._check_ids([first_id])
        try:
            frames = publish_entries(_PUBLISHER_ID, entries, first_id, self._frame_bytes_max)
        except PeerError as error:
            raise ValueError(f"These are not a chunk's entries: {error}.") from None
        return self._queue(frames, range(first_id, first_id + sum(count for _, count in frames)))

    async def flush(self) -> None:
        """Wait until everything sent so far is confirmed."""
        await self.wait_confirmed(self._sent_id)

    async def wait_confirmed(self, publishing_id: int) -> None:
        """Wait until no message with this id or a lower one awaits its confirm."""
        await self._wait(lambda: not self._pending or self._pending[0][1][0] > publishing_id)

    async def wait_failed(self) -> None:
        """Wait until the producer gives up, and raise why. This lets an idle sender notice."""
        await self._until(lambda: False)

    async def _wait_for_room(self) -> None:
        await self._wait(lambda: self._pending_bytes < self._window_bytes)
        if self.failure:
            raise self.failure

    async def _wait(self, condition: Callable[[], bool]) -> None:
        with trio.move_on_after(_SILENCE_SECONDS):
            return await self._until(condition)
        if self._connection:
            log.warning("Waiting for the broker to confirm messages to %r: it may be short of disk space.", self.stream)
        return await self._until(condition)

    def _check_ids(self, ids: Sequence[int]) -> None:
        rising = ids.step > 0 if isinstance(ids, range) else all(map(lt, ids, islice(ids, 1, None), strict=False))
        if not rising or ids[0] <= self._sent_id or ids[-1] >= 2**64:
            raise ValueError("Publishing ids must rise and fit 64 bits: the broker drops any other as a duplicate.")

    def _queue(self, frames: list[tuple[bytes, int]], ids: Sequence[int]) -> int:
        if any(len(frame) > self._frame_bytes_max for frame, _ in frames):
            raise MessageTooLargeError(
                f"A message is larger than the {self.message_bytes_max:,} bytes that the broker takes."
            )
        start = 0
        for frame, count in frames:
            self._pending.append((frame, ids[start : start + count]))
            self._pending_bytes += len(frame)
            start += count
            if self._connection:
                self._connection.send(frame)
        if ids:
            self._sent_id = ids[-1]
            self.last_id = max(self.last_id, self._sent_id)
        return self._sent_id

    def _confirm(self, highest: int) -> None:
        # One name's ids are stored in order, so a confirm stands for every lower id too.
        self.confirmed_id = max(self.confirmed_id, highest)
        while self._pending:
            frame, ids = self._pending[0]
            done = bisect_right(ids, highest)
            self.confirmed += done
            if done < len(ids):
                self._pending[0] = frame, ids[done:]
                break
            self._pending.popleft()
            self._pending_bytes -= len(frame)
        self._outage.end()
        self._changed.notify()

    async def _attach(self, connection: Connection) -> None:
        if self._exclusive:
            await self._wait_for_turn(connection)
        declared = await connection.ask(c.DeclarePublisher(0, _PUBLISHER_ID, self.name, self.stream), c.Status)
        check(declared.code, self.stream, self._action)
        if self._named or self.confirmed_id:
            await self._check_sequence(connection)
        self._frame_bytes_max = connection.frame_bytes_max
        self.message_bytes_max = connection.frame_bytes_max - PUBLISH_OVERHEAD_BYTES
        self._can_filter = connection.is_tailrace or connection.version >= (3, 13)
        connection.on_confirm = self._confirm
        for frame, _ in self._pending:
            connection.send(frame)

    async def _wait_for_turn(self, connection: Connection) -> None:
        """The protocol has no lock, but being a group's single active consumer is one. With no credit it is free."""
        self._has_turn = False
        lock = c.TEMPORARY_PUBLISHER_PREFIX + sha256(self.name.encode(errors="replace")).hexdigest()[:32]
        properties = {"single-active-consumer": "true", "name": lock}
        request = c.Subscribe(0, 0, self.stream, c.OffsetSpec(c.OffsetType.NEXT), 0, properties)
        check((await connection.ask(request, c.Status)).code, self.stream, "read the producer's sequence on")
        with trio.move_on_after(TURN_NOTICE_SECONDS):
            return await self._wait_on(connection, lambda: self._has_turn)
        log.warning("Waiting for the other producer named %r to finish.", self.name)
        return await self._wait_on(connection, lambda: self._has_turn)

    async def _check_sequence(self, connection: Connection) -> None:
        query = c.QueryPublisherSequence(0, self.name, self.stream)
        stored = await connection.ask(query, c.QueryPublisherSequenceResponse)
        if stored.code == Code.ACCESS_REFUSED and not self._named:
            return  # The query needs the right to read, which publishing alone does not.
        check(stored.code, self.stream, "read the producer's sequence on")
        if not self._ever_attached:
            self.last_id = self.confirmed_id = stored.sequence
        elif stored.sequence < self.confirmed_id:
            raise StreamChangedError(
                f"Stream {self.stream!r} was recreated or rewound: it no longer has messages that it had confirmed."
            )
        elif self._exclusive and not self._is_own(stored.sequence):
            raise StreamChangedError(f"Another producer named {self.name!r} wrote while this one was cut off.")

    def _is_own(self, publishing_id: int) -> bool:
        return publishing_id == self.confirmed_id or any(publishing_id in ids for _, ids in self._pending)

    async def _serve(self, connection: Connection) -> None:
        await connection.until(lambda: False)

    def _command(self, connection: Connection, command: c.Command) -> None:
        if isinstance(command, c.ConsumerUpdate):
            connection.tell(c.ConsumerUpdateResponse(command.correlation_id, Code.OK, c.OffsetSpec(c.OffsetType.NEXT)))
            self._has_turn = command.active
            self._changed.notify()
        elif isinstance(command, c.PublishError) and command.failures:
            code = command.failures[0].code
            gone = code == Code.PUBLISHER_DOES_NOT_EXIST
            connection.fail(refusal(Code.STREAM_NOT_AVAILABLE if gone else code, self.stream, self._action))

    async def _detach(self, connection: Connection) -> None:
        with trio.move_on_after(GOODBYE_SECONDS, shield=True), suppress(ClientError):
            await connection.ask(c.DeletePublisher(0, _PUBLISHER_ID), c.Status)
        await connection.aclose()


class SuperProducer:
    """Spreads messages over a super stream by key. Get one from `Client.super_producer`."""

    def __init__(self, partitions: list[Producer]) -> None:
        from mmh3 import mmh3_32_uintdigest

        self.partitions = partitions
        self._hash = mmh3_32_uintdigest

    def partition_index(self, key: str | bytes) -> int:
        """Return the partition that RabbitMQ's Java, Go, .NET and JavaScript clients choose for `key`."""
        return self._hash(key.encode() if isinstance(key, str) else key, _JAVA_HASH_SEED) % len(self.partitions)

    async def send(self, message: bytes | Message, key: str | bytes, *, filter_value: str | None = None) -> None:
        await self.partitions[self.partition_index(key)].send(message, filter_value=filter_value)

    async def flush(self) -> None:
        for partition in self.partitions:
            await partition.flush()

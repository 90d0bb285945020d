"""The client's front: connecting, managing streams, and opening producers and consumers."""

import ssl
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Final

import trio

from ...protocol.limits import NAME_BYTES_MAX
from ...protocol.stream import commands as c
from ...protocol.stream.commands import Code
from ..position import PositionLike, parse_position
from . import offsets
from .connection import Connection
from .consumer import Consumer
from .dialer import Dialer
from .duplex import GOODBYE_SECONDS
from .errors import ClientError, NotInStreamError, RefusedError, UriError, check
from .member import Member
from .producer import WINDOW_BYTES_DEFAULT, Producer, SuperProducer
from .subscription import Selection, Subscription
from .tasks import Signal, background
from .uri import DEFAULT_URI, Uri, parse_uri

RETRY_SECONDS_DEFAULT: Final = 30.0
BUFFER_BYTES_DEFAULT: Final = 4 * 2**20


@asynccontextmanager
async def connect(
    uri: str | Uri = DEFAULT_URI,
    *,
    retry_seconds: float = RETRY_SECONDS_DEFAULT,
    ssl_context: ssl.SSLContext | None = None,
    connection_name: str = "tailrace",
) -> AsyncIterator[Client]:
    """Connect to Tailrace or RabbitMQ.

    The first connection is tried once. Later outages are ridden out for up to `retry_seconds` each.
    `ssl_context` takes the place of the URI's TLS files.
    """
    if isinstance(uri, str):
        uri = parse_uri(uri)
    if ssl_context and not uri.tls:
        raise UriError("An ssl_context needs a URI that starts with rabbitmq-stream+tls://.")
    tls = ssl_context or (uri.ssl_context() if uri.tls else None)
    async with background() as nursery:
        dialer = Dialer(nursery, uri, tls, connection_name, retry_seconds)
        client = Client(dialer, await dialer.any_broker())
        try:
            yield client
        finally:
            await client._connection.aclose()


class Client:
    """A virtual host on a broker. Tasks may share it. Each producer and consumer has a connection of its own."""

    def __init__(self, dialer: Dialer, connection: Connection) -> None:
        self.uri = dialer.uri
        self._dialer = dialer
        self._connection = connection
        self._redial = trio.Lock()

    @property
    def server_properties(self) -> Mapping[str, str]:
        """What the broker says of itself. Tailrace adds `tailrace_version` and `tailrace_http_url`."""
        return self._connection.properties

    async def _connected(self) -> Connection:
        async with self._redial:
            if self._connection.failure:
                self._connection = await self._dialer.any_broker()
            return self._connection

    async def _ask[Answer: c.Command](self, request: c.Request, kind: type[Answer]) -> Answer:
        async def attempt() -> Answer:
            return await (await self._connected()).ask(request, kind)

        return await self._dialer.persist(attempt)

    async def _change(self, request: c.Request, name: str, action: str, already: Code) -> bool:
        code = (await self._ask(request, c.Status)).code
        if code != already:
            check(code, name, action)
        return code == Code.OK

    # Streams.

    async def create_stream(self, stream: str, arguments: Mapping[str, str | int] | None = None) -> bool:
        """Create a stream. Return False if it exists with the same arguments (such as `{"max-age": "7D"}`)."""
        return await self._change(
            c.Create(0, stream, _as_text(arguments)), stream, "create", Code.STREAM_ALREADY_EXISTS
        )

    async def delete_stream(self, stream: str) -> bool:
        """Delete a stream and its messages. Return False if there is none."""
        return await self._change(c.Delete(0, stream), stream, "delete", Code.STREAM_DOES_NOT_EXIST)

    async def stream_exists(self, stream: str) -> bool:
        metadata = await self._ask(c.Metadata(0, [stream]), c.MetadataResponse)
        return any(found.code != Code.STREAM_DOES_NOT_EXIST for found in metadata.streams)

    async def stats(self, stream: str) -> dict[str, int]:
        """Return the broker's StreamStats as they come. `bounds` is easier to use."""
        response = await self._ask(c.StreamStats(0, stream), c.StreamStatsResponse)
        check(response.code, stream, "read")
        return response.stats

    async def bounds(self, stream: str) -> offsets.Bounds:
        """Return the stream's first offset, and the one after its last message."""

        async def attempt() -> offsets.Bounds:
            async with await self._dialer.leader(stream, "read") as connection:
                return await offsets.bounds(connection, stream)

        return await self._dialer.persist(attempt)

    async def resolve(self, stream: str, position: PositionLike) -> int:
        """Return the offset at which a consumer that starts at `position` would begin."""

        async def attempt() -> int:
            async with await self._dialer.leader(stream, "read") as connection:
                held = await offsets.bounds(connection, stream)
                return await offsets.start_offset(connection, stream, parse_position(position), held)

        return await self._dialer.persist(attempt)

    async def stored_offset(self, stream: str, group: str) -> int | None:
        """Return the last offset that `group` has processed: -1 if it stands at offset 0, None if it is unknown."""

        async def attempt() -> int | None:
            return await offsets.stored_offset(await self._connected(), stream, _group_name(group))

        return await self._dialer.persist(attempt)

    async def store_offset(self, stream: str, group: str, offset: int) -> None:
        """Store the last offset that `group` has processed, and wait until the broker has it."""

        async def attempt() -> int | None:
            return await offsets.store_offset(await self._connected(), stream, _group_name(group), offset)

        if (stored := await self._dialer.persist(attempt)) != offset:
            raise RefusedError(
                f"Group {group!r} of stream {stream!r} did not take offset {offset}: it holds {stored}.",
                Code.PRECONDITION_FAILED,
            )

    async def last_publishing_id(self, stream: str, producer: str) -> int:
        """Return the highest publishing id stored under a producer's name, or 0."""
        response = await self._ask(c.QueryPublisherSequence(0, producer, stream), c.QueryPublisherSequenceResponse)
        check(response.code, stream, "read")
        return response.sequence

    # Super streams.

    async def create_super_stream(
        self, name: str, partitions: int | Sequence[str], arguments: Mapping[str, str | int] | None = None
    ) -> bool:
        """Create so many partitions, or one for each binding key. Return False if the name is taken."""
        keys = [str(index) for index in range(partitions)] if isinstance(partitions, int) else list(partitions)
        request = c.CreateSuperStream(0, name, [f"{name}-{key}" for key in keys], keys, _as_text(arguments))
        return await self._change(request, name, "create super", Code.STREAM_ALREADY_EXISTS)

    async def delete_super_stream(self, name: str) -> bool:
        """Delete a super stream and its partitions. Return False if there is none."""
        return await self._change(c.DeleteSuperStream(0, name), name, "delete super", Code.STREAM_DOES_NOT_EXIST)

    async def partitions(self, name: str) -> list[str]:
        """Return a super stream's partitions in order, or nothing if `name` is a plain stream or is unknown."""
        if await self.stream_exists(name):
            return []
        response = await self._ask(c.Partitions(0, name), c.PartitionsResponse)
        if response.code != Code.STREAM_DOES_NOT_EXIST:
            check(response.code, name, "look up super")
        return response.streams

    async def route(self, name: str, routing_key: str) -> list[str]:
        """Return the partitions that are bound with `routing_key`."""
        response = await self._ask(c.Route(0, routing_key, name), c.RouteResponse)
        check(response.code, name, "route in super")
        return response.streams

    # Messages.

    @asynccontextmanager
    async def producer(
        self, stream: str, *, name: str | None = None, exclusive: bool = False, window_bytes: int = WINDOW_BYTES_DEFAULT
    ) -> AsyncIterator[Producer]:
        """Open a producer. Leaving the block normally waits for every confirm.

        With a `name`, the broker remembers its publishing ids from run to run. Two producers of one name drop
        each other's messages as duplicates, unless both are `exclusive`: then the second waits here for the first to
        end. At most about `window_bytes` are unconfirmed at a time.
        """
        async with Producer(self._dialer, stream, name, max(window_bytes, 1), exclusive) as producer:
            yield producer
            await producer.flush()

    @asynccontextmanager
    async def super_producer(
        self,
        super_stream: str,
        *,
        name: str | None = None,
        exclusive: bool = False,
        window_bytes: int = WINDOW_BYTES_DEFAULT,
    ) -> AsyncIterator[SuperProducer]:
        """As `producer`, for all the partitions of a super stream, which share the window."""
        streams = await self.partitions(super_stream)
        check(Code.OK if streams else Code.STREAM_DOES_NOT_EXIST, super_stream, "publish to super")
        async with AsyncExitStack() as stack:
            producers = {
                stream: await stack.enter_async_context(
                    self.producer(stream, name=name, exclusive=exclusive, window_bytes=window_bytes // len(streams))
                )
                for stream in dict.fromkeys(streams)
            }
            yield SuperProducer([producers[stream] for stream in streams])

    @asynccontextmanager
    async def consumer(
        self,
        stream: str,
        start: PositionLike = "first",
        *,
        end: PositionLike | None = None,
        follow: bool = True,
        group: str | None = None,
        filter_values: Sequence[str] = (),
        match_unfiltered: bool = False,
        buffer_bytes: int = BUFFER_BYTES_DEFAULT,
    ) -> AsyncIterator[Consumer]:
        """Open a consumer of a stream or super stream.

        Args:
            start: Where to begin. With a `group` that has a stored offset, reading goes on after that instead.
            end: The last position to read.
            follow: If false, stop at the end that the stream has now.
            group: Take turns with the other consumers of this name, and store what `Consumer.mark` is told.
            filter_values: Ask only for messages that were published with one of these values.
            match_unfiltered: With `filter_values`, ask for messages that have no value too.
            buffer_bytes: About how much to fetch ahead, for each partition.
        """
        if isinstance(filter_values, str):
            filter_values = [filter_values]
        last = None if end is None else parse_position(end)
        selection = Selection(parse_position(start), last, follow, filter_values, match_unfiltered)
        partitions = await self.partitions(stream)
        if partitions and "offset" in (selection.start.kind, last and last.kind):
            raise NotInStreamError(
                f"Each partition of super stream {stream!r} has its own offsets: "
                f"give a time, or read one partition, such as {partitions[0]!r}."
            )
        changed = Signal()
        parent = stream if partitions else None
        subscriptions = [
            Subscription(self._dialer, name, changed, selection, buffer_bytes)
            if group is None
            else Member(self._dialer, name, changed, selection, buffer_bytes, _group_name(group), parent)
            for name in dict.fromkeys(partitions or [stream])
        ]
        async with AsyncExitStack() as stack:
            for subscription in subscriptions:
                await stack.enter_async_context(subscription)
            consumer = Consumer(subscriptions, changed)
            try:
                yield consumer
            except BaseException:
                with trio.move_on_after(GOODBYE_SECONDS, shield=True), suppress(ClientError):
                    await consumer.flush()
                raise
            await consumer.flush()


def _as_text(arguments: Mapping[str, str | int] | None) -> dict[str, str]:
    return {name: str(value) for name, value in (arguments or {}).items()}


def _group_name(group: str) -> str:
    # A broker drops the offsets of any other name without a word.
    if not 0 < len(group.encode(errors="replace")) <= NAME_BYTES_MAX:
        raise ClientError(f"A group's name must have 1 to {NAME_BYTES_MAX} bytes.")
    return group

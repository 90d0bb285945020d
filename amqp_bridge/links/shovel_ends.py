"""The ends of a shovel that speak AMQP: what it declares there, and how it addresses messages."""

from typing import TYPE_CHECKING

import trio

from ...protocol.amqp091 import methods as m
from ...protocol.amqp091.parcels import Parcel, readdress
from ...protocol.amqp091.properties import decode_properties
from ...protocol.amqp091.replies import Reply
from ...protocol.amqp091.tables import Table, Timestamp, Value, encode_short_string
from ...streams.position import Position
from ...streams.vhost import VirtualHost
from ..message import split_address
from .address import Address
from .amqp.connection import AmqpClient
from .amqp.declare import (
    LOOK_SECONDS,
    ensure_queue,
    exchange_type,
    has_exchange,
    is_same_place,
    is_stream,
    queue_depth,
    rebind_seconds,
)
from .amqp.sink import AmqpSink
from .amqp.source import PREFETCH_DEFAULT, STREAM_OFFSET, QueueSource
from .attempt import Attempt
from .errors import AmqpRefusedError, LinkError, LinkStoppedError, feeds_itself
from .loops import fed_by
from .rows import Leftover
from .stream.source import StreamSource

if TYPE_CHECKING:
    from .shovel import Shovel


def buffer_name(shovel: Shovel) -> str:
    """The durable queue that collects an exchange's messages for a shovel."""
    return f"shovel: {shovel.name[:50]} ({shovel.row.id})"


class AmqpInlet:
    def __init__(self, shovel: Shovel, attempt: Attempt, client: AmqpClient) -> None:
        self.client = client
        self.queue = shovel.definition.src_stream or shovel.definition.src_queue or buffer_name(shovel)
        self.exchange_type: str | None = None
        self._shovel = shovel
        self._attempt = attempt
        self._depth = 0

    async def declare(self) -> None:
        it = self._shovel.definition
        if it.src_exchange:
            await self._declare_buffer(it.src_exchange)
        else:
            create = not (it.src_predeclared or it.src_stream)
            self._depth = await ensure_queue(self.client, self.queue, it.src_queue_args, create)
        self._shovel.count_from(self._depth)

    async def consume(self) -> QueueSource:
        shovel, it, row = self._shovel, self._shovel.definition, self._shovel.row
        arguments: Table = {STREAM_OFFSET: _offset_argument(shovel.start)} if it.src_stream else {}
        arguments |= it.src_consumer_args
        has_offset = STREAM_OFFSET in arguments
        if row.position is not None:
            arguments[STREAM_OFFSET] = row.position
        elif arguments.get(STREAM_OFFSET) in ("next", "last"):
            if row.waits_since is None:
                row.waits_since = shovel.site.commits.clock()
                await shovel.saved()
            else:  # Asking for the end again would skip what came while the link was down.
                arguments[STREAM_OFFSET] = _offset_argument(Position("time", row.waits_since))
        prefetch = PREFETCH_DEFAULT if it.src_prefetch_count is None else it.src_prefetch_count
        for limit in (row.remaining, it.rate):  # Take no more from other consumers than it is about to move.
            prefetch = prefetch if limit is None else min(prefetch or PREFETCH_DEFAULT, max(int(limit), 1))
        source = QueueSource(self._attempt, self.client, self.queue, self._depth, None if it.src_exchange else row)
        await source.open(prefetch)
        try:
            if row.remaining != 0:
                await source.consume(arguments, it.src_consumer_name)
        except AmqpRefusedError as refusal:
            if refusal.code == Reply.PRECONDITION_FAILED and not has_offset:
                row.position = None  # It is a queue, whose messages carried an offset from some earlier stream.
            raise
        return source

    async def _declare_buffer(self, exchange: str) -> None:
        shovel, it, row, client = self._shovel, self._shovel.definition, self._shovel.row, self.client
        if not await has_exchange(client, exchange):
            raise LinkError(f"{client.address.title} has no exchange {exchange!r}.")
        if it.src_exchange_all or it.dest_name:
            self.exchange_type = await exchange_type(client, exchange)
        if it.src_exchange_all and self.exchange_type == "direct":
            raise LinkStoppedError(f"Exchange {exchange!r} is direct, so no key matches all its messages: give one.")
        key = "#" if it.src_exchange_all else it.src_exchange_key
        await shovel.will_leave(Leftover("queue", self.queue, "", tuple(it.source_uris), "/", shovel.setter))
        self._depth = await ensure_queue(client, self.queue, it.src_queue_args)
        bind = m.QueueBind(queue=self.queue, exchange=exchange, routing_key=key)
        await client.once(bind, m.QueueBindOk)
        if row.bound_key is not None and row.bound_key != key:
            unbind = m.QueueUnbind(queue=self.queue, exchange=exchange, routing_key=row.bound_key)
            await client.once(unbind, m.QueueUnbindOk)
        row.bound_key = key
        shovel.save()
        self._attempt.nursery.start_soon(self._stay_bound, bind)

    async def _stay_bound(self, bind: m.QueueBind) -> None:
        channel = await self.client.channel()
        while True:
            for _ in range(round(rebind_seconds(self.client) / LOOK_SECONDS)):
                await trio.sleep(LOOK_SECONDS)
                await channel.ask(m.ExchangeDeclare(exchange=bind.exchange, passive=True), m.ExchangeDeclareOk)
            await channel.ask(bind, m.QueueBindOk)


class AmqpOutlet:
    def __init__(self, shovel: Shovel, attempt: Attempt, client: AmqpClient) -> None:
        self._shovel = shovel
        self._client = client
        self.sink = AmqpSink(attempt, client, True, self._declare)
        self._queue = shovel.definition.dest_stream or shovel.definition.dest_queue
        self._exchange = shovel.definition.dest_exchange
        self._home: tuple[VirtualHost, str] | None = None
        """If both ends are one virtual host of this broker: that, and the queue or stream that the shovel reads."""

    async def open(self, origin: Address, inlet: StreamSource | AmqpInlet) -> None:
        it, client, broker = self._shovel.definition, self._client, self._shovel.site.broker
        if isinstance(inlet, AmqpInlet):
            source, is_same = inlet.queue, await is_same_place(inlet.client, client)
        else:
            there = inlet.connection.properties.get("cluster_name"), origin.uri.vhost
            source, is_same = inlet.stream, there == (client.cluster_name, client.address.uri.vhost)
        if is_same:
            it.refuse_loop()
            if client.cluster_name == broker.cluster_name and origin.uri.vhost in broker.vhosts:
                self._home = broker.vhosts[origin.uri.vhost], source
        if it.dest_name and isinstance(inlet, AmqpInlet):
            await self._resolve(it.dest_name, inlet)
        await self.sink.open()

    def address(self, parcels: list[Parcel]) -> None:
        key = self._shovel.definition.dest_exchange_key
        exchange, key = ("", self._queue) if self._queue else (self._exchange, key)
        readdress(parcels, *(None if part is None else encode_short_string(part) for part in (exchange, key)))
        if self._home is not None and not self._queue:
            self._refuse_return(parcels, *self._home)

    async def _resolve(self, name: str, inlet: AmqpInlet) -> None:
        """`dest-name` is whatever has that name, or else a new one of the source's kind."""
        it, client = self._shovel.definition, self._client
        if it.src_queue and not it.src_consumer_args and await is_stream(inlet.client, it.src_queue):
            raise LinkStoppedError(f"{it.src_queue!r} is a stream, not a queue: name it with --stream, or src-stream.")
        is_queue, is_exchange = await queue_depth(client, name) is not None, await has_exchange(client, name)
        if is_queue if is_queue != is_exchange else not it.src_exchange:
            self._queue = name
            return
        self._exchange = name
        if not is_exchange and not it.dest_predeclared:
            declare = m.ExchangeDeclare(exchange=name, type=inlet.exchange_type or "topic", durable=True)
            await client.once(declare, m.ExchangeDeclareOk)

    async def _declare(self) -> None:
        it = self._shovel.definition
        if self._queue:
            arguments: Table = {"x-queue-type": "stream"} if it.dest_stream else {}
            await ensure_queue(self._client, self._queue, arguments | it.dest_queue_args, not it.dest_predeclared)
        elif self._exchange and not await has_exchange(self._client, self._exchange):
            raise LinkError(f"{self._client.address.title} has no exchange {self._exchange!r}.")

    def _refuse_return(self, parcels: list[Parcel], vhost: VirtualHost, source: str) -> None:
        sources = fed_by(self._shovel.site.broker, vhost.name, source)
        for address, parcel in {parcel.address: parcel for parcel in parcels}.items():
            exchange, key = split_address(address)
            if exchange in vhost.router.exchanges:
                route = vhost.router.route(exchange, [key], lambda: decode_properties(parcel.properties))  # noqa: B023
                if not sources.isdisjoint(route.names):
                    raise feeds_itself(f"exchange {exchange!r} routes the key {key!r} back to {source!r}")


def _offset_argument(start: Position) -> Value:
    if start.kind == "time":
        return Timestamp(max(start.value, 0) // 1000)
    return start.value if start.kind == "offset" else start.kind

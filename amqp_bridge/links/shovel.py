"""Shovels: from a stream, a queue or an exchange to any of the three."""

from functools import partial
from typing import Any, Final

from ...protocol.amqp091.parcels import Parcel
from ...protocol.amqp091.tables import Table
from ...protocol.stream.extension import shovel_reference
from ...streams.access import User
from ...streams.client.connection import Connection
from ...streams.cursor import Cursor
from ...streams.errors import PreconditionFailedError
from ...streams.parameters import Component
from ...streams.position import parse_position
from ..queues.queue import Queue
from .address import Address, redact
from .amqp.declare import queue_depth
from .amqp.editing import HeaderEditor, override, prepend
from .attempt import Attempt
from .definitions import check_addresses
from .errors import LinkStoppedError, feeds_itself
from .link import Link
from .loops import Leg, stops
from .pump import Sink, Source, pump
from .shovel_definition import ShovelDefinition, read_shovel
from .shovel_ends import AmqpInlet, AmqpOutlet, buffer_name
from .site import Site
from .stream.adapters import MessagesOfStream, MessagesToStream, PieceEditor
from .stream.sink import StreamSink
from .stream.source import StreamSource, inspect, open_source, watch_stream

SHOVEL: Final = "shovel"


class Shovel(Link):
    kind = SHOVEL

    def __init__(self, site: Site, name: str, definition: ShovelDefinition) -> None:
        super().__init__(site, (name,), site.vhost.parameters.setters[SHOVEL, name], definition.reconnect_delay)
        self.definition = definition
        self.sources = definition.sources
        self.destinations = definition.destinations
        self.start = parse_position(definition.src_start, site.commits.clock())
        self.leg = _leg(name, definition)

    def local_source(self) -> Cursor | Queue | None:
        it = self.definition
        return self.find_local(self.sources, it.src_stream or it.src_queue or buffer_name(self))

    async def work(self, attempt: Attempt) -> None:
        it = self.definition
        origin, target = attempt.pick(self.sources), attempt.pick(self.destinations)
        # The source comes first, so that it holds or buffers messages even while the destination is down.
        inlet: StreamSource | AmqpInlet
        if it.src_stream and it.reads_natively:
            inlet = await open_source(self, attempt, origin, tuple(it.source_uris), it.src_stream, it.src_hold)
            await inlet.place(self.start)
        else:
            inlet = AmqpInlet(self, attempt, await attempt.amqp(origin))
            await inlet.declare()
        outlet: StreamSink | AmqpOutlet
        if it.dest_stream and it.writes_natively:
            create = None if it.dest_predeclared else it.dest_queue_args
            connection = await attempt.stream_leader(target, it.dest_stream, "write", create)
            outlet = StreamSink(attempt, connection, it.dest_stream, target.window_bytes)
            if _is_same_place(origin, inlet, target, connection):
                it.refuse_loop()
        else:
            outlet = AmqpOutlet(self, attempt, await attempt.amqp(target))
            await outlet.open(origin, inlet)
        if isinstance(inlet, StreamSource) and isinstance(outlet, StreamSink):
            await self._copy(attempt, inlet, outlet, _Edits(self, origin, target))
        else:
            await self._convey(attempt, inlet, outlet, _Edits(self, origin, target))
        if self.row.is_finished:
            await attempt.close()
            if self.site.links.get(self.key) is self:
                self.site.vhost.parameters.remove(SHOVEL, self.name)

    async def watch(self, attempt: Attempt) -> None:
        it, origin = self.definition, attempt.pick(self.sources)
        if it.src_stream and it.reads_natively:
            await watch_stream(self, attempt, origin, it.src_stream)
        elif not it.src_stream and self.row.position is None:  # AMQP does not tell where a stream ends.
            await self.keep_lag(partial(queue_depth, await attempt.amqp(origin), it.src_queue or buffer_name(self)))

    def count_from(self, depth: int) -> None:
        """Fix how many messages it moves, the first time that it sees how many the source has."""
        wanted = self.definition.src_delete_after
        if self.row.remaining is None and wanted != "never":
            self.row.remaining = wanted if isinstance(wanted, int) else depth
            self.save()

    async def _copy(self, attempt: Attempt, source: StreamSource, sink: StreamSink, edits: _Edits) -> None:
        """Exactly once: the destination says how far it has got, and drops whatever it is sent twice."""
        row = self.row
        stored = await sink.open(shovel_reference(self.name, row.id, row.source_uid, row.epoch))
        # Each of two such shovels asks after it has opened its own sink, so at least one sees the other.
        if sink.uid and row.source_uid and sink.uid in (await inspect(source.connection, source.stream)).fed_from:
            raise feeds_itself("another shovel copies its destination to its source")
        position = row.position or 0
        if not stored and position > row.began:
            raise LinkStoppedError(
                f"Stream {self.definition.dest_stream!r} was recreated at the destination, and lacks the messages "
                f"before offset {position}. {source.way_out}"
            )
        if stored:  # After a crash the row is a moment behind.
            row.moved = max(0, row.moved + stored - position)
            if row.remaining is not None:
                row.remaining = max(0, row.remaining - (stored - position))
        await self._start(source, stored or position)
        prepare = PieceEditor(source.stream, edits.apply).apply if self.definition.edits else None
        await pump(self, attempt, source, sink, rate=self.definition.rate, prepare=prepare)

    async def _start(self, source: StreamSource, offset: int) -> None:
        row = self.row
        if self.start.kind == "first" and not row.epoch and offset == row.began:
            offset = row.began = max(offset, source.bounds.first_offset)  # Whatever is oldest will do.
        if self.definition.src_delete_after != "queue-length":
            self.count_from(0)
        elif row.end_offset is None:
            row.end_offset = source.bounds.next_offset
            self.save()
        await source.start(offset)

    async def _convey(
        self, attempt: Attempt, inlet: StreamSource | AmqpInlet, outlet: StreamSink | AmqpOutlet, edits: _Edits
    ) -> None:
        """At least once, message by message."""
        it = self.definition
        sink: Sink[Parcel]
        if isinstance(outlet, StreamSink):
            await outlet.open("")
            sink = MessagesToStream(outlet)
        else:
            sink = outlet.sink
        source: Source[Parcel]
        if isinstance(inlet, StreamSource):
            await self._start(inlet, self.row.position or 0)
            source = MessagesOfStream(inlet)
        else:
            source = await inlet.consume()

        def prepare(parcels: list[Parcel]) -> list[Parcel]:
            edits.apply(parcels)
            if isinstance(outlet, AmqpOutlet):
                outlet.address(parcels)
            return parcels

        await pump(self, attempt, source, sink, rate=it.rate, on_confirm=it.ack_mode == "on-confirm", prepare=prepare)


class _Edits:
    """Overrides properties, and adds the headers that say which shovel moved a message, and when."""

    def __init__(self, shovel: Shovel, origin: Address, target: Address) -> None:
        self._definition = it = shovel.definition
        self._clock = shovel.site.commits.clock
        self._second = 0
        self._editor = HeaderEditor(self._edit, ["x-shovelled", "x-shovelled-timestamp"])
        facts = {
            "shovelled-by": shovel.site.broker.cluster_name,
            "shovel-type": "dynamic",
            "shovel-name": shovel.name,
            "shovel-vhost": shovel.site.vhost.name,
            "src-uri": str(origin),
            "dest-uri": str(target),
            **ends_of(it),
        }
        self._facts: Table = {name: facts[name] for name in sorted(facts)}

    def apply(self, parcels: list[Parcel]) -> None:
        it = self._definition
        if it.dest_publish_properties:
            override(parcels, it.dest_publish_properties)
        if it.dest_add_forward_headers or it.dest_add_timestamp_header:
            if self._second != (second := self._clock() // 1000):
                self._second = second
                self._editor.forget()
            self._editor.apply(parcels)

    def _edit(self, headers: Table, parcel: Parcel) -> bool:
        if self._definition.dest_add_forward_headers:
            prepend(headers, "x-shovelled", self._facts)
        if self._definition.dest_add_timestamp_header:
            headers["x-shovelled-timestamp"] = self._second
        return True


def ends_of(it: ShovelDefinition) -> dict[str, str]:
    """The names at both ends, under the parameter's keys."""
    named = {
        "src-stream": it.src_stream,
        "src-queue": it.src_queue,
        "src-exchange": it.src_exchange,
        "src-exchange-key": it.src_exchange_key if it.src_exchange else None,
        "dest-stream": it.dest_stream,
        "dest-queue": it.dest_queue,
        "dest-name": it.dest_name,
        "dest-exchange": it.dest_exchange,
        "dest-exchange-key": it.dest_exchange_key,
    }
    return {key: value for key, value in named.items() if value is not None}


def _leg(name: str, it: ShovelDefinition) -> Leg | None:
    if it.src_delete_after != "never":
        return None
    origins = stops(it.sources, it.src_stream or it.src_queue)
    return Leg(f"{SHOVEL} {name!r}", origins, stops(it.destinations, it.destination_queue))


def _is_same_place(origin: Address, inlet: StreamSource | AmqpInlet, target: Address, sink: Connection) -> bool:
    source = inlet.connection if isinstance(inlet, StreamSource) else inlet.client
    if (source.properties.get("cluster_name"), origin.uri.vhost) != (
        sink.properties.get("cluster_name"),
        target.uri.vhost,
    ):
        return False
    # Every RabbitMQ on a host of one name has the same cluster name.
    return sink.is_tailrace or not isinstance(source, Connection) or source.advertised == sink.advertised


class Shovels:
    """Keeps a virtual host's shovels as its parameters say."""

    def __init__(self, site: Site) -> None:
        self._site = site
        site.vhost.parameters.register(SHOVEL, Component(self._validate, self._changed, redact))
        for name, value in site.vhost.parameters.of(SHOVEL).items():
            self._changed(name, value)

    def _changed(self, name: str, value: Any) -> None:
        site, definition = self._site, None if value is None else read_shovel(value)
        old = site.links.get((SHOVEL, name))
        if isinstance(old, Shovel):
            if definition is None or not definition.same_job(old.definition):
                site.remove(old.key)
            elif definition == old.definition and old.setter == site.vhost.parameters.setters[SHOVEL, name]:
                return
            elif definition.src_delete_after != old.definition.src_delete_after:
                old.row.remaining = old.row.end_offset = None
        if definition is not None:
            site.start(Shovel(site, name, definition))

    def _validate(self, name: str, value: Any, user: User | None) -> None:
        definition = read_shovel(value)
        sources, destinations = definition.sources, definition.destinations
        check_addresses(sources + destinations, user)
        if {address.place for address in sources} & {address.place for address in destinations}:
            try:
                definition.refuse_loop()
            except LinkStoppedError as error:
                raise PreconditionFailedError(str(error)) from None
        self._site.refuse_circle((SHOVEL, name), _leg(name, definition))

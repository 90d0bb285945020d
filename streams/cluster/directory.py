"""While this node leads the home store: where streams go, and the Stream requests that concern other nodes."""

from collections import Counter
from functools import partial
from typing import Final

import msgspec
import trio

from ...protocol.amqp091.tables import Table
from ...protocol.stream import commands as c
from ...protocol.stream import extension as x
from ...protocol.stream.codec import encode, respond
from ...segments.round import Round
from ..broker import Broker
from ..commit import Committer
from ..connection import Connection
from ..destination import Destination
from ..errors import PreconditionFailedError
from ..listener import StreamConnection
from ..listener.handshake import advertised_address
from ..listener.publisher import Publisher
from ..listener.requests import serve_here
from ..listener.subscription import Subscription
from ..stream import Stream, streams_of
from ..vhost import VirtualHost
from .far_reader import FarReader
from .referral import Referral
from .site import Site
from .tending import Tender, title_of
from .view import HOME

_NEXT: Final = c.OffsetSpec(c.OffsetType.NEXT)
_NEED_NEWS: Final = (
    c.DeclarePublisher,
    c.Subscribe,
    c.QueryPublisherSequence,
    c.StreamStats,
    c.ResolveOffsetSpec,
    x.Inspect,
)


class StreamDirectory:
    def __init__(self, site: Site, epoch: int, commits: Committer) -> None:
        """Before the engine is made on `commits`. `attach` follows."""
        self.tenders: dict[int, Tender] = {}
        self.counts: Counter[int] = Counter()
        """Of streams, by store."""
        self._site = site
        self._epoch = epoch
        self._commits = commits
        self._reader = commits.reader = FarReader(commits)
        self._asker = site.cluster.node
        self._by_log: dict[int, Stream] = {}
        self._connections: dict[Connection, None] = {}
        commits.directory = self

    def attach(self, broker: Broker) -> None:
        self._connections = broker.connections
        for vhost in broker.vhosts.values():
            self._vhost_changed(vhost, True)
        broker.vhost_watchers.add(self._vhost_changed)
        self._commits.observers.append(self._committed)
        for number in self._site.registry.view.stores:
            if number != HOME:
                self._tender(number)  # It may have streams to delete.

    async def refresh(self) -> None:
        """Make what the home store shows of other stores current, as far as they can be reached."""
        with trio.move_on_after(self._site.cluster.patience_seconds):
            async with trio.open_nursery() as nursery:
                for tender in self.tenders.values():
                    if tender.streams and tender.is_connected:
                        nursery.start_soon(tender.refresh)

    # As the engine's `Directory`.

    def place(self, arguments: Table, is_local: bool) -> int:
        view, quorum = self._site.registry.view, self._site.cluster.quorum
        locator = arguments.get("x-queue-leader-locator")
        if is_local and locator in (None, "client-local"):
            return HOME
        fit = [n for n, each in view.stores.items() if each.leader in view.serving and len(each.in_sync) >= quorum]
        near = [number for number in fit if locator == "client-local" and view.stores[number].leader == self._asker]
        # The home store has the queues too, so it loses a tie.
        return min(near or fit or [HOME], key=lambda number: (self.counts[number], number == HOME, number))

    def require_replicas(self, count: object) -> None:
        kept = self._site.cluster.replicas
        if isinstance(count, int) and min(count, len(self._site.registry.view.members)) > kept:
            raise PreconditionFailedError(
                f"{count} replicas were asked for, and this cluster keeps {kept}. "
                "Ask for fewer, or raise cluster.replicas"
            )

    def intercept(self, connection: StreamConnection, command: c.Command) -> bool:
        assert connection.vhost is not None
        if isinstance(command, c.Metadata):
            connection.reply(self._metadata(connection, command))
            return True
        if isinstance(command, c.Create | c.CreateSuperStream):
            self._asker = connection.wire.relay.node if connection.wire.relay else self._site.cluster.node
            serve_here(connection, command)
            self._asker = self._site.cluster.node
            return True
        if isinstance(command, _NEED_NEWS):
            stream = connection.vhost.destinations.get(command.stream)
            if isinstance(stream, Stream) and stream.row.store:
                connection.suspend(partial(self._serve_far, connection, command, stream))
                return True
        return False

    async def _serve_far(self, connection: StreamConnection, request: c.Request, stream: Stream) -> None:
        with trio.move_on_after(2 * self._site.cluster.lease_seconds) as waiting:
            await self.tenders[stream.row.store].refresh()
        if connection.is_closed:
            return
        with self._commits.turns:
            if waiting.cancelled_caught or stream.is_deleted:
                connection.reply(respond(request, c.Code.STREAM_NOT_AVAILABLE))
            else:
                serve_here(connection, self._refer(connection, request, stream))

    def _refer(self, connection: StreamConnection, request: c.Request, stream: Stream) -> c.Request:
        """Send the messages' way past this store. What is served here checks the rights, and then lies idle."""
        if connection.wire.relay is None:
            return request
        idle: c.Request
        if isinstance(request, c.DeclarePublisher):
            slot, idle = (int(c.Key.PUBLISH), request.publisher_id), request
        elif isinstance(request, c.Subscribe) and not request.properties.get("name") and not stream.cursors.told_zero:
            properties = {key: value for key, value in request.properties.items() if key != c.PROGRESS_PROPERTY}
            slot = int(c.Key.CREDIT), request.subscription_id
            idle = msgspec.structs.replace(request, offset=_NEXT, credit=0, properties=properties)
            if request.offset == _NEXT:  # The client is answered before the other store hears of it.
                request = msgspec.structs.replace(request, offset=c.OffsetSpec(c.OffsetType.OFFSET, stream.next_offset))
        else:
            return request  # A group's subscription is served where the group is.
        frame = encode(msgspec.structs.replace(request, stream=title_of(stream)))
        terms = connection.frame_bytes_max, connection.deliver_version
        connection.send(Referral(stream.row.store, stream.name, slot, frame, terms).encode())
        return idle

    def _metadata(self, connection: StreamConnection, request: c.Metadata) -> c.MetadataResponse:
        assert connection.vhost is not None
        view, relay = self._site.registry.view, connection.wire.relay
        listener = "stream+tls" if connection.wire.tls_facts else "stream"
        brokers: dict[str, c.BrokerAddress] = {}

        def reference(name: str) -> int:
            # Any node serves any stream, so the one that was dialled stands in for one that cannot be.
            address = view.members[name].clients.get(listener) if relay is not None and name != relay.node else None
            name = name if address else ""
            return brokers.setdefault(
                name, c.BrokerAddress(len(brokers), *address or advertised_address(connection))
            ).reference

        streams = []
        for name in request.streams:
            stream = connection.vhost.destinations.get(name)
            if not isinstance(stream, Stream):
                streams.append(c.StreamMetadata(name, c.Code.STREAM_DOES_NOT_EXIST))
            elif (store := view.led(stream.row.store)) is None:
                streams.append(c.StreamMetadata(name, c.Code.STREAM_NOT_AVAILABLE))
            else:
                leader = reference(store.leader if store.leader in view.serving else self._site.cluster.node)
                replicas = {reference(each) for each in store.in_sync if each in view.serving} - {leader}
                streams.append(c.StreamMetadata(name, c.Code.OK, leader, sorted(replicas)))
        return c.MetadataResponse(request.correlation_id, list(brokers.values()), streams)

    def _tender(self, number: int) -> Tender:
        if number not in self.tenders:
            self.tenders[number] = Tender(self._site, number, self._epoch, self._commits, self._announce_loss)
            self._commits.turns.spawn(self.tenders[number].run)
        return self.tenders[number]

    def _announce_loss(self, number: int) -> None:
        """Tell the clients of a store's streams that these are moving."""
        for connection in self._connections:
            if isinstance(connection, StreamConnection) and connection.wire.relay is not None:
                users: list[Publisher | Subscription] = [*connection.publishers.values()]
                users += connection.subscriptions.values()
                for stream in dict.fromkeys(each.stream for each in users if each.stream.row.store == number):
                    connection.lose(stream)

    def _vhost_changed(self, vhost: VirtualHost, exists: bool) -> None:
        if exists:
            vhost.destination_watchers.add(self._destination_changed)
            for stream in streams_of(vhost):
                self._destination_changed(stream, True)

    def _destination_changed(self, stream: Destination, exists: bool) -> None:
        if not isinstance(stream, Stream):
            return
        self.counts[stream.row.store] += 1 if exists else -1
        if stream.row.store == HOME:
            return
        tender = self._tender(stream.row.store)
        if exists:
            tender.add(stream)
            self._reader.far[stream.log], self._by_log[stream.log.id] = (tender, title_of(stream)), stream
        else:
            tender.remove(stream)
            self._reader.forget(stream.log)
            del self._reader.far[stream.log], self._by_log[stream.log.id]

    def _committed(self, sealed: Round, seconds: float) -> None:
        """A cursor that holds retention may have come, moved or gone, or the stream has been truncated."""
        for log_id in dict.fromkeys(change.log_id for change in sealed.changes) if self._by_log else ():
            if (stream := self._by_log.get(log_id)) is not None:
                self.tenders[stream.row.store].review_if_stale(stream)

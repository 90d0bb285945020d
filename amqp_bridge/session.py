"""What one user may do in one virtual host, whatever the protocol. Every method checks permissions first."""

from ..protocol.amqp091.tables import Table
from ..streams.access import Kind, Right, User
from ..streams.broker import Broker
from ..streams.destination import Destination
from ..streams.equivalence import describe, require_equivalent
from ..streams.errors import PreconditionFailedError, ResourceLockedError
from ..streams.policy_keys import DESTINATIONS
from ..streams.stream import KIND as STREAM
from ..streams.stream import declare_stream, find_stream
from .crossing.arguments import parse_start
from .host import Host
from .publisher import Publisher
from .queues.arguments import CLASSIC, SOURCE_STREAM, check_arguments, require_same_arguments
from .queues.queue import Queue


class Session:
    """Changes are in memory at once: await `commits.synced()` before telling the user."""

    def __init__(self, broker: Broker, host: Host, user: User) -> None:
        self.broker = broker
        self.host = host
        self.vhost = host.vhost
        self.user = user
        self.publisher = Publisher(broker.access, host, user, broker.settings.message_bytes_max)
        self._exclusive: dict[Destination, None] = {}

    def close(self) -> None:
        self.publisher.forget()
        for queue in list(self._exclusive):
            queue.delete()

    def check(self, right: Right, kind: Kind, name: str) -> None:
        self.broker.access.check(self.user, self.vhost.name, right, kind, name)

    def find(self, name: str, right: Right | None = None) -> Destination:
        """The queue or stream, unless another session has it to itself."""
        if right is not None:
            self.check(right, "queue", name)
        destination = self.vhost.destination(name)
        if isinstance(destination, Queue) and destination.owner not in (None, self):
            raise _locked(destination)
        return destination

    async def source_start(self, name: str, arguments: Table) -> int:
        """For `declare_queue` with `x-source-stream`: the offset that `x-source-offset` stands for."""
        stream_name = arguments.get(SOURCE_STREAM)
        if not isinstance(stream_name, str) or name in self.vhost.destinations:
            return 0
        self.check("read", "queue", stream_name)
        stream = find_stream(self.vhost, stream_name)
        start = parse_start(stream, "x-source-offset", arguments.get("x-source-offset", "first"))
        return start if isinstance(start, int) else await start()

    def declare_queue(
        self,
        name: str,
        arguments: Table,
        *,
        durable: bool = True,
        exclusive: bool = False,
        auto_delete: bool = False,
        source_start: int = 0,
        prefix: str = "amq.gen-",
    ) -> Destination:
        """Create a queue or stream, or return the one that is there if it is equivalent. An empty name makes one up."""
        server_named = not name
        name = name or self.host.random_name(prefix)
        subject = describe("queue", name, self.vhost.name)
        self.check("configure", "queue", name)
        fits_any_type = durable and not (exclusive or auto_delete or server_named)
        kind = self._kind(subject, arguments, fits_any_type)
        durable = durable and not exclusive
        if name in self.vhost.destinations:
            current = self.find(name)
            is_queue = isinstance(current, Queue)
            if exclusive != (current in self._exclusive):
                raise _locked(current)
            require_equivalent(subject, "durable", durable, current.durable)
            require_equivalent(subject, "auto_delete", auto_delete, isinstance(current, Queue) and current.auto_delete)
            require_equivalent(subject, "x-queue-type", kind, current.kind)
            if is_queue:
                check_arguments(subject, kind, arguments)
                require_same_arguments(subject, arguments, current.arguments)
                return current
        if kind != CLASSIC and not fits_any_type:
            flag = "auto-delete" if auto_delete else "exclusive-owner" if exclusive else "non-durable"
            flag = "server-named" if durable and not auto_delete else flag
            raise PreconditionFailedError(f"invalid property '{flag}' for {subject}")
        if kind == STREAM:
            check_arguments(subject, kind, arguments)
            return declare_stream(self.vhost, name, arguments, is_local=True)
        if isinstance(exchange := arguments.get("x-dead-letter-exchange"), str):
            self.check("read", "queue", name)
            self.check("write", "exchange", exchange)
        if isinstance(stream_name := arguments.get(SOURCE_STREAM), str):
            self.check("read", "queue", stream_name)
        queue = self.host.create_queue(
            name,
            kind,
            arguments,
            durable=durable,
            auto_delete=auto_delete,
            owner=self if exclusive else None,
            server_named=server_named,
            source_start=source_start,
        )
        if exclusive:
            self._exclusive[queue] = None
            queue.delete_watchers.add(self._exclusive.pop)
        return queue

    def delete_queue(self, name: str, *, if_unused: bool = False, if_empty: bool = False) -> int:
        """Return how many messages were ready. A missing queue is no error."""
        self.check("configure", "queue", name)
        if name not in self.vhost.destinations:
            return 0
        destination = self.find(name)
        messages, consumers = counts(destination)
        if if_empty and messages:
            raise PreconditionFailedError(f"{destination.title} not empty")
        if if_unused and consumers:
            raise PreconditionFailedError(f"{destination.title} in use")
        destination.delete()
        return messages

    def declare_exchange(
        self, name: str, kind: str, arguments: Table, *, durable: bool, auto_delete: bool, internal: bool
    ) -> None:
        self.broker.access.check_exchange_declaration(self.user, self.vhost.name, name, arguments)
        self.vhost.router.declare_exchange(
            name, kind, durable=durable, auto_delete=auto_delete, internal=internal, arguments=arguments
        )

    def delete_exchange(self, name: str, *, if_unused: bool = False) -> None:
        self.check("configure", "exchange", name)
        self.vhost.router.delete_exchange(name, if_unused=if_unused)

    def bind(self, source: str, destination: str, key: str, arguments: Table, *, to_exchange: bool = False) -> None:
        self.check_binding(source, destination, key, to_exchange)
        durable = to_exchange or not source or self.find(destination).durable
        self.vhost.router.bind(source, destination, key, arguments, to_exchange=to_exchange, durable=durable)

    def unbind(self, source: str, destination: str, key: str, arguments: Table, *, to_exchange: bool = False) -> None:
        self.check_binding(source, destination, key, to_exchange)
        if not to_exchange and destination in self.vhost.destinations:
            self.find(destination)
        self.vhost.router.unbind(source, destination, key, arguments, to_exchange=to_exchange)

    def check_binding(self, source: str, destination: str, key: str, to_exchange: bool) -> None:
        self.check("write", "exchange" if to_exchange else "queue", destination)
        self.check("read", "exchange", source)
        exchange = self.vhost.router.exchanges.get(source)
        if exchange is not None and exchange.kind == "topic":
            self.broker.access.check_topic(self.user, self.vhost.name, "read", source, key)

    def _kind(self, subject: str, arguments: Table, fits_any_type: bool) -> str:
        default = self.vhost.facts.default_queue_type or self.broker.settings.default_queue_type
        kind = arguments.get("x-queue-type", default if fits_any_type and default in DESTINATIONS else CLASSIC)
        if not isinstance(kind, str) or kind not in DESTINATIONS:
            raise PreconditionFailedError(f"invalid arg 'x-queue-type' for {subject}: unsupported queue type {kind!r}")
        return kind


def counts(destination: Destination) -> tuple[int, int]:
    """The ready messages and the consumers of a queue or stream."""
    if isinstance(destination, Queue):
        return destination.ready, destination.consumer_count
    stream = find_stream(destination.vhost, destination.name)
    return stream.log.messages_from(0), len(stream.feeds)


def _locked(destination: Destination) -> ResourceLockedError:
    return ResourceLockedError(
        f"cannot obtain exclusive access to locked {destination.title}. It could be originally declared on another "
        "connection or the exclusive property value does not match that of the original declaration."
    )

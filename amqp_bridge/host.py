"""The queues of one virtual host, and the way from a routed name to whatever takes the message."""

import base64
import logging
from typing import Final

from ..protocol.amqp091 import tables
from ..protocol.limits import NAME_BYTES_MAX
from ..streams.destination import Destination
from ..streams.equivalence import describe
from ..streams.errors import PreconditionFailedError
from ..streams.stream import Stream, find_stream
from ..streams.table import Table
from ..streams.vhost import VirtualHost
from .crossing.target import StreamTarget
from .ports import Target
from .queues.arguments import CLASSIC, SOURCE_STREAM, check_arguments
from .queues.queue import Queue
from .queues.reclaim import Reclaimer
from .queues.rows import QueueRow
from .route import Route, Routes

_logger = logging.getLogger(__name__)

PARKED: Final = ".parked"
_WARNINGS_REMEMBERED: Final = 1000


class Host:
    """Checks no permissions: users come through a `Session`."""

    def __init__(self, vhost: VirtualHost, reclaimer: Reclaimer) -> None:
        self.vhost = vhost
        self.reclaimer = reclaimer
        self.rows = Table(vhost.commits, f"queues:{vhost.name}", QueueRow)
        self.queues: dict[str, Queue] = {}
        self.routes = Routes(vhost, self.route_to)
        self._targets: dict[str, Target] = {}
        """For streams and reply mailboxes."""
        self._warnings: set[str] = set()
        vhost.destination_watchers.add(self._destination_changed)
        for (name,), row in self.rows.load().items():
            self._add(queue := Queue(self, name, row, True))
            if row.log_ids:
                reclaimer.add(queue)
            vhost.commits.turns.later(queue.dispatcher.wake)

    def create_queue(
        self,
        name: str,
        kind: str,
        arguments: tables.Table,
        *,
        durable: bool = True,
        auto_delete: bool = False,
        owner: object = None,
        server_named: bool = False,
        source_start: int = 0,
    ) -> Queue:
        subject = describe("queue", name, self.vhost.name)
        check_arguments(subject, kind, arguments)
        self.vhost.require_vacancy(name, server_named=server_named)
        self.vhost.require_replicas(arguments.get("x-quorum-initial-group-size"))
        if has_source := SOURCE_STREAM in arguments:
            stream = find_stream(self.vhost, str(arguments[SOURCE_STREAM]))
            if not durable:
                raise PreconditionFailedError(f"invalid property 'non-durable' for {subject}, which reads a stream")
            if name in stream.cursors.by_name:
                raise PreconditionFailedError(f"stream '{stream.name}' already has a group named '{name}'")
            source_start = max(source_start, stream.first_offset)
        row = QueueRow(kind, auto_delete, tables.encode_table({**arguments, "x-queue-type": kind}), {}, has_source)
        queue = Queue(self, name, row, durable, owner, source_start)
        queue.save()
        self._add(queue)
        return queue

    def parking_for(self, queue: Queue) -> Destination:
        """Where dead letters go that have no other place, and that nobody has asked to drop."""
        stem = queue.name.encode()[: NAME_BYTES_MAX - len(PARKED)].decode(errors="ignore")
        parking = self.vhost.destinations.get(stem + PARKED) or self.create_queue(stem + PARKED, CLASSIC, {})
        if not parking.durable or parking is queue:
            raise PreconditionFailedError(f"{parking.title} is not a durable queue that can keep it")
        return parking

    def route_to(self, names: list[str]) -> Route:
        targets: list[Target] = []
        streams: list[Destination] = []
        for name in names:
            if (queue := self.queues.get(name)) is not None:
                targets.append(queue.backlog)
            elif isinstance(stream := self.vhost.destinations.get(name), Stream):
                if name not in self._targets:
                    self._targets[name] = StreamTarget(stream)
                streams.append(stream)
            elif name in self._targets:
                targets.append(self._targets[name])
        # Streams come first, so that a message which cannot be converted for them reaches no queue either.
        return Route([self._targets[stream.name] for stream in streams] + targets, streams)

    def has_target(self, name: str) -> bool:
        return name in self._targets

    def set_target(self, name: str, target: Target | None) -> None:
        """Let the default exchange reach something that is not a queue or stream, or with None no longer."""
        if target is None:
            del self._targets[name]
        else:
            self._targets[name] = target
        self.vhost.router.version += 1

    def random_name(self, prefix: str) -> str:
        return prefix + base64.urlsafe_b64encode(self.vhost.commits.random.randbytes(16)).decode().rstrip("=")

    def forget(self, queue: Queue) -> None:
        """For `Queue.deleted`."""
        del self.queues[queue.name]
        if queue.durable:
            self.rows.remove((queue.name,))

    def warn_once(self, text: str) -> None:
        if text not in self._warnings:
            if len(self._warnings) >= _WARNINGS_REMEMBERED:
                self._warnings.clear()
            self._warnings.add(text)
            _logger.warning("%s", text)

    def _add(self, queue: Queue) -> None:
        self.queues[queue.name] = queue
        self.vhost.add(queue)

    def _destination_changed(self, destination: Destination, exists: bool) -> None:
        if not exists:
            self._targets.pop(destination.name, None)

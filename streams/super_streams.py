"""Super streams: a direct exchange with one stream bound to it for each partition."""

import re
from typing import Final

from ..protocol.amqp091.tables import Table
from ..protocol.limits import NAME_BYTES_MAX, PARTITIONS_MAX
from .access import Access, Right, User
from .equivalence import describe, require_name
from .errors import AlreadyExistsError, PreconditionFailedError
from .routing import Binding
from .stream import Stream, create_stream, stored_arguments
from .stream_arguments import check_arguments
from .vhost import VirtualHost

_ORDER: Final = "x-stream-partition-order"
MARK: Final = "x-super-stream"


def check_super_stream_rights(access: Access, user: User, vhost: VirtualHost, name: str, streams: list[str]) -> None:
    """What it takes to create or delete one."""
    on_exchange: tuple[Right, Right] = ("configure", "read")
    on_streams: tuple[Right, Right] = ("configure", "write")
    for right in on_exchange:
        access.check(user, vhost.name, right, "exchange", name)
    for stream in streams:
        for right in on_streams:
            access.check(user, vhost.name, right, "queue", stream)


def create_super_stream(vhost: VirtualHost, name: str, streams: list[str], keys: list[str], arguments: Table) -> None:
    """Everything is checked first, so that a refusal leaves nothing behind."""
    require_name("super stream", name)
    if not streams or len(streams) != len(keys) or len(set(streams)) != len(streams):
        raise PreconditionFailedError("a super stream needs partitions of different names, each with one binding key")
    if len(streams) > PARTITIONS_MAX:
        raise PreconditionFailedError(f"a super stream has at most {PARTITIONS_MAX} partitions")
    if any(each.startswith("amq.") for each in (name, *streams)):
        raise PreconditionFailedError("a name contains reserved prefix 'amq.*'")
    if any(len(key.encode()) > NAME_BYTES_MAX for key in keys):
        raise PreconditionFailedError(f"a binding key takes at most {NAME_BYTES_MAX} bytes")
    if name in vhost.router.exchanges:
        raise AlreadyExistsError(f"{describe('exchange', name, vhost.name)} already exists")
    check_arguments(describe("super stream", name, vhost.name), arguments)
    arguments = {"x-queue-leader-locator": "balanced", **arguments}
    stored_arguments(arguments)
    for stream in streams:
        vhost.require_vacancy(stream, count=len(streams))
    vhost.require_replicas(arguments.get("x-initial-cluster-size"))
    vhost.router.declare_exchange(name, "direct", arguments={MARK: True})
    for order, (stream, key) in enumerate(zip(streams, keys, strict=True)):
        create_stream(vhost, stream, arguments)
        vhost.router.bind(name, stream, key, {_ORDER: order})


def delete_super_stream(vhost: VirtualHost, name: str) -> None:
    streams = partitions(vhost, name)
    vhost.router.delete_exchange(name)
    for stream in dict.fromkeys(streams):
        vhost.destinations[stream].delete()


def partitions(vhost: VirtualHost, name: str) -> list[str]:
    """The streams bound to any exchange, in their stated order."""
    bindings = [each for each in vhost.router.exchange(name).bindings if _leads_to_stream(vhost, each)]
    bindings.sort(key=lambda binding: ((order := _order(binding)) is None, order or 0))
    return [binding.destination for binding in bindings]


def route(vhost: VirtualHost, name: str, key: str) -> list[str]:
    return [each for each in vhost.router.route(name, [key]).names if isinstance(vhost.destinations.get(each), Stream)]


def partition_index(stream: Stream, super_stream: str) -> int | None:
    for binding in stream.vhost.router.bindings_to(stream.name):
        if binding.source == super_stream and (order := _order(binding)) is not None:
            return order
    found = re.search(r"-([0-9]{1,18})$", stream.name)
    return int(found[1]) if found else None


def _leads_to_stream(vhost: VirtualHost, binding: Binding) -> bool:
    return not binding.to_exchange and isinstance(vhost.destinations.get(binding.destination), Stream)


def _order(binding: Binding) -> int | None:
    order = binding.arguments.get(_ORDER)
    if isinstance(order, str) and re.fullmatch("[0-9]{1,18}", order):
        return int(order)
    return order if isinstance(order, int) else None

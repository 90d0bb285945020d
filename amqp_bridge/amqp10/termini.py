"""From the source or target of an attach to the queue, stream or exchange that it means."""

from typing import Any, Final, NamedTuple

from msgspec.structs import replace

from ...protocol.amqp091.tables import Table, encode_short_string
from ...protocol.amqp10 import performatives as p
from ...protocol.amqp10.addresses import Address, parse_address, queue_address
from ...protocol.amqp10.errors import Condition, ConditionError
from ...protocol.amqp10.filters import PropertyFilter
from ...protocol.amqp10.types import Array, Described, Symbol
from ...protocol.convert.values import header_value
from ...protocol.limits import NAME_BYTES_MAX
from ...streams.destination import Destination
from ...streams.stream import Stream
from ..message import join_address
from ..ports import Source
from ..queues.arguments import CLASSIC
from ..queues.queue import Queue
from ..reply_to import Mailbox
from ..session import Session
from .reading import EntrySource

_TEMPORARY: Final = "temporary-queue"
_VOLATILE: Final = "rabbitmq:volatile-queue"
_OUTCOMES: Final = tuple(f"amqp:{name}:list" for name in ("accepted", "rejected", "released", "modified"))
_DYNAMIC_NODE: Final = {
    "lifetime-policy": Described(Symbol("amqp:delete-on-close:list"), []),
    "supported-dist-modes": Array(Symbol, ["move"]),
}
_STREAM_FILTERS: Final = {
    "rabbitmq:stream-offset-spec": "x-stream-offset",
    "rabbitmq:stream-filter": "x-stream-filter",
    "rabbitmq:stream-match-unfiltered": "x-stream-match-unfiltered",
    "tailrace:stream-group": "x-stream-group",
}
"""The filters that stand for a consumer's arguments."""


class Reading(NamedTuple):
    source: Source
    queue_name: str
    arguments: Table
    terminus: p.Source
    """For the reply."""


class Writing(NamedTuple):
    address: bytes
    is_keyed: bool
    destination: Destination | None
    terminus: p.Target


class Termini:
    """For one link. Its methods raise `BrokerError` or `ConditionError`. Close it when the link ends or is refused."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._temporary: Destination | None = None

    def close(self) -> None:
        if self._temporary is not None and not self._temporary.is_deleted:
            self._temporary.delete()

    def writing(self, target: p.Target) -> Writing:
        session = self._session
        if target.dynamic:
            session.check("write", "exchange", "")
            queue = self._dynamic(target)
            reply = p.Target(queue_address(queue.name), 0, "link-detach", 0, True, _DYNAMIC_NODE, (_TEMPORARY,))
            return Writing(join_address("", queue.name), True, queue, reply)
        if not target.address:
            return Writing(b"", False, None, target)
        address = parse_address(target.address)
        session.check("write", "exchange", address.exchange)
        session.vhost.router.exchange_for_publish(address.exchange)
        if address.key is None:
            return Writing(encode_short_string(address.exchange), False, None, target)
        destination = None
        if not address.exchange:
            self._declare_if_missing(address, target)
            if address.key in session.vhost.destinations or not session.host.has_target(address.key):
                destination = session.vhost.destination(address.key)
        return Writing(join_address(address.exchange, address.key), True, destination, target)

    def reading(self, source: p.Source) -> Reading:
        if unknown := set(source.outcomes) - set(_OUTCOMES):
            raise ConditionError(Condition.NOT_IMPLEMENTED, f"the outcome {min(unknown)} is not supported")
        reply = replace(source, filter=None, default_outcome=p.Released(), outcomes=source.outcomes or _OUTCOMES)
        if source.dynamic:
            reply = replace(reply, durable=0, expiry_policy="link-detach", timeout=0, distribution_mode="move")
            reply.dynamic_node_properties = _DYNAMIC_NODE
            if _VOLATILE in source.capabilities:
                mailbox = Mailbox(self._session.host)
                reply.address, reply.capabilities = queue_address(mailbox.name), (_VOLATILE,)
                return Reading(mailbox, mailbox.name, {}, reply)
            name = self._dynamic(source).name
            reply.address, reply.capabilities = queue_address(name), (_TEMPORARY,)
        else:
            name = self._queue_for(source)
        found = self._session.find(name, "read")
        if isinstance(found, Queue):
            reply.distribution_mode = reply.distribution_mode and "move"
            return Reading(found.dispatcher, name, {}, reply)
        assert isinstance(found, Stream)
        properties = PropertyFilter()
        arguments, applied = read_filters(source.filter or {}, properties)
        if ignored := [str(key)[:NAME_BYTES_MAX] for key in source.filter or {} if key not in applied]:
            self._session.host.warn_once(
                f"A receiver on {found.title} gets messages unfiltered by {ignored[0]!r}: that filter is not supported."
            )
        reply.distribution_mode, reply.filter = reply.distribution_mode and "copy", applied or None
        return Reading(EntrySource(found, properties), name, arguments, reply)

    def _queue_for(self, source: p.Source) -> str:
        address = parse_address(source.address or "")
        if address.key is None or (address.exchange and address.is_current):
            raise ConditionError(Condition.INVALID_FIELD, f"bad address '{source.address}': a source is /queues/NAME")
        if not address.exchange:
            self._session.check("read", "queue", address.key)
            self._declare_if_missing(address, source)
            return address.key
        name = self._declare_temporary("amq.gen-").name
        self._session.bind(address.exchange, name, address.key, {})
        return name

    def _declare_if_missing(self, address: Address, terminus: p.Terminus) -> None:
        if address.declares and address.key and address.key not in self._session.vhost.destinations:
            self._session.declare_queue(address.key, {"x-queue-type": CLASSIC}, durable=terminus.durable > 0)

    def _dynamic(self, terminus: p.Terminus) -> Destination:
        if terminus.address:
            raise ConditionError(Condition.INVALID_FIELD, "a dynamic terminus must have no address")
        return self._declare_temporary("amq.dyn-")

    def _declare_temporary(self, prefix: str) -> Destination:
        self._temporary = self._session.declare_queue("", {}, exclusive=True, prefix=prefix)
        return self._temporary


def read_filters(filters: dict[Any, Any], properties: PropertyFilter) -> tuple[Table, dict[Any, Any]]:
    """Return the consumer's arguments and the filters that are applied. The others are left out (part 3.5.3)."""
    arguments: Table = {}
    applied = {}
    for key, given in filters.items():
        name, value = (given.descriptor, given.value) if isinstance(given, Described) else (key, given)
        if argument := _STREAM_FILTERS.get(name if isinstance(name, str) else "") or _STREAM_FILTERS.get(key):
            arguments[argument] = header_value("", value)
            applied[key] = given
        elif isinstance(given, Described) and properties.add(given):
            applied[key] = given
    return arguments, applied

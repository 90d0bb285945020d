"""An exchange, and the walk from it to the queues and streams that a message reaches."""

# Compiled with mypyc.

from ...protocol.amqp091.tables import Table
from ..errors import PreconditionFailedError
from .binding import Binding
from .matchers import EXCHANGE_TYPES, Matcher, Probe


class Exchange:
    def __init__(
        self, name: str, kind: str, durable: bool, auto_delete: bool, internal: bool, arguments: Table
    ) -> None:
        self.name = name
        self.kind = kind
        self.durable = durable
        self.auto_delete = auto_delete
        self.internal = internal
        self.arguments = arguments
        self.matcher = matcher_type(kind)(arguments)
        self.alternate: str | None = None  # From the argument, or else from a policy.
        self.policy: str | None = None
        self.published_in = 0
        self.published_out = 0
        """The messages that were published to it, and their copies that reached queues and streams."""

    @property
    def bindings(self) -> list[Binding]:
        """The bindings that lead from this exchange."""
        return list(self.matcher.bindings.values())


def matcher_type(kind: str) -> type[Matcher]:
    if kind not in EXCHANGE_TYPES:
        raise PreconditionFailedError(f"unknown exchange type '{kind}'")
    return EXCHANGE_TYPES[kind]


class Route:
    """Where a message goes.

    `names` holds each destination once. Those that the default exchange gives may not exist. If `cacheable`, every
    message with the same exchange and keys goes the same way until the router's `version` changes.
    """

    def __init__(self, names: list[str], cacheable: bool) -> None:
        self.names = names
        self.cacheable = cacheable


def walk(exchanges: dict[str, Exchange], start: Exchange, probe: Probe) -> Route:
    if not start.name:
        return Route(list(probe.keys), True)
    names: dict[str, None] = {}
    pending = [start]
    seen = {start.name}
    while pending:
        exchange = pending.pop()
        matched = exchange.matcher.match(probe)
        for binding in matched:
            if not binding.to_exchange:
                names[binding.destination] = None
            elif binding.destination not in seen:
                seen.add(binding.destination)
                pending.append(exchanges[binding.destination])
        alternate = exchange.alternate
        if not matched and alternate is not None and alternate not in seen and alternate in exchanges:
            seen.add(alternate)
            pending.append(exchanges[alternate])
    return Route(list(names), not probe.inspected)

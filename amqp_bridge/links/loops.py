"""Finds a circle of shovels and mirrors on this broker, around which messages would go for ever.

Only queues and streams count here. What an exchange does depends on each message, so a shovel looks as it runs.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...streams.broker import Broker
from ..queues.queue import Queue
from .address import Address

Stop = tuple[str, str, str]
"""A broker's address, a virtual host, and a queue or stream."""


class Leg(NamedTuple):
    title: str
    origins: frozenset[Stop]
    targets: frozenset[Stop]


def stops(addresses: Sequence[Address], name: str | None) -> frozenset[Stop]:
    return frozenset((*address.place, name) for address in addresses if name)


def fed_by(broker: Broker, vhost: str, name: str) -> set[str]:
    """The name, and for a queue on a stream the stream's too: what is published to either is read from the first."""
    queue = broker.vhosts[vhost].destinations.get(name) if vhost in broker.vhosts else None
    return {name, queue.source.stream.name} if isinstance(queue, Queue) and queue.source else {name}


def way_back(broker: Broker, new: Leg, others: Iterable[Leg]) -> list[str] | None:
    """The titles of the links by which what `new` delivers comes back to it, or None if it does not."""

    def entrances(leg: Leg) -> set[Stop]:
        return {
            (address, vhost, each)
            for address, vhost, name in leg.origins
            for each in ({name} if address else fed_by(broker, vhost, name))
        }

    leaving: dict[Stop, list[Leg]] = defaultdict(list)
    for leg in others:
        for stop in entrances(leg):
            leaving[stop].append(leg)
    goal = entrances(new)
    ahead: list[tuple[Stop, list[str]]] = [(stop, []) for stop in new.targets]
    while ahead:
        stop, titles = ahead.pop()
        if stop in goal:
            return titles
        ahead += [(target, [*titles, leg.title]) for leg in leaving.pop(stop, []) for target in leg.targets]
    return None

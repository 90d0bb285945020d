"""Rates, from counters that are read every few seconds. The counts themselves are always current."""

from collections.abc import Sequence
from itertools import chain
from typing import Final

from ...amqp_bridge.fronts import AnyChannel, channels_of
from ...streams.broker import Broker
from ...streams.connection import Connection
from ...streams.destination import Destination
from ...streams.routing import Exchange
from ...streams.tally import Tally
from ...streams.vhost import VirtualHost
from .slices import map_politely

SAMPLE_SECONDS: Final = 5.0

Counts = tuple[int, ...]
type Counted = Destination | Connection | AnyChannel | Exchange | Tally
_NO_MESSAGES: Final = (0, 0, 0)
_NOTHING: Final = (0,) * 5
"""As long as the longest counts."""


def counts_of(counted: Counted) -> Counts:
    """The names that the API gives them are in resources/stats.py."""
    if isinstance(counted, Destination):
        return counted.published, counted.delivered, counted.acknowledged
    if isinstance(counted, Exchange):
        return counted.published_in, counted.published_out
    if isinstance(counted, Tally):
        return counted.received, counted.unroutable - counted.returned, counted.returned
    if isinstance(counted, Connection):
        return counted.wire.bytes_received, counted.wire.bytes_sent
    intake, outlet = counted.intake, counted.outlet
    return intake.published, outlet.delivered, outlet.acknowledged, intake.confirmed, intake.returned


def add_up(counts: Sequence[Counts]) -> Counts:
    return tuple(map(sum, zip(_NO_MESSAGES, *counts, strict=True)))


class Rates:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._counts: dict[object, Counts] = {}  # Only of what has counted something; likewise the next.
        self._rates: dict[object, tuple[float, ...]] = {}
        self._deleted: dict[VirtualHost, Counts] = {}  # So that totals do not fall when a queue goes.
        for vhost in broker.vhosts.values():
            self._vhost_changed(vhost, True)
        broker.vhost_watchers.add(self._vhost_changed)

    def of(self, counted: Counted | VirtualHost) -> tuple[float, ...]:
        """Per second between the last two samples, in the order of `counts_of`."""
        return self._rates.get(counted, _NOTHING)

    async def totals(self, vhost: VirtualHost) -> Counts:
        deleted = self._deleted.get(vhost, _NO_MESSAGES)
        counts = await map_politely(counts_of, list(vhost.destinations.values()))
        return add_up([deleted, *filter(any, counts)])

    async def sample(self, seconds: float) -> None:
        counts: dict[object, Counts] = {}
        rates: dict[object, tuple[float, ...]] = {}

        def note(counted: object, now: Counts) -> None:
            if any(now):
                counts[counted] = now
                if now != (before := self._counts.get(counted, _NOTHING)):
                    rates[counted] = tuple(round((a - b) / seconds, 1) for a, b in zip(now, before, strict=False))

        for vhost in list(self._broker.vhosts.values()):
            note(vhost, await self.totals(vhost))
            members: list[Counted] = [vhost.tally, *vhost.destinations.values(), *vhost.router.exchanges.values()]
            connections = list(vhost.connections)
            members += chain(connections, *await map_politely(channels_of, connections))
            await map_politely(lambda counted: note(counted, counts_of(counted)), members)
        old, self._counts, self._rates = self._counts, counts, rates
        # These may be the last references to thousands of closed connections, which take long to free.
        await map_politely(lambda _: bool(old.popitem()), range(len(old)))

    def _vhost_changed(self, vhost: VirtualHost, added: bool) -> None:
        if added:
            vhost.destination_watchers.add(self._destination_changed)
        else:
            self._deleted.pop(vhost, None)

    def _destination_changed(self, destination: Destination, added: bool) -> None:
        if not added:
            vhost = destination.vhost
            self._deleted[vhost] = add_up([self._deleted.get(vhost, _NO_MESSAGES), counts_of(destination)])

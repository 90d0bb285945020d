"""The counts and rates that several resources show."""

import contextlib
import os
from collections.abc import Sequence
from typing import Final, NamedTuple

import psutil

from ....amqp_bridge.queues.queue import Queue
from ....amqp_bridge.session import counts
from ....streams.destination import Destination
from ....streams.vhost import VirtualHost
from ..call import Call, Json
from ..rates import Counts, add_up, counts_of
from ..slices import map_politely

# RabbitMQ's names for what `counts_of` returns.
_DESTINATION_STATS: Final = ("publish", "deliver_get", "ack")
_TALLY_STATS: Final = ("received", "drop_unroutable", "return_unroutable")
CHANNEL_STATS: Final = (*_DESTINATION_STATS, "confirm", "return_unroutable")
EXCHANGE_STATS: Final = ("publish_in", "publish_out")


class Depth(NamedTuple):
    ready: int
    unacknowledged: int
    consumers: int

    def show(self) -> Json:
        return {
            "messages": self.ready + self.unacknowledged,
            "messages_ready": self.ready,
            "messages_unacknowledged": self.unacknowledged,
        }


def depth_of(destination: Destination) -> Depth:
    if destination.is_deleted:
        return Depth(0, 0, 0)
    ready, consumers = counts(destination)
    return Depth(ready, destination.unacknowledged if isinstance(destination, Queue) else 0, consumers)


def descriptors_open() -> int:
    """Listing thousands takes tens of milliseconds. Linux, since 6.2, gives their number as the folder's size."""
    with contextlib.suppress(OSError):
        if count := os.stat("/proc/self/fd").st_size:
            return count
    return int(psutil.Process().num_fds())


def show_message_stats(traffic: Counts, rates: Sequence[float], names: Sequence[str] = _DESTINATION_STATS) -> Json:
    shown: Json = {}
    for name, count, rate in zip(names, traffic, rates, strict=False):
        shown[name] = count
        shown[name + "_details"] = {"rate": float(rate)}
    return shown


async def total_depth(vhosts: list[VirtualHost]) -> Depth:
    return Depth(*add_up(await map_politely(depth_of, [d for vhost in vhosts for d in vhost.destinations.values()])))


async def total_message_stats(call: Call, vhosts: list[VirtualHost]) -> Json:
    rates = call.api.rates
    tallies = [vhost.tally for vhost in vhosts]
    traffic = add_up([await rates.totals(vhost) for vhost in vhosts]) + add_up([counts_of(each) for each in tallies])
    speeds = [round(sum(rates.of(each)[i] for each in group), 1) for group in (vhosts, tallies) for i in range(3)]
    return show_message_stats(traffic, speeds, _DESTINATION_STATS + _TALLY_STATS)

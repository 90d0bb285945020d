"""The counts and rates that several resources show."""

from collections.abc import Sequence
from typing import NamedTuple

from ....amqp_bridge.queues.queue import Queue
from ....amqp_bridge.session import counts
from ....streams.destination import Destination
from ....streams.vhost import VirtualHost
from ..call import Call, Json
from ..rates import Counts, add_up
from ..slices import map_politely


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


def show_message_stats(traffic: Counts, rates: Sequence[float]) -> Json:
    return {
        "publish": traffic[0],
        "publish_details": {"rate": rates[0]},
        "deliver_get": traffic[1],
        "deliver_get_details": {"rate": rates[1]},
        "ack": traffic[2],
        "ack_details": {"rate": rates[2]},
    }


async def total_depth(vhosts: list[VirtualHost]) -> Depth:
    return Depth(*add_up(await map_politely(depth_of, [d for vhost in vhosts for d in vhost.destinations.values()])))


async def total_message_stats(call: Call, vhosts: list[VirtualHost]) -> Json:
    rates = call.api.rates
    traffic = add_up([await rates.totals(vhost) for vhost in vhosts])
    return show_message_stats(traffic, [round(sum(rates.of(vhost)[i] for vhost in vhosts), 1) for i in range(3)])

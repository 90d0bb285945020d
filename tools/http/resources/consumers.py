"""Consumers of every protocol."""

from functools import partial

from ....amqp_bridge.fronts import AnyChannel, AnyConsumer, channels_of, consumers_of
from ....amqp_bridge.queues.queue import Queue
from ....streams.connection import Connection
from ....streams.listener import StreamConnection
from ....streams.listener.subscription import Subscription as StreamSubscription
from ..call import Call, Json
from ..listing import Listing
from ..replies import plain
from ..routes import SEE, listings
from .connections import show_peer, vhost_of, visible_connections
from .stream_clients import show_activity


def channel_name(channel: AnyChannel) -> str:
    return f"{channel.connection.name} ({channel.number})"


def _show_ends(call: Call, connection: Connection, channel: AnyChannel | None, queue: str) -> Json:
    return {
        "queue": {"name": queue, "vhost": vhost_of(connection)},
        "channel_details": {
            **show_peer(call, connection),
            "connection_name": connection.name,
            "name": channel_name(channel) if channel else "",
            "number": channel.number if channel else 0,
        },
    }


def show_subscription(call: Call, channel: AnyChannel, subscription: AnyConsumer) -> Json:
    queue = channel.session.vhost.destinations.get(subscription.queue_name)
    is_single = isinstance(queue, Queue) and queue.rules.is_single_active
    is_waiting = is_single and isinstance(queue, Queue) and not queue.dispatcher.consumers.is_active(subscription)
    return {
        **_show_ends(call, channel.connection, channel, subscription.queue_name),
        **show_activity(not is_waiting, is_single),
        "consumer_tag": subscription.tag,
        "ack_required": not subscription.no_ack,
        "exclusive": subscription.exclusive,
        "prefetch_count": subscription.prefetch,
        "arguments": plain(subscription.arguments),
    }


def _show_stream_subscription(call: Call, connection: Connection, subscription: StreamSubscription) -> Json:
    return {
        **_show_ends(call, connection, None, subscription.stream.name),
        **show_activity(subscription.is_chosen, subscription.election is not None),
        "consumer_tag": f"stream.subid-{subscription.id}",
        "ack_required": False,
        "exclusive": False,
        "prefetch_count": 0,
        "arguments": subscription.properties,
    }


def _consumers(call: Call, queue: str | None) -> list[partial[Json]]:
    """Each as a function that shows it."""
    found: list[partial[Json]] = []
    for connection in visible_connections(call):
        found += [
            partial(show_subscription, call, channel, subscription)
            for channel in channels_of(connection)
            for subscription in consumers_of(channel)
            if queue in (None, subscription.queue_name)
        ]
        if isinstance(connection, StreamConnection):
            found += [
                partial(_show_stream_subscription, call, connection, subscription)
                for subscription in connection.subscriptions.values()
                if queue in (None, subscription.stream.name)
            ]
    return found


def show_consumers(call: Call, queue: str) -> list[Json]:
    return [show() for show in _consumers(call, queue)]


def _list(call: Call) -> Listing[partial[Json]]:
    return Listing(_consumers(call, None), lambda show: show())


ROUTES = listings("/api/consumers", SEE, _list)

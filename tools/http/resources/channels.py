"""The channels of AMQP 0-9-1."""

from ....amqp_bridge.amqp091.channel import Channel
from ....amqp_bridge.amqp091.connection import AmqpConnection
from ....streams.errors import NotFoundError
from ..call import Call, Json
from ..listing import Listing
from ..rates import counts_of
from ..routes import SEE, Route
from .connections import show_peer, user_of, vhost_of, visible_connections
from .consumers import channel_name, show_subscription
from .stats import CHANNEL_STATS, show_message_stats


def visible_channels(call: Call) -> list[Channel]:
    connections = [each for each in visible_connections(call) if isinstance(each, AmqpConnection)]
    return [channel for connection in connections for channel in connection.channels.values()]


def _show(call: Call, channel: Channel) -> Json:
    connection, intake, outlet = channel.connection, channel.intake, channel.outlet
    return {
        "name": channel_name(channel),
        "number": channel.number,
        "node": call.api.node_name,
        "user": user_of(connection),
        "vhost": vhost_of(connection),
        "connection_details": show_peer(call, connection),
        "state": "blocked" if connection.blocked_by else "running",
        "confirm": intake.confirms,
        "transactional": intake.held is not None,
        "consumer_count": len(outlet.subscriptions),
        "prefetch_count": outlet.consumer_prefetch,
        "global_prefetch_count": outlet.channel_prefetch,
        "messages_unacknowledged": len(outlet.unacknowledged),
        "messages_uncommitted": len(intake.held or ()),
        "acks_uncommitted": len(outlet.held or ()),
        "messages_unconfirmed": intake.sequence - intake.confirmed,
        "message_stats": show_message_stats(counts_of(channel), call.api.rates.of(channel), CHANNEL_STATS),
    }


def _list(call: Call) -> Listing[Channel]:
    return Listing(visible_channels(call), lambda channel: _show(call, channel), channel_name)


def _get(call: Call) -> Json:
    for channel in visible_channels(call):
        if channel_name(channel) == call["channel"]:
            consumers = [show_subscription(call, channel, each) for each in channel.outlet.subscriptions.values()]
            return {**_show(call, channel), "consumer_details": consumers}
    raise NotFoundError(f"no channel '{call['channel']}'")


ROUTES = [
    Route("GET", "/api/channels", SEE, _list),
    Route("GET", "/api/channels/{channel}", SEE, _get),
    Route("GET", "/api/vhosts/{vhost}/channels", SEE, _list),
    Route("GET", "/api/connections/{connection}/channels", SEE, _list),
]

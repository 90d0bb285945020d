"""The channels of AMQP 0-9-1, and the sessions of AMQP 1.0, which are listed as channels too."""

from ....amqp_bridge.amqp091.channel import Channel
from ....amqp_bridge.amqp10.session import Amqp10Session, Link
from ....amqp_bridge.fronts import AnyChannel, channels_of, consumers_of
from ....streams.errors import NotFoundError
from ..call import Call, Json
from ..listing import Listing
from ..rates import counts_of
from ..routes import SEE, Route
from .connections import show_peer, user_of, vhost_of, visible_connections
from .consumers import channel_name, show_subscription
from .stats import CHANNEL_STATS, show_message_stats


def visible_channels(call: Call) -> list[AnyChannel]:
    return [channel for connection in visible_connections(call) for channel in channels_of(connection)]


def _show_modes(channel: AnyChannel) -> Json:
    old = channel if isinstance(channel, Channel) else None
    return {
        "confirm": old.intake.confirms if old else channel.intake.sequence > 0,
        "transactional": old is not None and old.intake.held is not None,
        "prefetch_count": old.outlet.consumer_prefetch if old else 0,
        "global_prefetch_count": old.outlet.channel_prefetch if old else 0,
        "messages_uncommitted": len(old.intake.held or ()) if old else 0,
        "acks_uncommitted": len(old.outlet.held or ()) if old else 0,
    }


def _show(call: Call, channel: AnyChannel) -> Json:
    connection, intake, outlet = channel.connection, channel.intake, channel.outlet
    return {
        "name": channel_name(channel),
        "number": channel.number,
        "node": call.api.node_name,
        "user": user_of(connection),
        "vhost": vhost_of(connection),
        "connection_details": show_peer(call, connection),
        "state": "blocked" if connection.blocked_by else "running",
        **_show_modes(channel),
        "consumer_count": len(consumers_of(channel)),
        "messages_unacknowledged": len(outlet.unacknowledged),
        "messages_unconfirmed": intake.sequence - intake.confirmed,
        "message_stats": show_message_stats(counts_of(channel), call.api.rates.of(channel), CHANNEL_STATS),
    }


def _list(call: Call) -> Listing[AnyChannel]:
    return Listing(visible_channels(call), lambda channel: _show(call, channel), channel_name)


def _get(call: Call) -> Json:
    for channel in visible_channels(call):
        if channel_name(channel) == call["channel"]:
            consumers = [show_subscription(call, channel, each) for each in consumers_of(channel)]
            return {**_show(call, channel), "consumer_details": consumers}
    raise NotFoundError(f"no channel '{call['channel']}'")


def _show_link(link: Link, address_key: str, delivery_count: int, credit: int) -> Json:
    return {
        "handle": link.handle,
        "link_name": link.name,
        address_key: link.address,
        "snd_settle_mode": ("unsettled", "settled", "mixed")[min(link.settle_mode, 2)],
        "delivery_count": delivery_count,
        "credit": max(credit, 0),
    }


def _show_session(session: Amqp10Session) -> Json:
    links, window = session.links, session.window
    return {
        "channel_number": session.number,
        "handle_max": session.handle_max,
        "next_incoming_id": window.next_incoming_id,
        "next_outgoing_id": window.next_outgoing_id,
        "remote_incoming_window": window.room,
        "outgoing_unsettled_deliveries": len(session.outlet.unacknowledged),
        "incoming_links": [
            _show_link(links[handle], "target_address", each.delivery_count, each.credit)
            for handle, each in session.intake.links.items()
        ],
        "outgoing_links": [
            _show_link(links[handle], "source_address", each.delivery_count, each.link_credit)
            | {"queue_name": each.queue_name, "send_settled": each.settles}
            for handle, each in session.outlet.links.items()
        ],
    }


def _list_sessions(call: Call) -> Listing[Amqp10Session]:
    return Listing([each for each in visible_channels(call) if isinstance(each, Amqp10Session)], _show_session)


ROUTES = [
    Route("GET", "/api/channels", SEE, _list),
    Route("GET", "/api/channels/{channel}", SEE, _get),
    Route("GET", "/api/vhosts/{vhost}/channels", SEE, _list),
    Route("GET", "/api/connections/{connection}/channels", SEE, _list),
    Route("GET", "/api/connections/{connection}/sessions", SEE, _list_sessions),
]

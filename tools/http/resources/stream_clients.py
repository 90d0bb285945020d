"""The connections, publishers and consumers of the Stream protocol."""

from ....streams.connection import Connection
from ....streams.listener import StreamConnection
from ....streams.listener.publisher import Publisher
from ....streams.listener.subscription import Subscription
from ....streams.stream import Stream, find_stream
from ..call import Call, Json
from ..listing import Listing
from ..routes import SEE, Route, listings
from .connections import close_connections, get_connection, list_connections, show_peer, visible_connections


def stream_connections(call: Call) -> list[StreamConnection]:
    return [each for each in visible_connections(call) if isinstance(each, StreamConnection)]


def _show_ends(call: Call, connection: Connection, stream: Stream) -> Json:
    return {
        "connection_details": show_peer(call, connection),
        "queue": {"name": stream.name, "vhost": stream.vhost.name},
    }


def _list_connections(call: Call) -> Listing[Connection]:
    return list_connections(call, [*stream_connections(call)])


def _list_publishers(call: Call) -> Listing[tuple[StreamConnection, Publisher]]:
    def show(item: tuple[StreamConnection, Publisher]) -> Json:
        connection, publisher = item
        return {
            **_show_ends(call, connection, publisher.stream),
            "publisher_id": publisher.id,
            "reference": publisher.name,
            "published": publisher.published,
            "confirmed": publisher.confirmed,
        }

    only = find_stream(call.vhost, call["stream"]) if "stream" in call.parts else None
    found = [(each, publisher) for each in stream_connections(call) for publisher in each.publishers.values()]
    return Listing((item for item in found if only in (None, item[1].stream)), show)


def _subscriptions(call: Call) -> list[tuple[StreamConnection, Subscription]]:
    return [(each, subscription) for each in stream_connections(call) for subscription in each.subscriptions.values()]


def show_activity(is_active: bool, is_single: bool) -> Json:
    status = "up" if not is_single else "single_active" if is_active else "waiting"
    return {"active": is_active, "activity_status": status}


def _list_consumers(call: Call) -> Listing[tuple[StreamConnection, Subscription]]:
    def show(item: tuple[StreamConnection, Subscription]) -> Json:
        connection, subscription = item
        return {
            **_show_ends(call, connection, subscription.stream),
            **show_activity(subscription.is_chosen, subscription.election is not None),
            "subscription_id": subscription.id,
            "properties": subscription.properties,
            "credits": subscription.credit,
            "consumed": subscription.delivered,
            "offset": max(0, subscription.feed.offset - 1),
            "offset_lag": max(0, subscription.stream.next_offset - subscription.feed.offset),
        }

    return Listing(_subscriptions(call), show)


_PATH = "/api/stream/connections/{vhost}/{connection}"
ROUTES = [
    *listings("/api/stream/connections", SEE, _list_connections),
    Route("GET", _PATH, SEE, get_connection),
    Route("DELETE", _PATH, SEE, close_connections),
    Route("GET", _PATH + "/publishers", SEE, _list_publishers),
    Route("GET", _PATH + "/consumers", SEE, _list_consumers),
    *listings("/api/stream/publishers", SEE, _list_publishers),
    Route("GET", "/api/stream/publishers/{vhost}/{stream}", SEE, _list_publishers),
    *listings("/api/stream/consumers", SEE, _list_consumers),
]

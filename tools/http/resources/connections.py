"""Connections of every protocol. A user without the `monitoring` tag sees only their own."""

from ....amqp_bridge.amqp091.connection import AmqpConnection
from ....amqp_bridge.amqp10.connection import Amqp10Connection
from ....streams.connection import Connection
from ....streams.errors import NotFoundError
from ....streams.listener import StreamConnection
from ..call import Call, Json
from ..listing import Listing
from ..replies import plain
from ..routes import SEE, Route


def visible_connections(call: Call) -> list[Connection]:
    """Those that have opened a virtual host, cut down to the one in the path and to the `{connection}` there."""
    sees_all, name = call.user.has_tag("monitoring"), call.parts.get("connection")
    found = [
        connection
        for vhost in call.vhosts
        for connection in vhost.connections
        if name in (None, connection.name) and (sees_all or user_of(connection) == call.user.name)
    ]
    if name is not None and not found:
        raise NotFoundError(f"no connection '{name}'")
    return found


def user_of(connection: Connection) -> str:
    return connection.user.name if connection.user else ""


def vhost_of(connection: Connection) -> str:
    return connection.vhost.name if connection.vhost else ""


def show_peer(call: Call, connection: Connection) -> Json:
    return {
        "name": connection.name,
        "node": call.api.node_name,
        "peer_host": connection.wire.peer_address[0],
        "peer_port": connection.wire.peer_address[1],
        "user": user_of(connection),
    }


def _show_tuning(connection: Connection) -> Json:
    shown: Json = {"protocol": connection.protocol, "channels": 0, "channel_max": 0}
    if isinstance(connection, AmqpConnection | Amqp10Connection):
        shown["protocol"], shown["auth_mechanism"] = "AMQP 0-9-1", connection.mechanism
        if isinstance(connection, Amqp10Connection):
            shown["protocol"], shown["container_id"] = "AMQP 1-0", connection.container_id
        shown["channels"], shown["channel_max"] = len(connection.channels), connection.channel_max
        shown["frame_max"] = connection.inlet.frame_bytes_max
    elif isinstance(connection, StreamConnection):
        shown["auth_mechanism"], shown["frame_max"] = connection.handshake.mechanism, connection.frame_bytes_max
    return shown


def show_connection(call: Call, connection: Connection) -> Json:
    wire, rates = connection.wire, call.api.rates.of(connection)
    tls = wire.tls_facts
    cipher = tls.cipher if tls else None
    return {
        **show_peer(call, connection),
        **_show_tuning(connection),
        "vhost": vhost_of(connection),
        "type": "network",
        "state": "blocked" if connection.blocked_by else "running",
        "host": wire.local_address[0],
        "port": wire.local_address[1],
        "ssl": tls is not None,
        "ssl_protocol": cipher and cipher[1],
        "ssl_cipher": cipher and cipher[0],
        "timeout": connection.heartbeat_seconds,
        "connected_at": connection.connected_at,
        "client_properties": plain(connection.client_properties),
        "user_provided_name": plain(connection.client_properties.get("connection_name")),
        "recv_oct": wire.bytes_received,
        "recv_oct_details": {"rate": rates[0]},
        "send_oct": wire.bytes_sent,
        "send_oct_details": {"rate": rates[1]},
        "send_pend": wire.queued_bytes,
    }


def list_connections(call: Call, connections: list[Connection]) -> Listing[Connection]:
    return Listing(connections, lambda each: show_connection(call, each), lambda each: each.name)


def _list(call: Call) -> Listing[Connection]:
    return list_connections(call, visible_connections(call))


def _of_user(call: Call) -> list[Connection]:
    if call["user"] != call.user.name:
        call.user.require_tag("monitoring")
    return [each for each in visible_connections(call) if user_of(each) == call["user"]]


def _list_of_user(call: Call) -> Listing[Connection]:
    return list_connections(call, _of_user(call))


def get_connection(call: Call) -> Json:
    return show_connection(call, visible_connections(call)[0])


def close_connections(call: Call) -> None:
    connections = _of_user(call) if "user" in call.parts else visible_connections(call)
    if any(user_of(each) != call.user.name for each in connections):
        call.user.require_tag("administrator")
    for connection in connections:
        connection.close(call.request.headers.get("x-reason", "Closed via management plugin")[:200])


ROUTES = [
    Route("GET", "/api/connections", SEE, _list),
    Route("GET", "/api/vhosts/{vhost}/connections", SEE, _list),
    Route("GET", "/api/connections/{connection}", SEE, get_connection),
    Route("DELETE", "/api/connections/{connection}", SEE, close_connections),
    Route("GET", "/api/connections/username/{user}", SEE, _list_of_user),
    Route("DELETE", "/api/connections/username/{user}", SEE, close_connections),
]

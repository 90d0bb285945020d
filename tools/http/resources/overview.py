"""The broker as a whole, and its node."""

import os
import platform
import resource

import msgspec

from .... import __version__
from ....streams.alarms import DISK, MEMORY
from ....streams.equivalence import require_name
from ....streams.errors import NotFoundError
from ....streams.identity import RABBITMQ_VERSION
from ....streams.network import Listener
from ....streams.parameters import GLOBAL
from ....streams.routing import EXCHANGE_TYPES
from ..call import Call, Json
from ..listing import Listing, rows
from ..routes import ADMINISTER, MONITOR, SEE, Route
from .channels import visible_channels
from .connections import visible_connections
from .stats import descriptors_open, total_depth, total_message_stats


class _Name(msgspec.Struct):
    name: str


def protocol_of(listener: Listener) -> str:
    return protocol_name(listener.protocol, listener.tls is not None)


def protocol_name(protocol: str, has_tls: bool) -> str:
    """As RabbitMQ names it."""
    if protocol == "prometheus":
        return "https/prometheus" if has_tls else "http/prometheus"
    if not has_tls:
        return protocol
    return "https" if protocol == "http" else f"{protocol}/ssl"


def _exchange_types() -> list[Json]:
    return [{"name": name, "description": f"{name} exchange", "enabled": True} for name in EXCHANGE_TYPES]


async def _overview(call: Call) -> Json:
    vhosts, connections = call.vhosts, visible_connections(call)
    depth = await total_depth(vhosts)
    shown: Json = {
        "product_name": "Tailrace",
        "product_version": __version__,
        "rabbitmq_version": RABBITMQ_VERSION,
        "management_version": RABBITMQ_VERSION,
        "erlang_version": "",
        "erlang_full_version": "",
        "cluster_name": call.broker.cluster_name,
        "node": call.api.node_name,
        "paused": call.broker.standstill.reason,
        "rates_mode": "basic",
        "statistics_db_event_queue": 0,
        "default_queue_type": call.broker.settings.default_queue_type,
        "exchange_types": _exchange_types(),
        "message_stats": await total_message_stats(call, vhosts),
        "queue_totals": depth.show(),
        "object_totals": {
            "connections": len(connections),
            "channels": len(visible_channels(call)),
            "consumers": depth.consumers,
            "exchanges": sum(len(vhost.router.exchanges) for vhost in vhosts),
            "queues": sum(len(vhost.destinations) for vhost in vhosts),
        },
    }
    if call.user.has_tag("monitoring"):
        shown["listeners"] = [
            {
                "node": call.api.node_name,
                "protocol": protocol_of(listener),
                "ip_address": listener.host,
                "port": listener.port,
                "tls": listener.tls is not None,
            }
            for listener in call.broker.network.listeners
        ]
    return shown


def show_node(call: Call) -> Json:
    broker = call.broker
    return {
        "name": call.api.node_name,
        "type": "disc",
        "running": True,
        "being_drained": False,
        "partitions": [],
        "os_pid": str(os.getpid()),
        "uptime": broker.commits.clock() - broker.started_at,
        "processors": os.cpu_count(),
        "python_version": platform.python_version(),
        "rabbitmq_version": RABBITMQ_VERSION,
        "fd_used": descriptors_open(),
        "fd_total": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
        "sockets_used": len(broker.connections),
        "mem_used": broker.memory.used_bytes,
        "mem_limit": broker.memory.limit_bytes,
        "mem_alarm": MEMORY in broker.alarms.active,
        "disk_free": broker.disk.free_bytes,
        "disk_free_limit": broker.disk.free_bytes_min,
        "disk_free_alarm": DISK in broker.alarms.active,
        "exchange_types": _exchange_types(),
    }


def _list_nodes(call: Call) -> Listing[Json]:
    return rows([show_node(call)])


def _get_node(call: Call) -> Json:
    if call["node"] != call.api.node_name:
        raise NotFoundError(f"no node '{call['node']}'")
    return show_node(call)


def _set_cluster_name(call: Call) -> None:
    require_name("cluster", name := call.body(_Name).name)
    call.broker.parameters.put(GLOBAL, "cluster_name", name, call.user)


ROUTES = [
    Route("GET", "/api/overview", SEE, _overview),
    Route("GET", "/api/version", SEE, lambda _: RABBITMQ_VERSION),
    Route("GET", "/api/cluster-name", SEE, lambda call: {"name": call.broker.cluster_name}),
    Route("PUT", "/api/cluster-name", ADMINISTER, _set_cluster_name),
    Route("GET", "/api/nodes", MONITOR, _list_nodes),
    Route("GET", "/api/nodes/{node}", MONITOR, _get_node),
]

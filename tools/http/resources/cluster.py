"""The cluster, as a single node shows it. A member's handlers are in `member_routes.py`."""

from .... import __version__
from ....streams.destination import Destination
from ....streams.errors import PreconditionFailedError
from ....streams.stream import Stream
from ...addresses import join_address
from ..call import Call, Json
from ..routes import ADMINISTER, MONITOR, Route
from .overview import protocol_of


def placement_of(call: Call, destination: Destination) -> Json:
    """Which nodes have a stream or a queue, with RabbitMQ's keys."""
    name, number = call.api.node_name, destination.row.store if isinstance(destination, Stream) else 0
    view = call.api.member.membership.registry.view if call.api.member else None
    if view is None or (store := view.stores.get(number)) is None:
        return {"node": name}
    online = [each for each in store.in_sync if each in view.alive]
    return {"node": store.leader, "leader": store.leader, "members": store.replicas, "online": online, "store": number}


def contents_of(call: Call) -> dict[int, Json]:
    """By store, how much it holds."""
    logs = call.broker.commits.store.state.logs.values()
    found = {0: {"streams": 0, "queues": 0, "bytes": sum(log.size for log in logs if log.segments)}}
    for vhost in call.broker.vhosts.values():
        for each in vhost.destinations.values():
            if not isinstance(each, Stream):
                found[0]["queues"] += 1
                continue
            counts = found.setdefault(each.row.store, {"streams": 0, "queues": 0, "bytes": 0})
            counts["streams"] += 1
            counts["bytes"] += each.log.size if each.row.store else 0
    return found


def _show(call: Call) -> Json:
    broker, name = call.broker, call.api.node_name
    node = {
        "name": name,
        "up": True,
        "drained": False,
        "address": None,
        "release": __version__,
        "alarms": list(broker.alarms.active),
        "uptime": broker.commits.clock() - broker.started_at,
        "mem_used": broker.memory.used_bytes,
        "mem_limit": broker.memory.limit_bytes,
        "disk_free": broker.disk.free_bytes,
        "listeners": {protocol_of(each): join_address(each.host, each.port) for each in broker.network.listeners},
    }
    store = {"store": 0, "state": "running", "leader": name, "replicas": [name], "in_sync": [name]}
    return {
        "name": broker.cluster_name,
        "clustered": False,
        "replicas": 1,
        "in_sync_min": 1,
        "nodes": [node],
        "stores": [{**store, "epoch": broker.commits.store.state.epoch, **contents_of(call)[0]}],
    }


def _refuse(call: Call) -> None:
    raise PreconditionFailedError("this broker runs alone. It joins a cluster when it starts with --etcd and --node")


ROUTES = [
    Route("GET", "/api/cluster", MONITOR, _show),
    Route("POST", "/api/cluster/rebalance", ADMINISTER, _refuse),
    Route("PUT", "/api/cluster/nodes/{node}/drain", ADMINISTER, _refuse),
    Route("DELETE", "/api/cluster/nodes/{node}/drain", ADMINISTER, _refuse),
    Route("DELETE", "/api/cluster/nodes/{node}", ADMINISTER, _refuse),
]

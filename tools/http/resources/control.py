"""What rabbitmqctl does over Erlang's own protocol, and RabbitMQ's HTTP API therefore lacks."""

import logging
import os
import platform
from typing import Annotated

import msgspec
from starlette.background import BackgroundTask
from starlette.responses import Response

from .... import __version__
from ....streams.errors import PreconditionFailedError
from ....streams.identity import RABBITMQ_VERSION
from ....streams.settings import Limits
from ...damage.owners import known_damage
from ..call import Call, Json
from ..routes import ADMINISTER, MONITOR, Route
from .overview import protocol_of

logger = logging.getLogger(__name__)

_Bytes = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class _Watermark(msgspec.Struct, forbid_unknown_fields=True):
    absolute: _Bytes | None = None
    relative: Annotated[float, msgspec.Meta(ge=0, le=1000)] | None = None

    def __post_init__(self) -> None:
        if (self.absolute is None) == (self.relative is None):
            raise ValueError("give either absolute or relative")


def _memory_breakdown(call: Call) -> dict[str, int]:
    broker = call.broker
    store = broker.commits.store
    parts = {
        "message_cache": broker.commits.reader.cache.size,
        "unflushed_messages": store.state.buffered_bytes + store.pending.size,
        "connection_writers": sum(connection.wire.queued_bytes for connection in broker.connections),
    }
    return {**parts, "other_system": max(0, broker.memory.used_bytes - sum(parts.values()))}


def node_status(call: Call) -> Json:
    """With the keys of `rabbitmqctl status --formatter json`, where they mean something."""
    broker, memory, node = call.broker, call.broker.memory, call.api.node_name
    breakdown = _memory_breakdown(call)
    alarms = [{"resource": resource, "reason": reason} for resource, reason in broker.alarms.active.items()]
    alarms += [
        {"resource": "queue", "vhost": vhost, "name": name, "reason": reason}
        for (vhost, name), reason in broker.alarms.local.items()
    ]
    watermark = {"relative": memory.share_max} if memory.used_bytes_max is None else {"absolute": memory.used_bytes_max}
    return {
        "node": node,
        "cluster_name": broker.cluster_name,
        "pid": os.getpid(),
        "os": platform.system(),
        "uptime": (broker.commits.clock() - broker.started_at) // 1000,
        "is_under_maintenance": False,
        "product_name": "Tailrace",
        "product_version": __version__,
        "rabbitmq_version": RABBITMQ_VERSION,
        "python_version": platform.python_version(),
        "data_directory": broker.commits.store.disk.location.removesuffix("/stores/0"),
        "paused": broker.standstill.reason,
        "damage": known_damage(broker.commits.store),
        "alarms": [{"type": "resource_limit", "node": node, **alarm} for alarm in alarms],
        "memory": {**breakdown, "strategy": "rss", "total": {"rss": sum(breakdown.values())}},
        "vm_memory_high_watermark_setting": watermark,
        "vm_memory_high_watermark_limit": memory.limit_bytes,
        "disk_free": broker.disk.free_bytes,
        "disk_free_limit": broker.disk.free_bytes_min,
        "totals": {
            "connection_count": sum(len(vhost.connections) for vhost in broker.vhosts.values()),
            "queue_count": sum(len(vhost.destinations) for vhost in broker.vhosts.values()),
            "virtual_host_count": len(broker.vhosts),
        },
        "listeners": [
            {"node": node, "interface": listener.host, "port": listener.port, "protocol": protocol_of(listener)}
            for listener in broker.network.listeners
        ],
    }


def memory_limit(call: Call) -> Limits:
    body = call.body(_Watermark)
    if body.relative is None:
        return {"memory_bytes_max": body.absolute}
    if body.relative > 1:
        raise PreconditionFailedError("a share of the memory is from 0 to 1")
    return {"memory_bytes_max": None, "memory_share_max": body.relative}


def disk_limit(call: Call) -> Limits:
    body = call.body(_Watermark)
    return {"disk_free_bytes_min": body.absolute or 0, "disk_free_memories_min": body.relative}


def _stop(call: Call) -> Response:
    if (request_stop := call.api.request_stop) is None:
        raise PreconditionFailedError("this broker runs inside another program, which alone can stop it")
    logger.info("User %r has asked the broker to stop.", call.user.name)

    async def stop() -> None:
        request_stop()

    return Response(status_code=204, background=BackgroundTask(stop))


ROUTES = [
    Route("GET", "/api/node/status", MONITOR, node_status),
    Route("PUT", "/api/node/memory-watermark", ADMINISTER, lambda call: call.broker.set_limits(memory_limit(call))),
    Route("PUT", "/api/node/disk-free-limit", ADMINISTER, lambda call: call.broker.set_limits(disk_limit(call))),
    Route("POST", "/api/node/resume", ADMINISTER, lambda call: call.broker.standstill.end()),
    Route("POST", "/api/node/stop", ADMINISTER, _stop),
]

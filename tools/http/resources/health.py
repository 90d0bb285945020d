"""Health checks: 200 with the status `ok`, or 503 with `failed` and a reason."""

from starlette.responses import Response

from ...damage.owners import known_damage
from ..call import Call, Json
from ..replies import json_reply
from ..routes import MONITOR, SEE, USE, Route
from .overview import protocol_of

_DAMAGE_SHOWN_MAX = 20
_ALIASES = {"amqp091": "amqp", "amqp10": "amqp", "amqps": "amqp/ssl", "streams": "stream", "management": "http"}


def verdict(problem: str | None, **details: object) -> Response:
    if problem:
        return json_reply({"status": "failed", "reason": problem, **details}, 503)
    return json_reply({"status": "ok", **details})


def _alarms(call: Call) -> Response:
    active = call.broker.alarms.active
    alarms: list[Json] = [{"node": call.api.node_name, "resource": resource} for resource in active]
    return verdict(" ".join(active.values()), alarms=alarms) if alarms else verdict(None)


def _connection_limit(call: Call) -> Response:
    return verdict(call.broker.connection_limit_reached)


def _port(call: Call) -> Response:
    return port_verdict(call, [listener.port for listener in call.broker.network.listeners])


def port_verdict(call: Call, ports: list[int]) -> Response:
    if call["port"] in map(str, ports):
        return verdict(None, port=int(call["port"]))
    return verdict("No active listener", missing=call["port"], ports=ports)


def _protocols(call: Call) -> Response:
    active = sorted({protocol_of(listener) for listener in call.broker.network.listeners})
    wanted = call["protocols"].lower().split(",")
    if missing := [name for name in wanted if _ALIASES.get(name, name) not in active]:
        return verdict("No active listener", missing=missing, protocols=active)
    return verdict(None, protocols=wanted)


async def _commits(call: Call) -> Response:
    _ = call.vhosts
    await call.broker.commits.synced()
    return verdict(None)


def _damage(call: Call) -> Response:
    """Not part of readiness: the other logs go on, and a restart would mend nothing."""
    if not (damage := known_damage(call.broker.commits.store)):
        return verdict(None)
    details = damage[:_DAMAGE_SHOWN_MAX] if call.user.has_tag("monitoring") else []
    return verdict(" ".join([f"Damaged files: {len(damage)}.", *details, "See `tailrace repair`."]))


_PATH = "/api/health/checks/"
ROUTES = [
    Route("GET", _PATH + "alarms", SEE, _alarms),
    Route("GET", _PATH + "local-alarms", SEE, _alarms),
    Route("GET", _PATH + "port-listener/{port}", SEE, _port),
    Route("GET", _PATH + "protocol-listener/{protocols}", SEE, _protocols),
    Route("GET", _PATH + "node-is-quorum-critical", SEE, lambda call: verdict(None)),  # Alone, it has no quorum.
    Route("GET", _PATH + "virtual-hosts", SEE, _damage),
    Route("GET", _PATH + "below-node-connection-limit", SEE, _connection_limit),
    Route("GET", _PATH + "metadata-store/initialized", SEE, _commits),
    Route("GET", _PATH + "is-in-service", SEE, _commits),
    Route("GET", _PATH + "ready-to-serve-clients", SEE, _commits),
    Route("GET", "/api/healthchecks/node", MONITOR, _commits),  # The older form, which clients still call.
    Route("GET", "/api/healthchecks/node/{node}", MONITOR, _commits),
    Route("GET", "/api/aliveness-test/{vhost}", USE, _commits),
]

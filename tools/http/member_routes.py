"""The handlers that differ in a cluster. All run on the home store's leader, whichever node was dialled."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Final

from starlette.background import BackgroundTask
from starlette.responses import Response

from ...streams.cluster import steering
from ...streams.cluster.errors import EtcdError
from ...streams.cluster.messages import Enquire, Report
from ...streams.cluster.registry import Registry
from ...streams.cluster.settings import ClusterSettings
from ...streams.cluster.view import HOME
from ...streams.errors import NotFoundError
from ...streams.settings import Limits
from ..addresses import join_address
from . import guards
from .call import Call, Json
from .listing import Listing, rows
from .replies import HttpError, bad_request
from .resources.cluster import contents_of
from .resources.control import disk_limit, memory_limit, node_status
from .resources.health import port_verdict, verdict
from .resources.overview import protocol_name, show_node
from .routes import Route

if TYPE_CHECKING:
    from ..member import MemberNode

logger = logging.getLogger(__name__)

type _Handler = Callable[[Call], object]

_SHOW_STREAMS: Final = ("/api/stream", "/api/groups", "/api/queues")
_FOR_BALANCERS: Final = ("/api/health/checks/is-in-service", "/api/health/checks/ready-to-serve-clients")


def adapt(routes: list[Route]) -> list[Route]:
    def handler_for(route: Route) -> _Handler:
        if route.path.startswith(_SHOW_STREAMS):
            return partial(_with_news, route.handler)
        if route.path == "/api/backup":
            return partial(_back_up, route.handler)
        if route.path in _FOR_BALANCERS:
            return partial(_unless_drained, route.handler)
        return _HANDLERS.get((route.method, route.path), route.handler)

    return [replace(route, handler=handler_for(route)) for route in routes]


def _member(call: Call) -> MemberNode:
    assert call.api.member is not None
    return call.api.member


def _registry(call: Call) -> Registry:
    return _member(call).membership.registry


def _settings(call: Call) -> ClusterSettings:
    return _member(call).membership.site.cluster


def _dialled(call: Call) -> str:
    return str(call.request.scope.get("node", call.api.node_name))


async def _with_news(handler: _Handler, call: Call) -> object:
    """The call sees every message that was confirmed before it, in whichever store."""
    if directory := _member(call).membership.keepers[HOME].directory:
        await directory.refresh()
        guards.check_rights(call)
    result = handler(call)
    return await result if inspect.isawaitable(result) else result


def _unless_drained(handler: _Handler, call: Call) -> object:
    return verdict(f"Node {_dialled(call)} is drained.") if _is_drained(call, _dialled(call)) else handler(call)


def _is_drained(call: Call, name: str) -> bool:
    member = _registry(call).view.members.get(name)
    return member is not None and member.drained


def _back_up(handler: _Handler, call: Call) -> object:
    if away := sum(counts["streams"] for number, counts in contents_of(call).items() if number != HOME):
        raise bad_request(
            f"A backup copies store 0, and {away} of this cluster's streams are in other stores. "
            "See 'Backups' in docs/cluster.md."
        )
    return handler(call)


# The cluster.


async def _show(call: Call) -> Json:
    reports, settings = await _member(call).reports(), _settings(call)
    shown, contents = _member(call).describe(), contents_of(call)
    for node in shown["nodes"]:
        if (report := reports.get(node["name"])) is not None:
            node |= _usage(report) | {"alarms": _alarms(report)}
            node["listeners"] = {protocol_name(*each[:2]): join_address(*each[2:]) for each in report.listeners}
    for store in shown["stores"]:
        store |= contents.get(store["store"], {"streams": 0, "queues": 0, "bytes": 0})
    rules = {"replicas": settings.replicas, "in_sync_min": settings.quorum}
    return {"name": call.broker.cluster_name, "clustered": True, **rules, **shown}


def _steer(change: Callable[[Call], Awaitable[None]]) -> _Handler:
    async def steer(call: Call) -> None:
        try:
            await change(call)
        except EtcdError as error:
            raise HttpError(503, "service_unavailable", f"{error}. The change may have been made.") from None
        logger.info("User %r has asked for %s %s.", call.user.name, call.route.method, call.request.url.path)

    return steer


def _quorum_critical(call: Call) -> Response:
    name = _dialled(call)
    stores = steering.needed_for(_registry(call).view, name, _settings(call).quorum)
    reason = f"Without node {name}, these stores would stop: {', '.join(map(str, stores))}."
    return verdict(reason, stores=stores) if stores else verdict(None)


# Its nodes.


def _usage(report: Report) -> Json:
    memory = {"mem_used": report.memory_used, "mem_limit": report.memory_limit}
    return {"uptime": report.uptime_ms, **memory, "disk_free": report.disk_free}


def _alarms(report: Report) -> list[str]:
    raised = {"memory": report.memory_used > report.memory_limit, "disk": report.disk_free < report.disk_free_limit}
    return list({resource: None for resource, is_raised in raised.items() if is_raised} | report.alarms)


def _blocking(reports: Mapping[str, Report | None]) -> list[Json]:
    """The alarms that block the publishers of some store."""
    return [
        {"type": "resource_limit", "node": name, "resource": resource, "reason": reason}
        for name, report in reports.items()
        for resource, reason in (report.alarms.items() if report else ())
    ]


def _alarm_verdict(reports: Mapping[str, Report | None]) -> Response:
    alarms = _blocking(reports)
    return verdict(" ".join(each["reason"] for each in alarms), alarms=alarms) if alarms else verdict(None)


async def _check_alarms(call: Call) -> Response:
    return _alarm_verdict(await _member(call).reports())


async def _check_local_alarms(call: Call) -> Response:
    return _alarm_verdict({_dialled(call): await _report(call)})


def _show_node(call: Call, name: str, report: Report | None) -> Json:
    shown = {"name": name, "type": "disc", "running": report is not None, "partitions": []}
    shown["being_drained"] = _is_drained(call, name)
    if name == call.api.node_name:
        return show_node(call) | shown
    if report is None:
        return shown
    alarms = {"mem_alarm": "memory" in _alarms(report), "disk_free_alarm": "disk" in _alarms(report)}
    return shown | _usage(report) | alarms | {"os_pid": str(report.pid), "disk_free_limit": report.disk_free_limit}


async def _list_nodes(call: Call) -> Listing[Json]:
    return rows([_show_node(call, *each) for each in (await _member(call).reports()).items()])


async def _get_node(call: Call) -> Json:
    if (name := call["node"]) not in _registry(call).view.members:
        raise NotFoundError(f"no node '{name}'")
    return _show_node(call, name, await _member(call).enquire(name, Enquire()))


async def _report(call: Call, limits: Limits | None = None) -> Report:
    if (report := await _member(call).enquire(_dialled(call), Enquire(limits=limits or {}))) is None:
        raise HttpError(503, "service_unavailable", f"Node {call.api.node_name} cannot reach node {_dialled(call)}.")
    return report


async def _status(call: Call) -> Json:
    reports, name, status = await _member(call).reports(), _dialled(call), node_status(call)
    report = reports.get(name) or await _report(call)
    status |= {
        "alarms": _blocking(reports) + [each for each in status["alarms"] if each["resource"] == "queue"],
        "node": name,
        "pid": report.pid,
        "uptime": report.uptime_ms // 1000,
        "is_under_maintenance": _is_drained(call, name),
        "data_directory": report.data_dir,
        "disk_free": report.disk_free,
        "disk_free_limit": report.disk_free_limit,
        "vm_memory_high_watermark_limit": report.memory_limit,
        "listeners": [
            {"node": name, "interface": host, "port": port, "protocol": protocol_name(protocol, has_tls)}
            for protocol, has_tls, host, port in report.listeners
        ],
    }
    if name != call.api.node_name:
        status["memory"] = {"other_system": report.memory_used, "strategy": "rss", "total": {"rss": report.memory_used}}
        status["vm_memory_high_watermark_setting"] = {"absolute": report.memory_limit}
    return status


async def _set_limits(read: Callable[[Call], Limits], call: Call) -> None:
    await _report(call, read(call))


async def _port(call: Call) -> Response:
    return port_verdict(call, [each[-1] for each in (await _report(call)).listeners])


def _stop(call: Call) -> Response:
    logger.info("User %r has asked node %s to stop.", call.user.name, _dialled(call))
    stop = BackgroundTask(_member(call).enquire, _dialled(call), Enquire(stop=True))
    return Response(status_code=204, background=stop)


_NODE: Final = "/api/cluster/nodes/{node}"
_HANDLERS: Final[dict[tuple[str, str], _Handler]] = {
    ("GET", "/api/cluster"): _show,
    ("POST", "/api/cluster/rebalance"): _steer(
        lambda call: steering.rebalance(_registry(call), _settings(call).replicas)
    ),
    ("PUT", _NODE + "/drain"): _steer(lambda call: steering.drain(_registry(call), call["node"])),
    ("DELETE", _NODE + "/drain"): _steer(lambda call: steering.drain(_registry(call), call["node"], False)),
    ("DELETE", _NODE): _steer(lambda call: steering.remove(_registry(call), call["node"], _settings(call).quorum)),
    ("GET", "/api/nodes"): _list_nodes,
    ("GET", "/api/nodes/{node}"): _get_node,
    ("GET", "/api/node/status"): _status,
    ("PUT", "/api/node/memory-watermark"): partial(_set_limits, memory_limit),
    ("PUT", "/api/node/disk-free-limit"): partial(_set_limits, disk_limit),
    ("POST", "/api/node/stop"): _stop,
    ("GET", "/api/health/checks/alarms"): _check_alarms,
    ("GET", "/api/health/checks/local-alarms"): _check_local_alarms,
    ("GET", "/api/health/checks/port-listener/{port}"): _port,
    ("GET", "/api/health/checks/node-is-quorum-critical"): _quorum_critical,
}

"""Queues. As on RabbitMQ, streams are listed among them."""

from collections.abc import Callable
from typing import Any

import msgspec
from starlette.responses import Response

from ....amqp_bridge.queues.history import rewind
from ....amqp_bridge.queues.queue import Queue
from ....streams.destination import Destination
from ....streams.position import parse_position
from ....streams.stream import Stream
from ..call import Call, Json
from ..listing import Listing
from ..rates import counts_of
from ..replies import bad_request, created_or_changed, plain
from ..routes import SEE, USE, Route, listings, on_queue
from .cluster import placement_of
from .consumers import show_consumers
from .stats import depth_of, show_message_stats


class QueueBody(msgspec.Struct):
    durable: bool = True
    auto_delete: bool = False
    exclusive: bool = False
    arguments: dict[str, Any] = {}


class _Rewind(msgspec.Struct, forbid_unknown_fields=True):
    to: int | str


def find_queue(call: Call, action: str) -> Queue:
    found = call.session.find(call["queue"])
    if not isinstance(found, Queue):
        raise bad_request(f"{action} is not supported by streams: {found.title}")
    return found


def show_queue(call: Call, destination: Destination) -> Json:
    depth, effective = depth_of(destination), destination.effective
    shown: Json = {
        "name": destination.name,
        "vhost": destination.vhost.name,
        "type": destination.kind,
        **placement_of(call, destination),
        "state": "blocked" if destination.blocked_by else "running",
        "durable": destination.durable,
        "auto_delete": False,
        "exclusive": False,
        "arguments": plain(destination.arguments),
        "policy": effective.policy,
        "operator_policy": effective.operator_policy,
        "effective_policy_definition": effective.definition,
        "consumers": depth.consumers,
        **depth.show(),
        "message_stats": show_message_stats(counts_of(destination), call.api.rates.of(destination)),
    }
    if isinstance(destination, Queue):
        ready, unacknowledged = destination.ready_bytes, destination.unacknowledged_bytes
        shown["auto_delete"] = destination.auto_delete
        shown["exclusive"] = destination.owner is not None
        shown["message_bytes"] = ready + unacknowledged
        shown["message_bytes_ready"] = ready
        shown["message_bytes_unacknowledged"] = unacknowledged
        shown["disk_bytes"] = destination.disk_bytes
        if destination.backlog.damage is not None:
            shown["state"] = "damaged"
    elif isinstance(destination, Stream):
        shown["segments"] = destination.segment_count
        shown["disk_bytes"] = destination.log.size
    return shown


def _list(call: Call) -> Listing[Destination]:
    found = [vhost.destinations[name] for vhost in call.vhosts for name in sorted(vhost.destinations)]
    if not call.option("streams", True):
        found = [each for each in found if not isinstance(each, Stream)]
    keys: dict[str, Callable[[Destination], object]] = {
        "type": lambda each: each.kind,
        "messages_ready": lambda each: depth_of(each).ready,
        "messages_unacknowledged": lambda each: depth_of(each).unacknowledged,
        "consumers": lambda each: depth_of(each).consumers,
        "message_stats.publish_details.rate": lambda each: call.api.rates.of(each)[0],
        "message_stats.deliver_get_details.rate": lambda each: call.api.rates.of(each)[1],
    }
    return Listing(found, lambda each: show_queue(call, each), lambda each: each.name, keys)


def _get(call: Call) -> Json:
    destination = call.vhost.destination(call["queue"])
    return {**show_queue(call, destination), "consumer_details": show_consumers(call, destination.name)}


async def _put(call: Call) -> Response:
    body, name = call.body(QueueBody), call["queue"]
    if body.exclusive or not name:
        raise bad_request("An exclusive or server-named queue needs a connection.")
    start = await call.session.source_start(name, body.arguments)
    existed = name in call.vhost.destinations
    call.session.declare_queue(
        name, body.arguments, durable=body.durable, auto_delete=body.auto_delete, source_start=start
    )
    return created_or_changed(existed)


def _delete(call: Call) -> None:
    name = call.vhost.destination(call["queue"]).name
    call.session.delete_queue(name, if_unused=call.option("if-unused", False), if_empty=call.option("if-empty", False))


def _purge(call: Call) -> None:
    find_queue(call, "purge").purge()


async def _rewind(call: Call) -> Json:
    position = parse_position(call.body(_Rewind).to, call.broker.commits.clock())
    return {"rewound": await rewind(find_queue(call, "rewind"), position)}


_PATH = "/api/queues/{vhost}/{queue}"
ROUTES = [
    *listings("/api/queues", SEE, _list),
    Route("GET", "/api/queues/detailed", SEE, _list),
    Route("GET", _PATH, SEE, _get),
    Route("PUT", _PATH, USE, _put, (on_queue("configure"),)),
    Route("DELETE", _PATH, USE, _delete, (on_queue("configure"),)),
    Route("DELETE", _PATH + "/contents", USE, _purge, (on_queue("read"),)),
    Route("POST", _PATH + "/rewind", USE, _rewind, (on_queue("read"),)),
]

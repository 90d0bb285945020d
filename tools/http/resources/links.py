"""Shovels, mirrors and federation links: their state, and the controls that parameters lack."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, Final

import msgspec
import trio

from ....amqp_bridge.links.federation.base import FEDERATION, FederationLink
from ....amqp_bridge.links.federation.shortcut import add_upstream, remove_upstream
from ....amqp_bridge.links.federation.upstream import UPSTREAM
from ....amqp_bridge.links.link import Link
from ....amqp_bridge.links.mirror import MIRROR, Mirror
from ....amqp_bridge.links.shovel import SHOVEL, Shovel, ends_of
from ....streams.errors import NotFoundError, PreconditionFailedError
from ..call import Call, Json
from ..listing import Listing, rows
from ..replies import bad_request
from ..routes import MAKE_POLICY, MONITOR, Route, listings

_WAIT_SECONDS: Final = 5.0


class _NewLink(msgspec.Struct, forbid_unknown_fields=True):
    value: dict[str, Any]
    exchanges: str | None = None
    queues: str | None = None


class _Promotion(msgspec.Struct, forbid_unknown_fields=True):
    force: bool = False


def show_link(call: Call, link: Link) -> Json:
    status = link.status()
    shown: Json = {
        "name": link.name,
        "vhost": link.site.vhost.name,
        **status._asdict(),
        "attempts": link.attempts,
        "node": call.api.node_name,
        "timestamp": datetime.fromtimestamp(link.changed_at // 1000, UTC).strftime("%Y-%m-%d %H:%M:%S"),
    }
    if isinstance(link, Shovel):
        it = link.definition
        shown |= {key.replace("-", "_"): name for key, name in ends_of(it).items()}
        shown |= {"type": "dynamic", "src_uri": str(link.sources[0]), "dest_uri": str(link.destinations[0])}
        shown |= {"src_protocol": it.src_protocol, "dest_protocol": it.dest_protocol, "rate": it.rate}
        shown |= {"forwarded": status.moved, "reason": status.error, "guarantee": it.guarantee}
    elif isinstance(link, Mirror):
        shown |= {"uri": str(link.sources[0]), "source_stream": link.source_stream}
    elif isinstance(link, FederationLink):
        shown |= {"upstream": link.name, "id": link.row.id, "uri": str(link.sources[0]), "status": status.state}
        shown |= {"type": link.subject, link.subject: link.local_name, f"upstream_{link.subject}": link.upstream_name}
    return shown


def _links(call: Call, kind: str) -> list[Link]:
    return [link for vhost in call.vhosts for link in call.api.links.sites[vhost.name].of(kind)]


def _named(call: Call, kind: str) -> list[Link]:
    """An upstream has a link for each exchange or queue, and may have none."""
    call.vhost.parameters.get(UPSTREAM if kind == FEDERATION else kind, call["name"])
    return [link for link in _links(call, kind) if link.name == call["name"]]


def _list(kind: str, call: Call) -> Listing[Json]:
    return rows(show_link(call, link) for link in _links(call, kind))


def _get(kind: str, call: Call) -> Json:
    return show_link(call, _named(call, kind)[0])


def _control(kind: str, act: Callable[[Link], None], call: Call) -> None:
    for link in _named(call, kind):
        act(link)


def _restart_federation_link(call: Call) -> None:
    for link in _links(call, FEDERATION):
        if link.row.id == call["id"]:
            return link.restart()
    raise NotFoundError(f"no federation link '{call['id']}'")


async def _add(kind: str, call: Call) -> list[Json]:
    """Set a link up, and reply once it has tried to connect. One that could never run is taken back."""
    vhost, name, body = call.vhost, call["name"], call.body(_NewLink)
    if kind == FEDERATION:
        if (body.exchanges is None) == (body.queues is None):
            raise bad_request("Give a pattern for either exchanges or queues.")
        apply_to, pattern = ("queues", body.queues or "") if body.exchanges is None else ("exchanges", body.exchanges)
        add_upstream(vhost, name, body.value, apply_to, pattern, call.user)
    elif name in vhost.parameters.of(kind):
        raise PreconditionFailedError(f"there is already a {kind} named '{name}': remove it first")
    else:
        vhost.parameters.put(kind, name, body.value, call.user)
    site = call.api.links.sites[vhost.name]
    await call.broker.commits.synced()
    links = [link for link in site.of(kind) if link.name == name]
    with trio.move_on_after(_WAIT_SECONDS):
        for link in links:
            await link.tried.wait()
    for link in links:
        if (status := link.status()).state == "error" and not status.moved and site.links.get(link.key) is link:
            await _remove(kind, call)
            raise PreconditionFailedError(f"{status.error} Nothing was set up.")
    return [show_link(call, link) for link in links]


async def _remove(kind: str, call: Call) -> None:
    links = _named(call, kind)
    if kind == FEDERATION:
        remove_upstream(call.vhost, call["name"], call.user)
    else:
        call.vhost.parameters.remove(kind, call["name"])
    await _cleared(call, links)


async def _cleared(call: Call, links: Sequence[Link]) -> None:
    """Wait a moment, so that if the other broker is up, what the links had there is gone before the reply."""
    await call.broker.commits.synced()
    with trio.move_on_after(_WAIT_SECONDS):
        for link in links:
            await link.ended.wait()
            await call.api.links.sweeper.tried(link.row.id)


async def _promote(call: Call) -> Json:
    [mirror] = _named(call, MIRROR)
    assert isinstance(mirror, Mirror)
    return {"missing": await mirror.promote(call.body(_Promotion).force)}


def _routes(kind: str, path: str) -> list[Route]:
    one = path + "/vhost/{vhost}/{name}"
    return [
        Route("POST", one, MAKE_POLICY, partial(_add, kind)),
        Route("DELETE", one, MAKE_POLICY, partial(_remove, kind)),
        Route("POST", one + "/pause", MAKE_POLICY, partial(_control, kind, Link.pause)),
        Route("POST", one + "/resume", MAKE_POLICY, partial(_control, kind, Link.resume)),
        Route("DELETE", one + "/restart", MAKE_POLICY, partial(_control, kind, Link.restart)),
    ]


ROUTES = [
    *listings("/api/shovels", MONITOR, partial(_list, SHOVEL)),
    Route("GET", "/api/shovels/vhost/{vhost}/{name}", MONITOR, partial(_get, SHOVEL)),
    *_routes(SHOVEL, "/api/shovels"),
    *listings("/api/mirrors", MONITOR, partial(_list, MIRROR)),
    Route("GET", "/api/mirrors/vhost/{vhost}/{name}", MONITOR, partial(_get, MIRROR)),
    Route("POST", "/api/mirrors/vhost/{vhost}/{name}/promote", MAKE_POLICY, _promote),
    *_routes(MIRROR, "/api/mirrors"),
    *listings("/api/federation-links", MONITOR, partial(_list, FEDERATION)),
    Route("DELETE", "/api/federation-links/vhost/{vhost}/{id}/{node}/restart", MAKE_POLICY, _restart_federation_link),
    *_routes(FEDERATION, "/api/federation"),
]

"""A virtual host's routing as a graph, and the way through it that a message would take."""

from collections.abc import Iterator
from typing import Any, Final, NamedTuple

import msgspec

from ....amqp_bridge.links.address import Address
from ....amqp_bridge.links.federation.base import FEDERATION, FederationLink
from ....amqp_bridge.links.mirror import MIRROR, Mirror
from ....amqp_bridge.links.shovel import SHOVEL, Shovel
from ....amqp_bridge.queues.queue import Queue
from ....protocol.amqp091.properties import Properties
from ....streams.routing import Binding
from ....streams.routing.matchers import Probe
from ....streams.vhost import VirtualHost
from ..call import Call, Json
from ..replies import bad_request, plain
from ..routes import SEE, Route
from ..slices import map_politely

_EDGES_MAX: Final = 150

Node = tuple[str, str]  # `exchange`, `queue` (or stream) or `remote`, and a name.


class _Edge(NamedTuple):
    kind: str
    source: Node
    target: Node
    label: str = ""
    binding: Binding | None = None


def _bound(binding: Binding) -> _Edge:
    target = "exchange" if binding.to_exchange else "queue", binding.destination
    return _Edge("binding", ("exchange", binding.source), target, binding.key, binding)


def _alternate(source: str, target: str) -> _Edge:
    return _Edge("alternate", ("exchange", source), ("exchange", target))


def _end(vhost: VirtualHost, address: Address, name: str, is_exchange: bool) -> Node:
    if address.is_local and address.uri.vhost == vhost.name:
        return "exchange" if is_exchange else "queue", name
    return "remote", f"{name} at {address}"


def _links(call: Call) -> Iterator[_Edge]:
    vhost, site = call.vhost, call.api.links.sites[call.vhost.name]
    for link in [*site.of(SHOVEL), *site.of(MIRROR), *site.of(FEDERATION)]:
        if isinstance(link, Shovel):
            it = link.definition
            to_exchange = not (it.dest_stream or it.dest_queue or it.dest_name in vhost.destinations)
            source = _end(vhost, link.sources[0], it.source_name, bool(it.src_exchange))
            target = _end(vhost, link.destinations[0], it.destination_name or "", to_exchange)
        elif isinstance(link, Mirror):
            source, target = _end(vhost, link.sources[0], link.source_stream, False), ("queue", link.name)
        else:
            assert isinstance(link, FederationLink)
            source = _end(vhost, link.sources[0], link.upstream_name, link.subject == "exchange")
            target = link.subject, link.local_name
        yield _Edge(link.kind, source, target, link.name)


def _others(call: Call) -> Iterator[_Edge]:
    """The edges that are not bindings."""
    if call.user.has_tag("monitoring"):
        yield from _links(call)
    for exchange in call.vhost.router.exchanges.values():
        if exchange.alternate is not None:
            yield _alternate(exchange.name, exchange.alternate)
    for queue in call.vhost.destinations.values():
        if isinstance(queue, Queue) and (queue.arguments or queue.effective.values):
            if queue.source is not None:
                yield _Edge("source", ("queue", queue.source.stream.name), ("queue", queue.name))
            if (dead := queue.rules.dead_letter_exchange) is not None:
                key = queue.rules.dead_letter_key or ""
                # The default exchange has no bindings to draw, and its key is the name of a queue.
                target, label = (("queue", key), "") if key and not dead else (("exchange", dead), key)
                yield _Edge("dead-letter", ("queue", queue.name), target, label)


def _taken(call: Call) -> list[_Edge]:
    """The edges that the message in the query would follow. It sends nothing, and counts as nothing."""
    router, key, start = call.vhost.router, call.option("routing_key", ""), call.query["exchange"]
    try:
        headers = msgspec.json.decode(call.option("headers", "{}"), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise bad_request(f"The headers are not a JSON object: {error}") from None
    if start in ("", "amq.default"):
        return [_Edge("binding", ("exchange", ""), ("queue", key), key)] if key in call.vhost.destinations else []
    copies = [each for name in ("CC", "BCC") if isinstance(headers.get(name), list) for each in headers[name]]
    probe = Probe([key, *(each for each in copies if isinstance(each, str))], lambda: Properties(headers=headers))
    taken: list[_Edge] = []
    reached, seen = [router.exchange(start)], {start}
    for exchange in reached:
        edges = [_bound(binding) for binding in exchange.matcher.match(probe)]
        if not edges and exchange.alternate is not None and exchange.alternate in router.exchanges:
            edges = [_alternate(exchange.name, exchange.alternate)]
        taken += edges
        for kind, name in (edge.target for edge in edges):
            if kind == "exchange" and name not in seen:
                seen.add(name)
                reached.append(router.exchanges[name])
    return taken


def _show_node(vhost: VirtualHost, node: Node) -> Json:
    kind, name = node
    found = vhost.router.exchanges.get(name) if kind == "exchange" else vhost.destinations.get(name)
    return {"kind": kind, "name": name, "type": found.kind if found and kind != "remote" else None}


async def _graph(call: Call) -> Json:
    """Where there are too many edges to draw, those that the message takes come first."""
    vhost, wanted, is_trial = call.vhost, call.option("name", "").lower(), "exchange" in call.query
    taken = dict.fromkeys(_taken(call) if is_trial else ())
    edges = [*_others(call), *await map_politely(_bound, vhost.router.bindings())]
    if wanted:
        kept = await map_politely(lambda it: wanted in f"{it.source[1]}\0{it.target[1]}\0{it.label}".lower(), edges)
        edges = [edge for edge, keep in zip(edges, kept, strict=True) if keep]
    shown = list(dict.fromkeys([*taken, *edges[:_EDGES_MAX]]))[:_EDGES_MAX]
    numbers = {node: n for n, node in enumerate(dict.fromkeys(end for it in shown for end in (it.source, it.target)))}
    return {
        "nodes": [_show_node(vhost, node) for node in numbers],
        "edges": [
            {
                "kind": edge.kind,
                "from": numbers[edge.source],
                "to": numbers[edge.target],
                "label": edge.label,
                "arguments": plain(edge.binding.arguments) if edge.binding else {},
                "taken": edge in taken,
            }
            for edge in shown
        ],
        "edge_count": max(len(edges), len(shown)),
        "destinations": sorted({it.target[1] for it in taken if it.target[0] == "queue"}) if is_trial else None,
    }


ROUTES = [Route("GET", "/api/routing/{vhost}", SEE, _graph)]

"""Bindings. In a path, one is named by its `properties_key`: its key, and a digest if it has arguments."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

import msgspec
from starlette.responses import Response

from ....streams.errors import NotFoundError
from ....streams.routing import Binding
from ....streams.vhost import VirtualHost
from ..call import Call, Json
from ..listing import Listing
from ..replies import plain
from ..routes import SEE, USE, Route, listings, on_exchange, on_queue

# A bare name stands for the binding that every queue has to the default exchange.
_Item = tuple[VirtualHost, Binding | str]


class _Body(msgspec.Struct):
    routing_key: str = ""
    arguments: dict[str, Any] = {}


def show_binding(vhost: VirtualHost, binding: Binding | str) -> Json:
    if isinstance(binding, str):
        binding = Binding("", binding, False, binding, {})
    return {
        "source": binding.source,
        "vhost": vhost.name,
        "destination": binding.destination,
        "destination_type": "exchange" if binding.to_exchange else "queue",
        "routing_key": binding.key,
        "arguments": plain(binding.arguments),
        "properties_key": _properties_key(binding),
    }


def _properties_key(binding: Binding) -> str:
    key = quote(binding.key, safe="", errors="surrogateescape").replace("~", "%7E")
    return f"{key}~{binding.id[:12]}" if binding.arguments else key or "~"


def _listing(items: Iterable[_Item]) -> Listing[_Item]:
    return Listing(items, lambda item: show_binding(*item))


def _list(call: Call) -> Listing[_Item]:
    def bindings(vhost: VirtualHost) -> list[Binding | str]:
        return [*sorted(vhost.destinations), *vhost.router.bindings()]

    return _listing((vhost, each) for vhost in call.vhosts for each in bindings(vhost))


def _from_exchange(call: Call) -> Listing[_Item]:
    exchange = call.vhost.router.exchange(call["exchange"])
    found: Iterable[Binding | str] = exchange.bindings if exchange.name else sorted(call.vhost.destinations)
    return _listing((call.vhost, each) for each in found)


def _to_exchange(call: Call) -> Listing[_Item]:
    router = call.vhost.router
    return _listing(
        (call.vhost, b) for b in router.bindings_to(router.exchange(call["exchange"]).name, to_exchange=True)
    )


def _to_queue(call: Call) -> Listing[_Item]:
    name = call.vhost.destination(call["queue"]).name
    found: list[Binding | str] = [name, *call.vhost.router.bindings_to(name)]
    return _listing((call.vhost, each) for each in found)


def _target(call: Call) -> tuple[str, bool]:
    """The destination in the path, and whether it is an exchange. Both ends must exist."""
    call.vhost.router.exchange(call["source"])
    if "target" in call.parts:
        return call.vhost.router.exchange(call["target"]).name, True
    return call.vhost.destination(call["queue"]).name, False


def _between(call: Call) -> list[Binding]:
    name, to_exchange = _target(call)
    return [
        each for each in call.vhost.router.bindings_to(name, to_exchange=to_exchange) if each.source == call["source"]
    ]


def _named(call: Call) -> Binding:
    """Clients differ in whether they percent-encode `properties_key` once more for the path."""
    bindings = _between(call)
    for wanted in (call["key"], quote(call["key"], safe="")):
        for binding in bindings:
            if _properties_key(binding) == wanted:
                return binding
    raise NotFoundError(f"no binding '{call['key']}' between these two")


def _list_between(call: Call) -> Listing[_Item]:
    return _listing((call.vhost, each) for each in _between(call))


def _get(call: Call) -> Json:
    return show_binding(call.vhost, _named(call))


def _bind(call: Call) -> Response:
    body = call.body(_Body)
    name, to_exchange = _target(call)
    call.session.bind(call["source"], name, body.routing_key, body.arguments, to_exchange=to_exchange)
    key = _properties_key(Binding(call["source"], name, to_exchange, body.routing_key, body.arguments))
    return Response(status_code=201, headers={"location": f"{quote(name, safe='')}/{quote(key, safe='')}"})


def _unbind(call: Call) -> None:
    found = _named(call)
    call.session.unbind(found.source, found.destination, found.key, found.arguments, to_exchange=found.to_exchange)


ROUTES = [
    *listings("/api/bindings", SEE, _list),
    Route("GET", "/api/exchanges/{vhost}/{exchange}/bindings/source", SEE, _from_exchange),
    Route("GET", "/api/exchanges/{vhost}/{exchange}/bindings/destination", SEE, _to_exchange),
    Route("GET", "/api/queues/{vhost}/{queue}/bindings", SEE, _to_queue),
    *(
        route
        for path, write in (
            ("/api/bindings/{vhost}/e/{source}/q/{queue}", on_queue("write")),
            ("/api/bindings/{vhost}/e/{source}/e/{target}", on_exchange("write", "target")),
        )
        for route in (
            Route("GET", path, SEE, _list_between),
            Route("POST", path, USE, _bind, (write, on_exchange("read", "source"))),
            Route("GET", path + "/{key}", SEE, _get),
            Route("DELETE", path + "/{key}", USE, _unbind, (write, on_exchange("read", "source"))),
        )
    ),
]

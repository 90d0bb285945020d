"""Exchanges."""

from typing import Any

import msgspec
from starlette.responses import Response

from ....streams.routing import Exchange
from ....streams.vhost import VirtualHost
from ..call import Call, Json
from ..listing import Listing
from ..rates import counts_of
from ..replies import created_or_changed, plain
from ..routes import SEE, USE, Route, listings, on_exchange
from .stats import EXCHANGE_STATS, show_message_stats


class ExchangeBody(msgspec.Struct):
    type: str = "direct"
    durable: bool = True
    auto_delete: bool = False
    internal: bool = False
    arguments: dict[str, Any] = {}


def show_exchange(call: Call, vhost: VirtualHost, exchange: Exchange) -> Json:
    return {
        "name": exchange.name,
        "vhost": vhost.name,
        "type": exchange.kind,
        "durable": exchange.durable,
        "auto_delete": exchange.auto_delete,
        "internal": exchange.internal,
        "arguments": plain(exchange.arguments),
        "policy": exchange.policy,
        "message_stats": show_message_stats(counts_of(exchange), call.api.rates.of(exchange), EXCHANGE_STATS),
    }


def _list(call: Call) -> Listing[tuple[VirtualHost, Exchange]]:
    found = [(vhost, each) for vhost in call.vhosts for _, each in sorted(vhost.router.exchanges.items())]
    return Listing(found, lambda item: show_exchange(call, *item))


def _get(call: Call) -> Json:
    return show_exchange(call, call.vhost, call.vhost.router.exchange(call["exchange"]))


def _put(call: Call) -> Response:
    body, name = call.body(ExchangeBody), call["exchange"]
    existed = name in call.vhost.router.exchanges
    call.session.declare_exchange(
        name, body.type, body.arguments, durable=body.durable, auto_delete=body.auto_delete, internal=body.internal
    )
    return created_or_changed(existed)


def _delete(call: Call) -> None:
    router = call.vhost.router
    router.delete_exchange(router.exchange(call["exchange"]).name, if_unused=call.option("if-unused", False))


def _route(call: Call) -> Json:
    """Where a message with this key and no headers would go."""
    names = call.vhost.router.route(call["exchange"], [call.option("routing_key", "")]).names
    return {"destinations": sorted(name for name in names if name in call.vhost.destinations)}


_PATH = "/api/exchanges/{vhost}/{exchange}"
ROUTES = [
    *listings("/api/exchanges", SEE, _list),
    Route("GET", _PATH, SEE, _get),
    Route("PUT", _PATH, USE, _put, (on_exchange("configure"),)),
    Route("DELETE", _PATH, USE, _delete, (on_exchange("configure"),)),
    Route("GET", _PATH + "/route", SEE, _route),
]

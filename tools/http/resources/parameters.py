"""Runtime parameters, global parameters and the limits of virtual hosts."""

from typing import Any

import msgspec
from starlette.responses import Response

from ....streams.errors import NotFoundError
from ....streams.parameters import GLOBAL, VHOST_LIMITS
from ....streams.vhost import VirtualHost
from ..call import Call, Json
from ..listing import Listing, rows
from ..replies import created_or_changed
from ..routes import ADMINISTER, MAKE_POLICY, SEE, Route, listings
from .users import LimitBody


class _Body(msgspec.Struct):
    value: Any


def _show(vhost: VirtualHost, component: str, name: str) -> Json:
    value = vhost.parameters.get(component, name)
    if component not in vhost.parameters.components:
        raise NotFoundError(f"component {component} not found")
    value = vhost.parameters.components[component].redact(value)
    return {"vhost": vhost.name, "component": component, "name": name, "value": value}


def _list(call: Call) -> Listing[Json]:
    return rows(
        _show(vhost, component, name)
        for vhost in call.vhosts
        for component in sorted(vhost.parameters.components)
        if call.parts.get("component", component) == component
        for name in sorted(vhost.parameters.of(component))
    )


def _get(call: Call) -> Json:
    return _show(call.vhost, call["component"], call["name"])


def _put(call: Call) -> Response:
    existed = call["name"] in call.vhost.parameters.of(call["component"])
    call.vhost.parameters.put(call["component"], call["name"], call.body(_Body).value, call.user)
    return created_or_changed(existed)


def _delete(call: Call) -> None:
    if call["component"] == VHOST_LIMITS:
        call.user.require_tag("administrator")
    call.vhost.parameters.remove(call["component"], call["name"])


def _list_global(call: Call) -> Listing[Json]:
    return rows({"name": name, "value": value} for name, value in sorted(call.broker.parameters.of(GLOBAL).items()))


def _get_global(call: Call) -> Json:
    return {"name": call["name"], "value": call.broker.parameters.get(GLOBAL, call["name"])}


def _put_global(call: Call) -> Response:
    existed = call["name"] in call.broker.parameters.of(GLOBAL)
    call.broker.parameters.put(GLOBAL, call["name"], call.body(_Body).value, call.user)
    return created_or_changed(existed)


def _delete_global(call: Call) -> None:
    call.broker.parameters.remove(GLOBAL, call["name"])


def _list_limits(call: Call) -> Listing[Json]:
    return rows({"vhost": vhost.name, "value": limits} for vhost in call.vhosts if (limits := vhost.parameters.limits))


def _set_limit(call: Call) -> None:
    call.vhost.parameters.set_limit(call["limit"], call.body(LimitBody).value)


def _clear_limit(call: Call) -> None:
    call.vhost.parameters.set_limit(call["limit"], None)


ROUTES = [
    Route("GET", "/api/parameters", MAKE_POLICY, _list),
    *listings("/api/parameters/{component}", MAKE_POLICY, _list),
    Route("GET", "/api/parameters/{component}/{vhost}/{name}", MAKE_POLICY, _get),
    Route("PUT", "/api/parameters/{component}/{vhost}/{name}", MAKE_POLICY, _put),
    Route("DELETE", "/api/parameters/{component}/{vhost}/{name}", MAKE_POLICY, _delete),
    Route("GET", "/api/global-parameters", ADMINISTER, _list_global),
    Route("GET", "/api/global-parameters/{name}", ADMINISTER, _get_global),
    Route("PUT", "/api/global-parameters/{name}", ADMINISTER, _put_global),
    Route("DELETE", "/api/global-parameters/{name}", ADMINISTER, _delete_global),
    *listings("/api/vhost-limits", SEE, _list_limits),
    Route("PUT", "/api/vhost-limits/{vhost}/{limit}", ADMINISTER, _set_limit),
    Route("DELETE", "/api/vhost-limits/{vhost}/{limit}", ADMINISTER, _clear_limit),
]

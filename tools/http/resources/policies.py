"""Policies and operator policies."""

import msgspec
from starlette.responses import Response

from ....streams.policies import Policy, PolicySet
from ....streams.vhost import VirtualHost
from ..call import Call, Json
from ..listing import Listing, rows
from ..replies import created_or_changed
from ..routes import ADMINISTER, MAKE_POLICY, Route, listings

_OPERATOR_PATH = "/api/operator-policies"


def show_policy(vhost: str, name: str, policy: Policy) -> Json:
    return {"vhost": vhost, "name": name, **msgspec.to_builtins(policy)}


def _set(call: Call, vhost: VirtualHost) -> PolicySet:
    return vhost.policies.operator if call.route.path.startswith(_OPERATOR_PATH) else vhost.policies.regular


def _list(call: Call) -> Listing[Json]:
    return rows(
        show_policy(vhost.name, name, policy)
        for vhost in call.vhosts
        for name, policy in sorted(_set(call, vhost).policies.items())
    )


def _get(call: Call) -> Json:
    return show_policy(call["vhost"], call["name"], _set(call, call.vhost).get(call["name"]))


def _put(call: Call) -> Response:
    policies = _set(call, call.vhost)
    existed = call["name"] in policies.policies
    policies.put(call["name"], call.body(Policy))
    return created_or_changed(existed)


def _delete(call: Call) -> None:
    _set(call, call.vhost).remove(call["name"])


ROUTES = [
    route
    for path, changing in (("/api/policies", MAKE_POLICY), (_OPERATOR_PATH, ADMINISTER))
    for route in (
        *listings(path, MAKE_POLICY, _list),
        Route("GET", path + "/{vhost}/{name}", MAKE_POLICY, _get),
        Route("PUT", path + "/{vhost}/{name}", changing, _put),
        Route("DELETE", path + "/{vhost}/{name}", changing, _delete),
    )
]

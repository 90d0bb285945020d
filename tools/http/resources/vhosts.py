"""Virtual hosts."""

from starlette.responses import Response

from ....streams.access.accounts import Account, Permission
from ....streams.vhost import VhostFacts, VirtualHost
from ...definitions.document import Metadata, changed_facts
from ..call import Call, Json
from ..listing import Listing, rows
from ..replies import created_or_changed
from ..routes import ADMINISTER, SEE, Route
from .stats import total_depth, total_message_stats


async def _show(call: Call, vhost: VirtualHost) -> Json:
    facts = vhost.facts
    metadata = {
        "description": facts.description,
        "tags": facts.tags,
        "default_queue_type": facts.default_queue_type or call.broker.settings.default_queue_type,
    }
    return {
        "name": vhost.name,
        **metadata,
        "metadata": metadata,
        "tracing": False,
        "cluster_state": {call.api.node_name: "running"},
        **(await total_depth([vhost])).show(),
        "message_stats": await total_message_stats(call, [vhost]),
    }


async def _list(call: Call) -> Listing[Json]:
    return rows([await _show(call, vhost) for vhost in call.vhosts])


async def _get(call: Call) -> Json:
    return await _show(call, call.vhost)


def _put(call: Call) -> Response:
    current = call.broker.vhosts.get(call["vhost"])
    call.broker.put_vhost(call["vhost"], changed_facts(current.facts if current else VhostFacts(), call.body(Metadata)))
    if current is None and isinstance(call.user, Account):  # As on RabbitMQ, its creator may use it.
        call.broker.access.accounts.set_permission(call.user.name, call["vhost"], Permission(".*", ".*", ".*"))
    return created_or_changed(current is not None)


def _delete(call: Call) -> None:
    call.broker.delete_vhost(call["vhost"])


ROUTES = [
    Route("GET", "/api/vhosts", SEE, _list),
    Route("GET", "/api/vhosts/{vhost}", SEE, _get),
    Route("PUT", "/api/vhosts/{vhost}", ADMINISTER, _put),
    Route("DELETE", "/api/vhosts/{vhost}", ADMINISTER, _delete),
]

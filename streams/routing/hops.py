"""How federation keeps a message from going too far, or in a circle."""

from typing import Final

from ...protocol.amqp091.tables import Table, Value

UPSTREAM_TYPE: Final = "x-federation-upstream"
RECEIVED_FROM: Final = "x-received-from"


def names_place(item: Value, cluster_name: Value, vhost: Value) -> bool:
    return isinstance(item, dict) and (item.get("cluster-name"), item.get("vhost")) == (cluster_name, vhost)


def may_pass(headers: Table, hops_max: int, cluster_name: Value, vhost: Value) -> bool:
    """Whether a message may go on to the downstream of that name."""
    visits = headers.get(RECEIVED_FROM)
    if not isinstance(visits, list):
        return True
    return len(visits) < hops_max and not any(names_place(visit, cluster_name, vhost) for visit in visits)

"""One module for each resource, each with a table of its `ROUTES`."""

from . import (
    bindings,
    connections,
    exchanges,
    groups,
    health,
    overview,
    parameters,
    permissions,
    policies,
    stream_clients,
    streams,
    users,
    vhosts,
)

ROUTES = [
    *bindings.ROUTES,
    *connections.ROUTES,
    *exchanges.ROUTES,
    *groups.ROUTES,
    *health.ROUTES,
    *overview.ROUTES,
    *parameters.ROUTES,
    *permissions.ROUTES,
    *policies.ROUTES,
    *stream_clients.ROUTES,
    *streams.ROUTES,
    *users.ROUTES,
    *vhosts.ROUTES,
]

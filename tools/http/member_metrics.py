"""The metrics that only a cluster has."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Final

from ...streams.cluster.steering import state_of

if TYPE_CHECKING:
    from ..member import MemberNode
    from .metrics import Row

_NODES: Final = (
    ("tailrace_cluster_node_up", "1 while the node holds its lease in etcd"),
    ("tailrace_cluster_node_drained", "1 while it is drained"),
    ("tailrace_cluster_node_memory_bytes", "Its memory in use"),
    ("tailrace_cluster_node_disk_free_bytes", "Its free disk space"),
    ("tailrace_cluster_node_damaged_segments", "Its damaged segment files that no replica has mended yet"),
    ("tailrace_cluster_node_alarms", "The alarms that block publishers of the stores that it leads"),
)
_STORES: Final = (
    ("tailrace_store_up", "1 while the store has a leader and enough replicas in sync"),
    ("tailrace_store_epoch", "Rises with each change of leader"),
    ("tailrace_store_replicas", "Its replicas"),
    ("tailrace_store_in_sync_replicas", "Those that are up and have every confirmed message"),
)
_LEADERS: Final = (("tailrace_store_leader", "1 for the node that leads the store"),)


async def tables(member: MemberNode) -> list[tuple[Sequence[Sequence[str]], Sequence[str], list[Row]]]:
    reports, site = await member.reports(), member.membership.site
    view = site.registry.view
    nodes: list[Row] = []
    for name, each in view.members.items():
        report = reports.get(name)
        usage: Sequence[int | None] = [None] * 4
        if report is not None:
            usage = report.memory_used, report.disk_free, report.damaged_files, len(report.alarms)
        nodes.append(((name,), (name in view.alive, each.drained, *usage)))
    stores: list[Row] = []
    for number, store in view.stores.items():
        is_up, in_sync = state_of(view, number, site.cluster.quorum) != "unavailable", store.in_sync.keys() & view.alive
        stores.append(((str(number),), (is_up, store.epoch, len(store.replicas), len(in_sync))))
    leaders: list[Row] = [((str(number), store.leader), (1,)) for number, store in view.stores.items()]
    return [(_NODES, ("node",), nodes), (_STORES, ("store",), stores), (_LEADERS, ("store", "node"), leaders)]

"""Entering a cluster, or founding one."""

import logging
from functools import partial
from random import Random
from typing import Final

import msgspec
import trio

from ...segments.disk import Disk
from ..machine import Machine
from .errors import ClusterError, EtcdError
from .peers import Dial, Peers
from .registry import Registry
from .replica import Mark, Replica, has_data, new_id, read_mark
from .settings import ClusterSettings
from .site import Host
from .view import ALIVE, CHARTER, HOME, MEMBERS, Charter, Member, Placement, View, store_key

_logger = logging.getLogger(__name__)

_RETRY_SECONDS: Final = 0.25
_LAPSE_MARGIN_SECONDS: Final = 2


async def join(
    registry: Registry,
    settings: ClusterSettings,
    member: Member,
    host: Host,
    machine: Machine,
    dial: Dial,
) -> tuple[Peers, dict[int, Replica]]:
    """Enter `member` under the node's name, waiting for etcd as long as it takes.

    The first node brings all the stores of its data folder into the cluster.
    """
    disks = {number: host.disk(number) for number in sorted({HOME, *host.stores()})}
    complaints = set()
    while True:
        try:
            charter, replicas = await _join(registry, settings, member, disks, machine)
        except EtcdError as error:
            if str(error) not in complaints:
                complaints.add(str(error))
                _logger.warning("Waiting to join the cluster: %s.", error)
            await trio.sleep(_RETRY_SECONDS)
        else:
            secret = settings.secret or charter.secret or ""
            return Peers(settings.node, charter.id, secret, dial, machine.random, settings.patience_seconds), replicas


async def _join(
    registry: Registry, settings: ClusterSettings, member: Member, disks: dict[int, Disk], machine: Machine
) -> tuple[Charter, dict[int, Replica]]:
    name, random, disk = settings.node, machine.random, disks[HOME]
    deadline = trio.current_time() + settings.lease_seconds + _LAPSE_MARGIN_SECONDS
    while True:
        view, mark = await registry.refresh(), await machine.offload(partial(read_mark, disk))
        if view.charter is None:
            if mark is not None:
                raise ClusterError(
                    f"{disk.location} belongs to a cluster that etcd does not know. No file was changed. Check --etcd "
                    "and cluster_formation.etcd.*, or see 'If etcd's data is lost' in docs/cluster.md."
                )
            await registry.swap(view.revisions(CHARTER), {CHARTER: _new_charter(settings, random)})
            continue
        _check(view, settings, member, disk, mark)
        earlier = view.members.get(name)
        member_id = mark.member if mark else new_id(random)
        is_same = earlier is not None and (earlier.id, earlier.host) == (member_id, member.host)
        if name in view.alive and not is_same:
            if trio.current_time() > deadline:
                raise ClusterError(f"A node named {name} is running already. Stop it, or give this one another --node.")
            await trio.sleep(_RETRY_SECONDS)
            continue
        replicas = {
            number: await machine.offload(partial(Replica, each, random, view.charter.id, member_id))
            for number, each in disks.items()
        }
        entered = msgspec.structs.replace(member, id=member_id, drained=earlier is not None and earlier.drained)
        writes: dict[str, object] = {MEMBERS + name: entered}
        for number, replica in replicas.items() if HOME not in view.stores else ():
            writes[store_key(number)] = Placement(1, name, (name,), {name: replica.mark.identity})
        if await registry.swap(view.revisions(ALIVE + name, *writes), writes):
            return view.charter, replicas


def _new_charter(settings: ClusterSettings, random: Random) -> Charter:
    return Charter(new_id(random), None if settings.secret else random.randbytes(32).hex())


def _check(view: View, settings: ClusterSettings, member: Member, disk: Disk, mark: Mark | None) -> None:
    assert view.charter is not None
    if mark is not None and mark.cluster != view.charter.id:
        raise ClusterError(
            f"{disk.location} belongs to another cluster than the one in etcd. No file was changed. "
            "Check --etcd and cluster_formation.etcd.*, or start with an empty data folder."
        )
    home = view.stores.get(HOME)
    is_ours = home is None or (mark is not None and (mark.epoch > 0 or mark.identity in home.in_sync.values()))
    if not is_ours and has_data(disk):
        raise ClusterError(
            f"{disk.location} holds a single node's data, which joining a cluster that exists would overwrite. "
            "No message was changed. Start this node first, under a new cluster_formation.etcd.cluster_name, "
            "or use an empty data folder."
        )
    if (settings.secret is None) == (view.charter.secret is None):
        mend = "Set the same cluster.secret here" if settings.secret is None else "Remove cluster.secret here"
        raise ClusterError(f"The cluster was founded with{'out' * bool(settings.secret)} a secret of its own. {mend}.")
    for name, other in view.members.items():
        if name != settings.node and mark is not None and other.id == mark.member:
            raise ClusterError(f"{disk.location} is the data of node {name}. Give --node {name}, or an empty folder.")
        if name != settings.node and (other.versions[0] > member.versions[1] or member.versions[0] > other.versions[1]):
            raise ClusterError(
                f"Node {name} runs Tailrace {other.release}, which shares no replication version with this release. "
                "Upgrade every node through the releases in between, one release at a time."
            )

"""What an operator can ask of a cluster. Each writes a wish to etcd, and the stores' leaders carry it out."""

from collections.abc import Callable
from typing import Any

import msgspec

from ..errors import NotFoundError, PreconditionFailedError
from .placing import balance, live_plan
from .registry import Registry
from .view import ALIVE, MEMBERS, Member, View, store_key


async def drain(registry: Registry, name: str, is_drained: bool = True) -> None:
    def writes(view: View) -> dict[str, object]:
        member = _member(view, name)
        if is_drained and view.serving == [name]:
            raise PreconditionFailedError(f"node {name} is the last one that is up and not drained")
        return {MEMBERS + name: msgspec.structs.replace(member, drained=is_drained)}

    await _change(registry, writes)


async def remove(registry: Registry, name: str, quorum: int) -> None:
    def writes(view: View) -> dict[str, object]:
        _member(view, name)
        if name in view.alive and (name in view.serving or any(each.leader == name for each in view.stores.values())):
            raise PreconditionFailedError(f"node {name} is running. Drain it or stop it first")
        if needed := needed_for(view, name, quorum):
            raise PreconditionFailedError(
                f"without node {name}, store {needed[0]} would have fewer than {quorum} replicas in sync. "
                "Add a node or bring one back first"
            )
        return {MEMBERS + name: None, ALIVE + name: None}

    await _change(registry, writes)


async def rebalance(registry: Registry, replicas: int) -> None:
    def writes(view: View) -> dict[str, object]:
        return {
            store_key(number): msgspec.structs.replace(store, plan=plan)
            for number, plan in balance(view, replicas).items()
            if (store := view.stores[number]).plan or plan[0] != store.leader or set(plan) != set(store.replicas)
        }

    await _change(registry, writes)


def needed_for(view: View, name: str, quorum: int) -> list[int]:
    """The stores that cannot commit without this node."""
    return [
        number
        for number, store in view.stores.items()
        if name in store.in_sync and sum(each != name and each in view.alive for each in store.in_sync) < quorum
    ]


def state_of(view: View, number: int, quorum: int) -> str:
    store = view.stores[number]
    count = sum(name in view.alive for name in store.in_sync)
    if store.leader not in view.alive or count < quorum:
        return "unavailable"
    if store.plan:
        return "moving"
    return "degraded" if count < len(store.replicas) else "running"


def describe(view: View, quorum: int) -> dict[str, Any]:
    """All that etcd alone can tell."""
    nodes = [
        {
            "name": name,
            "up": name in view.alive,
            "drained": member.drained,
            "address": f"[{member.host}]:{member.port}" if ":" in member.host else f"{member.host}:{member.port}",
            "release": member.release,
            "alarms": [],
            "listeners": {},
        }
        for name, member in view.members.items()
    ]
    stores = [
        {
            "store": number,
            "state": state_of(view, number, quorum),
            "leader": store.leader,
            "epoch": store.epoch,
            "replicas": list(store.replicas),
            "in_sync": list(store.in_sync),
            "plan": list(live_plan(view, number)),
        }
        for number, store in view.stores.items()
    ]
    return {"replication_version": view.version, "nodes": nodes, "stores": stores}


def _member(view: View, name: str) -> Member:
    if name not in view.members:
        raise NotFoundError(f"no node '{name}' in this cluster, which has {', '.join(view.members)}")
    return view.members[name]


async def _change(registry: Registry, writes_for: Callable[[View], dict[str, object]]) -> None:
    view = await registry.refresh()
    while (writes := writes_for(view)) and not await registry.swap(view.revisions(*writes), writes):
        view = registry.view

"""Which nodes hold a store, and which leads it."""

from collections import Counter

from .view import View


def choose_replicas(view: View, number: int, count: int) -> tuple[str, ...]:
    """A node that is down keeps its place until an operator removes it.

    Free places go to the least loaded, and rather than stay free, to nodes that are drained or down.
    """
    current = view.stores[number]
    kept = [name for name in current.replicas if name in view.members]
    if plan := live_plan(view, number):
        is_done = current.leader == plan[0] and all(name in current.in_sync for name in plan)
        return tuple(sorted(plan if is_done else {*plan, *kept}))
    kept.sort(key=lambda name: (name != current.leader, name not in current.in_sync))
    load = Counter(name for each in view.stores.values() for name in each.replicas)
    spare = [name for name in view.members if name not in kept]
    spare.sort(key=lambda name: (name not in view.serving, name not in view.alive, load[name]))
    return tuple(sorted((kept + spare)[:count]))


def live_plan(view: View, number: int) -> tuple[str, ...]:
    """A plan is given up once a node that it counts on stops serving."""
    current = view.stores[number]
    needed = [name for name in current.plan if name == current.plan[0] or name not in current.replicas]
    is_live = all(name in view.serving for name in needed) and all(name in view.members for name in current.plan)
    return current.plan if is_live else ()


def balance(view: View, count: int) -> dict[int, tuple[str, ...]]:
    """For each store its nodes, leader first: spread evenly over those that serve, and otherwise where they are."""
    nodes, stores = view.serving, sorted(view.stores.items())
    if not nodes:
        return {}
    plans: dict[int, list[str]] = {number: [] for number, _ in stores}
    load: Counter[str] = Counter()

    def add(number: int, name: str) -> None:
        plans[number].append(name)
        load[name] += 1

    for size in (1, min(count, len(nodes))):
        share = max(1, size * len(stores) // len(nodes))
        for number, store in stores:
            for name in (store.leader,) if size == 1 else store.replicas:
                if name in nodes and name not in plans[number] and len(plans[number]) < size and load[name] < share:
                    add(number, name)
        for number, store in stores:
            while len(plans[number]) < size:
                free = [name for name in nodes if name not in plans[number]]
                add(number, min(free, key=lambda name: (load[name], name not in store.in_sync)))
    for number, store in stores:  # With too few nodes serving, those that are down or drained keep their places.
        plans[number] += [name for name in store.replicas if name in view.members and name not in plans[number]]
    return {number: tuple(plan[:count]) for number, plan in plans.items()}


def should_found_store(view: View, name: str, stores: int | None) -> bool:
    """A cluster has a store for each node unless told otherwise. The node that leads the fewest adds the next."""
    if len(view.stores) >= (stores or len(view.serving)) or name not in view.serving:
        return False
    led = Counter(each.leader for each in view.stores.values())
    return name == min(view.serving, key=lambda each: led[each])

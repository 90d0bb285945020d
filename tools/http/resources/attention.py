"""What needs someone's attention, the gravest first, each with the way out."""

from collections.abc import Iterator
from itertools import islice
from typing import Final

from ....amqp_bridge.host import PARKED
from ....amqp_bridge.links.federation.base import FEDERATION
from ....amqp_bridge.links.mirror import MIRROR
from ....amqp_bridge.links.shovel import SHOVEL
from ....amqp_bridge.queues.queue import Queue
from ...damage.owners import known_damage
from ..call import Call, Json
from ..routes import SEE, listings

_OF_A_KIND_MAX: Final = 20


def _item(kind: str, problem: str, remedy: str, severity: str = "warning", **subject: str) -> Json:
    return {"kind": kind, "severity": severity, "problem": problem, "remedy": remedy, **subject}


def _alarms(call: Call) -> Iterator[Json]:
    for resource, reason in call.broker.alarms.active.items():
        remedy = reason if call.user.has_tag("monitoring") else "Tell an administrator. Consuming goes on."
        yield _item("alarm", f"The {resource} alarm blocks all publishers.", remedy, "error")
    visible = {vhost.name for vhost in call.vhosts}
    for (vhost, name), reason in call.broker.alarms.local.items():
        if vhost in visible:
            yield _item("blocked", f"Publishers to '{name}' are blocked.", reason, "error", vhost=vhost, stream=name)
    if standstill := call.broker.standstill.reason:
        yield _item("standstill", "Links, expiry and retention are paused.", standstill)


def _cluster(call: Call) -> Iterator[Json]:
    if call.api.member is None or not call.user.has_tag("monitoring"):
        return
    found = call.api.member.describe()
    for store in found["stores"]:
        if store["state"] == "unavailable":
            remedy = f"Start the nodes that were in sync: {', '.join(store['in_sync'])}."
            yield _item("store", f"Store {store['store']} is unavailable, and so are its streams.", remedy, "error")
        elif store["alarm"]:
            problem = f"An alarm on node '{store['leader']}' blocks the publishers of store {store['store']}."
            yield _item("store", problem, store["alarm"], "error")
    for node in found["nodes"]:
        if not node["up"]:
            yield _item(
                "node", f"Node '{node['name']}' is down.", "Start it again, or remove it if it is gone for good."
            )


def _damage(call: Call) -> Iterator[Json]:
    damage = known_damage(call.broker.commits.store)
    if call.user.has_tag("monitoring"):
        for problem in damage:
            yield _item("damage", problem, f"Check the disk, and {call.broker.commits.damage_remedy}.", "error")
    elif damage:
        yield _item("damage", "Some stored messages cannot be read.", "Tell an administrator.", "error")


def _links(call: Call) -> Iterator[Json]:
    for vhost in call.vhosts if call.user.has_tag("monitoring") else ():
        for kind in (SHOVEL, MIRROR, FEDERATION):
            for link in call.api.links.sites[vhost.name].of(kind):
                if (status := link.status()).state in ("blocked", "retrying", "error"):
                    has_stopped = status.state == "error"
                    problem = f"The {link.title} {'has stopped' if has_stopped else 'is stuck'}. {status.error or ''}"
                    remedy = "Mend the cause and restart it." if has_stopped else "It goes on once the cause is mended."
                    severity = "error" if has_stopped else "warning"
                    yield _item("link", problem.strip(), remedy, severity, vhost=vhost.name, link=link.name)


def _lags(call: Call) -> Iterator[Json]:
    visible = set(call.vhosts)
    for reader, lag in call.api.history.falling_behind():
        if isinstance(reader, Queue):
            if reader.vhost in visible and not reader.name.endswith(PARKED):
                problem = f"Queue '{reader.name}' keeps growing: {lag:,} messages are ready."
                remedy = "Add consumers, or raise their prefetch." if reader.consumer_count else "Start a consumer."
                yield _item("backlog", problem, remedy, vhost=reader.vhost.name, queue=reader.name)
        elif (stream := reader.stream).vhost in visible and reader.kind != "queue":
            problem = (
                f"The {reader.kind} '{reader.name}' is {lag:,} messages behind on '{stream.name}', and losing ground."
            )
            remedy = "Resume it." if reader.paused else "Start or speed up its readers, or reset it to skip ahead."
            yield _item("lag", problem, remedy, vhost=stream.vhost.name, stream=stream.name, group=reader.name)


def _parked(call: Call) -> Iterator[Json]:
    for vhost in call.vhosts:
        for name in [name for name in vhost.destinations if name.endswith(PARKED)]:
            if isinstance(queue := vhost.destinations[name], Queue) and (count := queue.ready):
                problem = f"{count:,} {'message is' if count == 1 else 'messages are'} parked in '{name}'."
                remedy = "They passed the delivery limit. Mend the consumer, then send them back or purge them."
                yield _item("parked", problem, remedy, vhost=vhost.name, queue=name)


def _list(call: Call) -> list[Json]:
    finders = _alarms, _cluster, _damage, _links, _lags, _parked
    found = [item for find in finders for item in islice(find(call), _OF_A_KIND_MAX)]
    return sorted(found, key=lambda item: item["severity"] != "error")


ROUTES = listings("/api/attention", SEE, _list)

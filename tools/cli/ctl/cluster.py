"""Verbs about the cluster, from rabbitmqctl, rabbitmq-upgrade and rabbitmq-queues."""

import click

from ..admin import Json
from ..waiting import drain_node, wait_until
from .verb import Run, Verbs

verbs = Verbs()

_JOIN = "A node joins when it starts: `tailrace serve --etcd URL --node NAME`, with an empty data folder."
_RESET = "Stop the node, run `tailrace cluster remove NAME`, and delete its data folder."
_STATUS = "A queue or stream has the replicas of its store: see `tailrace cluster status`."
_MEMBERS = "Replicas move with whole stores: see `tailrace cluster rebalance` and `tailrace cluster remove`."
EQUIVALENTS = {
    "join_cluster": _JOIN,
    "stop_app": "The broker is the whole process: `tailrace ctl stop` stops it, and `tailrace cluster drain` idles it.",
    "start_app": "The broker is the whole process: `tailrace serve` starts it.",
    "reset": _RESET,
    "force_reset": _RESET,
    "rebalance": "Run `tailrace cluster rebalance`.",
    **dict.fromkeys(("quorum_status", "stream_status"), _STATUS),
    **dict.fromkeys(("grow", "shrink", "add_member", "delete_member", "add_replica", "delete_replica"), _MEMBERS),
    "force_boot": "Run `tailrace cluster detach` on the data of a node that was in sync. See docs/cluster.md.",
}


@verbs()
def cluster_status(run: Run) -> None:
    """Show the nodes, and the stores that they replicate."""
    run.say(f"Cluster status of node {run.status['node']} ...")
    found = run.admin.get("cluster")
    nodes, running = found["nodes"], [each for each in found["nodes"] if each["up"]]
    maintenance = {each["name"]: ("" if each["drained"] else "not ") + "under maintenance" for each in nodes}
    alarms = [{"node": each["name"], "resource": alarm} for each in running for alarm in each["alarms"]]
    store_line = "Store {store}: {state}, leader: {leader}, epoch: {epoch}, in sync: "
    sections = {
        "Basics": [f"Cluster name: {found['name']}"],
        "Disk Nodes": [each["name"] for each in nodes],
        "Running Nodes": [each["name"] for each in running],
        "Versions": [f"{each['name']}: Tailrace {each['release']}" for each in running],
        "Maintenance status": [f"Node: {name}, status: {text}" for name, text in maintenance.items()],
        "Alarms": [f"{each['resource'].capitalize()} alarm on node {each['node']}" for each in alarms] or ["(none)"],
        "Stores": [store_line.format_map(each) + ", ".join(each["in_sync"]) for each in found["stores"]],
        "Listeners": [
            f"Node: {each['name']}, address: {address}, protocol: {protocol}"
            for each in running
            for protocol, address in each["listeners"].items()
        ],
    }
    as_json = {
        "cluster_name": found["name"],
        "disk_nodes": sections["Disk Nodes"],
        "running_nodes": sections["Running Nodes"],
        "versions": {
            each["name"]: {"product_name": "Tailrace", "product_version": each["release"]} for each in running
        },
        "maintenance_status": maintenance,
        "alarms": alarms,
        "partitions": {},
        "stores": found["stores"],
    }
    run.report([line for title, body in sections.items() for line in (title, "", *body, "")][:-1], as_json)


@verbs("NODE")
def forget_cluster_node(run: Run, node: str) -> None:
    """Take out a node that is down or drained."""
    run.ask(f"Remove node {node!r} from the cluster")
    run.say(f"Removing node {node} from the cluster")
    run.admin.call("DELETE", "cluster", "nodes", node)


@verbs("COUNT")
def await_online_nodes(run: Run, count: str) -> None:
    """Wait until this many nodes are up."""
    wanted = click.IntRange(0)(count)

    def unfinished(found: Json) -> str | None:
        up = sum(each["up"] for each in found["nodes"])
        return f"{up} of {wanted} nodes are up" if up < wanted else None

    run.say(f"Will wait for at least {wanted} nodes to join the cluster of {run.admin.address}.")
    wait_until(run.admin, run.options["timeout"], unfinished)


@verbs()
def check_if_node_is_quorum_critical(run: Run) -> None:
    """Fail if a store would stop without this node."""
    run.admin.get("health", "checks", "node-is-quorum-critical")
    run.report([f"Node {run.admin.address} can stop, and every store goes on"], {"result": "ok"})


@verbs()
def await_online_quorum_plus_one(run: Run) -> None:
    """Wait until every store can do without any one node."""

    def unfinished(found: Json) -> str | None:
        up = {each["name"] for each in found["nodes"] if each["up"]}
        short = [each["store"] for each in found["stores"] if len(up & set(each["in_sync"])) <= found["in_sync_min"]]
        return f"store {short[0]} has no replica to spare" if short and found["clustered"] else None

    wait_until(run.admin, run.options["timeout"], unfinished)


@verbs()
def drain(run: Run) -> None:
    """Have other nodes lead this node's stores."""
    run.say(f"Will put node {run.status['node']} into maintenance mode.")
    drain_node(run.admin, run.status["node"], run.options["timeout"])


@verbs()
def revive(run: Run) -> None:
    """Let this node lead again."""
    run.say(f"Will put node {run.status['node']} back into regular operating mode.")
    run.admin.call("DELETE", "cluster", "nodes", run.status["node"], "drain")

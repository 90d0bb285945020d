"""Three nodes beside three of RabbitMQ, all on this machine. Every stream and queue has three replicas."""

import contextlib
import functools
import signal
import time

import pika

from support.amqp import Client
from support.api import Api
from support.cluster import Cluster, etcd_server
from support.programs import eventually
from support.servers import rabbitmq_server

from .harness import cpu_seconds, row, shared

SMALL = "n=1000000 size=50 size_max=150 batch=100 window=10000"
QUEUED = "n=50000 size=100 props=1 window=1000 type=quorum"

# name: (times better than RabbitMQ, whether the client dials the leader, load commands; the last one is timed)
WORKLOADS = {
    "cluster-stream-publish-small": (2, True, [f"stream-publish {SMALL}"]),
    "cluster-stream-publish-1k": (2, True, ["stream-publish n=150000 size=1000 batch=100 window=10000"]),
    "cluster-stream-publish-unbatched": (2, True, ["stream-publish n=200000 size=100 batch=1 window=1000"]),
    "cluster-quorum-publish": (4, True, [f"queue-publish {QUEUED}"]),
    "cluster-quorum-drain": (4, True, [f"queue-publish {QUEUED}", "queue-drain n=50000 prefetch=1000 type=quorum"]),
    "cluster-quorum-flow": (4, True, [f"queue-flow {QUEUED} prefetch=1000"]),
    "cluster-quorum-flow-via-follower": (4, False, [f"queue-flow {QUEUED} prefetch=1000"]),
}


@shared
def ours(bench):
    folder = bench.scratch / bench.name()
    with etcd_server(folder / "etcd") as etcd, Cluster(folder, etcd.url, command=bench.tailrace) as cluster:
        yield cluster.start("a").start("b").start("c")


@shared
def theirs(bench):
    with contextlib.ExitStack() as stack:
        nodes = [stack.enter_context(rabbitmq_server(private=True))]
        nodes += [stack.enter_context(rabbitmq_server(joins=nodes[0])) for _ in range(2)]
        yield {node.environment["RABBITMQ_NODENAME"]: node for node in nodes}


def run(bench, nodes, dials_leader, commands):
    """Return the rate, and the processor's microseconds per message on the leader and on another node."""
    name, first = bench.name(), next(iter(nodes.values()))
    path = f"queues/%2F/{name}-0"
    with Api(first) as api:
        if commands[0].startswith("stream"):  # As a Stream client makes it, which decides where it goes.
            bench.load(first, name, "stream-publish n=1 size=100")
        else:
            api.put(path, {"durable": True, "arguments": {"x-queue-type": "quorum"}})
        found = eventually(lambda: len((shown := api.http.get(path).json()).get("online") or ()) == 3 and shown)
        leader = nodes[found["leader"]]
        watched = leader, next(node for node in nodes.values() if node is not leader)
        for command in commands:
            before = list(map(cpu_seconds, watched))
            rate = bench.load(watched[not dials_leader], name, command)
        count = bench.scaled(int(command.split()[1].removeprefix("n=")))
        costs = [1e6 * (cpu_seconds(node) - start) / count for node, start in zip(watched, before, strict=True)]
        api.delete(path)
    return rate, costs


def add_row(name, target, dials_leader, commands):
    @row(name, target, against="three RabbitMQ nodes", patience=300)
    def measure(bench):
        reference = theirs(bench)
        rate, costs = run(bench, ours(bench).nodes, dials_leader, commands)
        their_rate, their_costs = run(bench, reference, dials_leader, commands)
        labels = "leader µs per message", "follower", "RabbitMQ's leader", "its follower"
        return rate, their_rate, dict(zip(labels, costs + their_costs, strict=True))


for workload, details in WORKLOADS.items():
    add_row(workload, *details)


def failover(signal_number, bench):
    cluster, name = ours(bench), bench.name()
    leader, follower = cluster.leader(), cluster.followers()[0]
    with Client(follower) as client:
        client.declare(name, queue_type="quorum")
    began = time.perf_counter()
    leader.process.send_signal(signal_number)

    def publish():
        with contextlib.suppress(pika.exceptions.AMQPError), Client(follower) as client:
            client.publish(name, "after")
            return time.perf_counter() - began

    seconds = eventually(publish)
    leader.kill()
    cluster.start(leader.name)
    return seconds, 5


# A stopped process tells the others nothing, like a machine that has died.
for fate, number in {"killed": signal.SIGKILL, "silent": signal.SIGSTOP}.items():
    row(f"cluster-failover-{fate}", 1, "s", against="the longest pause allowed")(functools.partial(failover, number))

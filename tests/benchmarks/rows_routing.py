"""Confirmed publishes through each kind of exchange. No two messages in a row take the same route."""

from .harness import row
from .topology import Topology

AREA = "Routing"
QUEUES = 10


def routed(bench, declare, messages, options):
    def measure(server):
        with Topology(server, bench.name()) as topology:
            topology.queues(QUEUES)
            declare(topology)
            rate = bench.load(server, topology.name, f"queue-publish n={messages} size=100 declare=0 {options}")
            if (arrived := topology.ready(QUEUES)) != bench.scaled(messages):
                raise RuntimeError(f"{arrived} messages were routed to a queue, and not all")
            return rate

    return [measure(server) for server in bench.both]


@row("routing-topic-10000-bindings", 2)
def topic(bench):
    bindings = bench.scaled(10_000)

    def declare(topology):
        topology.exchange("topic")
        for number in range(bindings):
            topology.bind(number % QUEUES, f"{number}.{'*#'[number % 2]}")

    return routed(bench, declare, 40_000, f"keys={bindings}")


@row("routing-headers-100-bindings", 2)
def headers(bench):
    def declare(topology):
        topology.exchange("headers")
        for number in range(100):
            topology.bind(number % QUEUES, shard=str(number))

    return routed(bench, declare, 30_000, "shards=100")


@row("routing-consistent-hash", 2)
def consistent_hash(bench):
    def declare(topology):
        topology.exchange("x-consistent-hash")
        for number in range(QUEUES):
            topology.bind(number, "1")

    return routed(bench, declare, 60_000, "keys=1000")


@row("routing-exchange-chain", 2)
def chain(bench):
    """Through a fanout and two topic exchanges."""

    def declare(topology):
        topology.exchange("fanout")
        topology.exchange("topic", "-middle")
        topology.exchange("topic", "-last")
        topology.chain("", "-middle", "")
        topology.chain("-middle", "-last", "#")
        for number in range(QUEUES):
            topology.bind(number, f"{number}.*", "-last")

    return routed(bench, declare, 40_000, f"keys={QUEUES}")

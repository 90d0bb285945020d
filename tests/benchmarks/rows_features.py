"""Queues with each feature in use."""

from .harness import row
from .topology import Topology

AREA = "Queue features"
MESSAGES = "size=100 props=1 declare=0"


def loaded(bench, server, *commands, **arguments):
    """The rate of the last command, on a queue with these arguments."""
    with Topology(server, bench.name()) as topology:
        topology.queues(**arguments)
        return [bench.load(server, topology.name, f"{command} {MESSAGES}") for command in commands][-1]


def add_row(name, *commands, **arguments):
    row(name, 2)(lambda bench: [loaded(bench, server, *commands, **arguments) for server in bench.both])


def add_synced_row(name, *commands):
    """For a row that waits for our sync at each step. RabbitMQ's classic queues do not sync."""

    @row(name, 2, against="RabbitMQ's quorum queue")
    def measure(bench):
        ours, quorum = (loaded(bench, server, *commands, queue_type="quorum") for server in bench.both)
        return ours, quorum, {"classic queue": loaded(bench, bench.peer, *commands)}


add_row("feature-priorities", "queue-flow n=50000 priorities=10 ordered=0", max_priority=9)
add_row("feature-drop-head", "queue-publish n=100000", max_length=1000)
add_row("feature-acks-out-of-order", "queue-publish n=60000", "queue-drain n=60000 ack_every=200 shuffle=1")
add_row("feature-requeue-storm", "queue-publish n=10000", "queue-drain n=10000 prefetch=100 requeues=6 ordered=0")
add_row("feature-transactions-of-100", "queue-publish n=50000 tx=100")
add_synced_row("feature-transactions-of-1", "queue-publish n=1000 tx=1")
add_row("feature-basic-get", "queue-publish n=15000", "queue-get n=15000")
add_row("feature-rpc-100-at-once", "queue-rpc n=40000 window=100")
add_synced_row("feature-rpc-one-at-a-time", "queue-rpc n=1000 window=1")
add_row("feature-quorum", "queue-flow n=50000", queue_type="quorum")


@row("feature-ttl-to-dead-letters", 2)
def dead_letters(bench):
    """Each message expires after 10 ms, and is consumed from a second queue."""

    def measure(server):
        with Topology(server, bench.name()) as topology:
            topology.queues(message_ttl=10, dead_letter_exchange="", dead_letter_routing_key=f"{topology.name}-1")
            topology.queues(first=1)
            return bench.load(server, topology.name, f"queue-flow n=40000 from=1 {MESSAGES}")

    return [measure(server) for server in bench.both]


@row("feature-queue-on-a-stream", 2, against="RabbitMQ's classic queue")
def queue_on_a_stream(bench):
    """A worker drains a backlog and acknowledges each message."""
    publish, drain = "queue-publish n=80000", "queue-drain n=80000"
    with Topology(bench.ours, bench.name()) as topology:
        topology.queues(queue_type="stream")
        topology.queues(first=1, source_stream=f"{topology.name}-0")
        bench.load(bench.ours, topology.name, f"{publish} {MESSAGES}")
        ours = bench.load(bench.ours, topology.name, f"{drain} from=1")
    return ours, loaded(bench, bench.peer, publish, drain)

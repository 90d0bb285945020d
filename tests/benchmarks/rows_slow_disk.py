"""Both brokers with each sync delayed, as on network storage."""

import functools

from support.servers import rabbitmq_server

from .harness import row, shared
from .probes import preloaded

AREA = "Slow disk"
DELAY_US = 5000
QUORUM = "RabbitMQ's quorum queue"

WORKLOADS = {
    "queue-publish": "queue-publish n=30000 size=100 props=1 window=1000",
    "queue-publish-window-10000": "queue-publish n=60000 size=100 props=1 window=10000",
    "queue-publish-20-queues": "queue-publish n=20000 size=100 window=1000 logs=20",
    "queue-publish-10k": "queue-publish n=10000 size=10000 window=1000",
    "queue-flow": "queue-flow n=20000 size=100 props=1 window=1000 prefetch=1000",
}


@shared
def brokers(bench):
    slowed = functools.partial(preloaded, bench, SYNC_DELAY_US=str(DELAY_US))
    with slowed(bench.fresh()) as ours, slowed(rabbitmq_server(private=True)) as peer:
        for server in ours, peer:
            assert one_at_a_time(bench, server, 20) < 1e6 / DELAY_US, "the delay does not reach this broker's syncs"
        yield ours, peer


def one_at_a_time(bench, server, count):
    return bench.load(server, bench.name(), f"queue-publish n={count} size=100 window=1 type=quorum")


def beside_quorum_queue(command, bench):
    ours, peer = (bench.load(server, bench.name(), f"{command} type=quorum") for server in brokers(bench))
    return ours, peer, {"its classic queue": bench.load(brokers(bench)[1], bench.name(), command)}


for workload, load_command in WORKLOADS.items():
    row(f"slow-disk-{workload}", 2, against=QUORUM)(functools.partial(beside_quorum_queue, load_command))


@row("slow-disk-stream-publish", 2, against=QUORUM)
def stream_publish(bench):
    command = "stream-publish n=500000 size=100 batch=100 window=10000"
    ours, stream = (bench.load(server, bench.name(), command) for server in brokers(bench))
    quorum = bench.load(brokers(bench)[1], bench.name(), "queue-publish n=40000 size=100 window=10000 type=quorum")
    return ours, quorum, {"its stream, which does not sync": stream}


@row("slow-disk-one-at-a-time", 0.8, against="the delay alone")
def unwindowed(bench):
    ours, peer = (one_at_a_time(bench, server, 150) for server in brokers(bench))
    classic = bench.load(brokers(bench)[1], bench.name(), "queue-publish n=150 size=100 window=1")
    return ours, 1e6 / DELAY_US, {QUORUM: peer, "its classic queue": classic}

"""Messages per second through both protocols, under the load generator."""

from .harness import row

AREA = "Yardstick"
SMALL = "n=2000000 size=50 size_max=150 batch=100 window=10000"
QUEUED = "n=100000 size=100 props=1 window=1000"

# name: (times better than RabbitMQ, load commands; the last one is the one timed)
# Three targets are below 1. In a plain replay RabbitMQ already fills the loopback device (3 to 4 GB/s) and checks no
# checksum; in stream-latency it does not sync, and we do.
WORKLOADS = {
    "stream-publish-small": (4.0, [f"stream-publish {SMALL}"]),
    "stream-publish-1k": (2.0, ["stream-publish n=300000 size=1000 batch=100 window=10000"]),
    "stream-publish-unbatched": (2.0, ["stream-publish n=500000 size=100 batch=1 window=1000"]),
    "stream-publish-100-streams": (3.0, ["stream-publish n=500000 size=100 batch=10 window=10000 logs=100"]),
    "stream-replay": (0.9, [f"stream-publish {SMALL}", "stream-replay n=2000000"]),
    "stream-replay-10-readers": (0.9, [f"stream-publish {SMALL}", "stream-replay n=2000000 readers=10"]),
    "stream-replay-trickled": (2.5, ["stream-publish n=8000 size=100 batch=1 window=1", "stream-replay n=8000"]),
    "stream-tail-100-readers": (3.0, ["stream-tail n=20000 size=100 batch=10 window=100 readers=100"]),
    "stream-latency": (0.8, ["stream-latency n=3000 size=100"]),
    "queue-publish": (6.0, [f"queue-publish {QUEUED}"]),
    "queue-drain": (12.0, [f"queue-publish {QUEUED}", "queue-drain n=100000 prefetch=1000"]),
    "queue-flow": (8.0, [f"queue-flow {QUEUED} prefetch=1000"]),
    "queue-flow-prefetch-10": (2.0, ["queue-flow n=40000 size=100 props=1 window=1000 prefetch=10"]),
    "queue-publish-200-queues": (6.0, ["queue-publish n=60000 size=100 window=1000 logs=200"]),
    "queue-fanout-20": (10.0, ["queue-publish n=10000 size=100 window=1000 logs=20 fanout=1"]),
    "queue-into-stream": (4.0, [f"queue-publish {QUEUED} type=stream"]),
    "queue-out-of-stream": (4.0, [f"queue-publish {QUEUED} type=stream", "queue-drain n=100000 type=stream"]),
    "queue-latency": (1.5, ["queue-latency n=2000 size=100"]),
}


def add_load_row(name, target, commands):
    @row(name, target)
    def measure(bench):
        log = bench.name()
        return [[bench.load(server, log, command) for command in commands][-1] for server in bench.both]


for workload, (times_better, load_commands) in WORKLOADS.items():
    add_load_row(workload, times_better, load_commands)

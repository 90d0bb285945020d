"""That an operation costs less than half as much again with ten times as much of something in the broker."""

import functools

from .harness import cpu_microseconds, row, seconds
from .probes import crowd
from .topology import Topology

AREA = "Scaling"
TARGET = 0.67

# Each returns the broker's processor time for one operation, with `count` of what it is named for.


def backlog(bench, broker, count):
    """Publish that many, and then consume them."""
    commands = f"queue-publish n={count} size=100 window=1000", f"queue-drain n={count} prefetch=1000"
    return sum(cpu_microseconds(broker, bench.load, broker, "deep", command) for command in commands) / count


def queues(bench, broker, count):
    """Publish to each in turn."""
    command = f"size=100 window=1000 logs={bench.scaled(count)}"
    bench.load(broker, "many", f"queue-publish n={count} {command}")
    return cpu_microseconds(broker, bench.load, broker, "many", f"queue-publish n=100000 {command} declare=0") / 100_000


def in_crowd(bench, broker, command):
    with crowd(bench, broker, "many", f"{command} n=30000 size=100 window=1") as running:
        return cpu_microseconds(broker, running.make_pass) / 30_000


def streams(bench, broker, count):
    """Publish to each, and deliver."""
    return in_crowd(bench, broker, f"stream-crowd logs={bench.scaled(count)}")


def connections(bench, broker, count):
    """Publish on each."""
    return in_crowd(bench, broker, f"queue-crowd publishers={bench.scaled(count)}")


def bindings(bench, broker, count):
    """Publish with a new key each time, which matches one binding."""
    count = bench.scaled(count)
    with Topology(broker, "bound") as topology:
        topology.queues()
        topology.exchange("topic")
        for number in range(count):
            topology.bind(0, f"{number}.*")
    command = f"queue-publish n=200000 size=100 window=1000 keys={count} declare=0"
    return cpu_microseconds(broker, bench.load, broker, "bound", command) / 200_000


def groups(bench, broker, count):
    """Store an offset for each."""
    bench.load(broker, "events", "stream-publish n=1 size=100")
    return cpu_microseconds(broker, bench.load, broker, "events", f"stream-groups n={count}") / count


def at_both_sizes(cost, count, bench):
    costs = []
    for size in count, count // 10:
        with bench.fresh() as broker:
            costs.append(cost(bench, broker, size) / bench.scale)
    return costs


for operation, most in {
    backlog: 2_000_000,
    queues: 10_000,
    streams: 10_000,
    connections: 10_000,
    bindings: 10_000,
    groups: 100_000,
}.items():
    add = row(f"scale-{most}-{operation.__name__}", TARGET, "µs", f"its processor time with {most // 10:,}")
    add(functools.partial(at_both_sizes, operation, most))


def routes_per_second(kind, bindings):
    from tailrace.streams.routing import Binding, Exchange
    from tailrace.streams.routing.matchers import Probe

    matcher = Exchange("x", kind, False, False, False, {}).matcher
    for number in range(bindings):
        matcher.add(Binding("x", f"queue-{number}", False, f"a.{number}.{'*' if kind == 'topic' else 'b'}", {}))
    probes = [Probe([f"a.{number % 10}.b"], None) for number in range(50_000)]
    return len(probes) / seconds(lambda: [matcher.match(probe) and None for probe in probes])


# Equal rates would give 1; the target leaves room for noise.
@row("route-direct-100000-bindings", 0.7, against="10 bindings")
def direct(bench):
    return [routes_per_second("direct", count) for count in (bench.scaled(100_000) + 10, 10)]


@row("route-topic-100000-bindings", 0.7, against="10 bindings")
def topic(bench):
    return [routes_per_second("topic", count) for count in (bench.scaled(100_000) + 10, 10)]

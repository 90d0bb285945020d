"""What a deep backlog costs, and what many queues do."""

import functools
import statistics
import time

from support.amqp import Wire
from tailrace.protocol.amqp091 import methods as m
from tailrace.protocol.limits import UNACKNOWLEDGED_MAX

from .harness import memory_mb, row, seconds

DEEP = "deep-0"  # What load.c calls the first queue of a run named `deep`.


@functools.cache
def with_backlog(bench, messages):
    with bench.fresh() as broker:
        before = memory_mb(broker)
        bench.load(broker, "deep", f"queue-publish n={messages} size=100 window=1000")
        added = memory_mb(broker, "VmHWM") - before
        restarts = []
        for _ in range(5):
            broker.kill()
            restarts.append(seconds(broker.start))
    return {"memory": added, "restart": statistics.median(restarts)}


@row("queue-backlog-memory", 1, "MB", against="the limit on added memory", once=True)
def backlog_memory(bench):
    return with_backlog(bench, 10_000_000)["memory"], 50


# Equal times would give 1; the target leaves room for noise.
@row("queue-backlog-restart", 0.8, "s", against="100,000 messages", once=True)
def backlog_restart(bench):
    return [with_backlog(bench, messages)["restart"] for messages in (10_000_000, 100_000)]


@row("queue-one-unacknowledged", 1, "MB", against="the limit on pinned disk", once=True)
def one_unacknowledged(bench):
    with bench.fresh() as broker, Wire(broker) as holder:
        holder.call(m.QueueDeclare(queue=DEEP, durable=True))
        holder.socket.sendall(holder.message(DEEP, b"held"))
        holder.call(m.BasicGet(queue=DEEP))
        bench.load(broker, "deep", "queue-flow n=10000000 size=100 window=1000 prefetch=1000")
        time.sleep(6)
        return sum(path.stat().st_blocks * 512 for path in broker.data_dir.rglob("*.segment")) / 1e6, 1


@row("queue-prefetch-0", 1, "MB", against="the limit on added memory", once=True)
def never_acknowledging(bench):
    with bench.fresh() as broker:
        bench.load(broker, "deep", "queue-publish n=2000000 size=100 window=1000")
        broker.restart()
        before = memory_mb(broker)
        with Wire(broker) as consumer:
            consumer.call(m.BasicConsume(queue=DEEP))
            for _ in range(3 * min(UNACKNOWLEDGED_MAX, bench.scaled(2_000_000))):
                consumer.frame()
            return memory_mb(broker, "VmHWM") - before, 64


def declare(server, prefix, count):
    """Queues declared per second, each waiting for its reply."""
    with Wire(server) as wire:
        names = [f"{prefix}-{number}" for number in range(count)]
        return count / seconds(lambda: [wire.call(m.QueueDeclare(queue=name, durable=True)) for name in names])


@row("queue-declare", 5)
def declare_rate(bench):
    return [declare(server, bench.name(), bench.scaled(2000)) for server in bench.both]


@row("queue-10000-idle", 1, "MB", against="the limit on added memory", once=True)
def idle_queues(bench):
    """Each has been used, so that it has a log."""
    with bench.fresh() as broker:
        before = memory_mb(broker)
        bench.load(broker, "idle", "queue-publish n=10000 size=100 window=1000 logs=10000")
        added = memory_mb(broker) - before
        broker.kill()  # A clean stop would first write a file for each.
    return added, 100

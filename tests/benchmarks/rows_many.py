"""Crowds of connections, publishers, consumers and streams, and their coming and going."""

import functools
import time

from support.servers import rabbitmq_server

from .harness import memory_mb, row, shared
from .probes import crowd, stall_timed

AREA = "Many"
PEER_STREAMS = 300
"""RabbitMQ takes minutes to create 10,000, and more descriptors than it usually has."""

# From the least memory to the most, since RabbitMQ does not give all of it back between them.
CHURNS = {"channels": 20_000, "connections": 2000, "queues": 1000}
CROWDS = {
    "1000-publishers": ("queue-crowd n=50000 size=100 publishers={} window=10", 1000),
    "1000-consumers": ("queue-crowd n=20000 size=100 window=1000 consumers={} prefetch=1", 1000),
    "10000-streams": ("stream-crowd n=50000 size=100 logs={} window=1", 10_000),
    "10000-connections": ("queue-crowd n=30000 size=100 publishers={} window=1 logs=10", 10_000),
}


@shared
def brokers(bench):
    with bench.fresh() as ours, rabbitmq_server(private=True) as peer:
        yield ours, peer


@shared
def churned(bench, what):
    command = f"queue-churn n={CHURNS[what]} workers=8 churn={what}"
    return [
        {"rate": bench.report(server, what, command, source="crowd.c")["rate"], "memory": memory_mb(server)}
        for server in brokers(bench)
    ]


@shared
def crowded(bench, name):
    """Ours is a new broker each time. RabbitMQ takes too long to start for that."""
    command, count = CROWDS[name]
    results = []
    with stall_timed(bench) as ours:
        for server in ours, brokers(bench)[1]:
            size = bench.scaled(PEER_STREAMS if server is not ours and "streams" in name else count) + 1
            before = memory_mb(server)
            ours.take_stall()
            with crowd(bench, server, name, command.format(size)) as running:
                time.sleep(0.6)
                result = {"opened": running.connected["rate"], "idle": memory_mb(server), "stall": ours.take_stall()}
                result |= {"rate": running.make_pass()["rate"], "memory": memory_mb(server)}
                results.append(result | {"each": 1000 * (result["memory"] - before) / size})
    return results


def add(name, source, case, figure, unit, against="RabbitMQ"):
    def measure(figure, bench):
        return [result[figure] for result in source(bench, case)]

    row(f"many-{name}", 2, unit, against, once=True, patience=240)(functools.partial(measure, figure))


for churn in CHURNS:
    add(f"churn-{churn}", churned, churn, "rate", "/s")
    add(f"churn-{churn}-memory", churned, churn, "memory", "MB")
for case in CROWDS:
    if "streams" in case:
        add(case, crowded, case, "rate", "/s", f"RabbitMQ with {PEER_STREAMS} streams")
        add(f"{case}-memory", crowded, case, "each", "kB", f"RabbitMQ with {PEER_STREAMS}; added for each stream")
    else:
        add(case, crowded, case, "rate", "/s")
        add(f"{case}-memory", crowded, case, "memory", "MB")
add("10000-connections-opening", crowded, "10000-connections", "opened", "/s")
add("10000-connections-idle-memory", crowded, "10000-connections", "idle", "MB")


@row("many-10000-connections-stall", 1, "ms", against="the limit, while they connect and idle", once=True)
def stall(bench):
    return crowded(bench, "10000-connections")[0]["stall"]

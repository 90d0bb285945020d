"""Crowds of connections, publishers, consumers and streams, and their coming and going."""

import functools
import time

from support.servers import rabbitmq_server

from .harness import memory_mb, row, shared
from .probes import crowd, stall_timed

AREA = "Many"
PEER_STREAMS = 300
"""RabbitMQ takes minutes to create 10,000, and more descriptors than it usually has."""

# From the least memory to the most, since neither broker gives all of it back between them.
CHURNS = {"channels": 20_000, "connections": 2000, "queues": 1000}
CROWDS = {
    "1000-publishers": ("queue-crowd n=50000 size=100 publishers={} window=10", 1000),
    "1000-consumers": ("queue-crowd n=20000 size=100 window=1000 consumers={} prefetch=1", 1000),
    "10000-connections": ("queue-crowd n=30000 size=100 publishers={} window=1 logs=10", 10_000),
    "10000-streams": ("stream-crowd n=50000 size=100 logs={} window=1", 10_000),
}


@shared
def brokers(bench):
    with stall_timed(bench) as ours, rabbitmq_server(private=True) as peer:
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
    command, count = CROWDS[name]
    ours, peer = brokers(bench)
    results = []
    for server in ours, peer:
        size = bench.scaled(PEER_STREAMS if server is peer and "streams" in name else count) + 1
        ours.take_stall()
        with crowd(bench, server, name, command.format(size)) as running:
            time.sleep(0.6)
            idle = memory_mb(server), ours.take_stall()
            rate = running.make_pass()["rate"]
            results.append({"rate": rate, "memory": memory_mb(server), "opened": running.connected["rate"]})
            results[-1] |= dict(zip(("idle", "stall"), idle, strict=True))
    return results


def add(name, source, case, figure, unit, against="RabbitMQ"):
    def measure(figure, bench):
        return [result[figure] for result in source(bench, case)]

    row(f"many-{name}", 2, unit, against, once=True, patience=240)(functools.partial(measure, figure))


for churn in CHURNS:
    add(f"churn-{churn}", churned, churn, "rate", "/s")
    add(f"churn-{churn}-memory", churned, churn, "memory", "MB")
for case in CROWDS:
    reference = f"RabbitMQ with {PEER_STREAMS} streams" if "streams" in case else "RabbitMQ"
    add(case, crowded, case, "rate", "/s", reference)
    add(f"{case}-memory", crowded, case, "memory", "MB", reference)
add("10000-connections-opening", crowded, "10000-connections", "opened", "/s")
add("10000-connections-idle-memory", crowded, "10000-connections", "idle", "MB")


@row("many-10000-connections-stall", 1, "ms", against="the limit, while they connect and idle", once=True)
def stall(bench):
    return crowded(bench, "10000-connections")[0]["stall"]

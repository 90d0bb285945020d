"""Bodies from the smallest to the largest over both protocols, with and without TLS."""

import functools
import itertools

from .harness import row, shared
from .rows_tls import secure_brokers

AREA = "Sizes"

# By kind and size: the messages, and the rest of the command that publishes them.
CASES = {
    ("stream", "16B"): (2_000_000, "size=16 batch=100 window=10000"),
    ("stream", "1kB"): (300_000, "size=1000 batch=100 window=10000"),
    ("stream", "200kB"): (2000, "size=200000 batch=1 window=100"),
    ("stream", "8MB"): (50, "size=8000000 batch=1 window=4"),
    ("queue", "16B"): (60_000, "size=16 window=1000"),
    ("queue", "1kB"): (50_000, "size=1000 window=1000"),
    ("queue", "200kB"): (2000, "size=200000 window=100"),
    ("queue", "8MB"): (50, "size=8000000 window=4"),
}
READING = {"stream": "replay", "queue": "drain"}


@shared
def throughput(bench, kind, size, tls):
    count, options = CASES[kind, size]
    commands, name = (f"{kind}-publish n={count} {options}", f"{kind}-{READING[kind]} n={count}"), bench.name()
    return [[bench.report(server, name, each, tls)["mb_s"] for each in commands] for server in secure_brokers(bench)]


def measure(kind, size, tls, step, bench):
    return [figures[step] for figures in throughput(bench, kind, size, tls)]


for (kind_of_log, label), secure in itertools.product(CASES, (False, True)):
    for number, (verb, limit) in enumerate([("publish", "disk"), (READING[kind_of_log], "loopback")]):
        add = row(f"size-{kind_of_log}-{verb}-{label}{'-tls' * secure}", 2, "MB/s", once=True, limit=limit)
        add(functools.partial(measure, kind_of_log, label, secure, number))

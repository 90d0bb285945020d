"""Bodies from the smallest to the largest over the Stream protocol, with and without TLS."""

import functools

from .harness import row, shared
from .rows_tls import secure_brokers

AREA = "Sizes"

# label: (messages, the rest of the command)
SIZES = {
    "16B": (2_000_000, "size=16 batch=100 window=10000"),
    "1kB": (300_000, "size=1000 batch=100 window=10000"),
    "200kB": (2000, "size=200000 batch=1 window=100"),
    "8MB": (50, "size=8000000 batch=1 window=4"),
}


@shared
def throughput(bench, label, tls):
    count, options = SIZES[label]
    commands, name = (f"stream-publish n={count} {options}", f"stream-replay n={count}"), bench.name()
    return [[bench.report(server, name, each, tls)["mb_s"] for each in commands] for server in secure_brokers(bench)]


def measure(label, tls, step, bench):
    return [figures[step] for figures in throughput(bench, label, tls)]


for size in SIZES:
    for secure in False, True:
        for number, (verb, limit) in enumerate([("publish", "disk"), ("replay", "loopback")]):
            add = row(f"size-stream-{verb}-{size}{'-tls' * secure}", 2, "MB/s", once=True, limit=limit)
            add(functools.partial(measure, size, secure, number))

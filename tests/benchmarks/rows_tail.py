"""The time from when a message is due to its delivery, at a steady rate, while the broker does something else."""

import functools
import shutil
import subprocess
import time

from support.api import Api
from support.programs import eventually

from .harness import row, shared
from .probes import crowd, stall_timed
from .rows_cold import log_lines

AREA = "Tail latency"
RATE = 2000
SECONDS = 2
BIG = "stream-publish n=500000 size=1000 batch=100 window=10000"
QUEUES, PEER_QUEUES = 10_000, 500

# Each job is a generator that prepares, yields a function to repeat beside the messages, and cleans up.


def alone(bench, server):
    yield lambda: time.sleep(SECONDS)


def replay(bench, server):
    name = bench.name()
    bench.load(server, name, BIG)
    yield lambda: bench.load(server, name, "stream-replay n=500000")


def checkpoint(bench, server):
    """Small writes to many queues go into the journal, and fill it every second or so."""
    name = bench.name()
    bench.load(server, name, "queue-publish n=100 size=100 logs=100")
    yield lambda: bench.load(server, name, "queue-publish n=10000 size=4000 window=20 logs=100")


def compression(bench, server):
    sample = b"\n".join(log_lines()) + b"\n"
    lines = sample * max(1, bench.scaled(150_000_000) // len(sample))
    command = [*bench.tailrace, "publish", "logs", "--uri", server.stream_uri]
    subprocess.run(command, input=lines, check=True, capture_output=True)
    with Api(server) as api:
        yield lambda: eventually(lambda: time.sleep(0.2) or api.get("streams/%2F/logs")["bytes"] < len(lines) / 2, 60)


def backup(bench, server):
    bench.load(server, "big", BIG)
    folder = bench.scratch / bench.name()
    command = [*bench.tailrace, "backup", "--uri", server.http_url]
    yield lambda: subprocess.run([*command, folder / bench.name()], check=True, capture_output=True)
    shutil.rmtree(folder)


def delete(bench, server):
    stream, queue = bench.name(), bench.name()
    bench.load(server, stream, BIG)
    bench.load(server, queue, "queue-publish n=50000 size=1000 window=1000")
    with Api(server) as api:
        yield lambda: [api.delete(f"queues/%2F/{name}-0") for name in (stream, queue)] and time.sleep(SECONDS)


def listing(bench, server):
    count = bench.scaled(PEER_QUEUES if server is bench.peer else QUEUES)
    bench.load(server, bench.name(), f"queue-publish n={count} size=100 logs={count}")
    with Api(server) as api:
        yield lambda: api.http.get("queues").raise_for_status()


def scrape(bench, server):
    """Prometheus reads the lag of 10,000 groups."""
    bench.load(server, "events", "stream-publish n=1 size=100")
    bench.load(server, "events", "stream-groups n=10000")
    with Api(server) as api:
        api.http.get("../metrics")  # The first one loads the library.
        yield lambda: api.http.get("../metrics").raise_for_status()


# job: (what RabbitMQ does meanwhile, how the table says so)
JOBS = {
    alone: (alone, ""),
    replay: (replay, ", beside the same"),
    checkpoint: (checkpoint, ", beside the same load"),
    compression: (alone, ", with nothing beside it"),
    backup: (alone, ", with nothing beside it"),
    scrape: (alone, ", with nothing beside it"),
    delete: (delete, ", beside the same"),
    listing: (listing, f", listing {PEER_QUEUES} queues to our {QUEUES:,}"),
}


def beside(bench, server, job, take_stall=lambda: None):
    for step in job(bench, server):
        with crowd(bench, server, bench.name(), f"queue-paced rate={RATE} size=100 type=quorum prefetch=1000") as paced:
            take_stall()
            end = time.monotonic() + SECONDS
            while time.monotonic() < end:
                step()
            figures = paced.finish() | {"stall": take_stall()}
    return figures


@shared
def ours(bench, job):
    with stall_timed(bench, config="stream.compress_after = 1" if job is compression else "") as broker:
        return beside(bench, broker, job, broker.take_stall)


@shared
def peer(bench, job):
    return beside(bench, bench.peer, job)


def percentile(job, which, bench):
    return ours(bench, job)[which], peer(bench, JOBS[job][0])[which]


def stall(job, bench):
    return ours(bench, job)["stall"]


for each, (_, meanwhile) in JOBS.items():
    for share, target in ("p99", 1), ("p99.9", 0):
        add = row(f"tail-{each.__name__}-{share}", target, "ms", f"RabbitMQ's quorum queue{meanwhile}", once=True)
        add(functools.partial(percentile, each, share))
    row(f"tail-{each.__name__}-stall", 1, "ms", "the limit", once=True)(functools.partial(stall, each))

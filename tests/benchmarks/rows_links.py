"""How fast a link works off a backlog between two brokers of a kind, next to each other and 50 ms apart.

The destination runs the link, with every setting at its default. The clock runs from the first message's arrival to
the last one's. RabbitMQ is given a shorter backlog, so that both take a few seconds.
"""

import contextlib
import functools
import time

import trio

import tailrace
from support.amqp import Wire
from support.line import Line
from support.links import End
from support.programs import eventually
from support.servers import rabbitmq_server
from tailrace.protocol.amqp091 import methods as m

from .harness import row, shared

AREA = "Links"
ROUND_TRIP_SECONDS = 0.05
QUEUED = "size=100 props=1 window=1000"


@shared
def second_peer(bench):
    with rabbitmq_server("cluster_name = second\n") as server:
        yield server


class Pair(contextlib.ExitStack):
    """A source, a destination, and the line between them."""

    def __init__(self, bench, is_ours, round_trip_seconds=0):
        super().__init__()
        self.bench, self.is_ours, self.name = bench, is_ours, bench.name()
        self.log = f"{self.name}-0"  # What load.c calls the run's stream or queue.
        self._round_trip_seconds = round_trip_seconds

    def __enter__(self):
        if self.is_ours:
            servers = [self.enter_context(self.bench.fresh()) for _ in range(2)]
        else:
            servers = second_peer(self.bench), self.bench.peer
        self.source, self.destination = ends = [self.enter_context(contextlib.closing(End(s))) for s in servers]
        for end in ends:
            self.callback(end.clear)
        return self

    def source_uri(self, scheme):
        port = self.source.server.ports["amqp" if scheme == "amqp" else "stream"]
        if self._round_trip_seconds:
            port = self.enter_context(Line(port, self._round_trip_seconds)).port
        return f"{scheme}://guest:guest@127.0.0.1:{port}"

    def fill(self, command, ours, theirs):
        count = ours if self.is_ours else theirs
        self.bench.load(self.source.server, self.name, f"{command} n={count}")
        return self.bench.scaled(count)

    def stream_rate(self, count, start):
        async def watch():
            async with tailrace.connect(self.destination.server.stream_uri) as client:

                async def arrived():
                    return (await client.bounds(self.log)).next_offset

                return await rate(arrived, count, start)

        return trio.run(watch)

    def queue_rate(self, count, start):
        with Wire(self.destination.server) as wire:

            async def arrived():
                return wire.call(m.QueueDeclare(queue=self.log, passive=True)).message_count

            return trio.run(rate, arrived, count, start)


async def rate(arrived, count, start):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.to_thread.run_sync, start)
        began = None
        while (seen := await arrived()) < count:
            if not seen or began is None:
                began = time.perf_counter()
            await trio.sleep(0.01)
        ended = time.perf_counter()
    assert seen == count, f"{count} messages were sent, and {seen} arrived"
    return count / (ended - began)


def stream_shovel(pair):
    for end in (pair.source, pair.destination):
        end.declare(pair.log, queue_type="stream")
    count = pair.fill("stream-publish size=100 batch=100 window=10000", 5_000_000, 50_000)
    if pair.is_ours:
        uris = pair.source_uri("rabbitmq-stream"), "rabbitmq-stream://"
        keys = {"src_stream": pair.log, "dest_stream": pair.log}
    else:
        uris = pair.source_uri("amqp"), "amqp://"
        keys = {"src_queue": pair.log, "dest_queue": pair.log, "src_consumer_args": {"x-stream-offset": "first"}}
    return pair.stream_rate(count, lambda: pair.destination.shovel(pair.name, *uris, **keys))


def queue_shovel(pair):
    for end in (pair.source, pair.destination):
        end.declare(pair.log, queue_type="classic")
    count = pair.fill(f"queue-publish {QUEUED}", 500_000, 40_000)
    uris, keys = (pair.source_uri("amqp"), "amqp://"), {"src_queue": pair.log, "dest_queue": pair.log}
    return pair.queue_rate(count, lambda: pair.destination.shovel(pair.name, *uris, **keys))


def exchange_federation(pair):
    """The backlog builds up in the upstream's link queue, which is told to outlast a first, idle link."""
    up, down, name = pair.source, pair.destination, pair.name
    for end in (up, down):
        end.exchange(name, "fanout")
        end.declare(pair.log, queue_type="classic")
    down.amqp.channel.queue_bind(pair.log, name, "")
    link = functools.partial(down.federate, name, "exchanges", pair.source_uri("amqp"))
    link(resource_cleanup_mode="never")
    eventually(lambda: up.api.get(f"exchanges/%2F/{name}/bindings/source"))
    down.wait(name, path="federation-links")
    down.api.delete(f"policies/%2F/{name}")
    buffer = f"federation: {name} -> {down.api.get('cluster-name')['name']}"
    eventually(lambda: not up.amqp.channel.queue_declare(buffer, passive=True).method.consumer_count)
    count = pair.fill(f"queue-publish {QUEUED} fanout=1", 500_000, 15_000)
    return pair.queue_rate(count, link)


def add_rows(name, times_better, scenario):
    def speed(bench, is_ours, round_trip_seconds=0):
        with Pair(bench, is_ours, round_trip_seconds) as pair:
            return scenario(pair)

    @row(name, times_better)
    def beside_rabbitmq(bench):
        return speed(bench, True), speed(bench, False)

    @row(f"{name}-50ms", 0.5, against="no added round trip")
    def far_apart(bench):
        return speed(bench, True, ROUND_TRIP_SECONDS), speed(bench, True)


add_rows("link-stream-shovel", 20, stream_shovel)
add_rows("link-queue-shovel", 5, queue_shovel)
add_rows("link-exchange-federation", 10, exchange_federation)

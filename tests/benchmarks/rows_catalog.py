"""The HTTP API with many queues, and routing with many bindings."""

import contextlib
import functools
import statistics
import threading
import time

import pika

from support.api import Api

from .harness import row, seconds

QUEUES = 10_000


@contextlib.contextmanager
def open_channel(server, vhost):
    with contextlib.closing(
        pika.BlockingConnection(pika.URLParameters(server.amqp_uri.replace("%2F", vhost)))
    ) as opened:
        yield opened.channel()


@functools.cache
def with_queues(bench, server):
    """A client, and a virtual host with many queues."""
    api = bench.enter_context(Api(server))
    vhost = bench.enter_context(api.vhost(bench.name()))
    with open_channel(server, vhost) as channel:
        for number in range(bench.scaled(QUEUES)):
            channel.queue_declare(f"queue-{number}", durable=True)
    return api, vhost


@row("http-list-10000-queues", 2, "s")
def list_queues(bench):
    def measure(server):
        api, vhost = with_queues(bench, server)
        return seconds(lambda: api.http.get(f"queues/{vhost}").raise_for_status())

    return [measure(server) for server in bench.both]


@row("http-list-delay", 1, "ms", against="the limit on a request's delay meanwhile, at the 99th percentile")
def delay_while_listing(bench):
    api, vhost = with_queues(bench, bench.ours)
    lister = threading.Thread(target=lambda: [api.http.get(f"queues/{vhost}") for _ in range(5)])
    delays = []
    with open_channel(bench.ours, vhost) as channel:
        lister.start()
        while lister.is_alive() or len(delays) < 2:
            delays.append(seconds(channel.queue_declare, "queue-0", passive=True))
            time.sleep(0.001)
    return 1000 * statistics.quantiles(delays, n=100)[-1], 25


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

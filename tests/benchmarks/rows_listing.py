"""Listing many queues over the HTTP API."""

import contextlib
import threading

from support.api import Api
from support.programs import eventually

from .harness import row, seconds


@contextlib.contextmanager
def many_queues(bench, server):
    """Yields a function that lists them, and checks that all are there."""
    count = bench.scaled(10_000)
    with Api(server) as api, api.vhost(bench.name()) as vhost:
        api.http.timeout = 600
        queues = [{"name": f"q-{number}", "durable": True, "auto_delete": False} for number in range(count)]
        api.post(f"definitions/{vhost}", {"queues": queues})
        eventually(lambda: len(api.get(f"queues/{vhost}")) == count)
        yield lambda: api.http.get(f"queues/{vhost}").raise_for_status()


@row("list-10000-queues", 2, unit="s", once=True)
def listing(bench):
    figures = []
    for server in bench.both:
        with many_queues(bench, server) as list_them:
            figures.append(sorted(seconds(list_them) for _ in range(5))[2])
    return figures


@row("list-10000-queues-beside-messages", 0.25, against="no listing", once=True)
def messages_beside_listings(bench):
    """A publisher's rate while one listing follows another with no pause."""
    command = "queue-flow n=300000 size=100 props=1 window=1000 prefetch=1000"
    with bench.fresh() as server, many_queues(bench, server) as list_them:
        alone = bench.load(server, bench.name(), command)
        done = threading.Event()

        def keep_listing():
            while not done.is_set():
                list_them()

        lister = threading.Thread(target=keep_listing)
        lister.start()
        try:
            return bench.load(server, bench.name(), command), alone
        finally:
            done.set()
            lister.join()

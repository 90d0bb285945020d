"""Importing and listing many definitions."""

import json
import statistics
import threading
import time

from support.amqp import Wire
from support.api import Api
from support.servers import rabbitmq_server
from tailrace.protocol.amqp091 import methods as m

from .harness import row, seconds, shared

AREA = "Tools"
QUEUES = 10_000


def definitions(queues, exchanges=0):
    """These queues, each bound to one of the exchanges if there are any."""
    common = {"vhost": "/", "durable": True, "auto_delete": False, "arguments": {}}
    bound = {"vhost": "/", "destination_type": "queue", "arguments": {}}
    return {
        "queues": [{"name": f"queue-{n}", **common} for n in queues],
        "exchanges": [{"name": f"exchange-{n}", "type": "direct", **common} for n in range(exchanges)],
        "bindings": [
            {"source": f"exchange-{n % exchanges}", "destination": f"queue-{n}", "routing_key": f"key.{n}", **bound}
            for n in queues
            if exchanges
        ],
    }


@shared
def empty_brokers(bench):
    with bench.fresh() as ours, rabbitmq_server(private=True) as peer:
        yield ours, peer


def import_seconds(server, document):
    with Api(server) as api:
        options = {"content": json.dumps(document), "headers": {"content-type": "application/json"}, "timeout": None}
        return seconds(lambda: api.http.post("definitions", **options).raise_for_status())


@row("import-10000-definitions", 2, "s", once=True, patience=300)
@shared
def imported(bench):
    document = definitions(range(bench.scaled(4500)), bench.scaled(1000))
    return [import_seconds(server, document) for server in empty_brokers(bench)]


@shared
def with_queues(bench):
    """Both brokers, with what was imported and so many more queues that there are `QUEUES`."""
    imported(bench)
    for server in empty_brokers(bench):
        import_seconds(server, definitions(range(bench.scaled(4500), bench.scaled(QUEUES))))
    return empty_brokers(bench)


@row("http-list-10000-queues", 2, "s", patience=300)
def list_queues(bench):
    def measure(server):
        with Api(server) as api:
            return seconds(lambda: api.http.get("queues").raise_for_status())

    return [measure(server) for server in with_queues(bench)]


@row("http-list-delay", 1, "ms", against="the limit on a request's delay meanwhile, at the 99th percentile")
def delay_while_listing(bench):
    ours, delays = with_queues(bench)[0], []
    with Api(ours) as api, Wire(ours) as wire:
        lister = threading.Thread(target=lambda: [api.http.get("queues") for _ in range(5)])
        lister.start()
        while lister.is_alive() or len(delays) < 2:
            delays.append(seconds(wire.call, m.QueueDeclare(queue="queue-0", passive=True)))
            time.sleep(0.001)
    return 1000 * statistics.quantiles(delays, n=100)[-1], 25

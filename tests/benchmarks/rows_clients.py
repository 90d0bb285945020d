"""Real clients. They are slower than either broker, so the figure is the broker's processor time for a message."""

import functools
import subprocess
import sys
import time

from support.programs import run_node

from .harness import HERE, cpu_microseconds, row

AREA = "Real clients"

# client: hundreds of messages
CLIENTS = {
    "pika": 100,
    "pika-confirmed": 30,
    "pika-confirmed-quorum": 20,
    "aio-pika": 50,
    "amqplib": 300,
    "celery": 15,
    "rstream": 1000,
    "rbfly": 2000,
}


def run(client, server, name, count):
    if client == "amqplib":
        run_node(HERE / "amqplib.js", server.amqp_uri, name, count)
    else:
        uri = server.stream_uri if client in ("rstream", "rbfly") else server.amqp_uri
        command = [sys.executable, "-P", "-Wignore", HERE / "clients.py", client, uri, name, str(count)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def measure(client, bench):
    count, costs, rates = 100 * bench.scaled(CLIENTS[client]), [], []
    for server in bench.both:
        started = time.perf_counter()
        costs.append(cpu_microseconds(server, run, client, server, bench.name(), count) / count)
        rates.append(count / (time.perf_counter() - started))
    return *costs, dict(zip(["messages a second here", "there"], rates, strict=True))


# Each message waits for a sync of its own, which RabbitMQ makes only for a quorum queue. So that row has the target.
REFERENCES = {
    "pika-confirmed": (0, "RabbitMQ's classic queue, which does not sync"),
    "pika-confirmed-quorum": (2, "RabbitMQ's quorum queue"),
}
for library in CLIENTS:
    target, against = REFERENCES.get(library, (2, "RabbitMQ"))
    row(f"client-{library}", target, "µs", against)(functools.partial(measure, library))

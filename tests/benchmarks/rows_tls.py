"""Publishing over TLS."""

import contextlib

from support.certificates import Authority
from support.programs import free_ports
from support.servers import rabbitmq_server

from .harness import row, shared
from .rows_throughput import QUEUED, SMALL

AREA = "Sizes"


@shared
def secure_brokers(bench):
    certificates = Authority(bench.scratch / bench.name()).config
    brokers = []
    with contextlib.ExitStack() as stack:
        for start in (bench.fresh, rabbitmq_server):
            stream, amqp = free_ports(2)
            listeners = f"stream.listeners.ssl.1 = 127.0.0.1:{stream}\nlisteners.ssl.1 = 127.0.0.1:{amqp}\n"
            brokers.append(stack.enter_context(bench.swept(start(config=listeners + certificates))))
            brokers[-1].ports |= {"stream+tls": stream, "amqp+tls": amqp}
        yield brokers


def over_tls(bench, command):
    return [bench.load(server, bench.name(), command, tls=True) for server in secure_brokers(bench)]


@row("tls-stream-publish", 2)
def stream_publish(bench):
    return over_tls(bench, f"stream-publish {SMALL}")


@row("tls-queue-publish", 2)
def queue_publish(bench):
    return over_tls(bench, f"queue-publish {QUEUED}")

"""Publishing and consuming over AMQP 1.0."""

from support.amqp10 import Peer

from .harness import row

AREA = "AMQP 1.0"
PUBLISH = "publish n=100000 size=100 window=1000"
LARGE = "publish n=25000 size=4096 window=1000"


def compare(title, kind, *commands):
    """A row for the rate of the last command, on a new queue of this kind."""

    @row(f"amqp10-{title}", 3)
    def measure(bench):
        rates = []
        for server in bench.both:
            name = bench.name()
            with Peer(server) as peer:
                peer.declare(f"{name}-0", queue_type=kind)
            rates.append([bench.report(server, name, command, source="load10.c") for command in commands][-1]["rate"])
        return rates


compare("publish", "classic", PUBLISH)
compare("publish-properties", "classic", PUBLISH + " props=1")
compare("consume", "classic", PUBLISH, "drain n=100000 prefetch=1000 ack_every=100")
compare("consume-singly", "classic", PUBLISH + " props=1", "drain n=100000 prefetch=1000 ack_every=1")
compare("flow", "classic", "flow n=100000 size=100 window=1000 prefetch=1000 ack_every=100")
compare("stream-publish", "stream", PUBLISH)
compare("stream-consume", "stream", PUBLISH, "drain n=100000 prefetch=1000 ack_every=100")
compare("publish-4k", "classic", LARGE)
compare("consume-4k", "classic", LARGE, "drain n=25000 prefetch=1000 ack_every=100")

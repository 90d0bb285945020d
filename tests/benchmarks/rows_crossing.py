"""Messages with headers, written to a stream over one protocol and then read over the other."""

from .harness import row

AREA = "Crossing"


def there_and_back(bench, *commands):
    """Messages per second over both steps."""
    name = bench.name()
    return [1 / sum(1 / bench.load(server, name, command) for command in commands) for server in bench.both]


@row("crossing-amqp-to-stream", 2)
def amqp_to_stream(bench):
    return there_and_back(bench, "queue-publish n=100000 size=100 props=1 type=stream", "stream-replay n=100000")


@row("crossing-stream-to-amqp", 2)
def stream_to_amqp(bench):
    return there_and_back(bench, "stream-publish n=100000 size=100 props=1", "queue-drain n=100000 type=stream")

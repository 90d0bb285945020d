"""Short ways to fill and read a stream with Tailrace's own client."""

import struct

import cramjam

from tailrace.protocol.stream import entries
from tailrace.protocol.stream.bodies import wrap_bodies

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]


def numbered(start, stop):
    return [b"%d" % number for number in range(start, stop)]


def sub_batch(bodies, codec, count=None, size=None):
    run = entries.join(wrap_bodies(bodies))
    data = run if codec == "none" else bytes(getattr(cramjam, codec).compress(run))
    return (
        struct.pack(">BHII", 0x80 | CODECS.index(codec) << 4, count or len(bodies), size or len(run), len(data)) + data
    )


async def fill(client, stream, bodies):
    await client.create_stream(stream)
    async with client.producer(stream) as producer:
        await producer.send_batch(bodies)


async def take(consumer, count):
    """The bodies of the next batches, until there are at least `count`."""
    bodies = []
    while len(bodies) < count:
        bodies += (await anext(consumer)).bodies()
    return bodies


async def read(client, stream, start="first", **options):
    async with client.consumer(stream, start, follow=False, **options) as consumer:
        bodies = []
        async for batch in consumer:
            bodies += batch.bodies()
            if "group" in options:
                consumer.mark(batch)
        return bodies

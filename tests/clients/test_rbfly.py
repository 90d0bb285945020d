"""rbfly, unchanged, against Tailrace and against RabbitMQ."""

import contextlib

import rbfly.streams as rbs

from support.asyncio_tests import on_asyncio


@contextlib.asynccontextmanager
async def client_with_stream(server, stream):
    client = rbs.streams_client(server.stream_uri)
    try:
        await client.create_stream(stream)
        yield client
        await client.delete_stream(stream)
    finally:
        await client.disconnect()


async def read(client, stream, count, **options):
    found = []
    async with contextlib.aclosing(client.subscribe(stream, **options)) as messages:
        async for message in messages:
            found.append(message)
            if len(found) == count:
                break
    return found


@on_asyncio
async def test_publish_and_consume(either_broker, name):
    sent = [b"bytes", "text", 7, {"key": [1.5, True]}, *(b"message %d" % n for n in range(20_000))]
    async with client_with_stream(either_broker, name) as client:
        async with client.publisher(name) as publisher:
            for message in sent[:4]:
                await publisher.send(message)
        async with client.publisher(name, cls=rbs.PublisherBatchFast) as publisher:
            for message in sent[4:]:
                publisher.batch(message)
            await publisher.flush()
        assert await read(client, name, len(sent), offset=rbs.Offset.FIRST) == sent
        assert await read(client, name, 3, offset=rbs.Offset.offset(12_345)) == sent[12_345:12_348]

        await client.write_offset(name, "billing", 99)
        assert await read(client, name, 2, offset=rbs.Offset.reference("billing")) == sent[100:102]


@on_asyncio
async def test_filtering(either_broker, name):
    def region(context):
        return context.body.partition(" ")[0]

    async with client_with_stream(either_broker, name) as client:
        async with client.publisher(name, filter_extract=region, cls=rbs.PublisherBatchFast) as publisher:
            for n in range(300):
                publisher.batch(f"{('eu', 'us', 'asia')[n % 3]} {n}")
            await publisher.flush()
        found = await read(client, name, 100, offset=rbs.Offset.FIRST, filter=rbs.MessageFilter(region, {"us"}))
    assert found == [f"us {n}" for n in range(1, 300, 3)]

"""rstream, unchanged."""

import asyncio
import contextlib

import pytest
import rstream
from rstream import AMQPMessage, CompressionType, ConsumerOffsetSpecification, OffsetSpecification, OffsetType

from support.api import Api
from support.asyncio_tests import on_asyncio, until

FIRST = ConsumerOffsetSpecification(OffsetType.FIRST, None)


def connect(kind, server, **options):
    return kind(server.host, server.stream_port, username="guest", password="guest", **options)


def bodies(start, stop):
    return [b"message %d" % n for n in range(start, stop)]


@contextlib.asynccontextmanager
async def producing(server, stream, **options):
    async with connect(rstream.Producer, server, **options) as producer:
        await producer.create_stream(stream)
        yield producer
        await producer.delete_stream(stream)


async def send(producer, stream, messages, **options):
    confirms = []
    await producer.send_batch(stream, messages, on_publish_confirm=confirms.append, **options)
    await until(lambda: len(confirms) >= len(messages))
    assert all(confirm.is_confirmed for confirm in confirms)


async def read(server, stream, count, start=FIRST, **options):
    """The first `count` (offset, message) pairs, and any others that came with them."""
    found = []
    async with connect(rstream.Consumer, server) as consumer:
        await consumer.subscribe(
            stream, lambda message, at: found.append((at.offset, message)), offset_specification=start, **options
        )
        await until(lambda: len(found) >= count)
    return found


@on_asyncio
async def test_publish_and_consume_from_any_position(broker, name):
    async with producing(broker, name) as producer:
        for start in range(0, 3000, 100):
            await send(producer, name, bodies(start, start + 100))
        everything = list(enumerate(bodies(0, 3000)))
        assert await read(broker, name, 3000, initial_credit=1) == everything
        middle = ConsumerOffsetSpecification(OffsetType.OFFSET, 1234)
        assert await read(broker, name, 1766, middle) == everything[1234:]
        epoch = ConsumerOffsetSpecification(OffsetType.TIMESTAMP, 1)
        assert await read(broker, name, 3000, epoch) == everything

        await send(producer, name, [b"last"])
        last = ConsumerOffsetSpecification(OffsetType.LAST, None)
        assert await read(broker, name, 1, last) == [(3000, b"last")]


@on_asyncio
async def test_next_delivers_only_new_messages_with_their_properties(broker, name):
    found = []
    async with producing(broker, name) as producer, connect(rstream.Consumer, broker) as consumer:
        await send(producer, name, [AMQPMessage(body=b"old")])
        await consumer.subscribe(
            name,
            lambda message, _: found.append(message),
            decoder=rstream.amqp_decoder,
            offset_specification=ConsumerOffsetSpecification(OffsetType.NEXT, None),
        )
        await producer.send_wait(name, AMQPMessage(body=b"new", application_properties={"attempt": 3}))
        await until(lambda: found)
    assert [(message.body, message.application_properties) for message in found] == [(b"new", {b"attempt": 3})]


@on_asyncio
async def test_named_publisher_is_deduplicated(broker, name):
    async with producing(broker, name) as producer:
        for ids in ([1, 2], [2, 3], [1], [4]):
            messages = [rstream.RawMessage(b"%d" % n, publishing_id=n) for n in ids]
            await send(producer, name, messages, publisher_name="importer")
        assert await read(broker, name, 4) == [(0, b"1"), (1, b"2"), (2, b"3"), (3, b"4")]


@on_asyncio
async def test_sub_batches(broker, name):
    async with producing(broker, name, default_batch_publishing_delay=0.01) as producer:
        confirms = []
        await producer.send_sub_entry(name, bodies(0, 50), CompressionType.No, on_publish_confirm=confirms.append)
        await producer.send_sub_entry(name, bodies(50, 100), CompressionType.Gzip, on_publish_confirm=confirms.append)
        await until(lambda: len(confirms) == 2)
        await send(producer, name, bodies(100, 110))
        assert await read(broker, name, 110) == list(enumerate(bodies(0, 110)))


@on_asyncio
async def test_stored_offsets(broker, name):
    async with producing(broker, name) as producer, connect(rstream.Consumer, broker) as consumer:
        await send(producer, name, bodies(0, 10))
        with pytest.raises(rstream.OffsetNotFound):
            await consumer.query_offset(name, "billing")
        for offset in (7, 0, 9):
            await consumer.store_offset(name, "billing", offset)
            while await stored(consumer, name, "billing") != offset:  # noqa: ASYNC110 (StoreOffset has no reply)
                await asyncio.sleep(0.01)
        assert await stored(consumer, name, "audit") is None


@on_asyncio
async def test_a_consumer_goes_on_from_where_its_group_was_reset(broker, name):
    async def resume(group, count):
        async with connect(rstream.Consumer, broker) as consumer:
            last = await stored(consumer, name, group)
        start = (OffsetType.NEXT, None) if last is None else (OffsetType.OFFSET, last + 1)
        return [offset for offset, _ in await read(broker, name, count, ConsumerOffsetSpecification(*start))]

    def lags():
        return {group["name"]: group["lag"] for group in api.get(f"groups/%2F/{name}") if not group["members"]}

    with Api(broker) as api:
        async with producing(broker, name) as producer:
            await send(producer, name, bodies(0, 10))
            async with connect(rstream.Consumer, broker) as consumer:
                for group, offset in {"audit": 1, "billing": 6, "search": 9}.items():
                    await consumer.store_offset(name, group, offset)
            await until(lambda: lags() == {"audit": 8, "billing": 3, "search": 0})
            api.post(f"groups/%2F/{name}/search/reset", {"to": 4})
            assert await resume("search", 6) == [*range(4, 10)]
            api.post(f"groups/%2F/{name}/billing/reset", {"to": "10m"})
            assert await resume("billing", 10) == [*range(10)]


async def stored(consumer, stream, group):
    with contextlib.suppress(rstream.OffsetNotFound):
        return await consumer.query_offset(stream, group)


@on_asyncio
async def test_filtering(broker, name):
    async def region(message):
        return message.application_properties["region"]

    async with producing(broker, name, filter_value_extractor=region) as producer:
        for batch, regions in enumerate([["eu"] * 5, ["us"] * 5, ["us", "eu", "asia", "eu", "us"]]):
            messages = [
                AMQPMessage(body=b"%d" % (5 * batch + n), application_properties={"region": value})
                for n, value in enumerate(regions)
            ]
            await send(producer, name, messages)
        wanted = rstream.FilterConfiguration(["eu"], lambda message: message.application_properties[b"region"] == b"eu")
        found = await read(broker, name, 7, decoder=rstream.amqp_decoder, filter_input=wanted)
    assert [(offset, message.body) for offset, message in found] == [(n, b"%d" % n) for n in (0, 1, 2, 3, 4, 11, 13)]


@on_asyncio
async def test_single_active_consumer_hands_over_at_the_stored_offset(broker, name):
    async def resume(active, event):
        offset = await stored(event.consumer, name, "workers")
        return OffsetSpecification(OffsetType.OFFSET, 0 if offset is None else offset + 1)

    async def join(consumer, found):
        return await consumer.subscribe(
            name,
            lambda message, _: found.append(message),
            properties={"single-active-consumer": "true", "name": "workers"},
            consumer_update_listener=resume,
        )

    first_found, second_found = [], []
    async with (
        producing(broker, name) as producer,
        connect(rstream.Consumer, broker) as first,
        connect(rstream.Consumer, broker) as second,
    ):
        subscription = await join(first, first_found)
        await join(second, second_found)
        await send(producer, name, bodies(0, 20))
        await until(lambda: len(first_found) >= 20)
        assert (first_found, second_found) == (bodies(0, 20), [])

        await first.store_offset(name, "workers", 14)
        while await stored(second, name, "workers") != 14:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await first.unsubscribe(subscription)
        await until(lambda: len(second_found) >= 5)
    assert second_found == bodies(15, 20)


@on_asyncio
async def test_super_stream_routes_by_key_and_spreads_a_group(broker, name):
    keys = [f"customer {n}" for n in range(20)]
    active, found = {}, []

    async def key(message):
        return message.body.decode()

    async def join(consumer, member):
        async def update(is_active, event):
            active[member, event.stream] = is_active
            return OffsetSpecification(OffsetType.FIRST, 0)

        await consumer.subscribe(
            lambda message, at: found.append((member, at.stream, message.body)),
            decoder=rstream.amqp_decoder,
            properties={"single-active-consumer": "true", "name": "workers", "super-stream": name},
            consumer_update_listener=update,
        )

    creation = rstream.SuperStreamCreationOption(n_partitions=3)
    options = {"routing_extractor": key, "super_stream_creation_option": creation}
    async with connect(rstream.SuperStreamProducer, broker, super_stream=name, **options) as producer:  # noqa: SIM117
        async with (
            connect(rstream.SuperStreamConsumer, broker, super_stream=name) as first,
            connect(rstream.SuperStreamConsumer, broker, super_stream=name) as second,
        ):
            await join(first, 0)
            await join(second, 1)
            shares = {(index % 2, f"{name}-{index}") for index in range(3)}
            await until(lambda: {share for share, is_active in active.items() if is_active} == shares)
            for body in keys * 2:
                await producer.send(AMQPMessage(body=body.encode()))
            await until(lambda: len(found) >= 2 * len(keys))
            delivered = list(found)  # As the members leave, each partition is read again by the other.
    async with connect(rstream.SuperStreamConsumer, broker, super_stream=name) as consumer:
        await consumer.delete_super_stream(name)
    assert sorted(body.decode() for _, _, body in delivered) == sorted(keys * 2)
    assert {(member, partition) for member, partition, _ in delivered} == shares
    assert len(set(delivered)) == len(keys), "a key keeps its partition"


@on_asyncio
async def test_refusals(broker, name):
    async with producing(broker, name) as producer:
        with pytest.raises(rstream.exceptions.StreamAlreadyExists):
            await producer.create_stream(name)
        with pytest.raises(rstream.exceptions.PreconditionFailed):
            await producer.create_stream(name, {"max-age": "1h"})
        with pytest.raises(rstream.StreamDoesNotExist):
            await producer.delete_stream(f"{name}-missing")

"""The client against Tailrace and against RabbitMQ."""

import contextlib
import time
from datetime import UTC, datetime

import pytest
import trio

import tailrace
from support.stream_client import CODECS, fill, numbered, read, sub_batch, take


@pytest.fixture
async def client(either_broker, name):
    async with tailrace.connect(either_broker.stream_uri) as client:
        yield client
        with trio.CancelScope(shield=True):
            await client.delete_stream(name)
            await client.delete_super_stream(name)


async def test_management(client, name):
    assert await client.create_stream(name, {"max-length-bytes": 10**9})
    assert not await client.create_stream(name, {"max-length-bytes": 10**9})
    with pytest.raises(tailrace.RefusedError, match="conflicts"):
        await client.create_stream(name)
    assert await client.bounds(name) == (0, 0)
    assert await read(client, name) == []
    assert await client.stored_offset(name, "g") is None
    assert await client.delete_stream(name)
    assert not await client.stream_exists(name)
    with pytest.raises(tailrace.StreamNotFoundError, match="does not exist"):
        await read(client, name)


async def test_positions(client, name):
    await fill(client, name, numbered(0, 5))
    await trio.sleep(0.02)
    between = datetime.now(UTC)
    await trio.sleep(0.02)
    await fill(client, name, numbered(5, 10))
    assert await read(client, name, 3, end=6) == numbered(3, 7)
    assert await read(client, name, "last") == [b"9"]
    assert await read(client, name, "next") == []
    assert await read(client, name, end="first") == [b"0"]
    assert await read(client, name, between) == numbered(5, 10)
    assert await read(client, name, end=between) == numbered(0, 5)
    assert await read(client, name, "2999-01-01") == []
    with pytest.raises(tailrace.PositionError, match="it has offsets 0 to 9"):
        await read(client, name, 11)


async def test_following_ends_at_an_offset_or_time_to_come(client, name):
    await fill(client, name, [b"0"])
    soon = datetime.fromtimestamp(time.time() + 0.4, UTC)
    async with client.consumer(name, end=2) as by_offset, client.consumer(name, "next", end=soon) as by_time:
        await fill(client, name, numbered(1, 5))
        assert [body async for batch in by_offset for body in batch.bodies()] == numbered(0, 3)
        found = [(batch.timestamp, body) async for batch in by_time for body in batch.bodies()]
        assert found == [] or (found[-1][0] <= soon.timestamp() * 1000 + 1 and found[-1][1] == b"4")


async def test_a_name_deduplicates(client, name):
    await client.create_stream(name)
    for bodies in (numbered(0, 3), numbered(0, 5)):
        async with client.producer(name, name="p") as producer:
            for number, body in enumerate(bodies, 1):
                await producer.send(body, publishing_id=number * 10)
            with pytest.raises(ValueError, match="must rise"):
                await producer.send(b"late", publishing_id=5)
        assert producer.confirmed == len(bodies)
    assert await read(client, name) == numbered(0, 5)
    assert await client.last_publishing_id(name, "p") == 50


async def test_exclusive_producers_take_turns(client, name):
    async def second():
        async with client.producer(name, name="p", exclusive=True) as producer:
            await producer.send(b"2")

    await client.create_stream(name)
    async with trio.open_nursery() as nursery, client.producer(name, name="p", exclusive=True) as first:
        nursery.start_soon(second)
        await trio.sleep(0.1)
        await first.send_batch([b"0", b"1"])
    assert await read(client, name) == numbered(0, 3)


async def test_a_message_too_large_sends_nothing_of_its_batch(client, name):
    await client.create_stream(name)
    async with client.producer(name) as producer:
        with pytest.raises(tailrace.MessageTooLargeError):
            await producer.send_encoded([b"small", bytes(producer.message_bytes_max + 10)])
        await producer.send_encoded([b"x" * producer.message_bytes_max])
    assert await read(client, name) == [b"x" * producer.message_bytes_max]


async def test_sub_batches_are_forwarded_and_read(client, name):
    await client.create_stream(name)
    async with client.producer(name) as producer:
        for index, codec in enumerate(CODECS):
            await producer.send_entries(sub_batch(numbered(index * 3, index * 3 + 3), codec))
    assert (producer.confirmed, producer.confirmed_id) == (15, 15)
    assert await read(client, name, 1, end=13) == numbered(1, 14)


async def test_a_slow_reader_gets_everything(client, name):
    bodies = [b"%1000d" % number for number in range(3000)]
    await client.create_stream(name)
    async with client.producer(name, window_bytes=1) as producer:
        for start in range(0, 3000, 100):
            await producer.send_batch(bodies[start : start + 100])
    assert await read(client, name, buffer_bytes=1000) == bodies


async def test_filters(client, name):
    await client.create_stream(name)
    async with client.producer(name) as producer:
        for number, value in enumerate(["a", "b", None, "ab", "a", "b"]):
            await producer.send(tailrace.Message([b"%d" % number]), filter_value=value)
    async with client.consumer(name, follow=False, filter_values=["a"]) as consumer:
        batches = [batch async for batch in consumer]
    assert [offset for batch in batches for part in batch.matching(["a"]) for offset in part.offsets] == [0, 4]
    assert sum(map(len, batches)) == (2 if consumer.filters_exactly else 6)


async def test_a_group_resumes_after_what_was_marked(client, name):
    await fill(client, name, numbered(0, 6))
    async with client.consumer(name, 1, group="g") as consumer:
        consumer.mark((await anext(consumer)).between(1, 2))
    assert await client.stored_offset(name, "g") == 1
    assert await read(client, name, "next", group="g") == numbered(2, 6)
    assert await read(client, name, group="g") == []


async def test_a_new_group_keeps_its_place_before_it_has_read_anything(client, name):
    await client.create_stream(name)
    assert await read(client, name, "next", group="g") == []
    await fill(client, name, [b"0"])
    assert await read(client, name, "next", group="g") == [b"0"]


async def test_a_second_member_takes_over(client, name):
    await fill(client, name, [b"0"])
    async with contextlib.AsyncExitStack() as stack:
        async with client.consumer(name, group="g") as first:
            second = await stack.enter_async_context(client.consumer(name, group="g"))
            first.mark(await anext(first))
            assert second.waiting
        await fill(client, name, [b"1"])
        assert await take(second, 1) == [b"1"]


async def test_keys_land_where_the_java_client_puts_them(client, name):
    await client.create_super_stream(name, 3)
    assert await client.route(name, "1") == [f"{name}-1"]
    async with client.super_producer(name) as producer:
        for number in range(1, 11):
            await producer.send(b"%d" % number, f"hello{number}")
    found = [await read(client, f"{name}-{index}") for index in range(3)]
    assert sorted(await read(client, name)) == sorted(numbered(1, 11))
    assert found == [[b"2", b"5", b"7", b"9"], [b"1", b"3", b"8"], [b"4", b"6", b"10"]]
    with pytest.raises(tailrace.PositionError, match="its own offsets"):
        await read(client, name, 1)


async def test_members_share_a_super_stream_with_no_repeat(client, name):
    seen = {"a": [], "b": []}

    async def member(who, task_status):
        async with client.consumer(name, group="g") as consumer:
            task_status.started()
            async for batch in consumer:
                seen[who] += batch.bodies()
                consumer.mark(batch)

    await client.create_super_stream(name, 2)
    async with trio.open_nursery() as nursery, client.super_producer(name) as producer:
        await nursery.start(member, "a")
        sent = 0
        while not seen["b"]:
            await producer.send(b"%d" % sent, str(sent))
            await producer.flush()
            sent += 1
            if sent == 20:
                await nursery.start(member, "b")
        while len(seen["a"] + seen["b"]) < sent:  # noqa: ASYNC110
            await trio.sleep(0.01)
        nursery.cancel_scope.cancel()
    assert sorted(seen["a"] + seen["b"]) == sorted(numbered(0, sent))


async def test_deletion_ends_consumers_and_producers(client, name):
    await client.create_stream(name)
    async with client.consumer(name) as consumer, client.producer(name) as producer:
        await client.delete_stream(name)
        for waiting in (consumer.receive, producer.wait_failed):
            with pytest.raises(tailrace.StreamNotFoundError, match="was deleted"):
                await waiting()

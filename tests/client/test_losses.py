"""A reader never passes over messages in silence."""

import pytest
import trio

import tailrace
from support.stream_client import fill, numbered, read, take
from tailrace.streams.stream import find_stream


@pytest.fixture
async def client(node):
    async with tailrace.connect(node.stream_uri) as client:
        yield client


async def truncate(node, name, offset):
    find_stream(node.broker.vhosts["/"], name).truncate(offset)
    await node.broker.commits.synced()


@pytest.mark.parametrize("before", [90, 100])
@pytest.mark.parametrize("filter_values", [(), ["a"]])
async def test_an_overtaken_reader_is_told_what_it_missed(node, client, name, before, filter_values):
    await client.create_stream(name)
    async with client.producer(name) as producer:
        for _ in range(100):
            await producer.send(bytes(2**12), filter_value="a")
            await producer.flush()
    async with client.consumer(name, follow=False, buffer_bytes=1, filter_values=filter_values) as consumer:
        count = len(await take(consumer, 1))
        await truncate(node, name, before)
        with pytest.raises(tailrace.OffsetGapError) as raised:  # noqa: PT012
            async for batch in consumer:
                assert batch.first_offset == count
                count += batch.count
    assert f"Offsets {count} to {before - 1} of" in str(raised.value)
    assert await read(client, name, raised.value.resume_offset) == [bytes(2**12)] * (100 - before)


async def test_a_group_that_retention_passed_goes_on_and_says_so(node, client, name, caplog):
    await fill(client, name, numbered(0, 10))
    await client.store_offset(name, "g", 2)
    await truncate(node, name, 7)
    async with client.consumer(name, group="g") as consumer:
        assert await take(consumer, 3) == numbered(7, 10)
        assert consumer.missed == 4
    assert "missed offsets 3 to 6" in caplog.text


async def test_a_group_past_the_end_is_an_error(client, name):
    await fill(client, name, numbered(0, 3))
    await client.store_offset(name, "g", 3)
    with pytest.raises(tailrace.PositionError, match="past the end"):
        await read(client, name, group="g")


@pytest.mark.parametrize("offset", [0, 2, 4])
async def test_a_forced_reset_holds(node, client, name, offset):
    await fill(client, name, numbered(0, 5))
    async with client.consumer(name, group="g") as consumer:
        consumer.mark((await anext(consumer)).between(0, 3))
        await consumer.flush()
        find_stream(node.broker.vhosts["/"], name).cursors.find("g").reset(offset, force=True)
        with trio.fail_after(5):
            assert await take(consumer, 5 - offset) == numbered(offset, 5)


def test_damage_is_shown_after_the_messages_before_it(cli, own_broker, name):
    uri = ("--uri", own_broker.stream_uri)
    cli("publish", name, *uri, stdin=b"sound\n")
    cli("publish", name, *uri, stdin=b"precious\n")
    own_broker.restart()
    own_broker.stop()
    for path in own_broker.data_dir.rglob("*"):
        if path.is_file() and "journal" not in path.name and b"precious" in (data := path.read_bytes()):
            path.write_bytes(data.replace(b"precious", b"specious"))
    own_broker.start()
    done = cli("replay", name, *uri, status=1)
    assert done.stdout == b"sound\n"
    [line] = done.stderr.decode().splitlines()
    assert name in line
    assert "ffset" in line

"""kill -9 of a real broker while publishers are at work."""

import contextlib
import random

import pytest
import trio

from tailrace.streams.client import ClientError, connect

# Small messages are committed inside the journal, and large ones go straight to their segments.
PADDING = {"small": 0, "large": 8000}
BATCH = 50


def body(stream, n):
    return b"%s %d " % (stream.encode(), n) + bytes([n % 251]) * PADDING[stream]


async def read(client, stream):
    async with client.consumer(stream, follow=False) as consumer:
        return [pair async for batch in consumer for pair in zip(batch.offsets, batch.bodies(), strict=True)]


@pytest.mark.parametrize("seed", range(2))
async def test_confirmed_messages_and_stored_offsets_survive(own_broker, seed):
    dice = random.Random(seed)
    stored, confirmed = dict.fromkeys(PADDING, 0), dict.fromkeys(PADDING, 0)

    async def publish(stream, enough):
        with contextlib.suppress(ClientError):
            async with connect(own_broker.stream_uri, retry_seconds=0) as client, client.producer(stream) as producer:
                goal, sent, behind = stored[stream] + dice.randrange(200, 1500), stored[stream], []
                while True:
                    last_id = await producer.send_batch([body(stream, n) for n in range(sent, sent + BATCH)])
                    sent += BATCH
                    behind.append((last_id, sent))
                    if len(behind) > 4:  # So that the kill always finds some in flight.
                        last_id, count = behind.pop(0)
                        await producer.wait_confirmed(last_id)
                        confirmed[stream] = count
                        if count >= goal:
                            enough.set()

    async with connect(own_broker.stream_uri) as client:
        for stream in PADDING:
            await client.create_stream(stream, {"stream-max-segment-size-bytes": 2_000_000})
    for _ in range(3):
        enough = {stream: trio.Event() for stream in PADDING}
        async with connect(own_broker.stream_uri) as client, trio.open_nursery() as nursery:
            for stream, event in enough.items():
                nursery.start_soon(publish, stream, event)
            for event in enough.values():
                await event.wait()
            processed = confirmed["small"] - 1
            await client.store_offset("small", "billing", processed)
            await trio.to_thread.run_sync(own_broker.kill)
        own_broker.start()
        async with connect(own_broker.stream_uri) as client:
            assert await client.stored_offset("small", "billing") == processed
            for stream in PADDING:
                found = await read(client, stream)
                assert len(found) >= confirmed[stream], "lost a confirmed message"
                assert found == [(n, body(stream, n)) for n in range(len(found))], "invented, repeated or reordered"
                stored[stream] = len(found)


async def test_a_named_producer_rides_out_kills_with_no_gap_or_repeat(own_broker):
    sent = [b"%d" % n for n in range(30_000)]
    async with connect(own_broker.stream_uri) as client:
        await client.create_stream("events")
        async with client.producer("events", name="importer") as producer:
            for start in range(0, len(sent), 1000):
                await producer.send_batch(sent[start : start + 1000])
                if start in (9000, 21_000):
                    await trio.to_thread.run_sync(own_broker.kill_and_restart)
        assert await read(client, "events") == list(enumerate(sent))

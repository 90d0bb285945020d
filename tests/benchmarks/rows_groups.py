"""Many consumer groups, and filtering."""

import asyncio
import contextlib
import time

import rbfly.streams as rbs

from .harness import row
from .rows_throughput import add_load_row

add_load_row("groups-1000-tailing", 3, ["stream-tail n=3000 size=100 batch=10 window=100 readers=1000 store=1"])


@row("groups-100000-stored", 0.9, against="10 stored groups", area="Scaling")
def commits_beside_stored_groups(bench):
    """Each message is a commit of its own, and so is the offset that its reader then stores."""
    rates = []
    for groups in (100_000, 10):
        with bench.fresh() as broker:
            bench.load(broker, "events", "stream-publish n=1 size=100")
            bench.load(broker, "events", f"stream-groups n={groups}")
            rates.append(bench.load(broker, "events", "stream-tail n=2000 size=100 batch=1 window=1 readers=1 store=1"))
    return rates


@row("groups-filter-1-percent", 5)
def filtered_replay(bench):
    return [asyncio.run(pass_through(server, bench.name(), bench.scaled(5000) * 100)) for server in bench.both]


async def pass_through(server, stream, count):
    """Messages of the stream per second that rbfly gets past, when it wants one in every hundred."""

    def customer(context):
        return context.body[:2]

    client = rbs.streams_client(server.stream_uri)
    await client.create_stream(stream)
    async with client.publisher(stream, filter_extract=customer, cls=rbs.PublisherBatchFast) as publisher:
        for n in range(count):
            publisher.batch(f"{n % 100:02}{n:098}")
            if n % 10_000 == 9999 or n == count - 1:
                await publisher.flush()
    start, found = time.perf_counter(), 0
    wanted = client.subscribe(stream, offset=rbs.Offset.FIRST, filter=rbs.MessageFilter(customer, {"99"}))
    async with contextlib.aclosing(wanted):
        async for _ in wanted:
            found += 1
            if found == count // 100:
                break
        rate = count / (time.perf_counter() - start)
    await client.delete_stream(stream)
    await client.disconnect()
    return rate

"""`publish` and `replay` as a user of rbfly would write them: rbfly_lines.py publish|replay URI STREAM FILE|COUNT."""

import asyncio
import sys

import rbfly.streams as rbs

LINES_PER_FLUSH = 10_000


async def publish(client, stream, path):
    await client.create_stream(stream)
    async with client.publisher(stream, cls=rbs.PublisherBatchFast) as publisher:
        with open(path, "rb") as lines:  # noqa: ASYNC230
            for number, line in enumerate(lines, 1):
                publisher.batch(line[:-1])
                if number % LINES_PER_FLUSH == 0:
                    await publisher.flush()
        await publisher.flush()


async def replay(client, stream, count):
    left = int(count)
    with open(sys.stdout.fileno(), "wb", buffering=2**20, closefd=False) as output:  # noqa: ASYNC230
        async for body in client.subscribe(stream, offset=rbs.Offset.FIRST):
            output.write(body + b"\n")
            left -= 1
            if not left:
                break


async def main(job, uri, *arguments):
    client = rbs.streams_client(uri)
    try:
        await {"publish": publish, "replay": replay}[job](client, *arguments)
    finally:
        await client.disconnect()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

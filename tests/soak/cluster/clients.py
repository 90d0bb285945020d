"""rstream and pika, each on a thread. Like an application, a client that gets no answer tries another node."""

import asyncio
import contextlib
import itertools
import random
import threading
import time
import uuid

import pika
import rstream
from pika.adapters.asyncio_connection import AsyncioConnection

PATIENCE_SECONDS = 1.0
_PAUSE_SECONDS = 0.1
_BATCH = 20
_LOGIN = {"username": "guest", "password": "guest"}


class Clients(contextlib.ExitStack):
    def __init__(self, nodes):
        super().__init__()
        self._nodes = nodes

    def run(self, session, history):
        """Call `session(node, history, alive)` again whenever it fails, or has not called `alive` for a while."""
        stopping = threading.Event()

        async def attempt(node):
            loop, heard_at = asyncio.get_running_loop(), time.monotonic()
            loop.set_exception_handler(lambda *_: None)

            def alive():
                nonlocal heard_at
                heard_at = time.monotonic()

            task = loop.create_task(session(node, history, alive))
            while (
                not task.done()
                and not stopping.is_set()
                and (left := heard_at + PATIENCE_SECONDS - time.monotonic()) > 0
            ):
                await asyncio.wait([task], timeout=left)
            while others := asyncio.all_tasks() - {asyncio.current_task()}:  # rstream can swallow a cancellation.
                for each in others:
                    each.cancel()
                await asyncio.wait(others, timeout=0.01)

        def keep_trying():
            for node in itertools.cycle(random.sample(self._nodes, len(self._nodes))):
                if stopping.wait(0.05):
                    return
                if node.process is not None:  # As behind a load balancer, which drops a machine that is gone.
                    asyncio.run(attempt(node))

        (thread := threading.Thread(target=keep_trying, daemon=True)).start()
        self.callback(thread.join)
        self.callback(stopping.set)


async def publish_to_stream(node, history, alive):
    producer, attempt, confirms = (
        rstream.Producer(node.host, node.stream_port, **_LOGIN),
        uuid.uuid4().hex,
        asyncio.Queue(),
    )
    await producer.start()
    alive()
    first = max(0, history.confirmed - _BATCH)  # Some are sent twice on purpose.
    while True:
        numbers, first = range(first, first + _BATCH), first + _BATCH
        batch = [rstream.RawMessage(f"{n} {attempt}".encode(), n + 1) for n in numbers]
        history.sent.update(message.data for message in batch)
        await producer.send_batch(history.name, batch, publisher_name="writer", on_publish_confirm=confirms.put_nowait)
        for _ in batch:
            assert (await confirms.get()).is_confirmed
        history.confirmed = max(history.confirmed, first)
        history.confirmed_at.append(time.monotonic())
        alive()
        await asyncio.sleep(_PAUSE_SECONDS)


async def follow_stream(node, history, alive):
    def take(body, context):
        history.delivered[context.offset].add(body)
        alive()

    consumer = rstream.Consumer(node.host, node.stream_port, **_LOGIN)
    await consumer.start()
    alive()
    start = max(0, max(history.delivered, default=0) - 3 * _BATCH)
    await consumer.subscribe(
        history.name, take, offset_specification=rstream.ConsumerOffsetSpecification(rstream.OffsetType.OFFSET, start)
    )
    await asyncio.Event().wait()


async def _channel(node, alive):
    opened = asyncio.Queue()
    connection = AsyncioConnection(pika.URLParameters(node.amqp_uri), opened.put_nowait, lambda *_: opened.shutdown())
    await opened.get()
    connection.channel(on_open_callback=opened.put_nowait)
    alive()
    return await opened.get()


async def publish_to_queue(node, history, alive):
    channel, answers = await _channel(node, alive), asyncio.Queue()
    channel.confirm_delivery(answers.put_nowait, answers.put_nowait)
    await answers.get()
    for tag in itertools.count(_BATCH, _BATCH):
        batch = [uuid.uuid4().hex.encode() for _ in range(_BATCH)]
        history.sent.update(batch)
        for body in batch:
            channel.basic_publish("", history.name, body, pika.BasicProperties(delivery_mode=2))
        while True:
            answer = (await answers.get()).method
            assert isinstance(answer, pika.spec.Basic.Ack)
            if answer.delivery_tag == tag:
                break
        history.confirmed.update(batch)
        history.confirmed_at.append(time.monotonic())
        alive()
        await asyncio.sleep(_PAUSE_SECONDS)


async def consume_queue(node, history, alive):
    def take(channel, method, properties, body):
        history.delivered.append((body, method.redelivered))
        channel.basic_ack(method.delivery_tag)
        alive()

    channel = await _channel(node, alive)
    channel.basic_qos(prefetch_count=200)
    channel.basic_consume(history.name, take)
    try:
        await asyncio.Event().wait()
    finally:
        channel.connection._transport.abort()  # pika has no public way to leave a node that does not answer.
        await asyncio.sleep(0)

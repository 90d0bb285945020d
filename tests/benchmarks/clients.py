"""Sends messages and reads them back, as a user of each library would: clients.py CLIENT URI NAME COUNT."""

import asyncio
import signal
import sys
from urllib.parse import urlsplit

BODY = b"x" * 100
BATCH = 100


def pika(uri, name, count, confirmed=False, kind="classic"):
    import pika

    with pika.BlockingConnection(pika.URLParameters(uri)) as connection:
        channel = connection.channel()
        channel.queue_declare(name, durable=True, arguments={"x-queue-type": kind})
        if confirmed:
            channel.confirm_delivery()
        for _ in range(count):
            channel.basic_publish("", name, BODY, pika.BasicProperties(delivery_mode=2))
        channel.basic_qos(prefetch_count=BATCH)
        for method, _, _ in channel.consume(name):
            channel.basic_ack(method.delivery_tag)
            if method.delivery_tag == count:
                break


def pika_confirmed(uri, name, count):
    pika(uri, name, count, confirmed=True)


def pika_confirmed_quorum(uri, name, count):
    pika(uri, name, count, confirmed=True, kind="quorum")


async def aio_pika(uri, name, count):
    import aio_pika

    async with await aio_pika.connect(uri) as connection:
        channel = await connection.channel()
        queue = await channel.declare_queue(name, durable=True)
        for _ in range(count // BATCH):
            messages = (aio_pika.Message(BODY, delivery_mode=2) for _ in range(BATCH))
            await asyncio.gather(*(channel.default_exchange.publish(message, name) for message in messages))
        await channel.set_qos(BATCH)
        async with queue.iterator() as messages:
            async for message in messages:
                await message.ack()
                if message.delivery_tag == count:
                    break


async def rstream(uri, name, count):
    import rstream

    def countdown():
        done, left = asyncio.Event(), iter(range(count - 1, -1, -1))
        return done, lambda *_: None if next(left) else done.set()

    address = urlsplit(uri)
    login = {"host": address.hostname, "port": address.port, "username": address.username, "password": address.password}
    async with rstream.Producer(**login) as producer:
        await producer.create_stream(name)
        confirmed, on_confirm = countdown()
        for _ in range(count // BATCH):
            await producer.send_batch(name, [BODY] * BATCH, on_publish_confirm=on_confirm)
        await confirmed.wait()
    async with rstream.Consumer(**login) as consumer:
        received, on_message = countdown()
        await consumer.subscribe(name, on_message)
        await received.wait()


async def rbfly(uri, name, count):
    import rbfly.streams as rbs

    client = rbs.streams_client(uri)
    await client.create_stream(name)
    async with client.publisher(name, cls=rbs.PublisherBatchFast) as publisher:
        for _ in range(count // BATCH):
            for _ in range(BATCH):
                publisher.batch(BODY)
            await publisher.flush()
    async for _ in client.subscribe(name, offset=rbs.Offset.FIRST):
        if not (count := count - 1):
            break
    await client.disconnect()


def celery(uri, name, count):
    from celery import Celery

    app = Celery(broker=uri)
    app.conf.update(task_default_queue=name, task_acks_late=True, worker_enable_remote_control=False)

    @app.task(name="work")
    def work(text, is_last):
        if is_last:
            signal.raise_signal(signal.SIGTERM)  # The worker finishes what it has, and stops.

    for number in range(count):
        work.delay(BODY.decode(), number == count - 1)
    app.worker_main(["--quiet", "worker", "--pool=solo", "--without-mingle", "--without-gossip"])


if __name__ == "__main__":
    client, *arguments, messages = sys.argv[1:]
    if running := globals()[client.replace("-", "_")](*arguments, int(messages)):
        asyncio.run(running)

import asyncio

import aio_pika
from aio_pika import DeliveryMode, Message
from clients.pika_tutorials import ROUTES


async def subscribe(queue, **options):
    inbox = asyncio.Queue()
    await queue.consume(inbox.put, **options)
    return inbox


async def hello(connection, name):
    channel = await connection.channel()
    queue = await channel.declare_queue(name, auto_delete=True)
    await channel.default_exchange.publish(Message(b"Hello World!"), name)
    inbox = await subscribe(queue, no_ack=True)
    return (await inbox.get()).body.decode()


async def work(connection, name):
    async def worker():
        channel = await connection.channel()
        await channel.set_qos(prefetch_count=1)
        return channel, await subscribe(await channel.declare_queue(name, durable=True))

    stuck, held = await worker()
    for number in range(3):
        await stuck.default_exchange.publish(Message(b"task %d" % number, delivery_mode=DeliveryMode.PERSISTENT), name)
    await held.get()
    busy, inbox = await worker()
    done = []
    while len(done) < 3:
        message = await inbox.get()
        async with message.process():
            done.append(message.body.decode() + " again" * message.redelivered)
        if len(done) == 2:
            await stuck.close()
    await busy.queue_delete(name)
    return ", ".join(done)


async def route(connection, name, kind):
    subscriptions, keys = ROUTES[kind]
    channel = await connection.channel()
    exchange = await channel.declare_exchange(name, kind)
    inboxes = []
    for bindings in subscriptions:
        queue = await channel.declare_queue(exclusive=True)
        for binding in [*bindings, "end"]:
            await queue.bind(exchange, binding)
        inboxes.append(await subscribe(queue, no_ack=True))
    for key in [*keys, "end"]:
        await exchange.publish(Message(key.encode()), key)
    heard = []
    for inbox in inboxes:
        bodies = []
        while (body := (await inbox.get()).body.decode()) != "end":
            bodies.append(body)
        heard.append(", ".join(bodies))
    await exchange.delete()
    return " | ".join(heard)


async def rpc(connection, name):
    server, client = await connection.channel(), await connection.channel()
    requests = await subscribe(await server.declare_queue(name, auto_delete=True))
    replies = await client.declare_queue(exclusive=True)
    inbox = await subscribe(replies, no_ack=True)
    await client.default_exchange.publish(Message(b"7", correlation_id="call-1", reply_to=replies.name), name)
    request = await requests.get()
    async with request.process():
        answer = Message(b"%d" % int(request.body) ** 2, correlation_id=request.correlation_id)
        await server.default_exchange.publish(answer, request.reply_to)
    reply = await inbox.get()
    return f"{reply.correlation_id}={reply.body.decode()}"


async def run(uri, name):
    async with asyncio.timeout(30), await aio_pika.connect(uri) as connection:
        return [
            f"hello: {await hello(connection, name + '.hello')}",
            f"work: {await work(connection, name + '.work')}",
            *[f"{kind}: {await route(connection, name, kind)}" for kind in ROUTES],
            f"rpc: {await rpc(connection, name + '.rpc')}",
        ]

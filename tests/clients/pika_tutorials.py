import itertools

import pika

ROUTES = {
    "fanout": ([[""], [""]], ["one", "two"]),
    "direct": ([["error"], ["info", "error"]], ["debug", "info", "error"]),
    "topic": (
        [["*.orange.*"], ["lazy.#", "*.*.hare"]],
        ["quick.orange.fox", "lazy.orange.hare", "orange", "lazy", "lazy.pink.old.cat"],
    ),
}


def receive(channel, queue, **options):
    for method, properties, body in channel.consume(queue, inactivity_timeout=20, **options):
        assert method is not None, f"nothing came from {queue}"
        yield method, properties, body.decode()


def hello(connection, name):
    channel = connection.channel()
    channel.queue_declare(name)
    channel.basic_publish("", name, "Hello World!")
    _, _, body = next(receive(channel, name, auto_ack=True))
    channel.cancel()
    channel.queue_delete(name)
    return body


def work(connection, name):
    stuck, busy = connection.channel(), connection.channel()
    busy.queue_declare(name, durable=True)
    for number in range(3):
        busy.basic_publish("", name, f"task {number}", pika.BasicProperties(delivery_mode=2))
    stuck.basic_qos(prefetch_count=1)
    busy.basic_qos(prefetch_count=1)
    next(receive(stuck, name))
    done = []
    for method, _, body in itertools.islice(receive(busy, name), 3):
        done.append(body + " again" * method.redelivered)
        busy.basic_ack(method.delivery_tag)
        if len(done) == 2:
            stuck.close()
    busy.queue_delete(name)
    return ", ".join(done)


def route(connection, name, kind):
    subscriptions, keys = ROUTES[kind]
    publisher = connection.channel()
    publisher.exchange_declare(name, kind)
    queues = [publisher.queue_declare("", exclusive=True).method.queue for _ in subscriptions]
    for queue, bindings in zip(queues, subscriptions, strict=True):
        for binding in [*bindings, "end"]:
            publisher.queue_bind(queue, name, binding)
    for key in [*keys, "end"]:
        publisher.basic_publish(name, key, key)
    inboxes = [(body for _, _, body in receive(connection.channel(), queue, auto_ack=True)) for queue in queues]
    heard = " | ".join(", ".join(iter(inbox.__next__, "end")) for inbox in inboxes)
    publisher.exchange_delete(name)
    return heard


def rpc(connection, name):
    server, client = connection.channel(), connection.channel()
    server.queue_declare(name, auto_delete=True)
    replies = client.queue_declare("", exclusive=True).method.queue
    client.basic_publish("", name, "7", pika.BasicProperties(reply_to=replies, correlation_id="call-1"))
    method, request, body = next(receive(server, name))
    answer = pika.BasicProperties(correlation_id=request.correlation_id)
    server.basic_publish("", request.reply_to, str(int(body) ** 2), answer)
    server.basic_ack(method.delivery_tag)
    _, reply, body = next(receive(client, replies, auto_ack=True))
    return f"{reply.correlation_id}={body}"


def run(uri, name):
    with pika.BlockingConnection(pika.URLParameters(uri)) as connection:
        return [
            f"hello: {hello(connection, name + '.hello')}",
            f"work: {work(connection, name + '.work')}",
            *(f"{kind}: {route(connection, name, kind)}" for kind in ROUTES),
            f"rpc: {rpc(connection, name + '.rpc')}",
        ]

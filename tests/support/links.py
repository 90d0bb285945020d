"""Setting links up and watching them, on Tailrace and on RabbitMQ."""

import contextlib
from urllib.parse import quote

import pika
import trio

import tailrace
from tailrace.protocol.stream.entries import split

from .amqp import Client
from .api import Api
from .programs import eventually

HERE = "rabbitmq-stream://"


def numbered(first, end):
    return [b"%d" % number for number in range(first, end)]


class End:
    """One broker, through its HTTP API, pika and the Stream client. What it sets up is removed by `clear`."""

    def __init__(self, server):
        self.server = server
        self.vhost = quote(server.vhost, safe="")
        self.api = Api(server)
        self._amqp = None
        self._made = []

    @property
    def amqp(self):
        if self._amqp is None or not self._amqp.connection.is_open:
            self._amqp = Client(self.server)
        return self._amqp

    def restart(self, kill=True):
        self.forget()
        self.server.kill_and_restart() if kill else self.server.restart()

    def forget(self):
        """Drop connections that a restart would break."""
        if self._amqp is not None:
            self._amqp.close()
        self._amqp = None

    def clear(self):
        while self._made:
            self.api.http.delete(self._made.pop())

    def close(self):
        self.forget()
        self.api.http.close()

    def put(self, path, body, **options):
        self._made.append(path)
        return self.api.put(path, body, **options)

    def parameter(self, component, name, status=None, user=None, **keys):
        value = {key.replace("_", "-"): each for key, each in keys.items()}
        return self.put(f"parameters/{component}/{self.vhost}/{name}", {"value": value}, status=status, user=user)

    def shovel(self, name, src_uri=HERE, dest_uri=HERE, **keys):
        return self.parameter("shovel", name, src_uri=src_uri, dest_uri=dest_uri, **keys)

    def federate(self, name, kind, *upstreams, **keys):
        for number, uri in enumerate(upstreams):
            self.parameter("federation-upstream", f"{name}-{number}", uri=uri, **keys)
        policy = {"pattern": f"^{name}$", "apply-to": kind, "definition": {"federation-upstream-pattern": f"^{name}-"}}
        self.put(f"policies/{self.vhost}/{name}", policy)

    def declare(self, queue, **arguments):
        self._made.insert(0, f"queues/{self.vhost}/{queue}")
        self.amqp.declare(queue, **arguments)

    def exchange(self, name, kind="topic", key=None):
        """With `key`, also a queue of the same name that is bound to it."""
        self._made.insert(0, f"exchanges/{self.vhost}/{name}")
        self.amqp.channel.exchange_declare(name, kind, durable=True)
        if key is not None:
            self.declare(name)
            self.amqp.channel.queue_bind(name, name, key)

    def links(self, name, path="shovels"):
        found = self.api.get(f"{path}/{self.vhost}")
        return [link for link in found if (link.get("name") or link["upstream"]).startswith(name)]

    def wait(self, name, state="running", path="shovels", error="", **fields):
        """Wait until every link of that name is so, and return the first."""
        seen = []

        def is_so():
            seen[:] = self.links(name, path)
            return seen and all(
                link.get("state", link.get("status")) == state
                and error in (link.get("error") or "")
                and fields.items() <= link.items()
                for link in seen
            )

        try:
            eventually(is_so)
        except AssertionError:
            raise AssertionError(f"wanted {state} {error} {fields}, and saw {seen}") from None
        return seen[0]

    def fill(self, key, bodies, exchange="", **properties):
        """Publish in one transaction, which is far quicker with pika than a confirm for each."""
        with contextlib.closing(self.amqp.connection.channel()) as channel:
            channel.tx_select()
            for body in bodies:
                channel.basic_publish(exchange, key, body, pika.BasicProperties(delivery_mode=2, **properties))
            channel.tx_commit()

    def take(self, queue, count):
        """Consume until `count` distinct bodies have come, and return all that did."""
        with contextlib.closing(self.amqp.connection.channel()) as channel:
            inbox = self.amqp.consume(queue, channel, auto_ack=True)
            self.amqp.wait(lambda: len(inbox) >= count and len({body for _, _, body in inbox}) >= count)
        return inbox

    def bodies(self, queue, count):
        return [body for _, _, body in self.take(queue, count)]

    def run(self, action):
        async def main():
            async with tailrace.connect(self.server.stream_uri) as client:
                return await action(client)

        return trio.run(main)

    def append(self, stream, bodies, value=lambda body: None, name=None, first_id=None):
        async def action(client):
            with contextlib.suppress(tailrace.streams.client.errors.RefusedError):
                await client.create_stream(stream)
            async with client.producer(stream, **({"name": name} if name else {})) as producer:
                for number, body in enumerate(bodies):
                    options = {} if first_id is None else {"publishing_id": first_id + number}
                    await producer.send(body, filter_value=value(body), **options)

        self._made.insert(0, f"queues/{self.vhost}/{stream}")
        self.run(action)

    def entries(self, stream, **options):
        """Each message's offset, timestamp and bytes."""

        async def action(client):
            found = []
            async with client.consumer(stream, "first", follow=False, **options) as consumer:
                while batches := await consumer.receive():
                    for batch in batches:
                        messages = enumerate(split(batch.entries), batch.first_offset)
                        found += [(offset, batch.timestamp, message) for offset, message in messages]
            return found

        return self.run(action)

    def read(self, stream, **options):
        return [tailrace.protocol.amqp10.sections.body_of(entry) for _, _, entry in self.entries(stream, **options)]

    def delete(self, queue):
        self.api.delete(f"queues/{self.vhost}/{queue}")

    def group(self, stream, name, action, **body):
        return self.api.post(f"groups/{self.vhost}/{stream}/{quote(name, safe='')}/{action}", body)

    def groups(self, stream):
        return {group["name"]: group for group in self.api.get(f"groups/{self.vhost}/{stream}")}

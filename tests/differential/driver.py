"""Runs operations on one broker with pika, and notes everything that the broker shows in return."""

import contextlib

import pika
from pika.exceptions import ChannelClosedByBroker, NackError, UnroutableError


class Desk:
    """A channel, and what is open on it."""

    def __init__(self, connection):
        self.channel = connection.channel()
        self.unsettled = []
        self.consuming = False
        self.consumers = 0  # Each has a tag of its own: RabbitMQ credits acknowledgements to whoever has the tag now.
        self.transactional = False
        self.has_published = False


class Driver:
    """Names are made unique with `prefix`, which stands as `~` in arguments and in what is reported."""

    def __init__(self, uri, prefix):
        self.connection = pika.BlockingConnection(pika.URLParameters(uri))
        self.prefix = prefix
        self.desks = {}
        self.queues = set()
        self.exchanges = set()
        self.bindings = []
        self.counts = {}
        self.events = {}

    def run(self, method, *arguments):
        self.events = {}
        try:
            self.note("result", getattr(self, method)(*self.expand(arguments)))
        except ChannelClosedByBroker as error:
            self.note("result", error.reply_code)
        except (NackError, UnroutableError) as error:
            self.note("result", (type(error).__name__, [returned.method.reply_code for returned in error.messages]))

    def state(self):
        """What the last operation has led to so far: its result, deliveries, and each queue's counts."""
        counts = self.counts = {}
        for queue in sorted(self.queues):
            with contextlib.suppress(ChannelClosedByBroker):
                found = self.channel("observer").queue_declare(self.prefix + queue, passive=True).method
                counts[queue] = found.message_count, found.consumer_count
        with contextlib.suppress(ChannelClosedByBroker):  # pika raises each channel's error a second time here.
            self.connection.process_data_events(0)
        return counts | self.events

    def finish(self):
        with self.connection:
            for queue in self.queues:
                self.channel("observer").queue_delete(self.prefix + queue)
            for exchange in self.exchanges:
                self.channel("observer").exchange_delete(self.prefix + exchange)

    def expand(self, value):
        if isinstance(value, dict):
            return {key: self.expand(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [self.expand(item) for item in value]
        return value.replace("~", self.prefix) if isinstance(value, str) else value

    def note(self, place, event):
        self.events.setdefault(place, []).append(repr(event).replace(self.prefix, "~"))

    def desk(self, name):
        if name not in self.desks or self.desks[name].channel.is_closed:
            desk = self.desks[name] = Desk(self.connection)
            desk.channel.add_on_return_callback(
                lambda _, method, __, body: self.note("returned", (method.reply_code, body))
            )
            desk.channel.add_on_cancel_callback(lambda _: self.cancelled(name, desk))
            if name == "publisher":
                desk.channel.confirm_delivery()
        return self.desks[name]

    def channel(self, name):
        return self.desk(name).channel

    def admin(self):
        """The brokers differ if a queue is deleted between a publish and its commit, so no publish may stay open."""
        for desk in self.desks.values():
            if desk.has_published and desk.channel.is_open:
                desk.has_published = False
                desk.channel.tx_commit()
        return self.channel("admin")

    def wait(self, queue):
        """Return once the broker has handled what was sent on the queue's channel, or raise its error."""
        self.desks[queue].channel.exchange_declare("amq.direct", passive=True)

    def cancelled(self, queue, desk):
        desk.consuming = False
        self.note(f"cancelled {queue}", True)

    def received(self, queue, desk, no_ack, method, properties, body):
        if not no_ack:
            desk.unsettled.append(method.delivery_tag)
        fields = {key: value for key, value in vars(properties).items() if value is not None}
        headers = fields.pop("headers", {})
        if "x-death" in headers:
            headers["x-death"] = [sorted((death | {"time": "set"}).items()) for death in headers["x-death"]]
        address = method.delivery_tag, method.redelivered, method.exchange, method.routing_key
        self.note(f"from {queue}", (body, *address, fields, sorted(headers.items())))

    def declare_exchange(self, name, kind, durable, auto_delete, internal, arguments):
        self.exchanges.add(name)
        self.admin().exchange_declare(self.prefix + name, kind, False, durable, auto_delete, internal, arguments)

    def delete_exchange(self, name, if_unused):
        self.admin().exchange_delete(self.prefix + name, if_unused)

    def declare_queue(self, name, durable, auto_delete, arguments):
        if name in self.queues and name not in self.counts:
            self.close(name)  # RabbitMQ confuses what is left of a deleted queue with the new one.
        self.queues.add(name)
        self.admin().queue_declare(self.prefix + name, durable=durable, auto_delete=auto_delete, arguments=arguments)

    def delete_queue(self, name, if_unused, if_empty):
        return self.admin().queue_delete(self.prefix + name, if_unused, if_empty).method.message_count

    def purge(self, name):
        return self.admin().queue_purge(self.prefix + name).method.message_count

    def bind_queue(self, queue, source, key, arguments):
        self.bindings.append(("queue_unbind", self.prefix + queue, self.prefix + source, key, arguments))
        self.admin().queue_bind(*self.bindings[-1][1:])

    def bind_exchange(self, destination, source, key, arguments):
        self.bindings.append(("exchange_unbind", self.prefix + destination, self.prefix + source, key, arguments))
        self.admin().exchange_bind(*self.bindings[-1][1:])

    def unbind(self, number):
        method, *binding = self.bindings[number % len(self.bindings)]
        getattr(self.admin(), method)(*binding)

    def publish(self, exchange, key, body, properties, mandatory):
        self.channel("publisher").basic_publish(exchange, key, body, pika.BasicProperties(**properties), mandatory)

    def publish_on(self, queue, exchange, key, body, properties, mandatory):
        self.channel(queue).basic_publish(exchange, key, body, pika.BasicProperties(**properties), mandatory)
        self.desks[queue].has_published = self.desks[queue].transactional
        self.wait(queue)

    def get(self, queue, no_ack):
        method, properties, body = self.channel(queue).basic_get(self.prefix + queue, no_ack)
        if method is None:
            return None
        self.received(queue, self.desks[queue], no_ack, method, properties, body)
        return method.message_count

    def drain(self, queue):
        self.close(queue)
        while self.get(queue, True) is not None:
            pass

    def consume(self, queue, prefetch, no_ack):
        desk = self.desk(queue)
        if not desk.consuming:
            desk.consumers += 1
            desk.channel.basic_qos(prefetch_count=prefetch)
            desk.channel.basic_consume(
                self.prefix + queue,
                lambda _, *delivery: self.received(queue, desk, no_ack, *delivery),
                auto_ack=no_ack,
                consumer_tag=str(desk.consumers),
            )
            desk.consuming = True

    def cancel(self, queue):
        desk = self.desk(queue)
        if desk.consuming:
            desk.channel.basic_cancel(str(desk.consumers))
            desk.consuming = False

    def settle(self, queue, how, number, multiple):
        desk = self.desk(queue)
        if not desk.unsettled:
            return
        index = number % len(desk.unsettled)
        tag = desk.unsettled[index]
        del desk.unsettled[0 if multiple else index : index + 1]
        if how == "ack":
            desk.channel.basic_ack(tag, multiple)
        elif multiple:
            desk.channel.basic_nack(tag, multiple, requeue=how == "requeue")
        else:
            desk.channel.basic_reject(tag, requeue=how == "requeue")
        self.wait(queue)

    def ack_unknown(self, queue):
        self.channel(queue).basic_ack(9999)
        self.wait(queue)

    def recover(self, queue):
        self.desk(queue).unsettled.clear()
        self.channel(queue).basic_recover(requeue=True)

    def close(self, queue):
        self.channel(queue).close()

    def begin(self, queue):
        self.channel(queue).tx_select()
        self.desks[queue].transactional = True

    def end(self, queue, commit):
        """Commit or roll back on a channel that is in a transaction, the queue's own if there is none."""
        open_desks = [desk for _, desk in sorted(self.desks.items()) if desk.transactional and desk.channel.is_open]
        channel = open_desks[ord(queue[0]) % len(open_desks)].channel if open_desks else self.channel(queue)
        if commit:
            channel.tx_commit()
        else:
            channel.tx_rollback()

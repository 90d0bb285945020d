"""Declares what a row needs before load.c runs. The exchange is `name`, and queue N is `name-N`, as load.c has it."""

from support.amqp import Wire, x
from tailrace.protocol.amqp091 import methods as m


class Topology(Wire):
    def __init__(self, server, name):
        super().__init__(server)
        self.name = name

    def queues(self, count=1, first=0, **arguments):
        for number in range(first, first + count):
            self._expect(m.QueueDeclare(queue=f"{self.name}-{number}", durable=True, arguments=x(**arguments)))

    def exchange(self, kind, suffix=""):
        # It is not durable, which spares RabbitMQ a write for each binding and changes nothing for a message.
        self._expect(m.ExchangeDeclare(exchange=self.name + suffix, type=kind))

    def bind(self, number, key="", suffix="", **arguments):
        queue = f"{self.name}-{number}"
        self._expect(m.QueueBind(queue=queue, exchange=self.name + suffix, routing_key=key, arguments=arguments))

    def chain(self, source, destination, key):
        self._expect(m.ExchangeBind(destination=self.name + destination, source=self.name + source, routing_key=key))

    def ready(self, count):
        """The messages in the first `count` queues."""
        passive = (m.QueueDeclare(queue=f"{self.name}-{number}", passive=True) for number in range(count))
        return sum(self._expect(method).message_count for method in passive)

    def _expect(self, method):
        reply = self.call(method)
        if isinstance(reply, m.ChannelClose | m.ConnectionClose):
            raise RuntimeError(reply.reply_text)
        return reply

"""AMQP 0-9-1 clients for tests: pika with short words for the usual steps, and a bare socket for what pika hides."""

import contextlib
import socket
import struct

import pika
import pytest

from tailrace.protocol.amqp091 import frames, methods
from tailrace.protocol.amqp091.codec import decode_method, encode_method
from tailrace.protocol.amqp091.properties import NO_PROPERTIES


def x(**arguments):
    """`x(max_length=1)` is `{"x-max-length": 1}`."""
    return {"x-" + key.replace("_", "-"): value for key, value in arguments.items()}


def bodies(messages):
    return [body.decode() for _, _, body in messages]


@contextlib.contextmanager
def refused(code, text=""):
    """The block must end with the broker closing the channel, or for a code of 500 or more the connection."""
    error = pika.exceptions.ChannelClosedByBroker if 403 <= code <= 406 else pika.exceptions.ConnectionClosedByBroker
    with pytest.raises(error) as caught:
        yield
    assert caught.value.reply_code == code
    assert text in caught.value.reply_text


class Client:
    """One connection, and a channel in confirm mode that is opened again whenever the broker has closed it."""

    def __init__(self, server):
        self.connection = pika.BlockingConnection(pika.URLParameters(server.amqp_uri))
        self._channel = None

    @property
    def channel(self):
        if self._channel is None or not self._channel.is_open:
            self._channel = self.connection.channel()
            self._channel.confirm_delivery()
        return self._channel

    def declare(self, queue, **arguments):
        return self.channel.queue_declare(queue, durable=True, arguments=x(**arguments)).method

    def publish(self, queue, *texts, exchange="", **properties):
        for text in texts:
            self.channel.basic_publish(exchange, queue, text, pika.BasicProperties(**properties))

    def count(self, queue):
        return self.channel.queue_declare(queue, passive=True).method.message_count

    def get(self, queue, auto_ack=False):
        return self.channel.basic_get(queue, auto_ack)

    def drain(self, queue):
        return list(iter(lambda: self.get(queue, True), (None, None, None)))

    def consume(self, queue, channel=None, **options):
        """Return a list that fills as `wait` runs."""
        inbox = []
        (channel or self.channel).basic_consume(queue, lambda _, *message: inbox.append(message), **options)
        return inbox

    def wait(self, condition):
        for _ in range(3000):
            if condition():
                return
            # pika raises the closing of a channel here a second time.
            with contextlib.suppress(pika.exceptions.ChannelClosedByBroker):
                self.connection.process_data_events(0.01)
        raise AssertionError("the condition never held")

    def close(self):
        with contextlib.suppress(pika.exceptions.AMQPConnectionError):
            self.connection.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()


class Wire:
    """Sends frames as it is told to. Channel 1 is open unless `handshake` is false."""

    def __init__(self, server, handshake=True, heartbeat=0, frame_max=131072, capabilities=()):
        self.socket = socket.create_connection((server.host, server.amqp_port), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")
        self.frame_max = frame_max
        if handshake:
            self.start()
            properties = {"capabilities": dict.fromkeys(capabilities, True)}
            self.call(methods.ConnectionStartOk(properties, "PLAIN", b"\0guest\0guest"), 0)
            self.send(methods.ConnectionTuneOk(10, frame_max, heartbeat), 0)
            self.call(methods.ConnectionOpen("/"), 0)
            self.call(methods.ChannelOpen())

    def start(self):
        self.socket.sendall(frames.PROTOCOL_HEADER)
        return self.method()

    def send(self, method, channel=1):
        self.socket.sendall(encode_method(channel, method))

    def call(self, method, channel=1):
        self.send(method, channel)
        return self.method()

    def frame(self):
        """Return the type and payload of the next frame, or None once the broker has hung up."""
        if not (head := self.input.read(7)):
            return None
        kind, _, size = struct.unpack(">BHI", head)
        return kind, self.input.read(size + 1)[:-1]

    def method(self):
        kind, payload = self.frame()
        assert kind == frames.METHOD
        return decode_method(payload)

    def content(self):
        """Return the encoded properties and the body that follow a method."""
        _, header = self.frame()
        body = b""
        while len(body) < int.from_bytes(header[4:12]):
            body += self.frame()[1]
        return header[12:], body

    def message(self, queue, body, properties=NO_PROPERTIES, size=None, exchange=""):
        """The frames of one publish."""
        header = struct.pack(">HHQ", 60, 0, len(body) if size is None else size) + properties
        room = self.frame_max - 8
        return b"".join(
            [
                encode_method(1, methods.BasicPublish(exchange=exchange, routing_key=queue)),
                frames.encode_frame(frames.HEADER, 1, header),
                *(frames.encode_frame(frames.BODY, 1, body[at : at + room]) for at in range(0, len(body), room)),
            ]
        )

    def fill(self, queue, count, body=b"x" * 100):
        """Publish many messages quickly, and wait until all are committed."""
        self.call(methods.TxSelect())
        message = self.message(queue, body)
        for sent in range(0, count, 2000):
            self.socket.sendall(message * min(2000, count - sent))
            assert self.call(methods.TxCommit()) == methods.TxCommitOk()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.input.close()
        self.socket.close()

"""An AMQP 1.0 peer on a bare socket, which sends frames as it is told to."""

import itertools
import socket
from collections import Counter
from typing import NamedTuple

from tailrace.protocol.amqp10 import frames
from tailrace.protocol.amqp10 import performatives as p
from tailrace.protocol.amqp10.message import Message, decode_message, encode_message
from tailrace.protocol.amqp10.sections import VALUE
from tailrace.protocol.amqp10.types import Described, Symbol

WINDOW = 100_000
NOTHING = type(...)
"""Waiting for this ends only in a refusal."""


class RefusedError(Exception):
    """The broker ended a link, the session or the connection."""

    def __init__(self, frame):
        self.level = {p.Detach: "link", p.End: "session", p.Close: "connection"}[type(frame)]
        self.condition = frame.error and frame.error.condition
        super().__init__(self.level, self.condition, frame.error and frame.error.description)


def refusal(call, *arguments, **options):
    """The level and the condition of the error that the call must meet."""
    try:
        result = call(*arguments, **options)
    except RefusedError as error:
        return error.level, error.condition
    raise AssertionError(f"not refused: {result}")


class Got(NamedTuple):
    transfer: p.Transfer
    payload: bytes

    @property
    def message(self):
        return decode_message(self.payload)

    @property
    def text(self):
        return self.message.body[0].decode()


def encoded(body="text", **sections):
    return encode_message(Message([body.encode() if isinstance(body, str) else body], **sections))


def filters(**values):
    """`filters(stream_filter="a")` is RabbitMQ's filter `rabbitmq:stream-filter`."""
    names = {Symbol("rabbitmq:" + key.replace("_", "-")): value for key, value in values.items()}
    return {name: Described(name, value) for name, value in names.items()}


class Peer:
    """Logs in, opens and begins a session on channel 0, unless `handshake` is false."""

    def __init__(self, server, handshake=True, window=WINDOW, **open_fields):
        self.socket = socket.create_connection((server.host, server.amqp_port), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")
        self.window = window
        self.frame_sizes = []
        self.flows = {}
        """The last flow of each link."""
        self.inbox = []
        self.sent = self.received = 0
        self._counts = Counter()
        self._parts = []
        self._handles, self._ids = itertools.count(), itertools.count()
        self._management = None
        if not handshake:
            return
        try:
            assert self.log_in("PLAIN", f"\0{server.user}\0{server.password}".encode()) == 0
            self.opened = self.open(**{"hostname": f"vhost:{server.vhost}", **open_fields})
            self.begun = self.call(p.Begin(None, 0, window, WINDOW), p.Begin)
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.input.close()
        self.socket.close()

    def log_in(self, mechanism, response=None):
        self.socket.sendall(frames.SASL_HEADER)
        assert self.input.read(8) == frames.SASL_HEADER
        self.mechanisms = self.wait(p.SaslMechanisms).mechanisms
        return self.call(p.SaslInit(mechanism, response), p.SaslOutcome).code

    def open(self, **fields):
        self.socket.sendall(frames.PROTOCOL_HEADER + p.encode_frame(0, p.Open("test", **fields)))
        assert self.input.read(8) == frames.PROTOCOL_HEADER
        return self.wait(p.Open)

    def say(self, body, payload=b"", channel=0):
        self.sent += isinstance(body, p.Transfer)
        self.socket.sendall(p.encode_frame(channel, body, payload))

    def call(self, body, kind):
        self.say(body)
        return self.wait(kind)

    def frame(self):
        """The next performative, or None for an empty frame. Whole deliveries gather in `inbox`."""
        if not (head := self.input.read(8)):
            raise EOFError
        self.frame_sizes.append(size := int.from_bytes(head[:4]))
        if size == 8:
            return None
        body, payload = p.decode_body(self.input.read(size - 8))
        if isinstance(body, p.Flow):
            self.flows[body.handle] = body
        elif isinstance(body, p.Transfer):
            self.received += 1
            self._parts.append((body, payload))
            if not body.more:
                self.inbox.append(Got(self._parts[0][0], b"".join(part for _, part in self._parts)))
                self._counts[body.handle] += 1
                self._parts = []
        return body

    def wait(self, kind, **fields):
        while True:
            body = self.frame()
            if isinstance(body, kind) and all(getattr(body, key) == value for key, value in fields.items()):
                return body
            if isinstance(body, p.Detach | p.End | p.Close):
                raise RefusedError(body)

    def attach(self, role, **fields):
        handle = next(self._handles)
        self._counts[handle] = 0
        self.attached = self.call(p.Attach(fields.pop("name", f"link-{handle}"), handle, role, **fields), p.Attach)
        if (self.attached.source if role else self.attached.target) is None:
            self.wait(NOTHING)
        return handle

    def sender(self, address=None, target=None, **fields):
        terminus = target or p.Target(address)
        handle = self.attach(p.SENDER, source=p.Source(), target=terminus, initial_delivery_count=0, **fields)
        self.wait(p.Flow, handle=handle)
        return handle

    def receiver(self, address=None, credit=100, source=None, settled=False, **fields):
        mode = p.SETTLED if settled else p.UNSETTLED
        terminus = source or p.Source(address, filter=fields.pop("filter", None))
        handle = self.attach(p.RECEIVER, source=terminus, target=p.Target(), snd_settle_mode=mode, **fields)
        if credit:
            self.flow(handle, credit)
        return handle

    def flow(self, handle=None, credit=None, **fields):
        state = self.begun.next_outgoing_id + self.received, self.window, self.sent, WINDOW
        self.say(p.Flow(state[0] % 2**32, *state[1:], handle, self._count(handle), credit, **fields))

    def _count(self, handle):
        return self._counts.get(handle) and self._counts[handle] % 2**32

    def transfer(self, handle, payload, **fields):
        number = next(self._ids)
        self.say(p.Transfer(handle, number, b"%d" % number, 0, **fields), payload)
        return number

    def send(self, handle, body="text", **sections):
        """Return the outcome."""
        self.transfer(handle, encoded(body, **sections))
        return self.wait(p.Disposition).state

    def publish(self, address, *bodies, **sections):
        handle = self.sender(address)
        assert [self.send(handle, body, **sections) for body in bodies] == [p.Accepted()] * len(bodies)
        self.detach(handle)

    def take(self, count=None):
        """One delivery, or a list of `count`."""
        while len(self.inbox) < (count or 1):
            self.wait(p.Transfer)
        taken, self.inbox = self.inbox[: count or 1], self.inbox[count or 1 :]
        return taken if count else taken[0]

    def drain(self, handle, credit=100):
        """All that the link can get now."""
        self.flow(handle, credit, drain=True)
        self._counts[handle] = self.wait(p.Flow, handle=handle, link_credit=0).delivery_count
        taken, self.inbox = self.inbox, []
        return taken

    def settle(self, got, outcome, last=None):
        self.say(p.Disposition(p.RECEIVER, got.transfer.delivery_id, last and last.transfer.delivery_id, True, outcome))

    def detach(self, handle):
        self.say(p.Detach(handle, True))
        return self.wait(p.Detach, handle=handle)

    def request(self, method, path, body=None):
        """Return the status and the body of a management response."""
        if self._management is None:
            pair = {"name": "management", "properties": {"paired": True}, "snd_settle_mode": p.SETTLED}
            ends = p.Source("/management"), p.Target("/management")
            sender = self.attach(p.SENDER, source=ends[0], target=ends[1], initial_delivery_count=0, **pair)
            self.flow(self.attach(p.RECEIVER, source=ends[0], target=ends[1], **pair), WINDOW)
            self._management = sender
        properties = {"message_id": "id", "to": path, "subject": method, "reply_to": "$me"}
        waiting, self.inbox = self.inbox, []
        self.transfer(self._management, encode_message(Message([body], VALUE, properties=properties)), settled=True)
        while not (found := [got for got in self.inbox if got.transfer.handle == self._management + 1]):
            self.wait(p.Transfer)
        self.inbox = waiting + [got for got in self.inbox if got is not found[0]]
        response = found[0].message
        assert response.properties["correlation_id"] == "id"
        return int(response.properties["subject"]), response.body[0]

    def declare(self, name, **arguments):
        """Return the queue's address."""
        named = {"x-" + key.replace("_", "-"): value for key, value in arguments.items()}
        status, answer = self.request("PUT", f"/queues/{name}", {"arguments": named})
        assert status == 201, answer
        return f"/queues/{name}"

    def count(self, address):
        return self.request("GET", address)[1]["message_count"]

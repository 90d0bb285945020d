"""Each scenario runs against Tailrace and against RabbitMQ, and what it sees there must be the same."""

import contextlib
from uuid import UUID

import pytest

from support.amqp import Client
from support.amqp10 import NOTHING, Peer, RefusedError, encoded, filters
from support.api import PASSWORD, Api
from support.programs import eventually
from tailrace.protocol.amqp10 import frames
from tailrace.protocol.amqp10 import performatives as p
from tailrace.protocol.amqp10.message import Message, encode_message
from tailrace.protocol.amqp10.sections import SEQUENCE, VALUE, Sections
from tailrace.protocol.amqp10.types import Described, Int, Symbol, Timestamp, Ubyte, Ulong
from tailrace.tools.addresses import Addresses

SCENARIOS = {}
KINDS = ("classic", "quorum", "stream")
FIRST = filters(stream_offset_spec="first")


def scenario(*variants):
    def add(function):
        for variant in variants or [None]:
            arguments = (variant,) if variants else ()
            SCENARIOS["-".join([function.__name__, *arguments])] = lambda side, a=arguments: function(side, *a)

    return add


class Side(contextlib.ExitStack):
    def __init__(self, server, name):
        super().__init__()
        self.server, self.name = server, name
        self.callback(self._clean)
        self.peer = self.dial()

    def dial(self, **options):
        return self.enter_context(Peer(self.server, **options))

    def _clean(self):
        with Peer(self.server) as peer:
            for path in ("/queues/{}", "/queues/{}.dead", "/exchanges/{}"):
                peer.request("DELETE", path.format(self.name))

    def queue(self, kind="classic", **arguments):
        return self.peer.declare(self.name, queue_type=kind, **arguments)

    def attempt(self, action):
        """What `action` returns for a new peer, or how it is refused."""
        try:
            return action(self.dial())
        except RefusedError as error:
            return error.level, error.condition


def bare(got):
    found = Sections()
    found.scan(got.payload, 0, len(got.payload))
    return got.payload[found.bare_start :]


def envelope(got):
    """Fields that have their default value may be written or not."""
    message = got.message
    header = {key: value for key, value in message.header.items() if value and (key, value) != ("priority", 4)}
    for death in getattr(message.annotations.get("x-opt-deaths"), "items", ()):
        death["first-time"] = death["last-time"] = None
    return header, message.annotations, message.delivery_annotations


def outcome(state):
    return type(state).__name__


RICH = {
    "header": {"durable": True, "priority": 7, "ttl": 600_000},
    "delivery_annotations": {"x-hop": 1},
    "annotations": {"x-opt-mine": [1, "a"]},
    "properties": {
        "message_id": UUID(int=7),
        "user_id": b"guest",
        "subject": "é",
        "reply_to": "/queues/a%20b",
        "correlation_id": Ulong(9),
        "content_type": "a/b",
        "creation_time": 1_700_000_000_123,
        "group_id": "g",
    },
    "application_properties": {"text": "v", "small": Ubyte(1), "time": Timestamp(5000), "no": None, "f": 1.5},
}


@scenario()
def opening(side):
    opened = side.peer.opened
    yield opened.offered_capabilities, opened.max_frame_size, opened.idle_time_out, opened.properties["product"]
    yield opened.channel_max, side.peer.begun.handle_max
    yield {"PLAIN", "ANONYMOUS"} <= set(side.peer.mechanisms)
    yield side.dial(handshake=False).log_in("ANONYMOUS", b"")
    unsecured = side.dial(handshake=False)
    unsecured.socket.sendall(frames.PROTOCOL_HEADER)
    yield unsecured.input.read(8)
    yield side.peer.call(p.End(), p.End), side.peer.call(p.Close(), p.Close)


@scenario(*KINDS)
def messages(side, kind):
    peer, address = side.peer, side.queue(kind)
    sender = peer.sender(address)
    yield peer.attached.target, peer.attached.max_message_size, peer.attached.rcv_settle_mode
    payloads = [
        encoded("rich", **RICH, footer={"x-sum": 1}),
        encode_message(Message([b"one", b"two"])),
        encode_message(Message([{"k": [1, None]}], VALUE, header={"durable": True})),
        encode_message(Message([[1], ["a"]], SEQUENCE, header={"durable": False, "delivery_count": 3})),
        b"\x00\x53\x73\xd0\0\0\0\x0a\0\0\0\x01\xb1\0\0\0\x01i\x00\x53\x75\xb0\0\0\0\x04wide",
        b"\x00\x53\x77\xa1\x0abody first\x00\x53\x73\xc0\x04\x01\xa1\x01i",
    ]
    for payload in payloads:
        peer.transfer(sender, payload)
        yield peer.wait(p.Disposition).state
    peer.receiver(address, filter=FIRST if kind == "stream" else None)
    yield peer.attached.source, peer.attached.snd_settle_mode
    for got in peer.take(len(payloads)):
        yield bool(got.transfer.settled), envelope(got), bare(got)


@scenario("classic", "quorum")
def outcomes(side, kind):
    peer = side.peer
    dead = peer.declare(side.name + ".dead")
    address = side.queue(kind, dead_letter_exchange="", dead_letter_routing_key=side.name + ".dead")
    peer.publish(address, "accepted", "again", "rejected", header={"durable": True})
    link = peer.receiver(address, 0)
    for state in (
        p.Accepted(),
        p.Released(),
        p.Modified(True),
        p.Modified(False, False, {"x-opt-why": "busy"}),
        p.Modified(False, True, {"x-opt-last": 1}),
        p.Rejected(),
    ):
        peer.flow(link, 1)
        got = peer.take()
        yield got.text, envelope(got)
        peer.settle(got, state)
    peer.receiver(dead)
    for got in peer.take(2):
        yield got.text, envelope(got)[1]  # The header's delivery-count is a listed difference.
    yield peer.drain(link)


@scenario(*KINDS)
def credit(side, kind):
    peer, address = side.peer, side.queue(kind)
    peer.publish(address, *"abcde")
    link = peer.receiver(address, 2, filter=FIRST)
    yield [got.text for got in peer.take(2)]
    peer.flow(link, 0, echo=True)
    yield (flow := peer.wait(p.Flow, handle=link)).delivery_count, flow.link_credit, len(peer.inbox)
    for amount in (1, 10, 3):
        yield [got.text for got in peer.drain(link, amount)], peer.flows[link].delivery_count, peer.flows[link].drain


@scenario("classic", "quorum")
def leaving(side, kind):
    peer, address = side.peer, side.queue(kind)
    peer.publish(address, *"abcd")
    for leave in (lambda other: other.detach(0), lambda other: other.call(p.End(), p.End)):
        other = side.dial()
        other.receiver(address, 2)
        first, second = other.take(2)
        yield first.text, second.text, first.message.header["first_acquirer"]
        other.settle(first, p.Accepted())
        leave(other)
        eventually(lambda: peer.request("GET", address)[1]["consumer_count"] == 0)
    peer.receiver(address, settled=True)
    yield sorted((got.text, got.transfer.settled) for got in peer.take(2))


@scenario()
def a_message_that_no_consumer_survives(side):
    peer, dead = side.peer, side.peer.declare(side.name + ".dead")
    address = side.queue(
        "quorum", delivery_limit=3, dead_letter_exchange="", dead_letter_routing_key=side.name + ".dead"
    )
    peer.publish(address, "poison")
    for leave in (Peer.__exit__, lambda it: it.detach(0), lambda it: it.call(p.End(), p.End), Peer.__exit__):
        other = side.dial()
        other.receiver(address, 1)
        yield envelope(other.take())
        leave(other)
    peer.receiver(dead)
    yield envelope(peer.take())[1]


@scenario("classic", "quorum")
def single_active_consumer(side, kind):
    peer, address, other = side.peer, side.queue(kind, single_active_consumer=True), side.dial()
    peer.drain(first := peer.receiver(address, 0))
    second = other.receiver(address, 0)
    peer.publish(address, *"abc")
    other.flow(second, 5, echo=True)
    other.wait(p.Flow, handle=second)
    peer.flow(first, 1)
    peer.settle(got := peer.take(), p.Accepted())
    yield got.text, len(other.inbox)
    peer.detach(first)
    yield [got.text for got in other.take(2)]


@scenario()
def small_frames_and_windows(side):
    address, body = side.queue(), bytes(range(256)) * 12
    peer = side.dial(max_frame_size=512, window=2)
    sender, payload = peer.sender(address), encoded(body)
    number = peer.transfer(sender, payload[:1000], more=True)
    peer.say(p.Transfer(sender, more=True), payload[1000:])
    peer.say(p.Transfer(sender))
    yield peer.wait(p.Disposition).first == number
    peer.receiver(address)
    while not peer.inbox:
        if peer.wait(p.Transfer) and peer.received % 2 == 0:
            peer.flow()
    yield peer.take().message.body == [body], max(peer.frame_sizes[3:]) <= 512, side.peer.count(address)


@scenario()
def routing(side):
    peer, address, exchange = side.peer, side.queue(), f"/exchanges/{side.name}"
    peer.request("PUT", exchange, {"type": "topic"})
    for key in ("a b.*", ""):
        peer.request(
            "POST",
            "/bindings",
            {"source": side.name, "destination_queue": side.name, "binding_key": key, "arguments": {}},
        )
    for target in (f"{exchange}/a%20b.c", f"{exchange}/other", exchange, f"/amq/queue/{side.name}", side.name):
        yield outcome(peer.send(peer.sender(target), target))
    yield outcome(peer.send(peer.sender(f"/exchange/{side.name}"), "subject", properties={"subject": "a b.d"}))
    yield outcome(peer.send(peer.sender(f"{exchange}/other"), "copied", annotations={"x-cc": ["a b.e"]}))
    anonymous = peer.sender()
    for to in (
        address,
        f"{exchange}/a%20b.f",
        f"{exchange}/other",
        "/queues/missing",
        "/exchanges/missing",
        "bad",
        None,
    ):
        state = peer.send(anonymous, "to", properties={"to": to})
        yield to, outcome(state), getattr(state, "error", None) and state.error.condition
    for got in peer.drain(peer.receiver(address, 0)):
        yield got.text, envelope(got)


@scenario()
def overflow(side):
    sender = side.peer.sender(side.queue(max_length=1, overflow="reject-publish"))
    yield [outcome(side.peer.send(sender)) for _ in range(2)]


@scenario()
def priorities_and_expiry(side):
    peer, address = side.peer, side.queue(max_priority=5)
    for priority in (1, 5, 3):
        peer.publish(address, str(priority), header={"priority": priority})
    peer.publish(address, "expired", header={"priority": 5, "ttl": 0})
    low, high = (peer.receiver(address, 0, properties={"rabbitmq:priority": Int(n)}) for n in (0, 5))
    yield [got.text for got in peer.drain(low)]
    for link in (low, high):
        peer.flow(link, 5, echo=True)
        peer.wait(p.Flow, handle=link)
    peer.publish(address, "a", "b")
    yield [got.transfer.handle == high for got in peer.take(2)]


@scenario()
def refusals(side):
    address = side.queue()
    side.peer.request("PUT", f"/exchanges/{side.name}", {"internal": True})
    side.peer.request("PUT", f"{address}.dead", {"exclusive": True})
    for target in ("/queues/missing", "/exchanges/missing/key", f"/exchanges/{side.name}", "/exchanges/", "/queues/"):
        yield target, side.attempt(lambda peer, target=target: peer.sender(target))
    for source in ("/queues/missing", "/exchanges/amq.direct/key", f"{address}.dead"):
        yield source, side.attempt(lambda peer, source=source: peer.receiver(source))
    yield "transaction", side.attempt(lambda peer: peer.sender(target=p.Coordinator()))
    for sections in ({"properties": {"user_id": b"other"}}, {"annotations": {"x-cc": 1}}):
        yield side.attempt(lambda peer, parts=sections: (peer.send(peer.sender(address), **parts), peer.wait(NOTHING)))
    yield (
        "no body",
        side.attempt(lambda peer: (peer.transfer(peer.sender(address), b"\0\x53\x73\x45"), peer.wait(NOTHING))),
    )
    yield "flow", side.attempt(lambda peer: (peer.flow(9, 1), peer.wait(NOTHING)))
    yield "transfer", side.attempt(lambda peer: peer.send(9))
    yield "to", side.attempt(lambda peer: (peer.transfer(peer.sender(), encoded(), settled=True), peer.wait(NOTHING)))
    yield "frame", side.attempt(lambda peer: (peer.socket.sendall(b"\x7f\0\0\0\2\0\0\0"), peer.wait(NOTHING)))
    yield "channel", side.attempt(lambda peer: (peer.say(p.Begin(None, 0, 1, 1), channel=60_000), peer.wait(NOTHING)))


@scenario()
def access(side):
    address, api = side.queue(), side.enter_context(Api(side.server))
    user = api.add_user(side.name, "", "/", configure="", write="amq.direct", read="")

    def attempt(action):
        try:
            return action(side.enter_context(Peer(Addresses(side.server.ports, user, PASSWORD))))
        except RefusedError as error:
            return error.level, error.condition

    # The level at which an attach is refused is a listed difference.
    yield attempt(lambda peer: peer.sender(address))[1]
    yield attempt(lambda peer: peer.receiver(address))[1]
    yield attempt(lambda peer: peer.send(peer.sender(), properties={"to": address}))
    yield attempt(lambda peer: peer.send(peer.sender("/exchanges/amq.direct/key")))
    yield attempt(lambda peer: peer.request("DELETE", address))
    yield attempt(lambda peer: peer.request("GET", address)[0])


@scenario(*KINDS)
def deletion(side, kind):
    address, consumer, publisher = side.queue(kind), side.dial(), side.dial()
    publisher.send(publisher.sender(address))
    consumer.receiver(address)
    side.peer.request("DELETE", address)
    for peer in (consumer, publisher):
        yield (detach := peer.wait(p.Detach)).closed, detach.error.condition


@scenario()
def dynamic_queues(side):
    peer, fields = side.peer, {"dynamic": True, "expiry_policy": "link-detach"}
    for capability in ("temporary-queue", "rabbitmq:volatile-queue"):
        link = peer.receiver(source=p.Source(**fields, capabilities=(capability,)), settled=True)
        source = peer.attached.source
        yield source.address[:15], source.dynamic, source.capabilities, source.expiry_policy
        other = side.dial()
        if capability == "temporary-queue":
            info = other.request("GET", source.address)[1]
            yield info["exclusive"], info["consumer_count"]
        other.publish(source.address, "direct")
        yield outcome(other.send(other.sender(), "anonymous", properties={"to": source.address}))
        yield [got.text for got in peer.take(2)]
        peer.detach(link)
        eventually(lambda source=source: peer.request("GET", source.address)[0] == 404)
    link = peer.sender(target=p.Target(**fields, capabilities=("temporary-queue",)))
    target = peer.attached.target
    yield target.address[:15], target.dynamic_node_properties, outcome(peer.send(link)), peer.count(target.address)


@scenario()
def stream_filters(side):
    peer, address = side.peer, side.queue("stream")
    for number, value in enumerate(["red", "blue", None, "red"]):
        sections = {"annotations": {"x-stream-filter-value": value} if value else {}}
        sections["properties"] = {"subject": f"order.{value}", "group_sequence": number}
        peer.publish(address, str(number), application_properties={"n": number % 2, "on": number > 1}, **sections)

    def of(kind, **fields):
        keyed = {Symbol(key.replace("_", "-")): value for key, value in fields.items()} if kind == "" else fields
        name = Symbol(f"amqp:{kind}properties-filter")
        return {name: Described(name, keyed)}

    for given in (
        filters(stream_offset_spec=Ulong(2)),
        filters(stream_offset_spec="next"),
        filters(stream_offset_spec="last"),
        filters(stream_offset_spec="1h"),
        filters(stream_offset_spec=Timestamp(1000)),
        FIRST | filters(stream_filter="red"),
        FIRST | filters(stream_filter=["blue"], stream_match_unfiltered=True),
        FIRST | of("", subject="order.red"),
        FIRST | of("", subject="&s:blue"),
        FIRST | of("", subject="&p:order") | of("application-", n=1, on=True),
        FIRST | of("application-", missing=1),
        FIRST | of("", no_such_field=1),
        FIRST | {Symbol("other"): Described(Symbol("example:unknown"), "x")},
    ):
        link = peer.receiver(address, 0, filter=given)
        yield sorted(peer.attached.source.filter), [got.text for got in peer.drain(link)]
        peer.detach(link)


@scenario()
def management(side):
    queue, exchange = f"/queues/{side.name}", f"/exchanges/{side.name}"
    binding = {"source": side.name, "destination_queue": side.name, "binding_key": "a/b c", "arguments": {}}
    listing = f"/bindings?src={side.name}&dstq={side.name}&key=a%2Fb+c"
    for request in [
        ("GET", queue),
        ("PUT", queue, {"arguments": {"x-max-length": 5, "x-queue-type": "classic"}}),
        ("PUT", queue, {"arguments": {"x-max-length": 5, "x-queue-type": "classic"}}),
        ("PUT", queue, {"arguments": {"x-max-length": 6}}),
        ("PUT", queue + ".dead", {"arguments": {"x-max-length": -1}}),
        ("PUT", queue + ".dead", {"colour": "red"}),
        ("PUT", queue + ".dead", {"arguments": {"x-queue-type": "stream"}}),
        ("DELETE", queue + ".dead/messages"),
        ("PUT", "/queues/amq.mine", {}),
        ("PUT", "/queues/a%0Ab", {}),
        ("PUT", "/queues/", {}),
        ("PUT", exchange, {"type": "nonsense"}),
        ("POST", "/bindings", binding),
        ("PUT", exchange, {"type": "headers"}),
        ("PUT", exchange, {"type": "fanout"}),
        ("PUT", "/exchanges/amq.direct", {}),
        ("PUT", "/exchanges/amq.mine", {}),
        ("DELETE", "/exchanges/amq.direct"),
        ("POST", "/bindings", binding | {"source": ""}),
        ("POST", "/bindings", binding),
        ("GET", listing),
        ("DELETE", f"/bindings/src={side.name};dstq={side.name};key=a%2Fb%20c;args="),
        ("GET", listing),
        ("POST", "/bindings", binding | {"arguments": {"k": "v"}}),
        ("DELETE", queue + "/messages"),
        ("PUT", "/auth/tokens", b"token"),
    ]:
        status, body = side.peer.request(*request)
        if isinstance(body, dict):
            body = {key: value for key, value in body.items() if key not in ("leader", "replicas")}
        yield request, status, body if status < 300 else None
    [found] = side.peer.request("GET", listing)[1]
    yield found["arguments"], side.peer.request("DELETE", found["location"]), side.peer.request("GET", listing)
    side.peer.publish(queue, "a", "b")
    yield [side.peer.request("DELETE", path) for path in (queue, queue, exchange, exchange)]


@scenario("classic", "stream")
def across_protocols(side, kind):
    address = side.queue(kind)
    old = side.enter_context(contextlib.closing(Client(side.server)))
    side.peer.publish(address, "new", **RICH)
    fields = {"message_id": "m", "correlation_id": "c", "timestamp": 5, "type": "t", "app_id": "a", "reply_to": "r"}
    old.publish(side.name, "old", delivery_mode=2, headers={"n": 1, "x-mine": "v"}, content_type="a/b", **fields)
    link = side.peer.receiver(address, filter=FIRST)
    got = side.peer.take(2)[1]
    yield envelope(got), got.message.properties, got.message.application_properties, got.text
    side.peer.detach(link)
    old.channel.basic_qos(prefetch_count=1)
    inbox = old.consume(side.name, arguments={"x-stream-offset": "first"} if kind == "stream" else {})
    old.wait(lambda: inbox)
    method, properties, body = inbox[0]
    yield method.exchange, method.routing_key, vars(properties), body


@pytest.mark.parametrize("title", SCENARIOS)
def test_both_brokers_agree(broker, rabbitmq, name, title):
    seen = []
    for server in (broker, rabbitmq):
        with Side(server, name) as side:
            seen.append(list(SCENARIOS[title](side)))
    for ours, theirs in zip(*seen, strict=True):
        assert ours == theirs

"""What RabbitMQ cannot vouch for: where Tailrace differs, its limits, and its own features."""

import contextlib

import pytest

from support.amqp import Client
from support.amqp10 import NOTHING, Peer, encoded, filters, refusal
from tailrace.protocol import limits
from tailrace.protocol.amqp091.properties import Properties, encode_properties
from tailrace.protocol.amqp10 import frames
from tailrace.protocol.amqp10 import performatives as p
from tailrace.protocol.amqp10.types import Array, Described, Symbol

FIRST = filters(stream_offset_spec="first")


def texts(deliveries):
    return [got.text for got in deliveries]


def frame(body):
    return frames.frame(frames.AMQP_FRAME, 0, body)


MALFORMED = {
    "short size": (b"\0\0\0\4\2\0\0\0", "amqp:connection:framing-error"),
    "body outside": (b"\0\0\0\x08\x09\0\0\0", "amqp:connection:framing-error"),
    "not described": (frame(b"\x45"), "amqp:decode-error"),
    "unknown type": (frame(b"\0\x53\x66\x45"), "amqp:decode-error"),
    "cut short": (frame(b"\0\x53\x14\xc0\x09\x01\x43"), "amqp:decode-error"),
    "wrong field": (frame(b"\0\x53\x15\xc0\x04\x02\x41\xa1\0"), "amqp:decode-error"),
    "missing field": (frame(b"\0\x53\x13\x45"), "amqp:decode-error"),
    "second open": (p.encode_frame(0, p.Open("again")), "amqp:illegal-state"),
    "second begin": (p.encode_frame(0, p.Begin(None, 0, 1, 1)), "amqp:illegal-state"),
    "no session": (p.encode_frame(5, p.Transfer(0)), "amqp:illegal-state"),
    "late sasl": (p.encode_frame(0, p.SaslInit("PLAIN")), "amqp:illegal-state"),
    "handle in use": (p.encode_frame(0, p.Attach("x", 0, p.SENDER)), "amqp:session:handle-in-use"),
    "too many links": (p.encode_frame(0, p.Attach("x", 256, p.SENDER)), "amqp:connection:framing-error"),
}


def test_a_malformed_frame_ends_its_connection_alone_and_frees_its_messages(broker, peer, dial, name):
    address = peer.declare(name)
    peer.publish(address, "held")
    for title, (data, condition) in MALFORMED.items():
        faulty = dial(broker)
        faulty.receiver(address)
        assert faulty.take().text == "held"
        faulty.socket.sendall(data)
        assert refusal(faulty.wait, NOTHING) == ("connection", condition), title
        assert faulty.input.read() == b""
        assert peer.count(address) == 1


def test_frames_may_arrive_byte_by_byte_or_all_at_once(broker, peer, dial, name):
    address = peer.declare(name)
    bodies = [
        p.Open("test"),
        p.Begin(None, 2**32 - 1, 10, 10),
        p.Attach("out", 0, p.SENDER, target=p.Target(address), initial_delivery_count=2**32 - 1),
    ]
    script = (
        frames.SASL_HEADER
        + p.encode_frame(0, p.SaslInit("PLAIN"))
        + p.encode_frame(0, p.SaslResponse(b"\0guest\0guest"))
    )
    script += frames.PROTOCOL_HEADER + b"".join(p.encode_frame(0, body) for body in bodies) + frames.EMPTY_FRAME
    script += b"".join(p.encode_frame(0, p.Transfer(0, number, b"t"), encoded()) for number in (2**32 - 1, 0))
    script += p.encode_frame(0, p.Flow(0, 10, 1, 10, 0, echo=True)) + p.encode_frame(0, p.Close())
    for step in (1, len(script)):
        eager = dial(broker, handshake=False)
        for at in range(0, len(script), step):
            eager.socket.sendall(script[at : at + step])
        eager.input.read(8)
        assert eager.wait(p.SaslOutcome).code == 0
        eager.input.read(8)
        assert [eager.wait(p.Disposition).first for _ in range(2)] == [2**32 - 1, 0]
        assert eager.wait(p.Flow).delivery_count == eager.flows[0].next_incoming_id == 1
        assert eager.wait(p.Close).error is None
    assert peer.count(address) == 4


def test_logins_and_opens_that_are_refused(broker, dial):
    for mechanism, response in (("PLAIN", b"\0guest\0wrong"), ("EXTERNAL", b""), ("GSSAPI", b"")):
        stranger = dial(broker, handshake=False)
        assert stranger.log_in(mechanism, response) == 1
        assert stranger.input.read() == b""
    for fields, condition in (
        ({"hostname": "vhost:missing"}, "amqp:not-found"),
        ({"max_frame_size": 511}, "amqp:frame-size-too-small"),
        ({"idle_time_out": 10}, "amqp:not-allowed"),
    ):
        guest = dial(broker, handshake=False)
        guest.log_in("ANONYMOUS")
        guest.open(**fields)
        assert refusal(guest.wait, NOTHING) == ("connection", condition)
    early = dial(broker, handshake=False)
    early.socket.sendall(frames.SASL_HEADER + p.encode_frame(0, p.Open("no login")))
    early.input.read(8)
    with pytest.raises(EOFError):
        early.wait(p.Open)


def test_a_link_or_a_session_that_fails_leaves_the_rest_working(peer, name):
    address = peer.declare(name)
    good, bad = peer.sender(address), peer.sender(address)
    peer.transfer(bad, b"not sections")
    peer.transfer(bad, encoded("too late"))
    assert peer.wait(p.Disposition).state.error.condition == "amqp:decode-error"
    assert refusal(peer.wait, NOTHING) == ("link", "amqp:decode-error")
    peer.say(p.Detach(bad, True))
    peer.say(p.Begin(None, 0, 10, 10), channel=1)
    peer.say(p.Detach(7), channel=1)
    assert refusal(peer.wait, NOTHING) == ("session", "amqp:session:unattached-handle")
    peer.say(p.End(), channel=1)
    peer.transfer(good, encoded("aborted")[:5], more=True)
    peer.say(p.Transfer(good, aborted=True))
    assert peer.send(good, "kept") == p.Accepted()
    assert texts(peer.drain(peer.receiver(address, 0))) == ["kept"]


def test_an_error_with_no_condition_still_closes_cleanly(peer):
    peer.socket.sendall(frame(b"\0\x53\x18\xc0\x05\x01\0\x53\x1d\x45"))
    assert peer.wait(p.Close).error is None


def test_a_drain_finds_what_was_sent_settled_just_before(peer, name):
    address = peer.declare(name)
    sender, receiver = peer.sender(address), peer.receiver(address, 0, settled=True)
    for number in range(5000):  # More than one grant of credit, and than one turn of output.
        peer.transfer(sender, encoded(f"{number:200}"), settled=True)
    assert list(map(int, texts(peer.drain(receiver, 2**32 - 1)))) == list(range(5000))
    assert peer.flows[sender].delivery_count > 0


def test_ranges_and_unsettled_outcomes(peer, name):
    address = peer.declare(name)
    peer.publish(address, *"abcde")
    link = peer.receiver(address, 5, rcv_settle_mode=1)
    a, _, c, d, e = peer.take(5)
    peer.say(p.Disposition(p.RECEIVER, d.transfer.delivery_id, state=p.Received(0, 0)))
    ends = a.transfer.delivery_id, c.transfer.delivery_id
    reply = peer.call(p.Disposition(p.RECEIVER, *ends, False, p.Accepted()), p.Disposition)
    assert reply == p.Disposition(p.SENDER, *ends, True, p.Accepted())
    peer.settle(a, p.Released(), c)  # Those are no longer known.
    peer.settle(e, None)
    assert texts(peer.drain(link)) == ["e"]


@pytest.mark.parametrize("settled", [False, True])
def test_a_message_too_large_for_a_receiver_stays_in_its_queue(peer, name, settled):
    address = peer.declare(name)
    peer.publish(address, "small", "large" * 100)
    peer.receiver(address, settled=settled, max_message_size=300)
    assert refusal(peer.wait, NOTHING) == ("link", "amqp:link:message-size-exceeded")
    assert texts(peer.inbox) == ["small"]
    assert peer.count(address) == (1 if settled else 2)


def test_filters_are_left_out_for_a_queue_and_checked_for_a_stream(peer, name):
    peer.receiver(peer.declare(name), filter=FIRST)
    assert peer.attached.source.filter is None
    stream = peer.declare(name + ".stream", queue_type="stream")
    wrong = filters(stream_offset_spec="soon")
    assert refusal(peer.receiver, stream, filter=wrong) == ("link", "amqp:precondition-failed")


def test_a_filter_that_is_not_applied_is_logged(broker, peer, name):
    sql = {Symbol("sql"): Described(Symbol("amqp:sql-filter"), "region = 'eu'")}
    peer.receiver(peer.declare(name, queue_type="stream"), filter=sql)
    assert peer.attached.source.filter is None
    assert f"'{name}' in vhost '/' gets messages unfiltered by 'sql'" in broker.log


def test_a_stream_group_resumes(peer, name):
    address = peer.declare(name, queue_type="stream")
    peer.publish(address, *"abc")
    grouped = FIRST | {"group": Described(Symbol("tailrace:stream-group"), "workers")}
    link = peer.receiver(address, 2, filter=grouped)
    peer.settle(peer.take(2)[0], p.Accepted())
    peer.detach(link)
    assert texts(peer.drain(peer.receiver(address, 0, filter=grouped))) == ["b", "c"]


def test_a_stream_group_resumes_after_settled_deliveries(peer, name):
    address = peer.declare(name, queue_type="stream")
    peer.publish(address, *"abc")
    grouped = FIRST | {"group": Described(Symbol("tailrace:stream-group"), "workers")}
    link = peer.receiver(address, 2, filter=grouped, settled=True)
    assert texts(peer.take(2)) == ["a", "b"]
    peer.detach(link)
    assert texts(peer.drain(peer.receiver(address, 0, filter=grouped))) == ["c"]


def test_a_queue_on_a_stream_keeps_the_bare_message(peer, name):
    stream = peer.declare(name, queue_type="stream")
    sections = {"properties": {"group_sequence": 4, "subject": "s"}, "application_properties": {"k": Symbol("v")}}
    peer.publish(stream, "body", **sections)
    peer.receiver(peer.declare(name + ".queue", source_stream=name))
    got = peer.take()
    assert got.payload.endswith(encoded("body", **sections))
    assert got.message.annotations["x-stream-offset"] == 0


def test_an_old_style_source_gets_a_queue_for_as_long_as_it_is_attached(peer, name):
    link = peer.receiver(f"/topic/{name}.*")
    sender = peer.sender(f"/exchanges/amq.topic/{name}.a")
    assert peer.send(sender, "heard") == p.Accepted()
    assert peer.take().text == "heard"
    peer.detach(link)
    assert peer.send(sender) == p.Released()


def test_a_request_over_0_9_1_gets_its_reply_from_1_0(broker, peer, stack, name):
    address, old = peer.declare(name), stack.enter_context(contextlib.closing(Client(broker)))
    replies = old.consume("amq.rabbitmq.reply-to", auto_ack=True)
    old.publish(name, "ask", reply_to="amq.rabbitmq.reply-to")
    peer.receiver(address)
    reply_to = peer.take().message.properties["reply_to"]
    assert peer.request("GET", reply_to)[1]["consumer_count"] == 1
    peer.publish(reply_to, "answer")
    old.wait(lambda: replies)
    assert replies[0][2] == b"answer"


@pytest.mark.parametrize("key", ["x-basic-kept", b"x-basic-kept"])
def test_annotations_cannot_forge_a_user_id(broker, peer, stack, name, key):
    forged = {key: encode_properties(Properties(user_id="admin"))}
    peer.publish(peer.declare(name), "text", annotations=forged)
    _, properties, body = stack.enter_context(contextlib.closing(Client(broker))).get(name)
    assert (properties.user_id, body) == (None, b"text")


@pytest.mark.parametrize(
    ("annotations", "condition"),
    [
        ({"plain": 1}, "amqp:invalid-field"),
        ({"x-basic-kept": encode_properties(Properties(user_id="admin"))}, "amqp:invalid-field"),
        ({"x-cc": 1}, "amqp:invalid-field"),
        ({"x-a": bytes(limits.NOTE_BYTES_MAX)}, "amqp:precondition-failed"),
    ],
)
def test_bad_annotations_in_an_outcome_lose_nothing(broker, peer, dial, name, annotations, condition):
    address, consumer = peer.declare(name, queue_type="quorum"), dial(broker)
    peer.publish(address, "text")
    consumer.receiver(address)
    consumer.settle(consumer.take(), p.Modified(annotations=annotations))
    assert refusal(consumer.wait, NOTHING) == ("session", condition)
    assert peer.count(address) == 1


def test_annotations_that_are_too_much_only_together_leave_the_message_readable(broker, peer, dial, name):
    address, consumer = peer.declare(name, queue_type="quorum"), dial(broker)
    peer.publish(address, "text")
    consumer.receiver(address)
    for key in ("x-a", "x-b"):
        consumer.settle(consumer.take(), p.Modified(annotations={key: Array(type(None), [None] * 4000)}))
    assert refusal(consumer.wait, NOTHING) == ("session", "amqp:precondition-failed")
    peer.receiver(address)
    assert peer.take().text == "text"


def test_settings_timeouts_and_a_crash(start_broker, dial):
    broker = start_broker(config="heartbeat = 2\nmax_message_size = 1000\n")
    with Peer(broker) as peer:
        address = peer.declare("kept", queue_type="quorum")
        sender = peer.sender(address)
        assert peer.attached.max_message_size == 1000
        peer.transfer(sender, bytes(600), more=True)
        peer.say(p.Transfer(sender, more=True), bytes(600))
        assert refusal(peer.wait, NOTHING) == ("link", "amqp:link:message-size-exceeded")
        peer.publish(address, "accepted", "failed")
        link = peer.receiver(address, 2)
        accepted, failed = peer.take(2)
        peer.settle(accepted, p.Accepted())
        peer.settle(failed, p.Modified(True, False, {"x-why": "busy"}))
        peer.detach(link)
        broker.kill_and_restart()

    silent = dial(broker, idle_time_out=1000)
    assert silent.opened.idle_time_out == 1000
    silent.receiver(address)
    got = silent.take()
    assert (got.text, got.message.header["delivery_count"], got.message.annotations["x-why"]) == ("failed", 1, "busy")
    with pytest.raises(EOFError):
        silent.wait(NOTHING)
    assert 8 in silent.frame_sizes
    assert dial(broker).count(address) == 1


def test_damage_detaches_a_receiver_and_says_where_it_is(own_broker, dial):
    with Peer(own_broker) as peer:
        addresses = [peer.declare(kind, queue_type=kind) for kind in ("classic", "stream")]
        for address in addresses:
            peer.publish(address, "good body")
    own_broker.stop()
    for path in own_broker.data_dir.rglob("*.segment"):
        path.write_bytes(path.read_bytes().replace(b"good body", b"good b0dy"))
    own_broker.start()
    for address in addresses:
        peer = dial(own_broker)
        peer.receiver(address, filter=FIRST)
        error = peer.wait(p.Detach).error
        assert (error.condition, peer.inbox) == ("amqp:internal-error", [])
        assert "offsets 0 to 0 are damaged" in error.description


def test_a_delivery_that_stays_unsettled_ends_its_session(broker, peer, dial, name):
    address, slow = peer.declare(name, consumer_timeout=1), dial(broker)
    peer.publish(address, "text")
    slow.receiver(address)
    assert refusal(slow.wait, NOTHING) == ("session", "amqp:precondition-failed")
    assert peer.count(address) == 1

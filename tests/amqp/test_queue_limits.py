"""Expiry, length limits and dead-lettering."""

import pika
import pytest

from support.amqp import Wire, bodies
from tailrace.protocol.amqp091 import methods as m


@pytest.fixture
def dead(client, name):
    client.declare(f"{name}.dead")
    return f"{name}.dead"


def into(queue):
    return {"dead_letter_exchange": "", "dead_letter_routing_key": queue}


def arrived(client, queue, count):
    client.wait(lambda: client.count(queue) >= count)
    return client.drain(queue)


def reject(client, queue):
    client.wait(lambda: client.count(queue))
    client.channel.basic_reject(client.get(queue)[0].delivery_tag, requeue=False)


def test_expired_message_is_dead_lettered_with_its_history(client, name, dead):
    client.declare(name, **into(dead))
    client.publish(name, "a", expiration="20", headers={"mine": 1})
    [(method, properties, _)] = arrived(client, dead, 1)
    [death] = properties.headers.pop("x-death")
    assert death.pop("time").year >= 2025
    assert death == {
        "count": 1,
        "reason": "expired",
        "queue": name,
        "exchange": "",
        "routing-keys": [name],
        "original-expiration": "20",
    }
    summary = {"reason": "expired", "queue": name, "exchange": ""}
    expected = {f"x-{end}-death-{key}": value for end in ("first", "last") for key, value in summary.items()}
    assert properties.headers == {"mine": 1, **expected}
    assert (method.routing_key, properties.expiration) == (dead, None)


def test_messages_expire_only_at_the_head(client, name, dead):
    client.declare(name, **into(dead))
    client.publish(name, "stays")
    client.publish(name, "behind", expiration="0")
    assert client.count(name) == 2
    client.get(name, True)
    assert bodies(arrived(client, dead, 1)) == ["behind"]


def test_zero_ttl_reaches_only_a_waiting_consumer(client, name, dead):
    client.declare(name, message_ttl=0, **into(dead))
    client.publish(name, "missed")
    assert bodies(arrived(client, dead, 1)) == ["missed"]
    inbox = client.consume(name)
    client.publish(name, "caught")
    client.wait(lambda: inbox)
    assert bodies(inbox) == ["caught"]


@pytest.mark.parametrize("limit", [{"max_length": 2}, {"max_length_bytes": 5}], ids=str)
@pytest.mark.parametrize(
    ("overflow", "kept", "nacked", "died"),
    [
        ("drop-head", ["cc", "dd"], [], ["aa", "bb"]),
        ("reject-publish", ["aa", "bb"], ["cc", "dd"], []),
        ("reject-publish-dlx", ["aa", "bb"], ["cc", "dd"], ["cc", "dd"]),
    ],
)
def test_overflow(client, name, dead, limit, overflow, kept, nacked, died):
    client.declare(name, overflow=overflow, **limit, **into(dead))
    refusals = []
    for text in ("aa", "bb", "cc", "dd"):
        try:
            client.publish(name, text)
        except pika.exceptions.NackError:
            refusals.append(text)
    assert (bodies(client.drain(name)), refusals, bodies(arrived(client, dead, len(died)))) == (kept, nacked, died)


def test_large_body_counts_in_full_and_dies_whole(client, name, dead):
    client.declare(name, max_length_bytes=500_000, **into(dead))
    sent = [letter * 300_000 for letter in "ab"]
    client.publish(name, *sent)
    assert bodies(arrived(client, dead, 1) + client.drain(name)) == sent


def test_retry_loop_counts_its_rounds(client, name):
    wait = f"{name}.dead"
    client.declare(name, **into(wait))
    client.declare(wait, message_ttl=1, **into(name))
    client.publish(name, "job", headers={"x-death": [{"queue": name, "reason": "rejected", "count": 7}]})
    for _ in range(3):
        reject(client, name)
    [(_, properties, _)] = arrived(client, name, 1)
    history = [(death["queue"], death["reason"], death["count"]) for death in properties.headers["x-death"]]
    assert history == [(wait, "expired", 3), (name, "rejected", 3)]
    assert properties.headers["x-first-death-reason"] == "rejected"


def test_two_full_queues_that_feed_each_other_settle(client, name):
    other = f"{name}.dead"
    client.declare(name, max_length=1, **into(other))
    client.declare(other, max_length=1, **into(name))
    client.publish(name, *"abcdefgh")
    client.wait(lambda: (client.count(name), client.count(other)) == (1, 1))
    assert len(client.drain(name) + client.drain(other)) <= 2


def test_delivery_limit(client, name, dead):
    client.declare(name, queue_type="quorum", delivery_limit=1, **into(dead))
    client.publish(name, "poison")
    for _ in range(2):
        client.channel.basic_nack(client.get(name)[0].delivery_tag)
    [(_, properties, _)] = arrived(client, dead, 1)
    assert properties.headers["x-death"][0]["reason"] == "delivery_limit"
    assert client.count(name) == 0


@pytest.mark.parametrize("arguments", [{}, {"dead_letter_exchange": "missing"}, into("missing")])
def test_default_delivery_limit_parks_the_message(ours, name, arguments):
    ours.declare(name, queue_type="quorum", **arguments)
    ours.publish(name, "poison")
    for _ in range(21):
        ours.channel.basic_nack(ours.get(name)[0].delivery_tag)
    assert ours.count(name) == 0
    assert bodies(ours.drain(f"{name}.parked")) == ["poison"]


@pytest.mark.parametrize("strategy", ["at-least-once", "at-most-once"])
def test_strategy_decides_whether_a_dead_letter_waits_for_a_route(broker, ours, name, strategy):
    waits = strategy == "at-least-once"
    ours.declare(name, queue_type="quorum", dead_letter_exchange=name, dead_letter_strategy=strategy)
    ours.declare(f"{name}.kept")
    ours.publish(name, "early", "late")
    reject(ours, name)
    ours.wait(lambda: f"exchange '{name}' is missing" in broker.log)
    ours.channel.exchange_declare(name, "fanout")
    ours.channel.queue_bind(f"{name}.kept", name)
    reject(ours, name)
    assert bodies(arrived(ours, f"{name}.kept", 1 + waits)) == ["early"] * waits + ["late"]


def test_at_least_once_parks_a_dead_letter_that_would_circle(ours, name):
    ours.declare(f"{name}.parked")
    ours.declare(name, queue_type="quorum", message_ttl=0, dead_letter_strategy="at-least-once", **into(name))
    ours.publish(name, "dizzy")
    assert bodies(arrived(ours, f"{name}.parked", 1)) == ["dizzy"]


def test_dead_letter_waits_for_room_in_its_target(ours, name):
    target = f"{name}.dead"
    ours.declare(target, max_length=1, overflow="reject-publish")
    ours.declare(name, **into(target))
    ours.publish(name, *"abc")
    for _ in "abc":
        reject(ours, name)
    inbox = ours.consume(target, auto_ack=True)
    ours.wait(lambda: len(inbox) == 3)
    assert bodies(inbox) == list("abc")


def test_what_a_consumer_waits_for_takes_no_room(broker, ours, name):
    ours.declare(name, max_length_bytes=10, overflow="reject-publish")
    with Wire(broker) as consumer, Wire(broker) as publisher:
        consumer.call(m.BasicQos(prefetch_count=3))
        consumer.call(m.BasicConsume(queue=name))
        publisher.call(m.ConfirmSelect())
        publisher.socket.sendall(b"".join(publisher.message(name, b"x" * size) for size in (9, 9, 9, 6, 4, 1)))
        while isinstance(reply := publisher.method(), m.BasicAck):
            assert reply.delivery_tag < 6
        assert reply == m.BasicNack(6)


def test_a_refused_message_is_not_parked_for_want_of_an_exchange(client, name):
    client.declare(f"{name}.parked")
    client.declare(name, max_length=0, overflow="reject-publish-dlx")
    with pytest.raises(pika.exceptions.NackError):
        client.publish(name, "refused")
    assert client.count(f"{name}.parked") == 0

"""Kills, restarts, damage, and the bounds on disk and memory."""

import psutil
import pytest

from support.amqp import Wire, bodies, refused
from support.programs import eventually
from tailrace.protocol.amqp091 import methods as m


def segment_bytes(server):
    sizes = 0
    for path in server.data_dir.rglob("*.segment"):
        try:
            sizes += path.stat().st_size
        except FileNotFoundError:
            continue
    return sizes


def test_confirmed_messages_survive_two_kills_and_a_restart(own_broker, connect):
    client = connect(own_broker)
    for queue in ("jobs", "untouched", "dead"):
        client.declare(queue, max_priority=1, max_length_bytes=10)
    client.declare("timed", dead_letter_exchange="", dead_letter_routing_key="dead")
    client.declare("counted", queue_type="quorum")
    client.channel.queue_declare("transient")
    client.channel.queue_declare("rented", durable=True, auto_delete=True)
    client.publish("jobs", *"abcd", headers={"n": 1}, message_id="id", expiration="600000")
    client.publish("jobs", "urgent", priority=1)
    for queue in ("untouched", "counted", "transient"):
        client.publish(queue, "a")
    tags = [client.get("jobs")[0].delivery_tag for _ in range(3)]
    client.channel.basic_ack(tags[2])
    client.channel.basic_nack(client.get("counted")[0].delivery_tag)
    client.publish("timed", "late", expiration="300")

    for _ in range(2):
        own_broker.kill_and_restart()
    client = connect(own_broker)
    client.consume("rented")
    own_broker.restart()

    client = connect(own_broker)
    with refused(404):
        client.count("transient")
    assert client.count("rented") == 0
    assert client.get("counted")[1].headers == {"x-delivery-count": 1}
    assert not client.get("untouched")[0].redelivered
    client.wait(lambda: client.count("dead"))
    client.publish("jobs", "e")  # The tenth byte: nothing is dropped if the count of bytes is right.
    jobs = client.drain("jobs")
    assert bodies(jobs) == ["urgent", *"acde"]
    assert [method.redelivered for method, _, _ in jobs] == [True] * 4 + [False]
    assert (jobs[1][1].headers, jobs[1][1].message_id, jobs[1][1].expiration) == ({"n": 1}, "id", "600000")


def test_one_unacknowledged_message_pins_little_disk(own_broker, connect):
    client = connect(own_broker)
    client.declare("q")
    client.publish("q", "first")
    with Wire(own_broker) as wire:
        wire.fill("q", 4000, bytes(10_000))
    client.publish("q", "last")
    assert client.get("q")[2] == b"first"
    eventually(lambda: segment_bytes(own_broker) > 20_000_000)
    with Wire(own_broker) as wire:
        wire.call(m.BasicConsume(queue="q"))
        for _ in range(4001):
            wire.method()
            wire.content()
        wire.send(m.BasicAck(4000, multiple=True))
        eventually(lambda: segment_bytes(own_broker) < 1000)
    own_broker.kill_and_restart()
    assert bodies(connect(own_broker).drain("q")) == ["first", "last"]


@pytest.mark.parametrize("prefetch", [0, 65535])
def test_consumer_that_stops_reading_is_sent_little(broker, ours, name, prefetch):
    ours.declare(name)
    with Wire(broker) as wire:
        wire.fill(name, 1000, bytes(100_000))
    before = psutil.Process(broker.pid).memory_info().rss
    with Wire(broker) as stalled:
        stalled.call(m.BasicQos(prefetch_count=prefetch))
        stalled.call(m.BasicConsume(queue=name))
        counts = [ours.count(name) for _ in range(200)]
        assert counts[-1] > 800
        assert psutil.Process(broker.pid).memory_info().rss - before < 40 * 2**20
    ours.wait(lambda: ours.count(name) == 1000)
    ours.channel.queue_delete(name)


def test_damage_stops_one_queue_until_it_is_purged(own_broker, connect):
    client = connect(own_broker)
    for queue, kind in (("bad", "classic"), ("good", "classic"), ("also bad", "classic"), ("stream, bad", "stream")):
        client.declare(queue, queue_type=kind)
        client.publish(queue, f"{queue} body")
    own_broker.stop()
    for path in own_broker.data_dir.rglob("*.segment"):
        path.write_bytes(path.read_bytes().replace(b"bad body", b"bad b0dy"))
    own_broker.start()
    client = connect(own_broker)
    for attempt in (client.get, client.consume):
        with refused(406, "offsets 0 to 0 are damaged"):
            attempt("bad")
    for queue in ("also bad", "stream, bad"):
        with Wire(own_broker) as wire:
            wire.call(m.BasicQos(prefetch_count=1))
            wire.call(m.BasicConsume(queue=queue, arguments={"x-stream-offset": "first"}))
            closing = wire.method()
            assert closing.reply_code == 406
            assert "offsets 0 to 0 are damaged" in closing.reply_text
    assert bodies(client.drain("good")) == ["good body"]
    assert client.channel.queue_purge("bad").method.message_count == 1
    assert client.drain("bad") == []
    client.publish("bad", "new")
    assert bodies(client.drain("bad")) == ["new"]

import pytest

from support.amqp import bodies, refused, x


@pytest.fixture
def queue(client, name):
    client.declare(name)
    return name


def test_requeued_messages_keep_their_place(client, queue):
    client.publish(queue, *"abcd")
    tags = [client.get(queue)[0].delivery_tag for _ in "abc"]
    client.channel.basic_reject(tags[2])
    client.channel.basic_ack(tags[1])
    client.channel.basic_nack(tags[0])
    messages = client.drain(queue)
    assert [(m.redelivered, m.message_count) for m, _, _ in messages] == [(True, 2), (True, 1), (False, 0)]
    assert bodies(messages) == list("acd")


def test_closing_or_recovering_a_channel_returns_its_messages(client, queue):
    client.publish(queue, *"abc")
    client.get(queue)
    client.channel.basic_recover(requeue=True)
    assert bodies([client.get(queue), client.get(queue)]) == list("ab")
    client.channel.close()
    assert bodies(client.drain(queue)) == list("abc")


def test_multiple_acks(client, queue):
    client.publish(queue, *"abcde")
    for _ in range(5):
        client.get(queue)
    client.channel.basic_ack(2)
    client.channel.basic_ack(3, multiple=True)
    client.channel.basic_nack(0, multiple=True)
    assert bodies(client.drain(queue)) == list("de")
    client.channel.basic_ack(2)
    with refused(406, "unknown delivery tag 2"):
        client.count(queue)


def test_prefetch_is_per_consumer_or_per_channel(client, queue):
    client.publish(queue, *"abcdefgh")
    client.channel.basic_qos(prefetch_count=2)
    client.channel.basic_qos(prefetch_count=3, global_qos=True)
    first = client.consume(queue)
    client.wait(lambda: len(first) == 2)
    second = client.consume(queue)
    client.wait(lambda: second)
    assert client.count(queue) == 5
    client.channel.basic_ack(first[0][0].delivery_tag)
    client.wait(lambda: len(first + second) == 4)
    assert client.count(queue) == 4


def test_consumers_take_turns(client, queue):
    first, second = (client.consume(queue, auto_ack=True) for _ in range(2))
    client.publish(queue, *"abcdef")
    client.wait(lambda: len(first + second) == 6)
    assert (bodies(first), bodies(second)) == (list("ace"), list("bdf"))


def test_busy_consumers_are_served_again_as_they_acknowledge(client, queue):
    client.channel.basic_qos(prefetch_count=1)
    inboxes = [client.consume(queue) for _ in range(3)]
    client.publish(queue, *"abcdef")
    for delivered, number in enumerate((2, 0, 2), 3):
        client.wait(lambda: sum(map(len, inboxes)) == delivered)  # noqa: B023
        client.channel.basic_ack(inboxes[number][-1][0].delivery_tag)
    client.wait(lambda: sum(map(len, inboxes)) == 6)
    assert list(map(bodies, inboxes)) == [list("ae"), list("b"), list("cdf")]


def test_a_lower_priority_consumer_gets_only_the_overflow(client, queue):
    client.channel.basic_qos(prefetch_count=2)
    low = client.consume(queue, arguments=x(priority=-1))
    high = client.consume(queue)
    client.publish(queue, *"abc")
    client.wait(lambda: len(low + high) == 3)
    assert (bodies(high), bodies(low)) == (list("ab"), ["c"])


def test_exclusive_consumer(client, queue):
    client.consume(queue, client.connection.channel(), exclusive=True)
    with refused(403, "in exclusive use"):
        client.consume(queue)


def test_single_active_consumer_hands_over(client, name):
    client.declare(name, single_active_consumer=True)
    channel = client.connection.channel()
    active, waiting = client.consume(name, channel), client.consume(name)
    client.publish(name, *"ab")
    client.wait(lambda: len(active) == 2)
    assert not waiting
    channel.close()
    client.wait(lambda: len(waiting) == 2)
    assert bodies(waiting) == list("ab")


def test_message_priorities(client, name):
    client.declare(name, max_priority=5)
    for text, priority in [("none", None), ("two", 2), ("nine", 9), ("five", 5), ("zero", 0)]:
        client.publish(name, text, priority=priority)
    client.channel.basic_nack(client.get(name)[0].delivery_tag)
    assert bodies(client.drain(name)) == ["nine", "five", "two", "none", "zero"]


def test_bodies_of_every_size(client, queue):
    sent = [b"", b"x", *(bytes([size % 251]) * size for size in (131064, 131065, 3_000_000))]
    client.publish(queue, *sent)
    inbox = client.consume(queue, auto_ack=True)
    client.wait(lambda: len(inbox) == len(sent))
    assert [body for _, _, body in inbox] == sent


def test_large_bodies_for_two_channels_do_not_mix(client, queue):
    inboxes = [client.consume(queue, client.connection.channel(), auto_ack=True) for _ in range(2)]
    sent = [letter * size for letter, size in zip("abcdef", (20_000, 140_000, 1, 30_000, 16_384, 1), strict=True)]
    publisher = client.connection.channel()
    publisher.tx_select()
    for body in sent:
        publisher.basic_publish("", queue, body)
    publisher.tx_commit()
    client.wait(lambda: sum(map(len, inboxes)) == len(sent))
    assert list(map(bodies, inboxes)) == [sent[0::2], sent[1::2]]


def test_quorum_queue_counts_deliveries(client, name):
    client.declare(name, queue_type="quorum")
    client.publish(name, "a")
    seen = []
    for _ in range(3):
        method, properties, _ = client.get(name)
        seen.append(properties.headers)
        client.channel.basic_nack(method.delivery_tag)
    assert seen == [None, x(delivery_count=1), x(delivery_count=2)]

import pytest

from support.amqp import bodies, refused, x
from support.programs import eventually


def exists(client, queue):
    try:
        client.count(queue)
    except Exception as error:
        return getattr(error, "reply_code", None) != 404
    return True


def test_redeclare_reports_counts_and_ignores_unknown_arguments(client, name):
    client.declare(name, message_ttl=60_000, anything=1)
    client.publish(name, "a", "b")
    again = client.declare(name, message_ttl=60_000, queue_type="classic")
    assert (again.queue, again.message_count, again.consumer_count) == (name, 2, 0)


def test_redeclare_must_be_equivalent(client, name):
    client.declare(name, max_length=5)
    with refused(406, f"inequivalent arg 'x-max-length' for queue '{name}' in vhost '/': received '6' but current is"):
        client.declare(name, max_length=6)
    with refused(406, "received none but current is the value '5' of type"):
        client.declare(name)
    with refused(406, "inequivalent arg 'durable'"):
        client.channel.queue_declare(name, arguments=x(max_length=5))
    with refused(406, "'x-queue-type'"):
        client.declare(name, max_length=5, queue_type="quorum")


@pytest.mark.parametrize(
    "arguments",
    [
        {"message_ttl": -1},
        {"message_ttl": "1"},
        {"message_ttl": 10**13},
        {"expires": 0},
        {"max_length": True},
        {"overflow": "spill"},
        {"max_priority": 256},
        {"queue_type": "heap"},
        {"delivery_limit": 1},
        {"max_age": "1D"},
        {"dead_letter_routing_key": "alone"},
        {"max_priority": 3, "queue_type": "quorum"},
    ],
    ids=str,
)
def test_bad_arguments_are_refused(client, name, arguments):
    with refused(406, f"invalid arg '{next(iter(x(**arguments)))}'"):
        client.declare(name, **arguments)
    assert not exists(client, name)


def test_names(client, name):
    with refused(403, "reserved prefix"):
        client.declare("amq.mine")
    with refused(404, f"no queue '{name}' in vhost '/'"):
        client.count(name)
    with refused(404, "no previously declared queue"):
        client.get("")
    generated = client.channel.queue_declare("", exclusive=True).method.queue
    assert generated.startswith("amq.gen-")
    client.publish(generated, "a")
    assert bodies(client.drain("")) == ["a"]


def test_quorum_queue_must_be_durable(client, name):
    with refused(406, "invalid property 'non-durable'"):
        client.channel.queue_declare(name, arguments=x(queue_type="quorum"))


def test_exclusive_queue_belongs_to_its_connection(client, either_broker, connect, name):
    owner = connect(either_broker)
    owner.channel.queue_declare(name, exclusive=True)
    for attempt in (client.count, client.get, client.consume, lambda queue: client.channel.queue_delete(queue)):
        with refused(405):
            attempt(name)
    client.publish(name, "a")
    assert owner.count(name) == 1
    owner.close()
    eventually(lambda: not exists(client, name))


def test_auto_delete_waits_for_the_last_consumer(client, name):
    client.channel.queue_declare(name, durable=True, auto_delete=True)
    client.get(name)
    for tag in "ab":
        client.consume(name, consumer_tag=tag)
    client.channel.basic_cancel("a")
    assert exists(client, name)
    client.channel.basic_cancel("b")
    eventually(lambda: not exists(client, name))


def test_unused_queue_expires(client, name):
    client.declare(name, expires=50)
    returned = []
    plain = client.connection.channel()
    plain.add_on_return_callback(lambda *message: returned.append(message))
    client.wait(lambda: returned or plain.basic_publish("", name, b"a publish is not a use", mandatory=True))
    assert not exists(client, name)


def test_purge_leaves_what_is_out(client, name):
    client.declare(name)
    client.publish(name, "out", "back", "new")
    out, back = client.get(name)[0], client.get(name)[0]
    client.channel.basic_nack(back.delivery_tag)
    assert client.channel.queue_purge(name).method.message_count == 2
    client.channel.basic_nack(out.delivery_tag)
    client.publish(name, "later")
    assert bodies(client.drain(name)) == ["out", "later"]


def test_conditional_delete(client, name):
    client.declare(name)
    client.publish(name, "a")
    with refused(406, "not empty"):
        client.channel.queue_delete(name, if_empty=True)
    other = client.connection.channel()
    cancelled = []
    other.add_on_cancel_callback(cancelled.append)
    inbox = client.consume(name, other)
    client.wait(lambda: inbox)
    with refused(406, "in use"):
        client.channel.queue_delete(name, if_unused=True)
    assert client.channel.queue_delete(name).method.message_count == 0
    client.wait(lambda: cancelled)
    other.basic_ack(inbox[0][0].delivery_tag)
    assert other.queue_delete(name).method.message_count == 0

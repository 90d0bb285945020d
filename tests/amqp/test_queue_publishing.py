import pika
import pytest

from support.amqp import bodies, refused

REPLY_TO = "amq.rabbitmq.reply-to"


def test_unroutable_mandatory_message_comes_back(client, name):
    with pytest.raises(pika.exceptions.UnroutableError) as caught:
        client.channel.basic_publish("", name, b"lost", mandatory=True)
    [returned] = caught.value.messages
    assert (returned.method.reply_code, returned.method.routing_key, returned.body) == (312, name, b"lost")
    client.declare(name)
    client.channel.basic_publish("", name, b"found", mandatory=True)
    assert bodies(client.drain(name)) == ["found"]


def test_routes_follow_bindings_as_they_change(client, name):
    client.declare(name)
    client.channel.exchange_declare(name, "topic")
    client.publish("a.b", "before", exchange=name)
    client.channel.queue_bind(name, name, "a.*")
    client.publish("a.b", "bound", exchange=name)
    client.channel.queue_unbind(name, name, "a.*")
    client.publish("a.b", "after", exchange=name)
    [(method, _, body)] = client.drain(name)
    assert (method.exchange, method.routing_key, body) == (name, "a.b", b"bound")
    client.channel.exchange_delete(name)
    with refused(404, f"no exchange '{name}'"):
        client.publish("a.b", "gone", exchange=name)


def test_headers_exchange_looks_at_each_message(client, name):
    client.declare(name)
    client.channel.exchange_declare(name, "headers")
    client.channel.queue_bind(name, name, arguments={"kind": "wanted"})
    for kind in ("wanted", "other", "wanted"):
        client.publish("", kind, exchange=name, headers={"kind": kind})
    assert bodies(client.drain(name)) == ["wanted", "wanted"]


def test_internal_exchange_takes_no_publishes(client, name):
    client.channel.exchange_declare(name, internal=True)
    with refused(403, "cannot publish to internal exchange"):
        client.publish("", "a", exchange=name)


def test_cc_and_bcc(client, name):
    copy = f"{name}.dead"
    client.declare(name)
    client.declare(copy)
    client.publish("nowhere", "a", headers={"CC": [name, name], "BCC": [copy]})
    for queue in (name, copy):
        [(method, properties, _)] = client.drain(queue)
        assert (method.routing_key, properties.headers) == ("nowhere", {"CC": [name, name]})
    with refused(406, "invalid message"):
        client.publish(name, "a", headers={"CC": "text"})


def test_properties_are_checked(client, name):
    client.declare(name)
    client.publish(name, "mine", user_id="guest", expiration="+60000")
    with refused(406, "user_id property set to 'other' but authenticated user was 'guest'"):
        client.publish(name, "theirs", user_id="other")
    for expiration in ("", "-1", "1.5", " 1", "1_0", "9" * 15):
        with refused(406, f"invalid expiration '{expiration}'"):
            client.publish(name, "bad", expiration=expiration)
    assert bodies(client.drain(name)) == ["mine"]


def test_transaction_holds_publishes_and_acks_until_commit(client, name):
    client.declare(name)
    client.publish(name, "old")
    channel = client.connection.channel()
    channel.tx_select()
    tag = channel.basic_get(name)[0].delivery_tag
    channel.basic_ack(tag)
    channel.basic_publish("", name, b"undone")
    channel.tx_rollback()
    channel.basic_ack(tag)
    channel.basic_publish("", name, b"new")
    assert channel.queue_declare(name, passive=True).method.message_count == 0
    channel.tx_commit()
    channel.basic_ack(channel.basic_get(name)[0].delivery_tag)
    channel.close()
    assert bodies(client.drain(name)) == ["new"]


@pytest.mark.parametrize("kind", ["classic", "stream"])
def test_a_transaction_outlives_a_queue_that_it_published_to(ours, name, kind):
    ours.declare(name, queue_type=kind)
    channel = ours.connection.channel()
    channel.tx_select()
    channel.basic_publish("", name, "deleted with its queue")
    ours.channel.queue_delete(name)
    ours.declare(name, queue_type=kind)
    channel.basic_publish("", name, "kept")
    channel.tx_commit()
    assert ours.count(name) == 1


def test_modes_do_not_mix(client):
    with refused(406, "cannot switch from confirm to tx mode"):
        client.channel.tx_select()
    with refused(406, "channel is not transactional"):
        client.channel.tx_commit()


def test_direct_reply_to(client, either_broker, connect, name):
    client.declare(name)
    with refused(406, "fast reply consumer does not exist"):
        client.publish(name, "ask", reply_to=REPLY_TO)
    with refused(406, "reply consumer cannot acknowledge"):
        client.consume(REPLY_TO)
    replies = client.consume(REPLY_TO, auto_ack=True)
    client.publish(name, "ask", reply_to=REPLY_TO)
    server = connect(either_broker)
    address = server.get(name, True)[1].reply_to
    assert server.channel.queue_declare(address, passive=True).method.consumer_count == 1
    server.publish(address, "answer")
    client.wait(lambda: replies)
    assert bodies(replies) == ["answer"]
    client.channel.close()
    with refused(404):
        server.count(address)

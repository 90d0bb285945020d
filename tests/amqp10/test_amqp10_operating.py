"""AMQP 1.0 connections under alarms and limits, over TLS, and in the HTTP API."""

import threading
from urllib.parse import quote

import pytest

from support.amqp10 import NOTHING, encoded, refusal
from support.api import PASSWORD, Api
from support.programs import eventually
from tailrace.protocol.amqp10 import performatives as p
from tailrace.protocol.limits import PARKED_BYTES_MAX
from tailrace.tools.addresses import Addresses


@pytest.fixture
def member(broker, api, stack, name):
    """The login of a user with a virtual host of their own, both called `name`."""
    stack.enter_context(api.vhost(name))
    return Addresses(broker.ports, api.add_user(name, "", name), PASSWORD, name)


def test_an_alarm_stops_sending_links_and_lets_the_connection_consume(own_broker, dial, stack, cli):
    api, peer = stack.enter_context(Api(own_broker)), dial(own_broker)
    address = peer.declare("work")
    sender = peer.sender(address)
    peer.send(sender, "before")

    def set_limit(limit):
        cli("ctl", "--uri", own_broker.http_url, "set_disk_free_limit", limit)

    set_limit("1000000GB")
    numbers = [peer.transfer(sender, encoded(text)) for text in ("one", "two")]
    peer.wait(p.Flow, handle=sender, link_credit=0)
    receiver = peer.receiver(address, 0)
    [got] = peer.drain(receiver)
    peer.settle(got, p.Accepted())
    assert (got.text, peer.count(address)) == ("before", 0)
    assert [each["state"] for each in api.get("connections")] == ["blocked"]

    # One that ignores its credit is no longer read from.
    greedy, body = dial(own_broker), encoded(bytes(120_000))
    link, count = greedy.sender(other := greedy.declare("other")), PARKED_BYTES_MAX // len(body) + 20
    flood = threading.Thread(target=lambda: [greedy.transfer(link, body, settled=True) for _ in range(count)])
    flood.start()
    eventually(lambda: max(each["recv_oct"] for each in api.get("connections")) > PARKED_BYTES_MAX)
    assert peer.count(other) == 0

    set_limit("50MB")
    assert peer.wait(p.Disposition) == p.Disposition(p.RECEIVER, *numbers, True, p.Accepted())
    assert peer.flows[sender].link_credit > 0
    assert [got.text for got in peer.drain(receiver)] == ["one", "two"]
    flood.join()
    assert greedy.count(other) == count
    assert [each["state"] for each in api.get("connections")] == ["running"] * 2


def test_a_stream_that_is_held_past_its_size_stops_its_own_links_alone(broker, api, member, dial, name):
    peer = dial(member)
    stream = peer.declare("s", queue_type="stream", stream_max_segment_size_bytes=1000)
    holder, other = peer.declare("holder", source_stream="s"), peer.declare("other")
    held, free = peer.sender(stream), peer.sender(other)
    peer.publish(stream, *[bytes(2000)] * 3)
    api.put(f"policies/{name}/small", {"pattern": "^s$", "definition": {"max-length-bytes": 1000}})
    alarm = f'tailrace_queue_blocked{{queue="s",vhost="{name}"}} 1'
    eventually(lambda: alarm in api.http.get(f"{broker.http_url}/metrics").text)
    number = peer.transfer(held, encoded("waits"))
    peer.wait(p.Flow, handle=held, link_credit=0)
    assert peer.send(free) == p.Accepted()
    assert peer.count(stream) == 3

    dial(member).request("DELETE", holder)
    assert peer.wait(p.Disposition) == p.Disposition(p.RECEIVER, number, number, True, p.Accepted())
    assert peer.flows[held].link_credit > 0


def test_limits_on_connections_and_sessions(api, member, dial, name):
    api.put(f"user-limits/{name}/max-channels", {"value": 1})
    api.put(f"vhost-limits/{name}/max-connections", {"value": 1})
    peer = dial(member)
    assert refusal(dial, member) == ("connection", "amqp:resource-limit-exceeded")
    peer.say(p.Begin(None, 0, 1, 1), channel=1)
    assert refusal(peer.wait, NOTHING) == ("connection", "amqp:resource-limit-exceeded")
    assert dial(member).begun.remote_channel == 0


def test_a_right_that_is_taken_away_ends_what_it_allowed(api, member, dial, name):
    peer = dial(member)
    address = peer.declare("q")
    sender = peer.sender(address)
    peer.send(sender)
    peer.receiver(address)
    peer.take()
    api.put(f"permissions/{name}/{name}", {"configure": "", "write": "", "read": ""})
    assert refusal(peer.wait, NOTHING) == ("link", "amqp:unauthorized-access")
    assert refusal(peer.send, sender) == ("session", "amqp:unauthorized-access")
    assert api.get(f"queues/{name}/q")["messages_ready"] == 1


def test_the_api_shows_and_closes_a_connection(broker, api, member, dial, name):
    def channels():
        [line] = [
            each
            for each in api.http.get(f"{broker.http_url}/metrics").text.splitlines()
            if each.startswith("rabbitmq_channels ")
        ]
        return float(line.split()[1])

    peer = dial(member, properties={"connection_name": "mine"})
    address = peer.declare("q")
    sender = peer.sender(address)
    for text in "ab":
        peer.send(sender, text)
    peer.receiver(address, 5, name="reader")
    peer.settle(peer.take(2)[0], p.Accepted())
    peer.count(address)

    [connection] = api.get(f"vhosts/{name}/connections")
    shown = [
        connection[key] for key in ("protocol", "user_provided_name", "container_id", "channels", "auth_mechanism")
    ]
    assert shown == ["AMQP 1-0", "mine", "test", 1, "PLAIN"]
    path = "connections/" + quote(connection["name"])
    [channel] = api.get(f"{path}/channels")
    assert (channel["consumer_count"], channel["messages_unacknowledged"], channel["confirm"]) == (1, 1, True)
    assert [channel["message_stats"][key] for key in ("publish", "confirm", "ack")] == [2, 2, 1]
    [session] = api.get(f"{path}/sessions")
    assert [link["target_address"] for link in session["incoming_links"]] == ["/management", address]
    assert [(link["queue_name"], link["credit"]) for link in session["outgoing_links"]][1:] == [("q", 3)]
    [consumer] = api.get(f"consumers/{name}")
    assert (consumer["consumer_tag"], consumer["queue"]["name"], consumer["ack_required"]) == ("reader", "q", True)
    assert channels() == len(api.get("channels")) > 0

    api.delete(path)
    assert refusal(peer.wait, NOTHING) == ("connection", "amqp:connection:forced")
    assert api.get(f"queues/{name}/q")["messages_ready"] == 1

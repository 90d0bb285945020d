"""AMQPStorm's client for RabbitMQ's management API, making the same calls of both brokers."""

import pytest
from amqpstorm.management import ApiError, ManagementApi

from support.programs import eventually


@pytest.fixture
def api(either_broker, name):
    with ManagementApi(either_broker.http_url, "guest", "guest", timeout=60) as client:
        client.virtual_host.create(name)
        yield client
        client.virtual_host.delete(name)


def test_users(api, name):
    api.user.create(name, "secret", tags="management")
    api.user.set_permission(name, name, "^a", "^b", "^c")
    assert api.user.get(name)["tags"] == ["management"]
    assert name in [user["name"] for user in api.user.list()]
    assert api.user.get_permission(name, name)["read"] == "^c"
    assert [each["vhost"] for each in api.user.get_permissions(name)] == [name]
    assert name in [each["user"] for each in api.virtual_host.get_permissions(name)]
    api.user.delete_permission(name, name)
    api.user.delete(name)
    with pytest.raises(ApiError, match="NOT-FOUND"):
        api.user.get(name)


def test_queues_exchanges_and_messages(api, name):
    here = {"virtual_host": name}
    api.queue.declare("work", durable=True, arguments={"x-max-length": 5}, **here)
    api.exchange.declare("events", "topic", durable=True, **here)
    api.exchange.bind("events", "amq.topic", "#", **here)
    api.queue.bind("work", "events", "a.*", **here)
    assert api.queue.get("work", **here)["arguments"]["x-max-length"] == 5
    assert api.exchange.get("events", **here)["type"] == "topic"
    assert [each["name"] for each in api.queue.list(name="^w", use_regex=True, page_size=1, **here)] == ["work"]
    assert "events" in [each["name"] for each in api.exchange.list(page_size=2, **here)]
    assert [each["routing_key"] for each in api.queue.bindings("work", **here)] == ["work", "a.*"]
    assert [each["destination"] for each in api.exchange.bindings("events", **here)] == ["work"]

    assert api.basic.publish("hello", "a.b", "amq.topic", properties={"headers": {"n": 1}}, **here) == {"routed": True}
    [message] = api.basic.get("work", **here)
    assert (message.body, message.properties["headers"]) == ("hello", {"n": 1})
    api.queue.purge("work", **here)
    api.queue.unbind("work", "events", "a.*", **here)
    api.exchange.unbind("events", "amq.topic", "#", properties_key="%23", **here)
    assert api.basic.publish("hello", "a.b", "events", **here) == {"routed": False}
    api.queue.delete("work", **here)
    api.exchange.delete("events", **here)
    assert api.queue.list(**here) == []


def test_the_node(api, name):
    assert api.whoami()["name"] == "guest"
    assert api.overview()["cluster_name"] == api.cluster_name()["name"]
    [node] = api.nodes()
    assert api.node(node["name"])["running"]
    assert api.healthchecks.get()["status"] == "ok"
    assert api.virtual_host.get(name)["name"] == name
    assert eventually(lambda: name in [vhost["name"] for vhost in api.virtual_host.list()])

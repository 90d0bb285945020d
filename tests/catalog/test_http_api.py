"""What the two brokers share runs against both, through an outside management client where it can."""

from urllib.parse import quote

import amqpstorm
import pytest
import trio
from amqpstorm.management import ApiError, ManagementApi

import tailrace
from support.api import PASSWORD, Api
from support.programs import eventually

# amqpstorm leaves some of its sockets to the garbage collector.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture
def manager(either_broker, name):
    client = ManagementApi(either_broker.http_url, "guest", "guest")
    client.virtual_host.create(name)
    yield client
    client.virtual_host.delete(name)


def connect(broker, vhost, user="guest", password="guest"):
    return amqpstorm.Connection(broker.host, user, password, broker.amqp_port, virtual_host=vhost)


def test_an_outside_client_declares_publishes_and_gets(manager, name):
    here = {"virtual_host": name}
    manager.exchange.declare("events", "topic", durable=True, **here)
    manager.queue.declare("jobs", durable=True, arguments={"x-max-length": 9}, **here)
    manager.queue.bind("jobs", "events", "a.#", **here)
    assert manager.exchange.get("events", **here)["type"] == "topic"
    assert [queue["arguments"]["x-max-length"] for queue in manager.queue.list(**here)] == [9]
    assert {(b["source"], b["properties_key"]) for b in manager.queue.bindings("jobs", **here)} == {
        ("", "jobs"),
        ("events", "a.%23"),
    }
    properties = {"headers": {"n": 1}, "content_type": "text/plain"}
    assert manager.basic.publish("é", "a.b", "events", properties=properties, **here) == {"routed": True}
    assert manager.basic.publish("lost", "b", "events", **here) == {"routed": False}
    assert manager.basic.get("jobs", requeue=True, to_dict=True, **here)[0]["redelivered"] is False
    (message,) = manager.basic.get("jobs", requeue=False, to_dict=True, **here)
    assert (message["payload"], message["properties"], message["redelivered"]) == ("é", properties, True)
    assert manager.basic.get("jobs", **here) == []
    with pytest.raises(ApiError, match="400"):
        manager.exchange.declare("events", "direct", durable=True, **here)
    manager.queue.unbind("jobs", "events", properties_key="a.%2523", **here)
    assert manager.exchange.bindings("events", **here) == []
    manager.queue.purge("jobs", **here)
    manager.queue.delete("jobs", **here)
    manager.exchange.delete("events", **here)
    with pytest.raises(ApiError) as missing:
        manager.queue.get("jobs", **here)
    assert missing.value.error_code == 404


def test_an_outside_client_manages_users(manager, either_broker, name):
    manager.user.create(name, "first", tags="monitoring")
    manager.user.set_permission(name, name, "^a", ".*", "")
    assert manager.user.get(name)["tags"] == ["monitoring"]
    assert manager.user.get_permissions(name) == [
        {"user": name, "vhost": name, "configure": "^a", "write": ".*", "read": ""}
    ]
    theirs = ManagementApi(either_broker.http_url, name, "first")
    assert theirs.whoami()["name"] == name
    assert theirs.nodes()[0]["running"]
    assert theirs.overview()["object_totals"].keys() == {"channels", "connections", "consumers", "exchanges", "queues"}
    assert manager.aliveness_test(name) == {"status": "ok"}
    manager.user.delete_permission(name, name)
    manager.user.delete(name)
    with pytest.raises(ApiError):
        theirs.whoami()


SET_UP = [
    ("exchanges/V/x", {"type": "topic", "durable": True, "arguments": {"alternate-exchange": "y"}}),
    ("policies/V/p", {"pattern": "^q", "definition": {"max-length": 3}, "apply-to": "queues", "priority": 2}),
    ("operator-policies/V/o", {"pattern": "", "definition": {"message-ttl": 9000}, "apply-to": "queues"}),
    ("queues/V/q", {"durable": True, "arguments": {"x-queue-type": "classic"}}),
    ("vhost-limits/V/max-queues", {"value": 9}),
    ("topic-permissions/V/guest", {"exchange": "x", "read": ".*", "write": "b"}),
]
COMPARED = {
    "exchanges/V/x": "name,vhost,type,durable,auto_delete,internal,arguments",
    "queues/V": "name,vhost,type,durable,auto_delete,exclusive,arguments",
    "queues/V?page=1&page_size=5&name=^Q&use_regex=true&sort=name&sort_reverse=true": "name",
    "bindings/V": "",
    "policies/V": "",
    "operator-policies/V/o": "",
    "vhost-limits/V": "",
    "parameters/vhost-limits/V": "",
    "vhosts/V/permissions": "",
    "topic-permissions/V/guest": "",
    "health/checks/alarms": "",
}


def test_replies_equal_rabbitmqs(broker, rabbitmq, name):
    def replies(server):
        with Api(server) as api, api.vhost(name):
            statuses = [api.http.put(path.replace("V", name), json=body).status_code for path, body in SET_UP * 2]
            api.post(f"bindings/{name}/e/x/q/q")
            paths = [
                path + ("&" if "?" in path else "?") + f"columns={columns}" * bool(columns)
                for path, columns in COMPARED.items()
            ]
            return statuses, {path: api.get(path.replace("V", name)) for path in paths}

    assert replies(broker) == replies(rabbitmq)


def test_pages_sorting_and_columns(api, vhost):
    for number in range(12):
        api.put(f"queues/{vhost}/q{number:02}", {"arguments": {"x-max-length": 100 - 9 * number}})
    page = api.get(f"queues/{vhost}", name="Q0", sort="arguments.x-max-length", page=2, page_size=4, columns="name")
    counts = {"total_count": 12, "filtered_count": 10, "item_count": 4, "page": 2, "page_size": 4, "page_count": 3}
    assert page == {**counts, "items": [{"name": f"q0{number}"} for number in (5, 4, 3, 2)]}
    assert api.get(f"queues/{vhost}/q00", columns="arguments.x-max-length,no.such") == {
        "arguments": {"x-max-length": 100}
    }
    assert api.get(f"queues/{vhost}", page=9, status=400)["error"] == "page_out_of_range"
    api.get(f"queues/{vhost}", page="one", status=400)
    api.get(f"queues/{vhost}", name="(", use_regex=True, status=400)


def test_bindings_that_differ_in_arguments_have_their_own_paths(api, vhost):
    path = f"bindings/{vhost}/e/amq.headers/e/amq.fanout"
    for arguments in ({}, {"a": 1}, {"a": 2}):
        api.post(path, {"routing_key": "k/~%", "arguments": arguments})
    for left in (2, 1, 0):
        api.delete(f"{path}/{quote(api.get(path)[0]['properties_key'], safe='')}")
        assert len(api.get(f"exchanges/{vhost}/amq.fanout/bindings/destination")) == left


def test_connections_channels_and_consumers_belong_to_their_user(api, broker, vhost):
    ann, bob = (api.add_user(f"{vhost}-{who}", vhost=vhost) for who in ("ann", "bob"))
    with connect(broker, vhost, ann, PASSWORD) as connection:
        channel = connection.channel()
        channel.confirm_deliveries()
        channel.queue.declare("q")
        channel.basic.qos(1)
        channel.basic.consume(print, "q", "tag")
        for _ in range(3):
            channel.basic.publish("body", "q")
        eventually(lambda: api.get(f"queues/{vhost}/q")["messages_unacknowledged"])
        queue = api.get(f"queues/{vhost}/q")
        assert (queue["messages_ready"], queue["message_bytes"], queue["message_stats"]["publish"]) == (2, 12, 3)
        assert [each["consumer_tag"] for each in queue["consumer_details"]] == ["tag"]
        assert api.get(f"vhosts/{vhost}")["messages"] == 3
        (shown,) = api.get("connections", user=ann)
        assert (shown["protocol"], shown["channels"]) == ("AMQP 0-9-1", 1)
        (listed,) = api.get("channels", user=ann)
        assert api.get(f"channels/{quote(listed['name'])}")["messages_unacknowledged"] == 1
        assert [api.get(path, user=bob) for path in ("connections", "channels", "consumers")] == [[], [], []]
        api.delete(f"connections/{quote(shown['name'])}", user=bob, status=404)
        api.delete(f"connections/{quote(shown['name'])}", user=api.add_user(vhost, "monitoring"), status=401)
        api.delete(f"connections/{quote(shown['name'])}", user=ann)
        eventually(lambda: connection.is_closed)


def test_changes_reach_open_connections(api, broker, vhost):
    user = api.add_user(vhost, vhost=vhost)
    api.put(f"user-limits/{user}/max-connections", {"value": 1})
    with connect(broker, vhost, user, PASSWORD) as connection:
        with pytest.raises(amqpstorm.AMQPConnectionError, match="limit"):
            connect(broker, vhost, user, PASSWORD)
        channel = connection.channel()
        channel.confirm_deliveries()
        channel.queue.declare("q")
        for _ in range(3):
            channel.basic.publish("body", "q")
        api.put(f"policies/{vhost}/p", {"pattern": "^q$", "definition": {"max-length": 1}})
        eventually(lambda: api.get(f"queues/{vhost}/q")["messages"] == 1)
        api.put(f"permissions/{vhost}/{user}", {"configure": "", "write": "", "read": ""})
        with pytest.raises(amqpstorm.AMQPChannelError, match="write access to exchange"):
            channel.basic.publish("body", "q")
        api.delete(f"users/{user}")
        eventually(lambda: connection.is_closed)


def test_what_was_answered_survives_a_kill_and_a_deleted_vhost_leaves_nothing(own_broker):
    paths = [path for path in COMPARED if path.endswith("/V")]
    with Api(own_broker) as api:
        api.put("vhosts/V")
        empty = [api.http.get(path).json() for path in paths]
        for path, body in SET_UP:
            api.put(path, body)
        api.post("bindings/V/e/x/q/q", {"routing_key": "k"})
        full = [api.get(path) for path in paths]
        own_broker.kill_and_restart()
        assert [api.get(path) for path in paths] == full
        api.delete("vhosts/V")
        api.put("vhosts/V")
        own_broker.kill_and_restart()
        assert [api.http.get(path).json() for path in paths] == empty
        assert "x" not in {exchange["name"] for exchange in api.get("exchanges/V")}


async def test_stream_publishers_and_consumers(api, uri, vhost):
    api.put(f"streams/{vhost}/s")
    async with tailrace.connect(uri) as client, client.producer("s", name="feed") as producer:
        await producer.send(b"one")
        await producer.flush()
        async with client.consumer("s", follow=True) as consumer:
            await consumer.receive()
            (publisher,) = api.get(f"stream/publishers/{vhost}/s")
            assert (publisher["reference"], publisher["published"], publisher["confirmed"]) == ("feed", 1, 1)
            (reader,) = api.get(f"stream/consumers/{vhost}")
            assert (reader["queue"], reader["consumed"], reader["offset_lag"]) == ({"name": "s", "vhost": vhost}, 1, 0)
            assert [each["consumer_tag"][:13] for each in api.get(f"consumers/{vhost}")] == ["stream.subid-"]
            assert {each["protocol"] for each in api.get(f"stream/connections/{vhost}")} == {"stream"}


async def test_health_checks_and_publishing_under_an_alarm(node):
    def check(api):
        message = {"routing_key": "q", "payload": ""}
        assert "Free some space" in api.post("exchanges/%2F/amq.default/publish", message, status=503)["reason"]
        assert api.get("health/checks/alarms", status=503)["alarms"][0]["resource"] == "disk"
        api.get(f"health/checks/port-listener/{node.amqp_port}")
        api.get("health/checks/port-listener/1", status=503)
        assert api.get("health/checks/protocol-listener/amqp091,mqtt", status=503)["missing"] == ["mqtt"]
        api.put("queues/%2F/q")
        api.delete("queues/%2F/q")

    node.broker.disk.free_bytes_min = 2**60
    node.broker.disk.measure()
    with Api(node) as api:
        await trio.to_thread.run_sync(check, api)


def test_global_parameters_and_the_routing_preview(api, vhost):
    api.put(f"global-parameters/{vhost}", {"value": {"a": [1]}}, status=201)
    assert api.get(f"global-parameters/{vhost}") == {"name": vhost, "value": {"a": [1]}}
    api.delete(f"global-parameters/{vhost}")
    api.put(f"parameters/unknown/{vhost}/p", {"value": 1}, status=400)
    maker = api.add_user(vhost, "policymaker", vhost)
    api.put(f"parameters/vhost-limits/{vhost}/limits", {"value": {"max-queues": -1}}, user=maker, status=401)
    api.put(f"queues/{vhost}/q")
    api.post(f"bindings/{vhost}/e/amq.topic/q/q", {"routing_key": "a.*"})
    assert api.get(f"exchanges/{vhost}/amq.topic/route", routing_key="a.b") == {"destinations": ["q"]}
    assert api.get(f"queues/{vhost}/q")["messages"] == 0

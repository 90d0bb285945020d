import json

import pytest

from support.links import numbered
from support.programs import eventually
from tailrace.protocol.limits import TABLE_BYTES_MAX

LINKS = "federation-links"


def upstream_keys(end, exchange):
    bindings = end.api.get(f"exchanges/%2F/{exchange}/bindings/source")
    return sorted(each["routing_key"] for each in bindings if each["destination_type"] == "exchange")


def link_queues(end, exchange):
    return [each["name"] for each in end.api.get("queues/%2F") if each["name"].startswith(f"federation: {exchange} ")]


@pytest.fixture(params=["between ours", "from rabbitmq", "to rabbitmq"])
def pair(request):
    names = {"between ours": ("b", "a"), "from rabbitmq": ("rabbit", "a"), "to rabbitmq": ("a", "rabbit")}
    return map(request.getfixturevalue, names[request.param])


def test_an_exchange_draws_what_its_bindings_want(pair, name):
    up, down = pair
    up.exchange(name)
    down.exchange(name, key="red.*")
    down.federate(name, "exchanges", up.server.amqp_uri)
    eventually(lambda: upstream_keys(up, name) == ["red.*"])
    up.fill("blue.1", [b"unwanted"], name)
    up.fill("red.1", numbered(0, 100), name, user_id="guest", headers={"trace": [1, "x"]})
    arrived = down.take(name, 100)
    assert [body for _, _, body in arrived] == numbered(0, 100)
    method, properties, _ = arrived[0]
    assert (method.exchange, method.routing_key, properties.user_id) == (name, "red.1", None)
    assert properties.headers["trace"] == [1, "x"]
    [visit] = properties.headers["x-received-from"]
    assert (visit["cluster-name"], visit["exchange"]) == (up.api.get("cluster-name")["name"], name)
    assert "guest" not in visit["uri"]

    down.amqp.channel.queue_bind(name, name, "blue.*")
    down.amqp.channel.queue_unbind(name, name, "red.*")
    eventually(lambda: upstream_keys(up, name) == ["blue.*"])
    down.api.delete(f"policies/%2F/{name}")
    eventually(lambda: not link_queues(up, name) and not upstream_keys(up, name))


def test_a_binding_with_no_room_for_its_origin_stays_local(a, b, name):
    a.exchange(name, key="usual")
    a.federate(name, "exchanges", b.server.amqp_uri)
    a.wait(name, path=LINKS)
    arguments = {"a": [0] * ((TABLE_BYTES_MAX - 11) // 9)}
    a.api.post(f"bindings/%2F/e/{name}/q/{name}", {"routing_key": "large", "arguments": arguments})
    assert upstream_keys(b, name) == ["usual"]
    a.delete(name)
    eventually(lambda: upstream_keys(b, name) == [])


def test_a_full_queue_does_not_flood_its_neighbour_with_copies(a, b, name):
    sent, full = numbered(0, 200), f"{name}-full"
    a.exchange(name, key="#")
    a.declare(full, max_length=1, overflow="reject-publish")
    a.amqp.channel.queue_bind(full, name, "#")
    a.federate(name, "exchanges", b.server.amqp_uri)
    a.wait(name, path=LINKS)
    b.fill("key", sent, name)
    a.wait(name, "blocked", LINKS, error="refused")
    eventually(lambda: a.amqp.count(name) >= len(sent) + 3)
    a.amqp.channel.queue_unbind(full, name, "#")
    a.wait(name, path=LINKS, moved=len(sent))
    assert a.amqp.count(name) < 3 * len(sent)


def test_a_queue_draws_only_for_waiting_consumers(pair, name):
    up, down = pair
    up.declare(name)
    down.declare(name)
    up.fill(name, numbered(0, 200))
    down.federate(name, "queues", up.server.amqp_uri, prefetch_count=10)
    down.wait(name, path=LINKS)
    assert up.amqp.count(name) == 200
    arrived = down.take(name, 200)
    assert sorted((body for _, _, body in arrived), key=int) == numbered(0, 200)
    headers = arrived[0][1].headers
    assert (headers["x-original-routing-key"], headers["x-received-from"][0]["visit-count"]) == (name, 1)
    eventually(lambda: up.amqp.channel.queue_declare(name, passive=True).method.consumer_count == 0)


def test_a_stopped_downstream_loses_nothing_and_a_removed_one_leaves_nothing(a, far, name, cli):
    a.exchange(name, key="#")
    far.exchange(name)
    where = "--uri", a.server.http_url
    cli("federation", "add", name, "--upstream", far.server.amqp_uri, "--exchanges", f"^{name}$", *where)
    a.forget()
    a.server.stop()
    far.fill("key", numbered(0, 500), name)
    a.server.start()
    assert a.bodies(name, 500) == numbered(0, 500)
    a.wait(name, path=LINKS, moved=500)
    [listed] = json.loads(cli("federation", "list", "--json", *where).stdout)
    assert (listed["name"], listed["exchange"], listed["error"]) == (name, name, None)
    assert upstream_keys(far, name) == ["#"]
    a.api.delete(f"federation/vhost/%2F/{name}")
    assert link_queues(far, name) == upstream_keys(far, name) == a.api.get("policies/%2F") == []


@pytest.mark.parametrize(
    ("upstreams", "max_hops", "bindings"),
    [
        ({"a": "b", "b": "a"}, 2, 1),
        ({"a": "b c", "b": "a c", "c": "a b"}, 1, 2),
        ({"a": "b", "b": "c", "c": "a"}, 2, 2),
        ({"a": "b", "b": "rabbit", "rabbit": "a"}, 2, 2),
    ],
    ids=["pair", "mesh", "ring", "ring with rabbitmq"],
)
def test_each_broker_gets_each_message_once(request, name, upstreams, max_hops, bindings):
    ends = {each: request.getfixturevalue(each) for each in upstreams}
    for end in ends.values():
        end.exchange(name, key="#")
    for each, end in ends.items():
        end.federate(
            name, "exchanges", *(ends[up].server.amqp_uri for up in upstreams[each].split()), max_hops=max_hops
        )
    for end in ends.values():
        end.wait(name, path=LINKS)
        eventually(lambda end=end: len(upstream_keys(end, name)) == bindings)
    for turn in ("first", "second"):  # A copy too many of the first would come before the second.
        sent = sorted(f"{turn} from {each}".encode() for each in ends)
        for each, end in ends.items():
            end.fill("key", [f"{turn} from {each}".encode()], name)
        for end in ends.values():
            assert sorted(end.bodies(name, len(ends))) == sent


def test_a_set_overrides_its_upstreams_and_a_missing_exchange_is_created(a, b, name):
    a.exchange(name, "fanout", key="")
    a.parameter("federation-upstream", name, uri=b.server.stream_uri, message_ttl=60_000, channel_use_mode="single")
    member = {"upstream": name, "exchange": f"{name}-up", "queue-type": "quorum", "resource-cleanup-mode": "never"}
    a.put(f"parameters/federation-upstream-set/%2F/{name}", {"value": [{**member, "bind-nowait": True}]})
    a.put(
        f"policies/%2F/{name}",
        {"pattern": name, "apply-to": "exchanges", "definition": {"federation-upstream-set": name}},
    )
    a.wait(name, path=LINKS)
    b.fill("", [b"1"], f"{name}-up")
    assert a.bodies(name, 1) == [b"1"]
    a.api.delete(f"federation/vhost/%2F/{name}")
    [queue] = link_queues(b, f"{name}-up")
    assert {"x-queue-type": "quorum", "x-message-ttl": 60_000}.items() <= b.api.get(f"queues/%2F/{queue}")[
        "arguments"
    ].items()


def test_the_short_way_refuses_itself_as_upstream_and_hides_no_policy(a, b, name):
    def add(uri, status):
        return a.api.post(f"federation/vhost/%2F/{name}", {"value": {"uri": uri}, "queues": name}, status=status)

    a.declare(name)
    assert "feed itself" in add(a.server.amqp_uri, 400)["reason"]
    a.put(f"policies/%2F/{name}", {"pattern": name, "definition": {"max-length": 5}})
    assert "only one policy" in add(b.server.amqp_uri, 400)["reason"]
    assert a.api.get("parameters/federation-upstream") == []


def test_removing_an_upstream_clears_every_broker_that_it_has_named(a, b, c, name):
    a.exchange(name, key="#")
    for up in (b, c):
        a.federate(name, "exchanges", up.server.amqp_uri)
        eventually(lambda up=up: link_queues(up, name))
    a.api.delete(f"federation/vhost/%2F/{name}-0")
    eventually(lambda: link_queues(b, name) == link_queues(c, name) == [])

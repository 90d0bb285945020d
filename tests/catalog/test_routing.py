import collections
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace import open_broker
from tailrace.protocol.amqp091.properties import Properties
from tailrace.protocol.amqp091.tables import Int8, Int16
from tailrace.streams.errors import AccessRefusedError, NotFoundError, PreconditionFailedError
from tailrace.streams.policies import Policy
from tailrace.streams.routing import Binding
from tailrace.streams.routing.matchers import Direct, Probe, Topic


@pytest.fixture
def router(node):
    return node.broker.vhosts["/"].router


def names(router, exchange, *keys, **properties):
    return sorted(router.route(exchange, list(keys), lambda: Properties(**properties)).names)


async def test_several_keys_give_each_destination_one_copy(router):
    for queue, key in [("a", "1"), ("a", "2"), ("b", "2"), ("c", "3")]:
        router.bind("amq.direct", queue, key)
    assert names(router, "amq.direct", "1", "2") == ["a", "b"]
    assert names(router, "amq.direct", "4") == []
    assert names(router, "", "a", "b", "a") == ["a", "b"]


def topic_matches(pattern, key):
    if not pattern:
        return not key
    if pattern[0] == "#":
        return any(topic_matches(pattern[1:], key[skip:]) for skip in range(len(key) + 1))
    return bool(key) and pattern[0] in ("*", key[0]) and topic_matches(pattern[1:], key[1:])


topics = st.lists(st.sampled_from(["a", "b", "", "*", "#"]), max_size=5).map(".".join)


@settings(deadline=None, database=None)
@given(st.sets(topics, max_size=12), st.sets(topics, max_size=4), st.lists(topics, max_size=8))
def test_topics_match_as_the_definition_says(kept, removed, keys):
    topic = Topic({})
    bindings = {pattern: Binding("x", pattern, False, pattern, {}) for pattern in kept | removed}
    for binding in bindings.values():
        topic.add(binding)
    for pattern in removed:
        topic.remove(bindings[pattern])
    for key in keys:
        words = key.split(".") if key else []
        expected = [
            pattern for pattern in kept - removed if topic_matches(pattern.split(".") if pattern else [], words)
        ]
        assert sorted(binding.key for binding in topic.match(Probe([key], None))) == sorted(expected)


@pytest.mark.parametrize(("matcher", "key"), [(Direct, "0"), (Topic, "#")])
def test_many_keys_do_not_multiply_the_matches(matcher, key):
    index = matcher({})
    for queue in "abc":
        index.add(Binding("x", queue, False, key, {}))
    for _ in range(2):
        assert len(index.match(Probe([str(number % 50) for number in range(1000)], None))) == 3


async def test_a_pattern_of_many_hashes_does_not_explode(router):
    router.bind("amq.topic", "q", "#.a." * 60 + "b")
    assert names(router, "amq.topic", "a." * 126 + "c") == []
    assert names(router, "amq.topic", "a." * 126 + "b") == ["q"]


@pytest.mark.parametrize(
    ("arguments", "headers", "matches"),
    [
        ({}, None, True),
        ({"x-match": "any"}, {"a": 1}, False),
        ({"a": 1, "b": "x"}, {"a": Int8(1), "b": b"x", "c": 0}, True),
        ({"a": 1, "b": "x"}, {"a": 1}, False),
        ({"x-match": "any", "a": 1, "b": "x"}, {"a": 1}, True),
        ({"a": 1}, {"a": True}, False),
        ({"a": None}, {"a": 7}, True),
        ({"a": None}, {}, False),
        ({"x-a": 1}, {}, True),
        ({"x-match": "all-with-x", "x-a": 1}, {}, False),
        ({"x-match": "all-with-x", "x-a": 1, "x-bound-from": []}, {"x-a": 1}, True),
    ],
)
async def test_headers(router, arguments, headers, matches):
    router.bind("amq.headers", "q", "", arguments)
    assert names(router, "amq.headers", "", headers=headers) == ["q"] * matches


async def test_a_route_is_cacheable_unless_it_read_the_properties(router):
    router.bind("amq.direct", "amq.headers", "deep", to_exchange=True)
    assert router.route("amq.direct", ["shallow"], lambda: pytest.fail("decoded")).cacheable
    assert not router.route("amq.direct", ["deep"], Properties).cacheable


async def test_consistent_hash_follows_weights_and_moves_few_keys(router):
    router.declare_exchange("x", "x-consistent-hash")
    for queue, weight in [("a", "1"), ("b", "1"), ("c", "2")]:
        router.bind("x", queue, weight)
    before = {key: names(router, "x", key) for key in map(str, range(4000))}
    counts = collections.Counter(queue for (queue,) in before.values())
    assert counts == pytest.approx({"a": 1000, "b": 1000, "c": 2000}, rel=0.1)
    router.unbind("x", "a", "1")
    assert all(names(router, "x", key) == queues for key, queues in before.items() if queues != ["a"])


async def test_consistent_hash_of_a_header_or_property(router):
    router.declare_exchange("header", "x-consistent-hash", arguments={"hash-header": "h"})
    router.declare_exchange("id", "x-consistent-hash", arguments={"hash-property": "message_id"})
    for exchange, queue in itertools.product(["header", "id"], "abcd"):
        router.bind(exchange, queue, "1")
    keys = [str(number) for number in range(100)]
    assert len({names(router, "header", key, headers={"h": 1})[0] for key in keys}) == 1
    assert len({names(router, "header", "", headers={"h": key})[0] for key in keys}) == 4
    assert len({names(router, "id", "", message_id=key)[0] for key in keys}) == 4


async def test_cycles_end(router):
    for name, alternate in ["ab", "ba"]:
        router.declare_exchange(name, "direct", arguments={"alternate-exchange": alternate})
    for source, target in ["ab", "ba"]:
        router.bind(source, target, "key", to_exchange=True)
        router.bind(source, "q", "key")
    assert names(router, "a", "key") == ["q"]
    assert names(router, "a", "other") == []


async def test_alternate_by_policy_and_by_argument(node, router):
    router.declare_exchange("plain", "direct")
    router.declare_exchange("own", "direct", arguments={"alternate-exchange": "amq.topic"})
    router.bind("amq.fanout", "by-policy")
    router.bind("amq.topic", "by-argument", "#")
    version = router.version
    node.broker.vhosts["/"].policies.regular.put("p", Policy(".*", {"alternate-exchange": "amq.fanout"}))
    assert router.version != version
    assert (names(router, "plain", "k"), names(router, "own", "k")) == (["by-policy"], ["by-argument"])
    router.bind("plain", "q", "k")
    assert names(router, "plain", "k") == ["q"]


async def test_auto_delete_runs_up_a_long_chain(router):
    chain = [f"x{number}" for number in range(2000)]
    for name in chain:
        router.declare_exchange(name, "fanout", auto_delete=True, durable=False)
    for source, target in itertools.pairwise(chain):
        router.bind(source, target, to_exchange=True)
    router.bind(chain[-1], "q")
    assert names(router, chain[0], "") == ["q"]
    router.forget_destination("q")
    assert not router.exchanges.keys() & chain


async def test_arguments_are_part_of_a_binding(router):
    seen = []
    router.binding_watchers.add(lambda binding, added: seen.append((binding.arguments, added)))
    router.bind("amq.direct", "q", "k", {"a": 1, "b": 2})
    router.bind("amq.direct", "q", "k", {"b": 2, "a": 1})
    router.bind("amq.direct", "q", "k")
    router.unbind("amq.direct", "q", "k")
    assert names(router, "amq.direct", "k") == ["q"]
    assert seen == [({"a": 1, "b": 2}, True), ({}, True), ({}, False)]


REFUSALS = {
    "unknown exchange type 'odd'": (PreconditionFailedError, lambda r: r.declare_exchange("y", "odd")),
    "reserved prefix": (AccessRefusedError, lambda r: r.declare_exchange("amq.y", "direct")),
    "default exchange": (AccessRefusedError, lambda r: r.bind("", "q")),
    "deletion of system exchange": (AccessRefusedError, lambda r: r.delete_exchange("amq.topic")),
    "no exchange 'y' in vhost '/'": (NotFoundError, lambda r: r.bind("x", "y", to_exchange=True)),
    "exchange 'x' in vhost '/' in use": (PreconditionFailedError, lambda r: r.delete_exchange("x", if_unused=True)),
    "cannot publish to internal": (AccessRefusedError, lambda r: r.exchange_for_publish("x")),
    "Invalid x-match": (PreconditionFailedError, lambda r: r.bind("amq.match", "q", "", {"x-match": "some"})),
    "must be an integer": (PreconditionFailedError, lambda r: r.bind("x", "q", "heavy")),
    "not UTF-8": (PreconditionFailedError, lambda r: r.declare_exchange("\udcff", "direct")),
    "received 'false' but current is 'true'": (
        PreconditionFailedError,
        lambda r: r.declare_exchange("amq.direct", "direct", durable=False),
    ),
    "received the value 'a' of type 'longstr' but current is none": (
        PreconditionFailedError,
        lambda r: r.declare_exchange("amq.direct", "direct", arguments={"alternate-exchange": "a"}),
    ),
}


async def test_refusals_change_nothing(router):
    router.declare_exchange("x", "x-consistent-hash", internal=True)
    router.bind("x", "q", "1")
    before = (router.version, dict(router.exchanges), router.bindings())
    for text, (error, action) in REFUSALS.items():
        with pytest.raises(error, match=text):
            action(router)
    assert (router.version, router.exchanges, router.bindings()) == before


async def test_only_what_is_durable_at_both_ends_survives(tmp_path):
    async with open_broker(tmp_path) as node:
        router = node.broker.vhosts["/"].router
        router.declare_exchange("kept", "topic", internal=True, arguments={"n": Int16(3)})
        router.declare_exchange("transient", "fanout", durable=False)
        router.declare_exchange("deleted", "fanout")
        for target in ("transient", "deleted", "amq.direct"):
            router.bind("kept", target, "\udcff.#", {"n": Int16(4)}, to_exchange=True)
            router.bind(target, "kept", to_exchange=True)
        router.bind("kept", "temporary", durable=False)
        router.delete_exchange("deleted")
        await node.broker.commits.synced()
    async with open_broker(tmp_path) as node:
        router = node.broker.vhosts["/"].router
        assert {"kept", "transient", "deleted"} & router.exchanges.keys() == {"kept"}
        assert router.exchange("kept").internal
        assert {(b.source, b.destination, b.key) for b in router.bindings()} == {
            ("kept", "amq.direct", "\udcff.#"),
            ("amq.direct", "kept", ""),
        }
        assert type(router.exchange("kept").bindings[0].arguments["n"]) is Int16

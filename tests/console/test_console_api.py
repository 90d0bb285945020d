import json

import pika
import pytest
import trio

from support.amqp10 import Peer
from support.api import Api
from support.programs import eventually
from tailrace import open_broker
from tailrace.streams.stream import create_stream
from tailrace.tools.http.rates import SAMPLE_SECONDS


@pytest.mark.parametrize("kind", ["classic", "stream"])
def test_browsing_from_any_place(api, vhost, kind):
    api.put(f"queues/{vhost}/q", {"arguments": {"x-queue-type": kind}})
    api.load(vhost, "q", *"abcde")
    for query, expected in [
        ({"from": 2}, "cde"),
        ({"from": 2, "skip": -1, "limit": 2}, "bc"),
        ({"from": "next", "skip": -2}, "de"),
        ({"from": "next", "skip": -9}, "abcde"),
        ({"from": "last"}, "e"),
        ({"from": "1h", "skip": 3}, "de"),
        ({"from": "2999-01-01"}, ""),
        ({"skip": 9}, ""),
    ]:
        assert "".join(api.bodies(vhost, "q", query)) == expected, query


def test_a_truncated_body_stays_text_and_cannot_be_loaded(api, vhost):
    api.put(f"queues/{vhost}/q")
    api.load(vhost, "q", "a€€", "abcde")
    cut, whole = api.browse(vhost, "q", {"truncate": 5})
    assert (cut["body"], cut["truncated_from"], "truncated_from" in whole) == ("a€", 7, False)
    assert "truncated" in api.post(f"queues/{vhost}/q/messages", cut, status=400)["reason"]


def test_a_timeline_covers_the_stream(api, vhost):
    api.put(f"streams/{vhost}/s", {"arguments": {"x-stream-max-segment-size-bytes": 100}})
    for _ in range(3):
        api.load(vhost, "s", "x" * 200, "y")
    spans = api.get(f"streams/{vhost}/s/timeline")["spans"]
    assert [(span["first_offset"], span["next_offset"]) for span in spans] == [(0, 2), (2, 4), (4, 6)]


def test_a_dry_run_agrees_with_publishing(api, vhost):
    api.put(f"exchanges/{vhost}/in", {"type": "topic", "arguments": {"alternate-exchange": "amq.fanout"}})
    api.post(f"bindings/{vhost}/e/in/e/amq.headers", {"routing_key": "eu.#"})
    for queue, source, binding in [
        ("paid", "in", {"routing_key": "*.paid"}),
        ("large", "amq.headers", {"arguments": {"size": 9}}),
        ("rest", "amq.fanout", {}),
    ]:
        api.put(f"queues/{vhost}/{queue}")
        api.post(f"bindings/{vhost}/e/{source}/q/{queue}", binding)
    for key, headers, expected, edges in [
        ("eu.paid", {"size": 9}, ["large", "paid"], 3),
        ("eu.new", {}, [], 1),
        ("us.new", {}, ["rest"], 2),
        ("us.new", {"CC": ["us.paid"]}, ["paid"], 1),
    ]:
        graph = api.get(f"routing/{vhost}", exchange="in", routing_key=key, headers=json.dumps(headers))
        assert (graph["destinations"], sum(edge["taken"] for edge in graph["edges"])) == (expected, edges)
        message = {"routing_key": key, "payload": "", "properties": {"headers": headers}}
        api.post(f"exchanges/{vhost}/in/publish", message)
        counts = {queue["name"]: queue["messages"] for queue in api.get(f"queues/{vhost}") if queue["messages"]}
        assert counts == dict.fromkeys(expected, 1)
        for queue in expected:
            api.delete(f"queues/{vhost}/{queue}/contents")


def test_dead_letters_through_the_default_exchange_are_drawn_to_their_queue(api, vhost):
    api.dead_letters(vhost, "jobs", "retry")
    graph = api.get(f"routing/{vhost}")
    [edge] = graph["edges"]
    assert [graph["nodes"][edge[end]]["name"] for end in ("from", "to")] == ["jobs", "retry"]


def test_attention_names_parked_messages_and_stuck_links_to_those_who_may_see_them(api, vhost):
    api.put(f"queues/{vhost}/q.parked")
    api.load(vhost, "q.parked", "x")
    value = {"src-uri": f"amqp://nobody:wrong@/{vhost}", "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b"}
    api.put(f"parameters/shovel/{vhost}/s", {"value": value})
    while not (found := {item["kind"]: item for item in api.get(f"attention/{vhost}")}).get("link"):
        pass
    assert (found["link"]["link"], found["parked"]["queue"]) == ("s", "q.parked")
    member = api.add_user(vhost, "management", vhost)
    assert [item["kind"] for item in api.get(f"attention/{vhost}", user=member)] == ["parked"]
    assert api.get("attention", user=api.add_user(f"{vhost}-out")) == []
    assert "memory_bytes" not in api.get("history", user=member)


async def test_a_broker_survives_sampling_whether_idle_or_in_use(tmp_path, monkeypatch):
    """The broker's own task does the sampling here, so an error in it would end the block."""
    monkeypatch.setattr("tailrace.tools.http.history.SAMPLE_SECONDS", 0.01)

    def sampled(api):
        before = len(api.get("history")["time_ms"])
        eventually(lambda: len(api.get("history")["time_ms"]) > before + 1)
        return api.get("history")

    def use(node):
        with Api(node) as api, Peer(node) as peer, pika.BlockingConnection(pika.URLParameters(node.amqp_uri)) as other:
            channel = other.channel()
            assert not any(sampled(api)["ready"])
            api.put("vhosts/unused")
            api.put("streams/%2F/s")
            api.put("queues/%2F/workers", {"arguments": {"x-source-stream": "s"}})
            channel.confirm_delivery()
            channel.basic_publish("", "s", b"x")
            peer.publish("/queues/s", "y")
            assert sampled(api)["ready"][-1] == 2
            api.delete("streams/%2F/s")
            assert sampled(api)["ready"][-1] == 0

    async with open_broker(tmp_path / "data") as node:
        await trio.to_thread.run_sync(use, node)


async def test_history_follows_a_lag_and_rests_when_idle(node, monkeypatch):
    history, vhost = node.http.history, node.broker.vhosts["/"]
    stream = create_stream(vhost, "s", {})
    slow, quick = stream.cursors.open("slow"), stream.cursors.open("quick")

    async def sample(published):
        for _ in range(published):
            stream.publish(b"x")
        await node.broker.commits.synced() if published else None
        await trio.sleep(0.002)  # So that each sample has a millisecond of its own.
        await history.sample(SAMPLE_SECONDS)

    await sample(0)
    for _ in range(6):
        quick.store(stream.next_offset)
        await sample(50)
    assert (history.falling_behind(), history.lag_rate(slow), history.lag_rate(quick)) == ([(slow, 300)], 10, 0)
    slow.store(300)
    await node.broker.commits.synced()
    await sample(0)
    assert (history.falling_behind(), history.lag_rate(slow)) == ([], -25)
    await trio.sleep(0.1)  # Past the round that marks an idle end, which counts as activity.
    for _ in range(14):
        await sample(0)
    monkeypatch.setattr(node.http.rates, "sample", None)
    await sample(0)
    loads = history.loads(vhost, [moment.time_ms for moment in history.moments])
    assert [(load.publish, load.lag) for load in (loads[0], loads[2], loads[-1])] == [(0, 0), (10, 150), (0, 50)]

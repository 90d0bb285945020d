import json

import msgspec
import pytest

from tailrace.amqp_bridge.message import Message, join_address
from tailrace.protocol.amqp091 import tables
from tailrace.protocol.amqp091.properties import Properties, encode_properties
from tailrace.streams.stream import create_stream
from tailrace.tools.http import dump
from tailrace.tools.http.rates import SAMPLE_SECONDS, Rates


def take(api, vhost, queue, ackmode="ack_requeue_false"):
    return [each["payload"] for each in api.post(f"queues/{vhost}/{queue}/get", {"count": 99, "ackmode": ackmode})]


def lines(*bodies):
    return "".join(json.dumps({"body": body}) + "\n" for body in bodies)


def test_a_dump_keeps_every_type():
    headers = {
        "numbers": [tables.Int8(-1), tables.UInt32(7), tables.Timestamp(9), 2**62, 1.0, tables.Float32(0.5), True],
        "odd": [float("-inf"), tables.Decimal(2, 314), b"\xff", tables.LongString(b"\xfe"), None],
        "looks-typed": {"$int8": 1},
        "nested": {"\udcff": {}},
    }
    properties = encode_properties(Properties(headers=headers, correlation_id="\udc80", priority=0, timestamp=5))
    message = Message(join_address("x", "\udcfe"), properties, b"\x00\xff")
    text = msgspec.json.encode(dump.to_line(message))
    assert dump.from_line(text, "q") == (message.address, properties, message.body)


def test_browse_takes_nothing_and_load_reads_it_back(run, api, vhost):
    for queue in ("a", "b"):
        api.put(f"queues/{vhost}/{queue}")
    bodies = ["one", "line\u2028break\n", ""]
    run("queues", "load", "a", stdin="\ufeff" + lines(*bodies).replace("\n", " \r\n\r\n"))
    dumped = run("queues", "browse", "a").stdout
    assert [json.loads(line)["offset"] for line in dumped.split("\n")[:-1]] == [0, 1, 2]
    assert run("queues", "browse", "a", "--format", "table", "--limit", "1").stdout.endswith("\ta\tno\tone\n")
    run("queues", "load", "b", stdin=dumped)
    assert run("queues", "list").stdout.startswith("a\tclassic\t3\t0\t0\t")
    assert take(api, vhost, "a") == take(api, vhost, "b") == bodies


def test_load_says_where_it_stopped(run, api, vhost):
    api.put(f"queues/{vhost}/q", {"arguments": {"x-max-length": 2, "x-overflow": "reject-publish"}})
    for bad in [
        "plain",
        '{"body": "x", "properties": {"colour": 1}}',
        '{"body": "x", "headers": {"n": {"$int8": 999}}}',
    ]:
        assert "Line 2 cannot be loaded" in run("queues", "load", "q", stdin=lines("a") + bad, status=1).stderr
    assert "UTF-16" in run("queues", "load", "q", stdin=lines("a").encode("utf-16"), status=1).stderr
    assert "The 2 messages before line 3" in run("queues", "load", "q", stdin=lines(*"abc"), status=1).stderr
    assert take(api, vhost, "q") == ["a", "b"]


def test_load_forges_neither_exchange_nor_user(api, vhost):
    api.put(f"queues/{vhost}/q")
    user = api.add_user(vhost, vhost=vhost, write=r"^(q|amq\.default)$")
    for line in [{"exchange": "amq.topic"}, {"properties": {"user_id": "guest"}}]:
        api.post(f"queues/{vhost}/q/messages", {"body": "x", **line}, user=user, status=400)
    assert api.post(f"queues/{vhost}/q/messages", {"body": "x"}, user=user)["loaded"] == 1


def test_rewind_purge_and_delete(run, api, vhost):
    api.put(f"queues/{vhost}/q", {"arguments": {"x-retain": "1D"}})
    run("queues", "load", "q", stdin=lines(*"abc"))
    assert take(api, vhost, "q") == ["a", "b", "c"]
    assert "2 more" in run("queues", "rewind", "q", "--to", "1", "--yes").stderr
    assert take(api, vhost, "q", "ack_requeue_true") == ["b", "c"]
    run("queues", "purge", "q", "--yes")
    assert json.loads(run("queues", "show", "q", "--json").stdout)["messages"] == 0
    run("queues", "delete", "q", "--yes")
    assert api.get(f"queues/{vhost}") == []


def test_a_stream_is_browsed_from_a_position_and_its_queue_is_a_group(run, api, vhost):
    api.put(f"streams/{vhost}/s")
    assert api.http.post(f"queues/{vhost}/s/messages", content=lines(*"abcd")).json()["loaded"] == 4
    found = api.http.get(f"queues/{vhost}/s/messages", params={"from": 1, "limit": 2}).iter_lines()
    assert [(each["offset"], each["body"]) for each in map(json.loads, found)] == [(1, "b"), (2, "c")]
    api.put(f"queues/{vhost}/workers", {"arguments": {"x-source-stream": "s"}})
    assert api.get(f"streams/{vhost}/s")["held_by"] == ["workers"]
    api.post(f"streams/{vhost}/s/truncate", {"before": 2}, status=400)
    user = api.add_user(vhost, vhost=vhost, read="^s$")
    api.post(f"groups/{vhost}/s/workers/reset", {"to": 3}, user=user, status=401)
    api.post(f"groups/{vhost}/s/workers/reset", {"to": 3})
    assert take(api, vhost, "workers") == ["d"]
    assert "the queues that read it ('workers')" in run("streams", "delete", "s", status=2).stderr


async def test_rates_and_totals_outlive_a_deleted_stream(node):
    vhost, rates = node.broker.vhosts["/"], Rates(node.broker)
    stream = create_stream(vhost, "s", {})
    for _ in range(50):
        stream.publish(b"x")
    await node.broker.commits.synced()
    await rates.sample(SAMPLE_SECONDS)
    assert rates.of(stream)[0] == rates.of(vhost)[0] == pytest.approx(50 / SAMPLE_SECONDS)
    stream.delete()
    await rates.sample(SAMPLE_SECONDS)
    assert (rates.of(vhost)[0], await rates.totals(vhost)) == (0, (50, 0, 0))


def test_get_passes_over_no_single_active_consumer(api, vhost):
    api.put(f"queues/{vhost}/q", {"arguments": {"x-queue-type": "quorum", "x-single-active-consumer": True}})
    refusal = api.post(f"queues/{vhost}/q/get", {"count": 1, "ackmode": "ack_requeue_false"}, status=400)
    assert "single active consumer" in refusal["reason"]

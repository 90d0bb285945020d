"""Any node serves any client."""

import contextlib
import json

import pytest
import rstream
import trio
from clients import pika_tutorials

from simulator.peers import StreamPeer
from support.amqp import Client, bodies
from support.api import Api
from support.asyncio_tests import on_asyncio, until
from support.programs import TESTS, eventually
from support.stream_peer import FIRST, Confirm, Peer, publish_frame
from tailrace.protocol.stream import commands as c
from tailrace.protocol.stream.codec import encode


@pytest.fixture(scope="module")
def follower(three):
    return three.followers()[0]


@pytest.fixture(scope="module")
def api(follower):
    with Api(follower) as api:
        yield api


@pytest.fixture
def far(api, name):
    """A stream whose messages are not in the home store."""
    for number in range(4):
        api.put(f"streams/%2F/{name}-{number}")
        if api.get(f"streams/%2F/{name}-{number}")["store"]:
            return f"{name}-{number}"
    raise AssertionError("every stream went to store 0")


@contextlib.asynccontextmanager
async def peer_of(node):
    async with await trio.open_tcp_stream(node.host, node.stream_port) as stream:
        peer = Peer(stream)
        await peer.send(StreamPeer.HANDSHAKE)
        while not isinstance(await peer.receive(), c.OpenResponse):
            pass
        yield peer


def test_amqp_patterns(three, follower, name):
    assert pika_tutorials.run(follower.amqp_uri, name) == pika_tutorials.run(three.leader().amqp_uri, name + "-")


def test_a_queue_is_the_same_on_every_node(three, name):
    for node in three.running.values():
        with Client(node) as client:
            client.declare(name, queue_type="quorum", quorum_initial_group_size=5)
            client.publish(name, node.name)
    with Client(three["b"]) as client:
        assert bodies(client.drain(name)) == ["a", "b", "c"]


def test_amqp_1_0(follower, name):
    from proton import Message
    from proton.utils import BlockingConnection

    with Client(follower) as client, contextlib.closing(BlockingConnection(follower.amqp_uri[:-4])) as connection:
        client.declare(name)
        connection.create_sender(f"/queues/{name}").send(Message(body=b"one", inferred=True))
        assert bodies(client.drain(name)) == ["one"]


@pytest.mark.parametrize("scenario", ["publishAndConsume", "storedOffsets", "singleActiveConsumer", "superStream"])
def test_the_javascript_stream_client(follower, nodejs, name, scenario):
    assert nodejs(TESTS / "clients/stream_scenarios.js", scenario, follower.stream_port, name) == "passed\n"


@on_asyncio
async def test_rstream(follower, far):
    confirms, found, login = [], [], {"username": "guest", "password": "guest"}
    async with rstream.Producer(follower.host, follower.stream_port, **login) as producer:
        await producer.send_batch(far, [b"%d" % n for n in range(100)], on_publish_confirm=confirms.append)
        await until(lambda: len(confirms) == 100)
    async with rstream.Consumer(follower.host, follower.stream_port, **login) as consumer:
        await consumer.subscribe(far, lambda message, at: found.append(message))
        await until(lambda: len(found) == 100)
    assert found == [b"%d" % n for n in range(100)]


async def test_partitions_have_different_leaders_which_metadata_names(three, follower, api, cli, name):
    cli("cluster", "rebalance", "--uri", follower.stream_uri)
    for stream in api.get("streams"):
        api.delete(f"streams/%2F/{stream['name']}")
    api.put(f"stream/super-streams/%2F/{name}", {"partitions": 3})
    async with peer_of(follower) as peer:
        metadata = await peer.call(c.Metadata, [f"{name}-{number}" for number in range(3)])
    ports = {each.reference: each.port for each in metadata.brokers}
    everywhere = {node.stream_port for node in three.running.values()}
    assert {ports[each.leader] for each in metadata.streams} == everywhere
    assert all({ports[n] for n in (each.leader, *each.replicas)} == everywhere for each in metadata.streams)


async def test_frames_that_are_sent_ahead_keep_their_order(follower, far):
    frames = [encode(c.DeclarePublisher(1, 0, "writer", far)), publish_frame(0, [1, 2], [b"a", b"b"])]
    frames += [publish_frame(0, [2, 3], [b"b", b"c"]), encode(c.DeletePublisher(2, 0))]
    frames += [encode(c.QueryPublisherSequence(3, "writer", far)), encode(c.Subscribe(4, 0, far, FIRST, 10))]
    async with peer_of(follower) as peer:
        for byte in b"".join(frames):
            await peer.send(bytes([byte]))
        assert (await peer.receive()).correlation_id == 1
        confirmed = []
        while isinstance(frame := await peer.receive(), Confirm):
            confirmed += frame.ids
        assert (confirmed, frame.correlation_id, frame.code) == ([1, 2, 2, 3], 2, c.Code.OK)
        assert (await peer.receive()).sequence == 3
        assert (await peer.receive()).correlation_id == 4
        assert await peer.take(3) == {0: b"a", 1: b"b", 2: b"c"}
        await peer.ok(c.Unsubscribe, 0)
        await peer.ok(c.Close, c.Code.OK, "")


async def test_deleting_a_stream_in_another_store_frees_its_ids(follower, api, far, name):
    async with peer_of(follower) as peer:
        await peer.ok(c.DeclarePublisher, 0, "", far)
        await peer.publish([b"old"])
        api.delete(f"streams/%2F/{far}")
        assert await peer.receive() == c.MetadataUpdate(c.Code.STREAM_NOT_AVAILABLE, far)
        await peer.create(far)
        await peer.publish([b"new"])
    assert api.bodies("%2F", far) == ["new"]


@pytest.mark.parametrize(
    "frame", [b"\0\0\0\0", b"\0\0\0\2\0\2", b"\0\0\0\5\0\2\0\1\0", b"\x7f\0\0\0\0\2\0\1" + bytes(9)]
)
async def test_a_bad_frame_closes_its_connection_alone(follower, far, frame):
    async with peer_of(follower) as peer, peer_of(follower) as other:
        await peer.ok(c.DeclarePublisher, 0, "", far)
        await peer.send(frame)
        assert isinstance(await peer.receive(), c.Close)
        await other.ok(c.StreamStats, far)


def test_a_stream_in_another_store_does_all_that_a_near_one_does(follower, api, cli, far, name):
    uri = ("--uri", follower.stream_uri)
    with Client(follower) as client:
        client.declare(name, source_stream=far)
        cli("publish", far, *uri, stdin=b"one\ntwo\n")
        client.publish(far, "three")
        assert cli("replay", far, "--group", "g", *uri).stdout == b"one\ntwo\nthree\n"
        assert {each["name"]: each["lag"] for each in api.get(f"groups/%2F/{far}")} == {"g": 0, name: 3}
        inbox = client.consume(name, auto_ack=True)
        client.wait(lambda: len(inbox) == 3)
        assert bodies(inbox) == ["one", "two", "three"]
    ends = {"src-uri": "rabbitmq-stream://", "dest-uri": "rabbitmq-stream://"}
    api.put(f"parameters/shovel/%2F/{name}-link", {"value": {**ends, "src-stream": far, "dest-stream": f"{name}-copy"}})
    eventually(lambda: api.http.get(f"streams/%2F/{name}-copy").json().get("messages") == 3)
    api.delete(f"parameters/shovel/%2F/{name}-link")
    api.post(f"streams/%2F/{far}/truncate", {"before": 2})
    assert api.bodies("%2F", far) == ["three"]
    assert b"other stores" in cli("backup", follower.data_dir.parent / "backup", *uri, status=1).stderr


def test_status_and_metrics(three, follower, api, cli):
    uri = ("--uri", follower.stream_uri)
    shown = json.loads(cli("cluster", "status", "--json", *uri).stdout)
    assert [(node["name"], node["up"]) for node in shown["nodes"]] == [("a", True), ("b", True), ("c", True)]
    assert [store["in_sync"] for store in shown["stores"]] == [["a", "b", "c"]] * 3
    asked = cli("cluster", "status", "--json", "--etcd", three.etcd_url, "--config", follower.config_file)
    assert [store["epoch"] for store in json.loads(asked.stdout)["stores"]] == [s["epoch"] for s in shown["stores"]]
    assert "Running Nodes\n\na\nb\nc\n" in cli("ctl", "cluster_status", *uri).stdout.decode()
    assert (api.get("node/status")["node"], api.get("node/status")["pid"]) == (follower.name, follower.pid)
    assert {node["os_pid"] for node in api.get("nodes")} == {str(node.pid) for node in three.running.values()}
    metrics = api.http.get(f"{follower.http_url}/metrics").text
    assert 'tailrace_store_in_sync_replicas{store="2"} 3.0' in metrics
    assert 'tailrace_cluster_node_up{node="c"} 1.0' in metrics


def test_a_limit_is_set_on_the_dialled_node_and_its_alarm_shows_everywhere(three, api, cli, far):
    cli("cluster", "rebalance", "--uri", three["a"].http_url)
    store = api.get(f"streams/%2F/{far}")["store"]
    home, other = three.leader(0), three.leader(store)
    with Api(other) as there, Api(home) as here:
        there.put("node/memory-watermark", {"absolute": 1})
        assert here.get("health/checks/local-alarms") == {"status": "ok"}
        for found in (
            here.get("health/checks/alarms", status=503),
            there.get("health/checks/local-alarms", status=503),
        ):
            assert [(each["node"], each["resource"]) for each in found["alarms"]] == [(other.name, "memory")]
        assert (
            f'tailrace_cluster_node_alarms{{node="{other.name}"}} 1.0' in here.http.get(f"{home.http_url}/metrics").text
        )
        eventually(lambda: here.get("cluster")["stores"][store]["alarm"])
        there.put("node/memory-watermark", {"relative": 0.6})

        there.put("node/disk-free-limit", {"absolute": 2**60})
        eventually(lambda: here.http.get("health/checks/local-alarms").status_code == 503)
        assert f"disk space alarm on node {home.name}" in cli("ctl", "alarms", "--uri", home.http_url).stdout.decode()
        there.put("node/disk-free-limit", {"absolute": 50_000_000})
        eventually(lambda: here.http.get("health/checks/alarms").status_code == 200)


def test_a_single_node_shows_itself_and_names_the_way_in(broker, cli):
    shown = json.loads(cli("cluster", "status", "--json", "--uri", broker.stream_uri).stdout)
    assert (shown["clustered"], len(shown["nodes"]), len(shown["stores"])) == (False, 1, 1)
    assert b"--etcd" in cli("cluster", "rebalance", "--uri", broker.stream_uri, status=1).stderr
    assert b"--etcd URL --node NAME" in cli("ctl", "join_cluster", "rabbit@a", status=1).stderr

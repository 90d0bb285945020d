import pytest

from support.links import numbered
from support.programs import eventually

LOCAL = "amqp://"


@pytest.mark.parametrize("ack_mode", ["on-confirm", "no-ack"])
def test_a_queue_goes_out_and_back_unchanged(a, far, name, ack_mode):
    a.declare(name)
    far.declare(name)
    sent = [*numbered(0, 300), b"", bytes(90_000)]
    a.fill(name, sent, headers={"list": [1, {"deep": "x"}]}, content_type="text/plain", priority=3)
    a.shovel(
        f"{name}-out",
        LOCAL,
        far.server.amqp_uri + "?frame_max=8192",
        src_queue=name,
        dest_queue=name,
        ack_mode=ack_mode,
    )
    a.shovel(f"{name}-in", far.server.amqp_uri, LOCAL, src_queue=name, dest_queue=f"{name}-back", ack_mode=ack_mode)
    a.wait(name, moved=len(sent), lag=0)
    arrived = a.take(f"{name}-back", len(sent))
    assert [body for _, _, body in arrived] == sent
    assert (arrived[0][1].headers, arrived[0][1].priority) == ({"list": [1, {"deep": "x"}]}, 3)


def test_rabbitmqs_own_shovel_works_with_us_at_either_end(a, rabbit, name):
    a.declare(name)
    rabbit.declare(name)
    a.fill(name, numbered(0, 200))
    rabbit.shovel(f"{name}-in", a.server.amqp_uri, LOCAL, src_queue=name, dest_queue=name)
    rabbit.shovel(f"{name}-out", LOCAL, a.server.amqp_uri, src_queue=name, dest_queue=f"{name}-back")
    a.declare(f"{name}-back")
    assert a.bodies(f"{name}-back", 200) == numbered(0, 200)


def test_headers_and_properties_are_added_without_the_password(a, b, name):
    a.declare(name)
    a.fill(name, [b"1"], headers={"x-shovelled": [{"shovel-name": "earlier"}]})
    keys = {"add_forward_headers": True, "dest_add_timestamp_header": True, "publish_properties": {"app_id": "moved"}}
    a.shovel(
        name,
        LOCAL,
        b.server.amqp_uri,
        src_queue=name,
        dest_queue=name,
        dest_queue_args={"x-queue-type": "quorum"},
        **keys,
    )
    a.wait(name, moved=1)
    [(_, properties, _)] = b.take(name, 1)
    ours, earlier = properties.headers["x-shovelled"]
    assert (ours["shovel-name"], earlier["shovel-name"], properties.app_id) == (name, "earlier", "moved")
    assert ours["dest-uri"] == f"amqp://127.0.0.1:{b.server.amqp_port}"
    assert properties.headers["x-shovelled-timestamp"] > 10**9
    assert b.api.get(f"queues/%2F/{name}")["type"] == "quorum"


@pytest.mark.parametrize(("after", "moved"), [(7, 7), ("queue-length", 20)])
def test_it_deletes_itself_after_a_count(a, name, after, moved):
    a.declare(name)
    a.fill(name, numbered(0, 20))
    a.shovel(name, LOCAL, LOCAL, src_queue=name, dest_queue=f"{name}-2", src_delete_after=after)
    eventually(lambda: not a.links(name))
    assert (a.amqp.count(name), a.amqp.count(f"{name}-2")) == (20 - moved, moved)


def test_an_unroutable_message_stays_and_the_others_go_once(a, far, name):
    a.exchange(name, key="#")
    far.exchange(name, "headers")
    far.declare(name)
    far.amqp.channel.queue_bind(name, name, arguments={"goes": "yes"})
    a.shovel(name, LOCAL, far.server.amqp_uri, src_queue=name, src_prefetch_count=50)
    for goes in ("yes", "no", "yes"):
        a.fill("key", numbered(0, 20), name, headers={"z": 1, "goes": goes})
    a.wait(name, "blocked", error="cannot route", moved=40, lag=20)
    far.amqp.channel.queue_bind(name, name, arguments={"goes": "no"})
    a.wait(name, moved=60, lag=0)
    arrived = [(properties.headers["goes"], body) for _, properties, body in far.amqp.drain(name)]
    assert sorted(arrived) == sorted((goes, body) for goes in ("yes", "no", "yes") for body in numbered(0, 20))


def test_a_full_destination_gets_the_rest_as_it_empties(a, far, name):
    a.declare(name)
    far.declare(name, max_length=10, overflow="reject-publish")
    a.fill(name, numbered(0, 25))
    a.shovel(name, LOCAL, far.server.amqp_uri, src_queue=name, dest_queue=name)
    a.wait(name, "blocked", error="refused", moved=10, lag=15)
    assert sorted(far.bodies(name, 25), key=int) == numbered(0, 25)
    a.wait(name, moved=25, lag=0)


def test_a_message_too_large_stays_and_is_tried_without_repeating_others(a, b, name):
    a.declare(name)
    a.fill(name, [b"1", bytes(200_000), b"3"])
    a.shovel(name, LOCAL, b.server.amqp_uri, src_queue=name, dest_queue=name)
    link = a.wait(name, "blocked", error="larger than", moved=1, lag=2)
    assert link["attempts"] == 1
    assert {body for _, _, body in b.amqp.drain(name)} == {b"1"}


def test_deleted_ends_are_declared_again_unless_predeclared(a, b, name):
    a.shovel(
        name, LOCAL, b.server.amqp_uri, src_queue=name, dest_queue=name, dest_predeclared=True, reconnect_delay=0.1
    )
    a.wait(name, "retrying", error="NOT_FOUND")
    a.shovel(name, LOCAL, b.server.amqp_uri, src_queue=name, dest_queue=name)
    a.wait(name)
    a.delete(name)
    a.wait(name, attempts=2)
    b.delete(name)
    a.fill(name, numbered(0, 5))
    a.wait(name, moved=5)
    assert b.bodies(name, 5) == numbered(0, 5)


def test_an_exchange_source_buffers_while_the_link_is_down(a, far, name):
    far.exchange(name)
    a.shovel(name, far.server.amqp_uri, LOCAL, src_exchange=name, src_exchange_key="keep.*", dest_queue=name)
    a.wait(name)
    a.server.kill()
    far.fill("keep.this", numbered(0, 50), name)
    far.fill("not.this", [b"no"], name)
    a.server.start()
    a.wait(name, moved=50)
    assert a.bodies(name, 50) == numbered(0, 50)
    [binding] = far.api.get(f"exchanges/%2F/{name}/bindings/source")
    a.api.delete(f"shovels/vhost/%2F/{name}")
    far.api.get(f"queues/%2F/{binding['destination']}", status=404)


def test_the_command_reaches_queues_and_exchanges_through_the_stream_port(a, b, name, cli):
    def add(shovel, *arguments, **options):
        to = f"127.0.0.1:{b.server.stream_port}"
        return cli("shovel", "add", shovel, *arguments, "--to", to, "--uri", a.server.http_url, **options)

    a.exchange(name, "direct")
    assert b"is direct" in add(name, "--exchange", name, status=1).stderr
    add(name, "--exchange", name, "--key", "k")
    assert b.api.get(f"exchanges/%2F/{name}")["type"] == "direct"
    b.exchange(name, "direct", key="k")
    a.fill("k", [b"1"], name)
    assert b.bodies(name, 1) == [b"1"]
    a.api.delete(f"shovels/vhost/%2F/{name}")


def test_a_stream_is_not_taken_for_a_queue(a, far, name):
    def add(source, **options):
        value = {"src-uri": far.server.amqp_uri, "src-queue": source, "dest-uri": LOCAL, "dest-name": name}
        return a.api.post(f"shovels/vhost/%2F/{name}", {"value": value}, **options)

    far.append(name, [b"1"])
    assert "is a stream" in add(name, status=400)["reason"]
    far.declare(f"{name}-q", queue_type="quorum")
    add(f"{name}-q")
    a.wait(name)
    a.api.delete(f"shovels/vhost/%2F/{name}")


def test_a_loop_through_an_exchange_is_stopped(a, name):
    a.exchange(name, key="#")
    a.fill(name, [b"1"])
    a.shovel(name, LOCAL, a.server.amqp_uri, src_queue=name, dest_exchange=name)
    a.wait(name, "error", error="feed itself", moved=0, lag=1)


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        ({"src_queue": "q", "dest_queue": "q"}, "feed itself"),
        ({"src_exchange": "amq.topic"}, "feed itself"),
        ({"src_queue": "q", "src_exchange": "x"}, "exactly one"),
        ({"src_queue": "q", "dest_queue": "r", "dest_exchange": "x"}, "at most one"),
        ({"src_queue": "q", "dest_queue": "r", "colour": 1}, "colour"),
        ({"src_queue": "q", "dest_queue": "r", "src_protocol": "amqp10"}, "AMQP 1.0"),
        ({"src_queue": "q", "dest_queue": "r", "ack_mode": "no-ack", "delete_after": 3}, "no-ack"),
        ({"src_queue": "q", "dest_queue": "r", "publish_properties": {"priority": 300}}, "priority"),
        ({"src_queue": "q", "dest_queue": "r", "dest_uri": "amqp://me:hush/hush@127.0.0.1"}, "malformed"),
        ({"src_queue": "q", "dest_queue": "r", "dest_uri": "amqp://me:***@127.0.0.1:1"}, "real one"),
        ({"src_queue": "q", "dest_queue": "r", "dest_uri": "amqp://127.0.0.1:1?verify=verify_none"}, "amqps"),
        ({"src_stream": "s", "dest_stream": "t", "src_start": "soon"}, "not a position"),
        ({"src_stream": "s", "dest_stream": "t", "ack_mode": "no-ack"}, "exactly once"),
        ({"src_stream": "s", "dest_queue": "q", "src_consumer_args": {"x-stream-offset": 5}}, "src-queue"),
    ],
)
def test_a_bad_definition_is_refused(a, name, keys, text):
    reason = a.shovel(name, status=400, **keys)["reason"]
    assert text in reason
    assert "hush" not in reason


def test_a_shovel_behind_a_single_active_consumer_says_so(a, name):
    a.declare(name, single_active_consumer=True)
    a.amqp.channel.basic_qos(prefetch_count=1)
    a.amqp.consume(name)
    a.fill(name, numbered(0, 5))
    a.shovel(name, "amqp://127.0.0.1:1", LOCAL, src_protocol="local", src_queue=name, dest_queue=f"{name}-2")
    a.wait(name, "blocked", error="single active consumer", moved=0)
    a.forget()
    a.wait(name, moved=5)

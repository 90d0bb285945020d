import contextlib

import psutil
import pytest

from support.api import PASSWORD
from support.certificates import Authority
from support.line import Line
from support.links import HERE, End, numbered
from support.programs import eventually
from support.servers import BrokerProcess
from tailrace.amqp_bridge.links.attempt import run_attempt
from tailrace.streams.client.errors import ClientError

TLS_CONFIG = """\
listeners.ssl.1 = 0
stream.listeners.ssl.1 = 0
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = false
auth_mechanisms.1 = PLAIN
auth_mechanisms.2 = EXTERNAL
ssl_cert_login_from = common_name
"""


@pytest.mark.parametrize("way", ["push", "pull"])
def test_a_cut_or_half_closed_line_changes_nothing(a, b, name, way):
    sent = numbered(0, 2000)
    a.append(name, sent)
    a.declare(f"{name}-q")
    a.fill(f"{name}-q", sent)
    runner, other = (a, b) if way == "push" else (b, a)
    with Line(other.server.stream_port, 0.01) as line:
        uris = (HERE, line.uri("rabbitmq-stream"))[:: 1 if way == "push" else -1]
        runner.shovel(f"{name}-s", *uris, src_stream=name, dest_stream=name, rate=4000)
        runner.shovel(f"{name}-q", *uris, src_queue=f"{name}-q", dest_queue=f"{name}-q", rate=4000)
        for fault, moved in ((line.cut, 200), (line.half_close, 800)):
            eventually(lambda moved=moved: all(link["moved"] >= moved for link in runner.links(name)))
            fault()
        runner.wait(f"{name}-s", moved=2000)
        assert set(b.bodies(f"{name}-q", 2000)) == set(sent)
        runner.clear()
    assert b.read(name) == sent


def test_a_stalled_line_is_not_reported_as_running(a, b, name):
    b.append(name, numbered(0, 10))
    with Line(b.server.stream_port) as line:
        uri = line.uri("rabbitmq-stream", "?heartbeat=1")
        a.shovel(f"{name}-s", uri, src_stream=name, dest_stream=name)
        a.shovel(f"{name}-q", HERE, uri, src_queue=f"{name}-q", dest_queue=f"{name}-q")
        a.wait(name)
        line.flowing.clear()
        b.append(name, numbered(10, 20))
        a.wait(name, "retrying", error="heartbeats")
        line.flowing.set()
        a.wait(f"{name}-s", moved=20)
        a.api.delete(f"shovels/vhost/%2F/{name}-s")
    assert a.read(name) == numbered(0, 20)


def test_a_blocked_destination_blocks_every_kind_of_link(a, b, name):
    a.append(name, [b"1"])
    a.declare(f"{name}-q")
    a.fill(f"{name}-q", [b"1"])
    b.api.put("node/disk-free-limit", {"absolute": 2**60})
    try:
        a.shovel(f"{name}-s", dest_uri=b.server.stream_uri, src_stream=name, dest_stream=f"{name}-2")
        a.shovel(f"{name}-q", dest_uri=b.server.amqp_uri, src_queue=f"{name}-q", dest_queue=f"{name}-q")
        b.parameter("mirror", name, uri=a.server.stream_uri)
        a.wait(name, "blocked", error="low on disk", moved=0)
        b.wait(name, "blocked", "mirrors", moved=0)
    finally:
        b.api.put("node/disk-free-limit", {"absolute": 50_000_000})
    a.wait(name, moved=1)
    b.wait(name, path="mirrors", moved=1)


@pytest.mark.parametrize("scheme", ["amqp", "rabbitmq-stream"])
def test_a_wrong_password_is_reported_and_shown_nowhere(a, b, name, scheme):
    port = b.server.amqp_port if scheme == "amqp" else b.server.stream_port
    uri = f"{scheme}://{name}:hush%40hush@127.0.0.1:{port}"
    a.shovel(name, [uri, uri], src_stream=name, dest_stream=name, reconnect_delay=0)
    a.wait(name, "error", error="refused", attempts=1)
    a.parameter("federation-upstream", name, uri=uri)
    shown = [a.api.get(path) for path in ("shovels", "parameters", f"parameters/shovel/%2F/{name}", "connections")]
    assert f"{name}:***@" in str(shown)
    assert "hush" not in str(shown) + a.server.log + b.server.log


def test_a_thousand_reconnects_leak_no_descriptors(a, b, name):
    process = psutil.Process(a.server.pid)
    a.links(name)
    before = process.num_fds()
    a.shovel(
        f"{name}-1", b.server.amqp_uri, src_queue=name, src_predeclared=True, dest_queue=name, reconnect_delay=1e-6
    )
    a.shovel(f"{name}-2", src_stream=name, dest_stream=f"{name}-2", reconnect_delay=1e-6)
    eventually(lambda: sum(link["attempts"] for link in a.links(name)) >= 1000, seconds=60)
    a.clear()
    eventually(lambda: process.num_fds() <= before)


def test_a_link_has_only_the_rights_of_who_set_it(a, name):
    a.declare(name)
    a.fill(name, [b"1"])
    user = a.api.add_user(name, "policymaker", "/", read="^nothing$")
    keys = {"src_queue": name, "dest_queue": f"{name}-2", "user": user, "reconnect_delay": 0.05}
    with a.api.vhost(name):
        a.shovel(name, dest_uri=f"amqp:///{name}", status=401, **keys)
    a.shovel(name, **keys)
    a.wait(name, "retrying", error="read access", moved=0)
    a.api.put(f"permissions/%2F/{user}", {"configure": ".*", "write": ".*", "read": ".*"})
    a.wait(name, moved=1)
    a.shovel(name, f"amqp://{user}:not-{PASSWORD}@", **keys)
    a.wait(name, "retrying", error="Login was refused")


def test_a_cursor_is_released_once_its_broker_is_back(a, b, name):
    a.append(name, [b"1"])
    b.shovel(name, a.server.stream_uri, src_stream=name, dest_stream=name)
    b.wait(name, moved=1)
    a.server.kill()
    b.api.delete(f"shovels/vhost/%2F/{name}")
    b.restart()
    a.server.start()
    eventually(lambda: a.groups(name) == {})


async def test_a_bug_in_an_attempt_ends_it_as_any_failure_does(caplog):
    """The clean-up after a removed link catches only `ClientError`, and anything else would stop the broker."""

    async def work(attempt):
        raise OverflowError("port must be 0-65535")

    with pytest.raises(ClientError, match="internal error"):
        await run_attempt(None, "clean-up", None, 0, work)
    assert "port must be" in caplog.text


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secure")
    authority = Authority(folder / "tls")
    with (
        BrokerProcess(folder, config=authority.config + TLS_CONFIG) as server,
        contextlib.closing(End(server)) as end,
    ):
        yield end, authority


def test_tls_is_verified_unless_told_otherwise(a, name, secure):
    end, authority = secure
    end.append(name, [b"1"])
    for number, (scheme, listener) in enumerate([("amqps", "amqp+tls"), ("rabbitmq-stream+tls", "stream+tls")]):
        base, trusted = f"{scheme}://127.0.0.1:{end.server.ports[listener]}?", f"cacertfile={authority.cacertfile}"
        for query, state, error in [
            ("", "retrying", "Cannot trust"),
            (f"{trusted}&server_name_indication=other.test", "retrying", "mismatch"),
            (f"{trusted}&verify=verify_peer&fail_if_no_peer_cert=true&versions=tlsv1.3", "running", ""),
            ("verify=verify_none", "running", ""),
        ]:
            a.shovel(name, base + query, src_stream=name, dest_stream=f"{name}-{number}")
            a.wait(name, state, error=error)
        a.wait(name, moved=1)
        a.api.delete(f"shovels/vhost/%2F/{name}")


def test_every_kind_of_link_logs_in_with_a_certificate(a, name, secure):
    end, authority = secure
    end.api.add_user(name, "impersonator", "/")
    certfile, keyfile = authority.issue(name)
    query = f"?cacertfile={authority.cacertfile}&certfile={certfile}&keyfile={keyfile}&auth_mechanism=external"
    amqp = f"amqps://127.0.0.1:{end.server.ports['amqp+tls']}{query}"
    stream = f"rabbitmq-stream+tls://127.0.0.1:{end.server.ports['stream+tls']}{query}"
    sent, copy, queue = [bytes([number]) * 50_000 for number in range(40)], f"{name}-copy", f"{name}-q"
    a.append(f"{name}-s", sent)
    a.shovel(f"{name}-s", HERE, stream, src_stream=f"{name}-s", dest_stream=copy)
    a.parameter("mirror", copy, uri=stream, reconnect_delay=0.05)
    a.exchange(name, key="#")
    a.federate(name, "exchanges", amqp)
    a.wait(name, path="federation-links")
    a.declare(queue)
    a.fill(queue, sent)
    a.shovel(queue, HERE, stream, src_queue=queue, dest_exchange=name)
    assert a.bodies(name, len(sent)) == sent
    a.wait(copy, path="mirrors", moved=len(sent))
    assert a.read(copy) == sent
    eventually(lambda: {each["user"] for each in end.api.get("connections")} == {name})


def test_a_paused_link_shows_its_lag_growing(a, far, name):
    stream, queue = f"{name}-s", f"{name}-q"
    far.append(stream, [b"0"])
    a.exchange(name, key="#")
    a.federate(name, "exchanges", far.server.amqp_uri)
    a.shovel(stream, far.server.stream_uri, src_stream=stream, dest_stream=stream)
    far.declare(queue)
    a.shovel(queue, far.server.amqp_uri, src_queue=queue, dest_queue=queue)
    a.wait(stream, moved=1)
    a.wait(name, path="federation-links")
    far.exchange(name)
    for path, link in (("shovels", stream), ("shovels", queue), ("federation", f"{name}-0")):
        a.api.post(f"{path}/vhost/%2F/{link}/pause")
    eventually(lambda: not far.amqp.channel.queue_declare(queue, passive=True).method.consumer_count)
    far.append(stream, numbered(1, 4))
    far.fill(queue, numbered(1, 4))
    far.fill("key", numbered(1, 4), name)
    a.wait(name, "paused", lag=3)
    a.wait(name, "paused", "federation-links", lag=3)
    assert far.amqp.count(queue) == 3


def test_links_are_bound_again_to_an_exchange_that_was_made_anew(a, b, name):
    def bindings():
        return len(b.api.get(f"exchanges/%2F/{name}/bindings/source"))

    b.exchange(name)
    a.exchange(name, key="#")
    a.federate(name, "exchanges", b.server.amqp_uri)
    a.shovel(name, b.server.amqp_uri, src_exchange=name, src_exchange_key="#", dest_queue=f"{name}-2")
    eventually(lambda: bindings() == 2)
    b.amqp.channel.exchange_delete(name)
    b.exchange(name)
    eventually(lambda: bindings() == 2)
    b.fill("key", [b"1"], name)
    assert a.bodies(name, 1) == a.bodies(f"{name}-2", 1) == [b"1"]

import psutil
import pytest

from support.api import PASSWORD
from support.certificates import Authority
from support.line import Line
from support.links import HERE, End, numbered
from support.programs import eventually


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


def test_tls_is_verified_unless_told_otherwise(a, name, start_broker, tmp_path):
    authority = Authority(tmp_path / "tls")
    server = start_broker(config=authority.config + "listeners.ssl.1 = 0\nstream.listeners.ssl.1 = 0\n")
    secure = End(server)
    secure.append(name, [b"1"])
    secure.close()
    for number, (scheme, listener) in enumerate([("amqps", "amqp+tls"), ("rabbitmq-stream+tls", "stream+tls")]):
        base, trusted = f"{scheme}://127.0.0.1:{server.ports[listener]}?", f"cacertfile={authority.cacertfile}"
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

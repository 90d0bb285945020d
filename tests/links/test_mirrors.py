import json

import pika
import pytest

from support.line import Line
from support.links import numbered
from support.programs import eventually
from tailrace.streams.client.errors import RefusedError


def store(end, stream, group, offset):
    end.run(lambda client: client.store_offset(stream, group, offset))


def positions(end, stream):
    return {name: group["next_offset"] for name, group in end.groups(stream).items() if group["kind"] == "group"}


def test_a_mirror_is_the_same_stream_and_takes_over(a, b, name, cli):
    def mirror(*arguments, **options):
        return cli("mirror", *arguments, "--uri", b.server.http_url, **options)

    a.append(name, numbered(0, 500), lambda body: "odd" if int(body) % 2 else None, name="writer", first_id=1)
    a.api.post(f"streams/%2F/{name}/truncate", {"before": "100"})
    store(a, name, "billing", 199)
    mirror("add", name, "--from", a.server.stream_uri)
    b.wait(name, path="mirrors", moved=400, lag=0)
    assert b.entries(name) == a.entries(name)
    assert b.read(name, filter_values=["odd"]) == numbered(100, 500)[1::2]
    with pytest.raises(RefusedError):
        b.append(name, [b"no"])
    with pytest.raises(pika.exceptions.NackError):
        b.amqp.publish(name, "no")

    b.api.post(f"mirrors/vhost/%2F/{name}/pause")
    b.wait(name, "paused", "mirrors")
    a.append(name, numbered(500, 600), name="writer", first_id=501)
    b.wait(name, "paused", "mirrors", lag=100)
    assert b"100 messages ahead" in mirror("promote", name, "--yes", status=1).stderr
    b.restart()
    b.api.post(f"mirrors/vhost/%2F/{name}/resume")
    b.wait(name, path="mirrors", moved=500)
    assert json.loads(mirror("list", "--json").stdout)[0]["lag"] == 0
    store(a, name, "billing", 549)
    mirror("promote", name, "--yes")
    assert positions(b, name) == {"billing": 550}
    assert b.run(lambda client: client.last_publishing_id(name, "writer")) == 600
    b.append(name, [b"600"], name="writer", first_id=601)
    assert b.read(name) == numbered(100, 601)
    eventually(lambda: list(a.groups(name)) == ["billing"])


def test_nothing_is_applied_past_the_mirrored_end_or_over_a_local_group(a, b, name):
    a.append(name, numbered(0, 100), name="writer", first_id=1)
    store(a, name, "shared", 9)
    store(a, name, "ahead", 9)
    b.parameter("mirror", name, uri=a.server.stream_uri)
    b.wait(name, path="mirrors", moved=100)
    eventually(lambda: positions(b, name) == {"shared": 10, "ahead": 10})
    store(b, name, "shared", 19)
    [cursor] = [each for each, group in a.groups(name).items() if group["kind"] == "mirror"]
    a.group(name, cursor, "pause")
    a.append(name, numbered(100, 200), name="writer", first_id=101)
    store(a, name, "shared", 49)
    store(a, name, "ahead", 149)
    eventually(lambda: positions(b, name) == {"shared": 20, "ahead": 100})
    assert b.api.post(f"mirrors/vhost/%2F/{name}/promote", {"force": True}) == {"missing": 100}
    assert positions(b, name) == {"shared": 20, "ahead": 100}
    assert b.run(lambda client: client.last_publishing_id(name, "writer")) == 100


def test_it_travels_compressed_and_removing_it_keeps_the_data(a, b, name):
    sent = [b"%d " % number + b"all work and no play " * 50 for number in range(1000)]
    a.append(name, sent)
    with Line(a.server.stream_port) as line:
        b.parameter("mirror", name, uri=line.uri("rabbitmq-stream"))
        b.wait(name, path="mirrors", moved=1000)
        assert line.bytes_back < 100_000
        b.api.delete(f"mirrors/vhost/%2F/{name}")
    assert a.groups(name) == {}
    b.append(name, [b"more"])
    assert b.read(name) == [*sent, b"more"]
    assert "another name" in b.parameter("mirror", name, status=400, uri=a.server.stream_uri)["reason"]


def test_only_tailrace_can_be_mirrored(a, rabbit, name):
    rabbit.append(name, [b"1"])
    refusal = a.api.post(f"mirrors/vhost/%2F/{name}", {"value": {"uri": rabbit.server.stream_uri}}, status=400)
    assert "not Tailrace" in refusal["reason"]
    assert a.links(name, "mirrors") == []

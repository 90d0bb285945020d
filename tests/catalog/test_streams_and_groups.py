import json
from types import SimpleNamespace

import pytest
import trio

import tailrace
from support.programs import eventually


@pytest.fixture
def fill(uri):
    """`fill(stream, count, **groups)` publishes messages, and stores each group's next offset."""

    async def fill(stream, count, groups):
        async with tailrace.connect(uri) as client:
            async with client.producer(stream) as producer:
                for number in range(count):
                    await producer.send(b"%d" % number)
            for group, position in groups.items():
                await client.store_offset(stream, group, position - 1)

    return lambda stream, count, **groups: trio.run(fill, stream, count, groups)


def positions(api, vhost, stream):
    return {(group["stream"], group["name"]): group["next_offset"] for group in api.get(f"groups/{vhost}/{stream}")}


def test_the_life_of_a_stream_at_the_command_line(run, fill, api, vhost):
    name = "../a b/é"
    run("streams", "create", name, "--max-age", "7d", "--segment-bytes", "64MB")
    fill(name, 10)
    run("streams", "set", name, "--max-bytes", "10GB", "--max-age", "none")
    assert "add --yes" in run("streams", "truncate", name, "--before", "4", status=2).stderr
    run("streams", "truncate", name, "--before", "4", "--yes")
    shown = json.loads(run("streams", "show", name, "--json").stdout)
    expected = {"first_offset": 4, "next_offset": 10, "messages": 6, "max_age_ms": None, "max_bytes": 10**10}
    assert shown == shown | expected | {"segment_bytes": 64_000_000, "held_by": []}
    assert run("streams", "list").stdout.startswith(f"{name}\t6\t4\t10\t")
    run("streams", "delete", name, "--yes")
    assert api.get(f"streams/{vhost}") == []


def test_tightening_retention_asks_on_a_terminal(run, fill, api, vhost, monkeypatch):
    monkeypatch.setattr("tailrace.tools.cli.manners.sys", SimpleNamespace(stdin=SimpleNamespace(isatty=lambda: True)))
    api.put(f"streams/{vhost}/s", {"arguments": {"x-max-age": "7D"}})
    fill("s", 1)
    assert "older than 1 minute from" in run("streams", "set", "s", "--max-age", "1m", stdin="n\n", status=1).stderr
    assert api.get(f"streams/{vhost}/s")["max_age_ms"] == 7 * 86_400_000
    assert run("streams", "set", "s", "--max-age", "1M").stderr == ""


def test_groups_at_the_command_line(run, cli, uri, fill, api, vhost):
    api.put(f"streams/{vhost}/s")
    fill("s", 10, early=2, late=9)
    listed = json.loads(run("groups", "list", "--json").stdout)
    assert [(group["name"], group["lag"], group["members"]) for group in listed] == [("early", 8, 0), ("late", 1, 0)]
    run("groups", "reset", "s", "late", "--to", "10m", "--yes")
    assert cli("replay", "s", "--group", "late", "--limit", "2", "--uri", uri).stdout == b"0\n1\n"
    assert "holds offsets 0 to 9" in run("groups", "reset", "s", "late", "--to", "11", "--yes", status=1).stderr
    eventually(lambda: not api.get(f"groups/{vhost}/s/late")["members"])
    run("groups", "pause", "s", "late")
    assert api.get(f"groups/{vhost}/s/late")["paused"]
    run("groups", "resume", "s", "late")
    run("groups", "delete", "s", "early", "--yes")
    assert run("groups", "list", "s").stdout.startswith("s\tlate\tgroup\t2\t8\t")
    assert "No group 'new'" in run("groups", "reset", "s", "new", "--to", "7", "--yes", status=1).stderr
    run("groups", "reset", "s", "new", "--to", "7", "--create", "--yes")
    assert positions(api, vhost, "s") == {("s", "late"): 2, ("s", "new"): 7}


def test_a_truncation_shows_what_a_group_missed(fill, api, vhost):
    api.put(f"streams/{vhost}/s")
    fill("s", 10, g=2)
    assert api.post(f"streams/{vhost}/s/truncate", {"before": 5}) == {"removed": 5}
    group = api.get(f"groups/{vhost}/s/g")
    assert (group["next_offset"], group["lag"], group["missed"]) == (5, 5, 3)


def test_a_super_stream_stands_for_its_partitions(run, fill, api, vhost):
    run("streams", "create", "ss", "--partitions", "2")
    fill("ss-0", 3, g=1)
    fill("ss-1", 4)
    assert api.get(f"streams/{vhost}/ss")["messages"] == 7
    api.post(f"groups/{vhost}/ss/g/reset", {"to": 1}, status=400)
    api.post(f"groups/{vhost}/ss/g/reset", {"to": "next"})
    assert positions(api, vhost, "ss") == {("ss-0", "g"): 3, ("ss-1", "g"): 4}
    api.put(f"streams/{vhost}/ss/retention", {"max_age_ms": 60_000})
    assert [(each["super_stream"], each["max_age_ms"]) for each in api.get(f"streams/{vhost}")] == [("ss", 60_000)] * 2
    user = api.add_user(vhost, vhost=vhost, configure="^ss(-0)?$", read="^ss(-0)?$")
    api.post(f"streams/{vhost}/ss/truncate", {"before": "next"}, user=user, status=401)
    api.post(f"groups/{vhost}/ss/g/reset", {"to": "first"}, user=user, status=401)
    api.delete(f"streams/{vhost}/ss", user=user, status=401)
    api.delete(f"streams/{vhost}/ss")
    assert api.get(f"streams/{vhost}") == api.get(f"stream/super-streams/{vhost}") == []


def test_errors_are_sentences_without_the_password(cli, broker):
    for uri, text in [
        (f"http://guest:hunter2@{broker.host}:{broker.http_port}", b"refused user 'guest'"),
        (f"http://guest:hunter2@{broker.host}:{broker.stream_port}", b"Cannot reach the HTTP API"),
    ]:
        error = cli("streams", "list", "--uri", uri, status=1).stderr
        assert text in error
        assert b"hunter2" not in error


def test_a_refused_super_stream_leaves_no_exchange(api, name):
    api.put(f"stream/super-streams/%2F/{name}", {"partitions": 2, "arguments": {"note": 2**63}}, status=400)
    api.get(f"exchanges/%2F/{name}", status=404)

import json
import shutil

import pytest

from support.links import HERE, numbered
from support.programs import eventually
from support.stream_client import sub_batch


def colour(body):
    return ("red", "blue", None)[int(body) % 3]


@pytest.mark.parametrize("way", ["push", "pull", "between"])
def test_a_stream_is_copied_with_its_filter_values(a, b, c, name, way):
    a.append(name, numbered(0, 3000), colour)
    runner = {"push": a, "pull": b, "between": c}[way]
    source, destination = (HERE if end is runner else end.server.stream_uri for end in (a, b))
    runner.shovel(name, source, destination, src_stream=name, dest_stream=name)
    runner.wait(name, moved=3000, lag=0)
    a.append(name, numbered(3000, 3003), colour)
    runner.wait(name, moved=3003, lag=0)
    assert b.read(name) == numbered(0, 3003)
    assert b.read(name, filter_values=["blue"]) == numbered(0, 3003)[1::3]
    [cursor] = eventually(lambda: [each for each in a.groups(name).values() if each["next_offset"] == 3003])
    assert cursor["kind"] == "shovel"
    runner.api.delete(f"shovels/vhost/%2F/{name}")
    assert a.groups(name) == {}


def test_a_stream_goes_to_rabbitmq_and_back(a, rabbit, name):
    a.append(name, numbered(0, 3000), colour)
    rabbit.append(name, [])
    a.shovel(f"{name}-out", dest_uri=rabbit.server.stream_uri, src_stream=name, dest_stream=name)
    a.shovel(f"{name}-in", rabbit.server.stream_uri, src_stream=name, dest_stream=f"{name}-back", src_start=0)
    a.wait(name, moved=3000)
    rabbit.run(lambda client: client.store_offset(name, "takes-an-offset", 5))
    a.restart()
    a.append(name, numbered(3000, 4000))
    a.wait(name, moved=4000)
    assert rabbit.read(name) == a.read(f"{name}-back") == numbered(0, 4000)

    a.api.post(f"shovels/vhost/%2F/{name}-in/pause")
    a.api.delete(f"shovels/vhost/%2F/{name}-out")
    rabbit.delete(name)
    rabbit.append(name, numbered(0, 5000))
    a.api.post(f"shovels/vhost/%2F/{name}-in/resume")
    a.wait(name, "error", error="recreated or rewound", moved=4000)


def test_the_commands(a, b, name, cli):
    def shovel(*arguments, **options):
        return cli("shovel", *arguments, "--uri", a.server.http_url, **options)

    a.append(name, numbered(0, 100))
    added = shovel("add", name, "--stream", name, "--to", b.server.stream_uri, "--as", f"{name}-2", "--start", 40)
    assert b"is running" in added.stderr
    a.wait(name, moved=60)
    assert b.read(f"{name}-2") == numbered(40, 100)
    shovel("pause", name)
    a.append(name, numbered(100, 110))
    [listed] = json.loads(shovel("list", "--json").stdout)
    assert {"name": name, "state": "paused", "moved": 60, "lag": 10, "error": None}.items() <= listed.items()
    a.group(name, name, "resume")
    a.wait(name, moved=70)
    shovel("remove", name, "--yes")
    assert b"feed itself" in shovel("add", name, "--stream", name, "--from", a.server.stream_uri, status=1).stderr
    assert a.links(name) == []
    assert a.groups(name) == {}


def test_a_reset_sends_messages_again_and_a_pause_at_the_source_holds_them(a, b, name):
    a.append(name, numbered(0, 100))
    b.shovel(name, a.server.stream_uri, src_stream=name, dest_stream=name)
    b.wait(name, moved=100)
    [cursor] = a.groups(name)
    a.group(name, cursor, "pause")
    b.wait(name, "paused")
    a.group(name, cursor, "reset", to="90")
    b.wait(name, "paused", lag=10)
    a.group(name, cursor, "resume")
    b.wait(name, moved=110)
    assert b.read(name) == numbered(0, 100) + numbered(90, 100)


def test_a_rate_cuts_chunks_and_keeps_their_filter_values(a, name):
    a.append(name, numbered(0, 300), colour)
    a.shovel(name, src_stream=name, dest_stream=f"{name}-2", rate=1)
    assert a.wait(name, moved=1)["lag"] == 299
    a.shovel(name, src_stream=name, dest_stream=f"{name}-2", rate=2000)
    a.wait(name, moved=300)
    assert a.read(f"{name}-2") == numbered(0, 300)
    assert a.read(f"{name}-2", filter_values=["red"]) == numbered(0, 300)[::3]


@pytest.mark.parametrize("destination", ["dest_stream", "dest_queue"])
def test_a_sub_batch_that_cannot_be_unpacked_stops_nothing(a, name, destination):
    async def publish(client):
        async with client.producer(name) as producer:
            await producer.send_entries(sub_batch([b"only one"], "gzip", count=3))
            await producer.send(b"next")

    a.append(name, [])
    a.run(publish)
    a.api.post(f"streams/%2F/{name}/truncate", {"before": 1})
    a.shovel(name, src_stream=name, **{destination: f"{name}-2"})
    a.wait(name, moved=3)
    bodies = a.read(f"{name}-2") if destination == "dest_stream" else a.bodies(f"{name}-2", 2)
    assert bodies == [b"", b"", b"next"]


def test_a_shovel_holds_retention_or_else_stops_when_it_is_overrun(a, b, name):
    a.append(name, numbered(0, 10))
    b.shovel(name, a.server.stream_uri, src_stream=name, dest_stream=name)
    b.wait(name, moved=10)
    b.api.post(f"shovels/vhost/%2F/{name}/pause")
    a.append(name, numbered(10, 30))
    a.api.post(f"streams/%2F/{name}/truncate", {"before": "20"}, status=400)

    a.shovel(name, src_stream=name, dest_stream=f"{name}-2", src_hold=False, src_delete_after=10**6)
    a.wait(name, moved=30)
    b.api.delete(f"shovels/vhost/%2F/{name}")
    a.api.post(f"shovels/vhost/%2F/{name}/pause")
    a.fill(name, numbered(30, 50))  # One chunk, which the truncation cuts through.
    a.api.post(f"streams/%2F/{name}/truncate", {"before": "45"})
    a.api.post(f"shovels/vhost/%2F/{name}/resume")
    a.wait(name, "error", error="Offsets 30 to 44")
    a.group(name, name, "reset", to="first")
    a.wait(name, moved=35)
    assert a.read(f"{name}-2") == numbered(0, 30) + numbered(45, 50)


def test_an_overrun_is_noticed_though_no_message_follows(a, name):
    a.append(name, [b"1"])
    a.shovel(name, src_stream=name, dest_stream=f"{name}-2", src_hold=False)
    a.wait(name, moved=1)
    a.api.post(f"shovels/vhost/%2F/{name}/pause")
    a.append(name, [b"2", b"3"])
    a.api.post(f"streams/%2F/{name}/truncate", {"before": "next"})
    a.api.post(f"shovels/vhost/%2F/{name}/resume")
    a.wait(name, "error", error="Offsets 1 to 2")


@pytest.mark.parametrize("end", ["source", "destination"])
def test_a_recreated_end_stops_it(a, b, name, end):
    a.append(name, numbered(0, 10))
    a.shovel(name, dest_uri=b.server.stream_uri, src_stream=name, dest_stream=name)
    a.wait(name, moved=10)
    victim = a if end == "source" else b
    victim.delete(name)
    victim.append(name, numbered(100, 120))
    a.wait(name, "error", error=f"recreated at the {end}", moved=10)


def test_a_source_restored_from_an_old_copy_stops_it_even_once_it_has_grown(a, b, name, tmp_path):
    a.append(name, numbered(0, 10))
    a.server.stop()
    shutil.copytree(a.server.data_dir, tmp_path / "old")
    a.server.start()
    a.append(name, numbered(10, 20))
    b.shovel(name, a.server.stream_uri, src_stream=name, dest_stream=name, reconnect_delay=0.05)
    b.wait(name, moved=20)
    a.server.kill()
    shutil.rmtree(a.server.data_dir)
    shutil.move(tmp_path / "old", a.server.data_dir)
    a.server.start()
    b.wait(name, "error", error="rewound")
    a.append(name, numbered(100, 130))
    attempts = b.links(name)[0]["attempts"]
    eventually(lambda: b.links(name)[0]["attempts"] > attempts + 1)
    b.wait(name, "error", error="rewound")
    [cursor] = a.groups(name)
    a.group(name, cursor, "reset", to="10")
    b.wait(name, moved=50)
    assert b.read(name) == numbered(0, 20) + numbered(100, 130)


def test_a_message_too_large_for_the_destination_stays_and_keeps_the_order(a, b, name):
    a.append(name, [b"1", b"2", bytes(200_000), b"4"])
    a.shovel(name, dest_uri=b.server.stream_uri, src_stream=name, dest_stream=name)
    a.wait(name, "blocked", error="larger than", moved=2, lag=2)
    assert b.read(name) == [b"1", b"2"]


def test_a_stream_goes_to_a_queue_and_a_queue_to_a_stream(a, far, name):
    a.append(name, numbered(0, 500))
    far.declare(name)
    a.shovel(f"{name}-1", dest_uri=far.server.amqp_uri, src_stream=name, dest_queue=name)
    a.wait(name, moved=500, lag=0)
    assert far.amqp.get(name)[1].delivery_mode == 2
    far.forget()
    a.shovel(f"{name}-2", far.server.amqp_uri, src_queue=name, dest_stream=f"{name}-2")
    a.wait(name, moved=500)
    assert sorted(a.read(f"{name}-2"), key=int) == numbered(0, 500)


def test_a_stream_read_over_amqp_resumes_where_it_stopped(a, far, name):
    far.append(name, numbered(0, 50))
    a.shovel(name, far.server.amqp_uri, src_stream=name, dest_queue=name)
    a.wait(name, moved=50)
    a.api.post(f"shovels/vhost/%2F/{name}/pause")
    far.append(name, numbered(50, 70))
    a.api.post(f"shovels/vhost/%2F/{name}/resume")
    assert a.bodies(name, 70) == numbered(0, 70)


def test_a_stream_read_over_amqp_from_its_end_misses_nothing_before_its_first_message(a, far, name):
    far.declare(name, queue_type="stream")
    a.shovel(name, far.server.amqp_uri, src_stream=name, dest_queue=name, src_start="next")
    a.wait(name)
    a.forget()
    a.server.kill()
    far.append(name, numbered(0, 20))
    a.server.start()
    assert a.bodies(name, 20) == numbered(0, 20)


def test_a_stream_with_added_headers_is_still_copied_exactly_once(a, b, name):
    a.append(name, numbered(0, 300), colour)
    keys = {"dest_add_forward_headers": True, "dest_queue_args": {"x-max-age": "7D", "x-max-length-bytes": 10**9}}
    a.shovel(name, "amqp://", b.server.stream_uri, src_stream=name, dest_stream=name, **keys)
    a.wait(name, moved=300, guarantee="exactly once")
    assert b.read(name) == numbered(0, 300)
    assert b.read(name, filter_values=["blue"]) == numbered(0, 300)[1::3]
    assert all(b"x-shovelled" in entry for _, _, entry in b.entries(name))
    assert keys["dest_queue_args"].items() <= b.api.get(f"queues/%2F/{name}")["arguments"].items()
    b.delete(name)  # Only a link that publishes under a name can tell.
    a.wait(name, "error", error="recreated at the destination")


def test_shovels_that_would_feed_each_other_are_refused(a, b, name):
    ends = {"src_stream": name, "dest_stream": name}
    a.append(name, numbered(0, 10))
    a.shovel(f"{name}-out", dest_uri=b.server.stream_uri, **ends)
    a.wait(name, moved=10)
    assert f"shovel '{name}-out'" in a.shovel(f"{name}-in", b.server.stream_uri, status=400, **ends)["reason"]
    b.shovel(name, dest_uri=a.server.stream_uri, **ends)
    b.wait(name, "error", error="feed itself", moved=0)
    a.declare(f"{name}-workers", source_stream=name)
    assert "feed itself" in a.shovel(name, src_queue=f"{name}-workers", dest_stream=name, status=400)["reason"]
    assert a.read(name) == b.read(name) == numbered(0, 10)


def test_it_deletes_itself_at_the_end_that_the_stream_had(a, far, name):
    far.append(name, numbered(0, 10))
    far.run(lambda client: client.store_offset(name, "takes-an-offset", 5))
    far.append(name, numbered(10, 20))
    a.shovel(name, far.server.stream_uri, src_stream=name, dest_stream=name, src_delete_after="queue-length")
    eventually(lambda: not a.links(name))
    assert a.read(name) == numbered(0, 20)

import shutil
import socket
import threading

import pytest
import trio

import tailrace
from support.api import PASSWORD, Api
from support.programs import eventually
from support.servers import BrokerProcess
from support.stream_client import fill, read


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def on_stream(server, action, *arguments, **options):
    async def call():
        async with tailrace.connect(server.stream_uri) as client:
            return await action(client, *arguments, **options)

    return trio.run(call)


@pytest.fixture
def restore(run, stack, tmp_path_factory):
    def restore(backup):
        server = BrokerProcess(tmp_path_factory.mktemp("restored"), config="cluster_name = production")
        run("restore", backup, "--data-dir", server.data_dir)
        return stack.enter_context(server)

    return restore


def test_a_backup_under_load_has_all_that_was_confirmed_before_it(own_broker, amqp, run, restore, tmp_path):
    client = amqp(own_broker)
    client.declare("log", queue_type="stream", stream_max_segment_size_bytes=100_000)
    client.declare("work")
    client.declare("short", queue_type="stream", max_length_bytes=50_000, stream_max_segment_size_bytes=20_000)
    for queue in ("log", "work", "short"):
        client.channel.queue_bind(queue, "amq.fanout")
    confirmed, done = [], threading.Event()

    def publish():
        while not done.is_set():
            client.publish("", body := (b"%d" % len(confirmed)).ljust(3000), exchange="amq.fanout")
            confirmed.append(body)

    publisher = threading.Thread(target=publish)
    publisher.start()
    try:
        for least in (100, 200):
            eventually(lambda least=least: len(confirmed) > least)
            before = len(confirmed)
            run("backup", tmp_path, "--uri", own_broker.stream_uri)
    finally:
        done.set()
        publisher.join()

    restored = restore(tmp_path)
    found = on_stream(restored, read, "log")
    assert len(found) >= before
    assert found == confirmed[: len(found)]
    # One publish went to all three in one commit, so a consistent copy has it in all or in none.
    assert [body for _, _, body in amqp(restored).drain("work")] == found
    assert on_stream(restored, read, "short")[-1] == found[-1]


def test_a_restored_broker_is_paused_until_it_is_resumed(start_broker, amqp, run, ctl, restore, stack, tmp_path):
    production = start_broker(config="cluster_name = production")
    api, client = stack.enter_context(Api(production)), amqp(production)
    on_stream(production, fill, "events", [b"a", b"b", b"c"])
    on_stream(production, read, "events", end=1, group="billing")
    for queue in ("work", "idle", "outbox", "inbox"):
        client.declare(queue)
    client.publish("work", "acknowledged", "waiting")
    client.get("work", auto_ack=True)
    shovel = {"src-uri": production.amqp_uri, "src-queue": "outbox", "dest-uri": "amqp://", "dest-queue": "inbox"}
    api.put("parameters/shovel/%2F/pull", {"value": shovel})
    run("backup", tmp_path, "--uri", production.http_url)
    api.delete("parameters/shovel/%2F/pull")
    client.publish("outbox", "production's")

    restored = restore(tmp_path)
    api = stack.enter_context(Api(restored))
    api.put("policies/%2F/old", {"pattern": "^(events|work)$", "definition": {"max-age": "1s", "message-ttl": 1}})
    api.put("policies/%2F/unused", {"pattern": "^idle$", "definition": {"expires": 1}})
    restored.restart()
    eventually(lambda: api.get("nodes")[0]["uptime"] > 1300)  # Retention has had a turn.

    def counts():
        return {queue["name"]: queue["messages"] for queue in api.get("queues")}

    assert counts() == {"events": 3, "work": 1, "idle": 0, "outbox": 0, "inbox": 0}
    assert client.count("outbox") == 1
    assert api.get("groups/%2F/events/billing")["next_offset"] == 2
    assert api.get("cluster-name")["name"].startswith("tailrace-")
    assert "ctl resume" in ctl(restored, "status").stdout
    assert "ctl resume" in restored.log
    assert "ctl resume" in run("shovel", "list", "--uri", restored.http_url).stdout
    assert "standstill" in [item["kind"] for item in api.get("attention")]
    assert "\ntailrace_paused 1" in api.http.get(f"{restored.http_url}/metrics").text
    assert "another broker's data" in run("backup", tmp_path, "--uri", restored.http_url, status=1).stderr

    ctl(restored, "resume")
    eventually(lambda: counts() == {"events": 0, "work": 0, "outbox": 0, "inbox": 1})
    restored.kill_and_restart()
    assert "Paused" not in ctl(restored, "status").stdout


async def test_restored_streams_have_new_ids(run, tmp_path):
    async def uid(folder, then=None):
        async with tailrace.open_broker(tmp_path / folder) as node, tailrace.connect(node.stream_uri) as client:
            await client.create_stream("events")
            if then:
                await trio.to_thread.run_sync(run, *then, "--uri", node.http_url)
            return node.broker.vhost("/").destination("events").row.uid

    original = await uid("data", ["backup", tmp_path / "backup"])
    await trio.to_thread.run_sync(run, "restore", tmp_path / "backup", "--data-dir", tmp_path / "restored")
    assert await uid("restored") != original


def test_repeats_refusals_and_damage(own_broker, run, stack, tmp_path):
    folder, data, uri = tmp_path / "backup", tmp_path / "data", ("--uri", own_broker.http_url)
    api = stack.enter_context(Api(own_broker))
    monitor = own_broker.http_url.replace("//", f"//{api.add_user('monitor', 'monitoring,policymaker')}:{PASSWORD}@")
    assert "needs the tag administrator" in run("backup", folder, "--uri", monitor, status=1).stderr
    assert not folder.exists()
    assert "neither empty nor a backup" in run("backup", own_broker.data_dir, *uri, status=1).stderr
    assert "is not a backup" in run("restore", folder, "--data-dir", data, status=1).stderr

    on_stream(own_broker, fill, "events", [bytes(100_000)] * 5)
    assert "copied 500," in run("backup", folder, *uri).stderr
    assert "copied 0 of 500," in run("backup", folder, *uri).stderr
    assert all(not path.stat().st_mode & 0o077 for path in [folder, *folder.rglob("*")])
    before = files(own_broker.data_dir / "stores/0/logs")
    assert "is not empty" in run("restore", folder, "--data-dir", own_broker.data_dir, status=1).stderr
    assert files(own_broker.data_dir / "stores/0/logs") == before

    [segment] = folder.glob("logs/*/*.segment")
    with segment.open("r+b") as file:
        file.seek(1000)
        file.write(b"x")
    assert "fails its checksum" in run("restore", folder, "--data-dir", data, status=1).stderr
    assert files(data) == {}
    assert "fetched again" in run("backup", folder, "--recheck", *uri).stderr
    before = files(folder)
    run("restore", folder, "--data-dir", data)
    assert files(folder) == before
    shutil.rmtree(data)

    # A client that goes away in the middle of a copy lets go of the files.
    on_stream(own_broker, fill, "events", [bytes(500_000)] * 60)
    with socket.create_connection((own_broker.host, own_broker.http_port)) as reader:
        reader.sendall(b"POST /api/backup HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\r\n")
        assert reader.recv(12) == b"HTTP/1.1 200"
        api.delete("queues/%2F/events")
        assert files(own_broker.data_dir / "stores/0/logs")
    eventually(lambda: not list((own_broker.data_dir / "stores/0/logs").iterdir()))


def test_a_backup_or_a_store_is_not_taken_for_a_data_folder(own_broker, run, cli, tmp_path):
    run("backup", tmp_path / "backup", "--uri", own_broker.http_url)
    assert f"directory: {own_broker.data_dir}\n" in run("ctl", "status", "--uri", own_broker.http_url).stdout
    own_broker.stop()
    for folder, cause in (tmp_path / "backup", b"is a backup"), (own_broker.data_dir / "stores/0", b"is one store"):
        before = files(folder)
        for command in ["serve", "--stream-port=0", "--amqp-port=0", "--http-port=0"], ["verify"]:
            assert cause in cli(*command, "--data-dir", folder, status=1).stderr
        assert files(folder) == before


def test_a_repeat_keeps_what_a_repair_gave_up(own_broker, run, tmp_path):
    folder, bodies = tmp_path / "backup", [b"%d" % number * 100_000 for number in range(5)]
    on_stream(own_broker, fill, "events", bodies)
    run("backup", folder, "--uri", own_broker.http_url)
    own_broker.stop()
    [segment] = own_broker.data_dir.glob("stores/0/logs/*/*.segment")
    with segment.open("r+b") as file:
        file.seek(1000)
        file.write(b"x")
    run("repair", "--data-dir", own_broker.data_dir, "--yes")
    own_broker.start()

    before = files(folder)
    assert "a repair gave up offsets 0 to" in run("backup", folder, "--uri", own_broker.http_url, status=1).stderr
    assert files(folder) == before
    for _ in range(2):
        run("backup", tmp_path / "new", "--uri", own_broker.http_url)

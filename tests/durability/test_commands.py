"""`tailrace verify` and `tailrace repair` on a real folder, and what users see before and after."""

import contextlib
import json

from support.amqp import Client
from support.api import Api
from support.programs import eventually


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def flip(folder, text):
    (path,) = (path for path, data in files(folder).items() if path.suffix == ".segment" and text in data)
    data = bytearray(path.read_bytes())
    data[data.index(text)] ^= 1
    path.write_bytes(data)


def test_damage_is_named_then_repaired_and_readers_are_told_of_the_gap(own_broker, cli):
    broker, uri, folder = own_broker, f"--uri={own_broker.stream_uri}", own_broker.data_dir
    with contextlib.closing(Client(broker)) as client:
        client.declare("orders", queue_type="stream")
        client.declare("jobs")
        client.publish("orders", "order 0", "order 1", "order 2")
        client.publish("jobs", "job 0", "job 1", "job 2")
    cli("replay", "orders", "--group=billing", "--limit=1", uri)
    assert b"Another Tailrace process" in cli("verify", "--data-dir", folder, status=1).stderr
    broker.stop()
    assert cli("verify", "--data-dir", folder).stdout.startswith(b"No damage")

    flip(folder, b"order 1")
    flip(folder, b"job 1")
    broker.start()
    done = cli("replay", "orders", uri, status=1)
    assert done.stdout == b"order 0\n"
    assert b"offsets 1 to 2 are damaged: logs/" in done.stderr
    with Api(broker) as api:
        assert "stream 'orders'" in api.get("health/checks/virtual-hosts", status=503)["reason"]
    broker.stop()

    before = files(folder)
    lines = cli("verify", "--data-dir", folder, status=1).stdout.decode()
    assert "In stream 'orders' in vhost '/', offsets 1 to 1 are lost" in lines
    assert "In queue 'jobs' in vhost '/', offsets 1 to 1 are lost" in lines
    assert cli("repair", "--data-dir", folder, status=2).stdout.decode() == lines
    assert files(folder) == before
    assert b"The damaged files are kept in" in cli("repair", "--data-dir", folder, "--yes").stderr

    broker.start()
    with contextlib.closing(Client(broker)) as client, Api(broker) as api:
        api.get("health/checks/virtual-hosts")
        assert (client.count("jobs"), client.count("orders")) == (2, 2)
        assert [body for _, _, body in client.drain("jobs")] == [b"job 0", b"job 2"]
        client.publish("orders", "order 3")
        done = cli("replay", "orders", "--group=billing", "--format=jsonl", uri)
        assert [json.loads(line)["offset"] for line in done.stdout.splitlines()] == [2, 3]
        assert done.stderr == b"Offsets 1 to 1 of stream 'orders' were given up in a repair.\n"
        (group,) = eventually(lambda: json.loads(cli("groups", "list", "--json", uri).stdout))
        assert (group["missed"], group["lag"]) == (1, 0)


def test_a_lost_journal_is_refused_until_it_is_repaired(own_broker, cli):
    broker, folder = own_broker, own_broker.data_dir
    with contextlib.closing(Client(broker)) as client:
        client.declare("orders", queue_type="stream")
        client.declare("jobs")
        client.publish("orders", "kept")
        client.publish("jobs", "kept")
    broker.restart()
    with contextlib.closing(Client(broker)) as client:
        client.publish("orders", "lost")
    broker.kill()
    for path in folder.glob("stores/0/journal-*"):
        path.unlink()
    done = cli("serve", "--data-dir", folder, "--stream-port=0", "--amqp-port=0", "--http-port=0", status=1)
    assert b"tailrace repair" in done.stderr
    assert b"In stream 'orders' in vhost '/', offsets 1 to " in cli("repair", "--data-dir", folder, "--yes").stdout
    broker.start()
    with contextlib.closing(Client(broker)) as client:
        client.publish("orders", "new")
        client.publish("jobs", "new")
        assert client.count("jobs") == 2
        assert [body for _, _, body in client.drain("jobs")] == [b"kept", b"new"]
    lines = cli("replay", "orders", "--format=jsonl", f"--uri={broker.stream_uri}").stdout.splitlines()
    assert [(line["body"], line["offset"] > 1) for line in map(json.loads, lines)] == [("kept", False), ("new", True)]


def test_a_folder_that_holds_no_data_is_left_alone(cli, tmp_path):
    assert b"holds no Tailrace data" in cli("repair", "--data-dir", tmp_path, "--yes", status=1).stderr
    assert not list(tmp_path.iterdir())

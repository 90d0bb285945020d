"""A disk that is full, and a process that has no descriptors left."""

import contextlib
import os
import resource
import socket
import subprocess
from random import Random

import pytest
import trio

from support.amqp import Client, Wire
from support.api import Api
from support.faulty_disk import FaultyDisk
from support.programs import eventually
from support.servers import BrokerProcess
from support.stream_peer import OneThread, engine
from tailrace.protocol.amqp091 import methods
from tailrace.segments.disk import LocalDisk
from tailrace.segments.recovery import open_store
from tailrace.streams.stream import create_stream

MB = 2**20


@pytest.fixture(params=["tmpfs", "ext4"])
def small_disk(request, tmp_path):
    """A real file system of 96 MB. ext4 runs on a loop device, or where there is none, is a second tmpfs."""
    folder, image = tmp_path / "mounted", tmp_path / "image"
    folder.mkdir()
    choices = [f"mount -t tmpfs -o size=96m tmpfs '{folder}'"]
    if request.param == "ext4":
        choices.insert(0, f"mkfs.ext4 -q -m 0 -b 4096 '{image}' 100M && mount -o loop '{image}' '{folder}'")
    if not any(subprocess.run(each, shell=True, capture_output=True).returncode == 0 for each in choices):
        pytest.skip("no file system can be mounted here: run the tests as root")
    yield folder
    subprocess.run(["umount", folder], check=True)
    image.unlink(missing_ok=True)


def take_all_space(path):
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for size in (MB, 4096):
        with contextlib.suppress(OSError):
            while True:
                os.write(descriptor, bytes(size))
    os.close(descriptor)


def has_alarm(api):
    return api.http.get("health/checks/alarms").status_code == 503


def test_a_full_disk_blocks_publishers_and_everything_else_goes_on(small_disk, tmp_path, cli):
    filler, body = small_disk / "filler", bytes(100_000)
    broker = BrokerProcess(tmp_path, f"--data-dir={small_disk}/data", config="disk_free_limit.absolute = 1MB")
    with broker:
        with contextlib.closing(Client(broker)) as client, Api(broker) as api:
            client.declare("jobs")
            client.declare("doomed")
            client.declare("events", queue_type="stream", stream_max_segment_size_bytes=MB)
            for name, count in (("jobs", 60), ("doomed", 50), ("events", 100)):
                client.publish(name, *[body] * count)

            # Another program takes every byte, again and again, while messages are still only in the journal.
            for _ in range(30):
                take_all_space(filler)
                client.channel.basic_ack(client.get("jobs")[0].delivery_tag)
                client.declare("jobs")
            eventually(lambda: has_alarm(api))
        for restart in (broker.kill_and_restart, broker.restart):
            take_all_space(filler)
            restart()

        with (
            contextlib.closing(Client(broker)) as client,
            Api(broker) as api,
            Wire(broker, capabilities=["connection.blocked"]) as publisher,
        ):
            publisher.call(methods.ConfirmSelect())
            publisher.socket.sendall(publisher.message("jobs", b"waits"))
            assert isinstance(publisher.method(), methods.ConnectionBlocked)
            take_all_space(filler)
            assert [each for _, _, each in client.drain("jobs")] == [body] * 30
            client.channel.queue_delete("doomed")
            assert client.count("events") == 100
            cli("streams", "set", "events", "--max-bytes=1MB", f"--uri={broker.stream_uri}")
            eventually(lambda: client.count("events") < 30)
            os.truncate(filler, filler.stat().st_size - 10 * MB)  # Not enough without what was just freed.
            assert isinstance(publisher.method(), methods.ConnectionUnblocked)
            assert isinstance(publisher.method(), methods.BasicAck)
            assert not has_alarm(api)
    cli("verify", "--data-dir", small_disk / "data")


async def test_commits_wait_for_room_once_the_reserve_is_used_up(autojump_clock):
    disk = FaultyDisk()
    async with engine(disk, OneThread()) as broker:
        stream = create_stream(broker.vhost("/"), "s", {})
        await broker.commits.synced()
        disk.capacity = 0
        stream.publish(bytes(MB))
        committed = trio.Event()
        broker.commits.after_commit(committed.set)
        await trio.sleep(60)
        assert (disk.size("reserve"), committed.is_set()) == (0, False)
        disk.capacity = 2**40
        await committed.wait()
    async with engine(disk.reboot(), OneThread()) as broker:
        assert broker.vhost("/").destination("s").next_offset == 1


async def test_acknowledgements_go_on_for_ever_on_a_disk_that_another_program_keeps_full():
    disk = FaultyDisk()
    async with engine(disk, OneThread()) as broker:
        group = create_stream(broker.vhost("/"), "s", {}).cursors.open("group")
        for _ in range(20):
            group.stream.publish(bytes(100_000))
            await broker.commits.synced()
        sizes = []
        for _ in range(800):
            disk.fill()
            group.store(0)
            await broker.commits.synced()
            sizes.append(disk.size("reserve"))
        assert broker.alarms.active
        assert sizes[-1] > 4 * MB


def test_running_out_of_descriptors_refuses_connections_and_harms_no_data(start_broker):
    broker = start_broker(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)))
    names = [f"q{number}" for number in range(60)]
    with contextlib.closing(Client(broker)) as client, contextlib.ExitStack() as stack:
        for port in [broker.stream_port, broker.amqp_port, broker.http_port] * 50:
            stack.enter_context(socket.create_connection((broker.host, port)))
        with socket.create_connection((broker.host, broker.amqp_port), timeout=20) as last:
            assert last.recv(1) == b""
        for name in names:  # Each message is large enough to go straight to a file of its own.
            client.declare(name)
            client.publish(name, name.encode() * 300_000)
    assert "Raise ulimit -n" in broker.log
    broker.kill_and_restart()
    with contextlib.closing(Client(broker)) as client:
        assert all(client.get(name)[2] == name.encode() * 300_000 for name in names)


def test_a_store_goes_on_when_something_else_takes_every_descriptor(tmp_path):
    with contextlib.closing(LocalDisk(tmp_path)) as disk:
        store = open_store(disk, Random(0))
        with contextlib.ExitStack() as stack:
            limits = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
            stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
            with contextlib.suppress(OSError):
                while True:
                    stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
            logs = [store.create_log() for _ in range(30)]
            for log in logs:
                store.append(log, 1, 1, 0, [b"message"])
            store.commit()
            store.checkpoint()
            store.drop_log(logs[0])
            store.commit()
            store.close()
        assert len(open_store(disk, Random(0)).state.logs) == len(disk.names("logs")) == 29

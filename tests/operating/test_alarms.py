import pytest
import trio.testing

from support.amqp import Wire, bodies
from support.api import Api
from support.programs import eventually
from support.stream_peer import Confirm, Peers, SetClock, engine, publish_frame
from tailrace.protocol.stream import commands as c
from tailrace.streams.memory import Memory
from tailrace.tools.config.listeners import Overrides
from tailrace.tools.config.load import load_config

ALARMS = {
    "memory": (["set_vm_memory_high_watermark", "0"], ["set_vm_memory_high_watermark", "absolute", "1GB"]),
    "disk": (["set_disk_free_limit", "1000000GB"], ["set_disk_free_limit", "50MB"]),
}


@pytest.mark.parametrize("resource", ALARMS)
def test_an_alarm_blocks_publishers_and_nothing_else(own_broker, amqp, ctl, stack, resource):
    api, worker, publisher = stack.enter_context(Api(own_broker)), amqp(own_broker), amqp(own_broker)
    for queue in ("work", "old"):
        worker.declare(queue)
    worker.publish("work", "before")
    heard = []
    publisher.connection.add_on_connection_blocked_callback(lambda _, frame: heard.append(frame.method.reason))
    publisher.connection.add_on_connection_unblocked_callback(lambda *_: heard.append("unblocked"))
    channel = publisher.connection.channel()

    ctl(own_broker, *ALARMS[resource][0])
    stack.callback(ctl, own_broker, *ALARMS[resource][1])  # A blocked connection could not be closed.
    channel.basic_publish("", "work", b"during")
    publisher.wait(lambda: heard)
    assert heard == [f"low on {resource}"]
    message = {"properties": {}, "routing_key": "work", "payload": "http", "payload_encoding": "string"}
    assert "blocked" in api.post("exchanges/%2F/amq.default/publish", message, status=503)["reason"]
    assert "alarm on node" in ctl(own_broker, "alarms").stdout
    ctl(own_broker, "check_local_alarms", status=1)

    assert bodies(worker.drain("work")) == ["before"]
    worker.channel.queue_delete("old")

    # A publisher that hangs up while it is held is noticed, even with more sent than the broker has read.
    with Wire(own_broker, heartbeat=1) as wire:
        wire.socket.sendall(wire.message("work", bytes(50_000)) * 8)
        eventually(lambda: [each["state"] for each in api.get("connections")].count("blocked") == 2)
    eventually(lambda: len(api.get("connections")) == 2)

    ctl(own_broker, *ALARMS[resource][1])
    publisher.wait(lambda: len(heard) == 2)
    channel.queue_declare("work", passive=True)
    assert bodies(worker.drain("work")) == ["during"]


async def until(condition):
    while not condition():
        await trio.testing.wait_all_tasks_blocked(0.001)


@pytest.mark.parametrize(
    ("unread_bytes", "beats", "is_kept"), [(10, False, False), (10, True, True), (300_000, False, True)]
)
async def test_a_blocked_publisher_is_dropped_only_if_its_silence_can_be_heard(unread_bytes, beats, is_kept):
    async with engine(memory_share_max=0) as broker, Peers(broker) as peers:
        peer = await peers.open(heartbeat=60)
        await peer.create("s")
        await peer.send(publish_frame(0, [1], [bytes(unread_bytes)]))
        [connection] = broker.connections
        await until(lambda: connection.blocked_by)
        start = trio.current_time()
        for minute in range(4):
            if beats:
                heard = connection.wire.bytes_received
                await peer.send(c.Heartbeat())
                await until(lambda heard=heard: connection.wire.bytes_received > heard)
            connection.tick(start + 60 * minute)
        assert connection.is_closed != is_kept


class SetMemory(Memory):
    in_use = freed = 0

    def used(self):
        return self.in_use + self.freed

    def total(self):
        return 1000

    def give_back(self):
        self.freed = 0


@pytest.mark.parametrize("resource", ALARMS)
async def test_stream_publishers_wait_until_the_cause_is_gone(resource):
    machine = SetClock()
    machine.memory = memory = SetMemory()
    async with engine(machine=machine) as broker, Peers(broker) as peers:
        disk = broker.commits.store.disk
        publisher, reader, quitter = [await peers.open() for _ in range(3)]
        await publisher.create("s")
        await publisher.publish([b"before"])
        await quitter.ok(c.DeclarePublisher, 0, "", "s")
        memory.in_use, disk.capacity = (601, disk.capacity) if resource == "memory" else (0, 10**7)
        broker.memory.measure()
        broker.disk.measure()
        assert list(broker.alarms.active) == [resource]

        for peer in (publisher, quitter):
            await peer.send(publish_frame(0, [1], [b"during"]))
        await quitter.stream.aclose()
        await reader.subscribe("s")
        assert await reader.take(1) == {0: b"before"}
        await reader.ok(c.Create, "other", {})
        await reader.ok(c.Delete, "other")
        await reader.quiet()
        assert [connection.blocked_by for connection in broker.connections] == [f"low on {resource}", None]

        memory.in_use, disk.capacity = 600, 2**40
        assert await publisher.receive() == Confirm(0, [1])
        assert await reader.take(1) == {1: b"during"}


async def test_memory_that_is_free_does_not_count():
    machine = SetClock()
    machine.memory = memory = SetMemory()
    memory.freed = 900
    async with engine(machine=machine) as broker:
        assert not broker.alarms.active
        memory.in_use = 900
        broker.memory.measure()
        memory.in_use, memory.freed = 0, 900
        assert broker.alarms.active
        for _ in range(5):
            broker.memory.measure()
        assert not broker.alarms.active


def test_freed_memory_really_goes_back():
    memory = Memory()
    memory.give_back()
    before = memory.used()
    blocks = [b"x" * (20_000 + number % 2) for number in range(5000)]
    assert memory.used() > before + 50e6
    del blocks[:-1]  # The last one keeps the heap from shrinking by itself.
    memory.give_back()
    assert memory.used() < before + 20e6


@pytest.mark.parametrize(
    ("groups", "limits", "expected"),
    [
        ("0::/", {"memory.max": "300000000"}, 300_000_000),
        ("0::/a/b:c", {"a/b:c/memory.max": "max", "a/memory.max": "200000000"}, 200_000_000),
        ("4:cpu,memory:/docker/1\n1:pids:/\n0::/", {"memory/memory.limit_in_bytes": "100000000"}, 100_000_000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": "9223372036854771712"}, None),
    ],
)
def test_a_containers_limit_counts(tmp_path, groups, limits, expected):
    unlimited = Memory(tmp_path).total()
    for path, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in limits.items()}}.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text + "\n")
    assert Memory(tmp_path).total() == (expected or unlimited)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, (6 * 10**8, 50_000_000)),
        ({"vm_memory_high_watermark.relative": 0.5, "disk_free_limit.relative": 1.5}, (5 * 10**8, 15 * 10**8)),
        ({"vm_memory_high_watermark.absolute": "700MB", "disk_free_limit.absolute": "1GiB"}, (7 * 10**8, 2**30)),
    ],
)
async def test_the_watermarks_come_from_rabbitmqs_keys(config, expected):
    loaded = load_config({"total_memory_available_override_value": "1GB", **config}, Overrides(None, {}, 0))
    async with engine(**vars(loaded.settings)) as broker:
        assert (broker.memory.limit_bytes, broker.disk.free_bytes_min) == expected

"""Add the current format's data folder to `stored/`: `python -m durability.stored_data`, from tests/.

The folder is that of a broker that was killed, so what is named `old` is in its snapshot, and what is named `new`
only in its journal. Beside it goes what `observe` saw before the kill.
"""

import contextlib
import json
import shutil
import struct
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path
from random import Random

import trio

from simulator.peers import StreamPeer
from support import amqp10
from support.amqp import Client
from support.api import Api
from support.programs import eventually
from support.stream_client import sub_batch
from support.stream_peer import frame
from tailrace import open_broker
from tailrace.protocol.amqp10 import performatives as p
from tailrace.protocol.stream import commands as c
from tailrace.segments.disk import LocalDisk
from tailrace.segments.rewrite import Rewrite
from tailrace.segments.snapshot import FORMAT_VERSION
from tailrace.tools.damage.plan import Plan

STORED = Path(__file__).with_name("stored")
FOR_EVER = "1000Y"


def observe(server):
    """All that a user can see of the data, as JSON."""
    with Api(server) as api:
        definitions = api.get("definitions")
        definitions.pop("tailrace_notices", None)
        names = [each["name"] for each in api.get("queues/%2F")]
        return {
            "definitions": {key: value for key, value in definitions.items() if isinstance(value, list)},
            "messages": {name: api.browse("%2F", name, {"truncate": 40}) for name in names},
            "groups": api.get("groups", columns="stream,name,kind,next_offset,lag,missed,paused"),
        }


def fill(server, age):
    """Make one of everything, under names that start with `age`."""
    with Api(server) as api, contextlib.closing(Client(server)) as client:
        api.put(f"vhosts/{age}", {"description": "é", "tags": "a,b", "default_queue_type": "quorum"})
        api.put(f"vhost-limits/{age}/max-queues", {"value": 5})
        api.put(f"users/{age}", {"password": "secret", "tags": "monitoring"})
        api.put(f"user-limits/{age}/max-channels", {"value": 5})
        api.put(f"permissions/{age}/{age}", {"configure": "^a", "write": "^b", "read": ".*"})
        api.put(f"topic-permissions/{age}/{age}", {"exchange": "amq.topic", "write": "^a", "read": "^b"})
        api.put(f"global-parameters/{age}", {"value": {"n": 1}})
        for kind in ("policies", "operator-policies"):
            api.put(f"{kind}/%2F/{age}", {"pattern": "^none", "definition": {"max-length": 9}, "apply-to": "queues"})
        api.put(f"exchanges/%2F/{age}", {"type": "topic", "arguments": {"alternate-exchange": "amq.fanout"}})
        api.post(f"bindings/%2F/e/{age}/e/amq.headers", {"routing_key": "a.*", "arguments": {"n": 1}})

        client.declare(f"{age}-priorities", max_priority=5)
        api.post(f"bindings/%2F/e/{age}/q/{age}-priorities", {"routing_key": "#"})
        client.publish("key", "high", exchange=age, priority=5, headers={"list": [1, b"\xff"], "BCC": ["blind"]})
        client.publish("key", "low", exchange=age, message_id="id")
        client.publish("key", "behind the head", exchange=age, expiration="315360000000")
        api.dead_letters("%2F", f"{age}-dying", f"{age}-dead", "died")
        client.declare(f"{age}-retained", retain=FOR_EVER)
        client.publish(f"{age}-retained", "acknowledged", "waiting")
        client.get(f"{age}-retained", auto_ack=True)
        client.declare(f"{age}-quorum", queue_type="quorum")
        with amqp10.Peer(server) as peer:
            sender = peer.sender(f"/queues/{age}-quorum")
            peer.send(sender, amqp10.encoded("returned", application_properties={"n": 1}))
            peer.receiver(f"/queues/{age}-quorum", credit=1)
            peer.settle(peer.take(), p.Modified(True, False, {"x-note": "tried"}))
            peer.call(p.Close(), p.Close)

        stream = f"{age}-stream"
        client.declare(stream, queue_type="stream", max_age=FOR_EVER)
        client.publish(stream, "trimmed", "first", "large " * 100_000, headers={"x-stream-filter-value": "v"})
        api.post(f"streams/%2F/{stream}/truncate", {"before": "1"})
        trio.run(_use_stream, server, stream)
        api.post(f"groups/%2F/{stream}/group/pause")
        for name in (f"{age}-on-stream", f"{age}-deleted-on-stream"):
            client.declare(name, source_stream=stream)
            tags = [client.get(name)[0].delivery_tag for _ in range(2)]
            client.channel.basic_ack(tags[1])
            client.channel.close()
        client.channel.queue_delete(name)
        client.declare(f"{age}-deleted")
        client.publish(f"{age}-deleted", "gone")
        client.channel.queue_delete(f"{age}-deleted")
        api.put(f"stream/super-streams/%2F/{age}-super", {"partitions": 2})

        here = "rabbitmq-stream://"
        shovel = {"src-uri": here, "src-stream": stream, "dest-uri": here, "dest-stream": f"{age}-shovelled"}
        api.put(f"parameters/shovel/%2F/{age}", {"value": shovel})
        api.put(f"parameters/mirror/%2F/{age}-mirror", {"value": {"uri": here, "stream": stream}})
        for copy in (f"{age}-shovelled", f"{age}-mirror"):
            eventually(lambda copy=copy: api.http.get(f"queues/%2F/{copy}").json().get("messages") == 5)


async def _use_stream(server, name):
    async with await trio.open_tcp_stream(server.host, server.stream_port) as stream:
        await (peer := StreamPeer(stream)).open()
        await peer.ok(c.DeclarePublisher, 0, "writer", name)
        await peer.publish([b"not AMQP"], ids=[7], values=[b"w"])
        batch = sub_batch([b"in a", b"batch"], "zstd")
        await peer.send(frame(c.Key.PUBLISH, 1, struct.pack(">BIQ", 0, 1, 9) + batch))
        await peer.receive()
        await peer.send(c.StoreOffset("group", name, 2))
        await peer.ok(c.QueryOffset, "group", name)


def fill_for_rewrites(node):
    with contextlib.closing(Client(node)) as client:
        for name in ("compressed", "compressed-late", "repaired"):
            client.declare(name, queue_type="stream")
            client.publish(name, *(f"{name} {number} " * 50 for number in range(3)))
        client.declare("thinned")
        client.publish("thinned", *(f"thinned {number} " * 5000 for number in range(8)))
        tags = [client.get("thinned")[0].delivery_tag for _ in range(8)]
        for tag in tags[:1] + tags[2:]:
            client.channel.basic_ack(tag)
        logs = node.broker.commits.store.state.logs
        eventually(lambda: any(segment.sparse for log in list(logs.values()) for segment in log.segments))


def log_of(node, name):
    return node.broker.vhost("/").destination(name).log


async def make(folder, copy):
    """Leave in `copy` what a kill would, and return what was there."""
    async with open_broker(folder) as node:
        await trio.to_thread.run_sync(fill, node, "old")
        await trio.to_thread.run_sync(fill_for_rewrites, node)
        for name in ("compressed", "compressed-late"):
            node.broker.commits.roll(log_of(node, name))
        path = folder / "stores/0" / log_of(node, "repaired").segments[0].path
    path.write_bytes(path.read_bytes().replace(b"repaired 1", b"damaged  1", 1))
    with contextlib.closing(LocalDisk(folder / "stores/0")) as disk:
        Plan(disk, Random(0)).repair.apply()
    for name in ("compressed", "compressed-late"):
        async with open_broker(folder) as node:
            commits, log = node.broker.commits, log_of(node, name)
            assert await commits.rewrite(log, log.segments[0], Rewrite.pack)
            if name == "compressed-late":
                await trio.to_thread.run_sync(fill, node, "new")
                commits.roll(log_of(node, "new-stream"))
                await trio.sleep(3)  # For upkeep and the links to write all that they will.
                seen = await trio.to_thread.run_sync(partial(observe, node))
                shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("reserve", "lost-*"))
    return seen


def _anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    archive = STORED / f"format-{FORMAT_VERSION}.tar.xz"
    if archive.exists():
        sys.exit(f"{archive} exists. It shows that old data still opens, so it must stay as it is.")
    with tempfile.TemporaryDirectory() as scratch:
        seen = trio.run(make, Path(scratch, "live"), Path(scratch, "data"))
        STORED.mkdir(exist_ok=True)
        with tarfile.open(archive, "w:xz") as tar:
            tar.add(Path(scratch, "data"), "data", filter=_anonymous)
    (STORED / f"format-{FORMAT_VERSION}.json").write_text(json.dumps(seen, indent=1) + "\n")


if __name__ == "__main__":
    main()

"""Every data folder in `stored/` opens, and holds what it held when it was written."""

import contextlib
import json
import struct
import tarfile
from random import Random
from typing import get_args

import pytest
from crc32c import crc32c

from durability.stored_data import STORED, observe
from simulator.peers import until_done
from soak.process_site import ProcessSite
from support import amqp10
from support.amqp import Client
from support.api import Api
from support.programs import eventually
from support.servers import BrokerProcess
from tailrace.protocol.stream import commands as c
from tailrace.segments import snapshot
from tailrace.segments.blocks import whole_segment
from tailrace.segments.changes import Append, Change, Reach, decode_changes
from tailrace.segments.disk import LocalDisk
from tailrace.segments.journal import JournalFile
from tailrace.segments.recovery import open_store
from tailrace.segments.replay import newest_snapshot


def unpacked(version, folder):
    with tarfile.open(STORED / f"format-{version}.tar.xz") as tar:
        tar.extractall(folder)
    return folder / "data"


def as_far_as(expected, found):
    """`found` without the keys that later releases have added."""
    if isinstance(expected, dict) and isinstance(found, dict):
        return {key: as_far_as(expected[key], found[key]) for key in expected.keys() & found.keys()}
    if isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        return list(map(as_far_as, expected, found, strict=True))
    return found


def without_redelivered(seen):
    """After a kill, whatever may have been delivered is marked."""
    for lines in seen["messages"].values():
        for line in lines:
            line.pop("redelivered", None)
    return seen


@pytest.mark.parametrize("version", range(1, snapshot.FORMAT_VERSION + 1))
async def test_it_opens_and_holds_what_it_held(version, tmp_path, cli):
    cli("verify", "--data-dir", unpacked(version, tmp_path))
    expected = without_redelivered(json.loads((STORED / f"format-{version}.json").read_text()))
    with BrokerProcess(tmp_path) as broker, Api(broker) as api, contextlib.closing(Client(broker)) as client:
        assert as_far_as(expected, without_redelivered(observe(broker))) == expected
        assert client.get("thinned")[2] == b"thinned 1 " * 5000
        for age in ("old", "new"):
            assert api.get("whoami", user=age)["name"] == age
            ask = lambda peer, age=age: peer.ok(c.QueryPublisherSequence, "writer", f"{age}-stream")  # noqa: E731
            assert (await until_done(ProcessSite(broker), "stream", ask)).sequence == 9
            assert api.post(f"queues/%2F/{age}-retained/rewind", {"to": "first"})["rewound"] == 1
            with amqp10.Peer(broker) as peer:
                peer.receiver(f"/queues/{age}-quorum", credit=1)
                message = peer.take().message
            assert (message.annotations["x-note"], message.header["delivery_count"]) == ("tried", 1)
            client.publish(f"{age}-stream", "after")
            for copy in (f"{age}-shovelled", f"{age}-mirror"):
                eventually(lambda copy=copy: api.bodies("%2F", copy, {"truncate": 5})[4:] == ["batch", "after"])


def test_the_current_one_has_every_kind_of_record_and_change(tmp_path):
    with contextlib.closing(LocalDisk(unpacked(snapshot.FORMAT_VERSION, tmp_path) / "stores/0")) as disk:
        start = newest_snapshot(disk)
        file, position, changes = JournalFile(disk, start.salt, start.generation), 0, []
        while (entry := file.entry_at(position)) and entry.generation == start.generation:
            changes += decode_changes(entry.changes)
            position = entry.end
        assert set(map(type, changes)) == set(get_args(Change)) - {Reach}  # Only a cluster writes that.
        assert {bool(change.records) for change in changes if isinstance(change, Append)} == {True, False}
        logs = start.state().logs.values()
        assert all(any(getattr(log, part) for log in logs) for part in ("gaps", "tables", "offset_sets"))
        segments = [each for log in logs for each in log.segments]
        assert all(any(getattr(each, flag) for each in segments) for flag in ("sealed", "sparse", "packed"))
        segments = [each for log in open_store(disk, Random(0)).state.logs.values() for each in log.segments]
        assert {run[0].kind for each in segments for run in whole_segment(each).stored_records(disk)} == {0, 1, 2}


def test_a_folder_from_a_newer_release_is_refused_untouched(tmp_path, cli):
    folder, newer = unpacked(snapshot.FORMAT_VERSION, tmp_path), snapshot.FORMAT_VERSION + 1
    for path in folder.glob("stores/0/snapshot-*"):
        data = path.read_bytes()
        path.write_bytes(data[:8] + struct.pack("<II", newer, crc32c(data[16:], newer)) + data[16:])

    def files():
        return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

    before = files()
    for command in (["serve", "--stream-port=0", "--amqp-port=0", "--http-port=0"], ["repair", "--yes"]):
        assert b"has data format %d" % newer in cli(*command, "--data-dir", folder, status=1).stderr
    assert files() == before

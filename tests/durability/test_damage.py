"""The damage table of docs/durability.md, cell by cell, and what a repair makes of each."""

import itertools
import re
from contextlib import suppress
from functools import cache
from random import Random

import pytest
import trio

from support.faulty_disk import FaultyDisk, PowerLoss
from support.programs import TESTS
from support.stream_peer import OneThread, engine
from tailrace.protocol.stream import entries
from tailrace.protocol.stream.chunk import ENTRIES_AT, entries_end
from tailrace.segments.errors import StoreDamageError
from tailrace.segments.journal import BLOCK_BYTES, OFFSETS_AHEAD, path_of
from tailrace.segments.record import PAYLOAD_AT, build_record
from tailrace.segments.rewrite import Rewrite
from tailrace.streams.errors import StreamDamageError
from tailrace.streams.stream import create_stream, streams_of
from tailrace.tools.damage.owners import known_damage
from tailrace.tools.damage.plan import Plan

NAMES = ("plain", "cold", "other")
BATCH = 10
PLAIN, INDEX, COLD = (f"logs/{name}" for name in (f"1/{0:020}-0.segment", f"1/{0:020}-0.index", f"2/{0:020}-1.segment"))


def body(name, offset):
    return f"{name} {offset} ".encode() + Random(f"{name}{offset}").randbytes(500).hex().encode()


def table():
    text = (TESTS.parent / "docs" / "durability.md").read_text()
    head, _, *rows = re.search(r"^\| File \|.*?\n\n", text, re.M | re.S)[0].strip().splitlines()
    faults = head.strip("| ").split(" | ")[1:]
    for row in rows:
        kind, *outcomes = row.strip("| ").split(" | ")
        yield from ((kind, fault, outcome) for fault, outcome in zip(faults, outcomes, strict=True))


async def publish(broker, batches, names=NAMES):
    for _, name in itertools.product(range(batches), names):
        stream = broker.vhost("/").destination(name)
        for offset in range(stream.next_offset, stream.next_offset + BATCH):
            stream.publish(body(name, offset))
        await broker.commits.synced()


@cache
def history():
    """The files of one store: early on, a little before it was killed, when it was killed, and after a clean stop."""
    disk = FaultyDisk()

    async def run():
        async with engine(disk) as broker:
            for name in NAMES:
                create_stream(broker.vhost("/"), name, {})
            await publish(broker, 10)
        early = disk.contents()
        async with engine(disk) as broker:
            await publish(broker, 50, ["plain", "cold"])
            broker.commits.roll(broker.vhost("/").destination("cold").log)
        async with engine(disk) as broker:
            log = broker.vhost("/").destination("cold").log
            assert await broker.commits.rewrite(log, log.segments[0], Rewrite.pack)
        async with engine(disk) as broker:
            await publish(broker, 1)
            late = disk.contents()
            await publish(broker, 3)
            journal = path_of(broker.commits.store.journal.generation)
            killed = disk.contents()
        return {"early": early, "late": late, "killed": killed, "stopped": disk.contents(), "journal": journal}

    return trio.run(run)


def disk_with(files, **faults):
    disk = FaultyDisk(**faults)
    for path, data in files.items():
        for depth in range(1, path.count("/") + 1):
            disk.make_folder("/".join(path.split("/")[:depth]))
        disk.put(path, data)
    return disk


def damaged(kind, fault):
    files = history()
    stopped = "clean stop" in kind
    paths = {
        "Segment": [PLAIN],
        "Compressed segment": [COLD],
        "Index": [INDEX],
        "Journal, after a crash": [files["journal"]],
        "Journal, after a clean stop": ["journal-0", "journal-1"],
        "One snapshot": ["snapshot-a"],
        "Both snapshots": ["snapshot-a", "snapshot-b"],
        "Witness": ["witness"],
    }[kind]
    disk = disk_with(files["stopped" if stopped else "killed"])
    for path in paths:
        data = disk.contents()[path]
        middle = len(data) // 2 if "journal" not in path else 50 + (0 if stopped else 7 * BLOCK_BYTES)
        start = middle - middle % BLOCK_BYTES
        older = files["late" if kind == "Journal, after a crash" else "early"]
        results = {
            "A flipped bit": data[:middle] + bytes([data[middle] ^ 4]) + data[middle + 1 :],
            "Truncated": data[:middle],
            "A zeroed block": data[:start] + bytes(len(data[start:][:BLOCK_BYTES])) + data[start + BLOCK_BYTES :],
            "Deleted": None,
            "An older copy": older.get(path.replace("-1.segment", "-0.segment")),
        }
        disk.put(path, results[fault])
    return disk


ENDS = {"plain": 640, "cold": 640, "other": 140}


async def read_all(stream):
    """The messages by offset, and the text of each error."""
    found, errors, offset = {}, [], stream.first_offset
    while True:
        try:
            records = await stream.read(offset)
        except StreamDamageError as error:
            errors.append(str(error))
            offset = int(re.search(r"Read on from offset (\d+)", str(error))[1])
            continue
        if not records:
            return found, errors
        for record in records:
            run = record.data[PAYLOAD_AT + ENTRIES_AT : entries_end(record.data, PAYLOAD_AT)]
            found |= enumerate(entries.split(run), record.first_offset)
        offset = records[-1].next_offset


async def survey(disk):
    """Open the store and check what may never happen. Return the outcome, and the offsets that cannot be read."""
    missing = {}
    async with engine(disk) as broker:
        for stream in streams_of(broker.vhost("/")):
            name = NAMES[stream.log.id - 1]
            found, errors = await read_all(stream)
            assert all(data == body(name, offset) for offset, data in found.items())
            assert stream.next_offset >= ENDS[name]
            named = [range(int(a), int(b) + 1) for a, b in re.findall(r"offsets (\d+) to (\d+)", " ".join(errors))]
            named += [range(first, end) for first, end in stream.log.gaps]
            missing[name] = set(range(ENDS[name])) - found.keys()
            assert all(any(offset in each for each in named) for offset in missing[name]), "a silent gap"
            assert all(f"'{name}'" in error and "logs/" in error for error in errors)
        assert missing.keys() == set(NAMES)
        return "reported" if known_damage(broker.commits.store) else "recovered", missing


def plan_for(disk):
    before = disk.contents()
    plan = Plan(disk, Random(0))
    assert disk.contents() == before
    return plan


@pytest.mark.parametrize(("kind", "fault", "expected"), list(table()))
def test_the_damage_table(kind, fault, expected):
    disk = damaged(kind, fault)
    before = disk.contents()
    if expected == "refused":
        with pytest.raises(StoreDamageError, match=r"journal-\d|snapshot-a"):
            trio.run(survey, disk)
        assert disk.contents() == before
    else:
        outcome, missing = trio.run(survey, disk)
        assert outcome == expected
        assert [name for name in NAMES if missing[name]] == {"Segment": ["plain"], "Compressed segment": ["cold"]}.get(
            kind, []
        )

    disk = damaged(kind, fault)
    plan = plan_for(disk)
    assert plan.repair.is_needed or expected == "recovered"
    plan.repair.apply()
    assert not plan_for(disk).repair.is_needed
    outcome, missing = trio.run(survey, disk.reboot())
    assert outcome == "recovered"
    for log_id, name in enumerate(NAMES, 1):
        losses = [loss for loss in plan.repair.losses if loss.log_id == log_id]
        told = {offset for loss in losses for offset in range(loss.first_offset, min(loss.next_offset, ENDS[name]))}
        assert told == missing[name]


@pytest.mark.parametrize("position", [2, 5, 10, 25, 32, 500])
def test_a_flipped_bit_costs_one_record_wherever_in_it(position):
    disk = disk_with(history()["stopped"])
    record_bytes = PAYLOAD_AT + int.from_bytes(disk.read(PLAIN, 4, 4), "little")
    disk.flip_bit(PLAIN, record_bytes + position)
    damage = disk.contents()[PLAIN]
    plan = plan_for(disk)
    assert plan.lines == [
        f"In stream 'plain' in vhost '/', offsets 10 to 19 are lost: {PLAIN} fails its checksum at byte {record_bytes}."
    ]
    plan.repair.apply()
    assert trio.run(survey, disk)[1]["plain"] == set(range(10, 20))
    assert damage in [data for path, data in disk.contents().items() if path.startswith("lost-")]


def test_an_unreadable_sector_costs_the_records_in_its_block():
    disk = disk_with(history()["stopped"])
    disk.spoil_sector(PLAIN, 100_000)
    disk.spoil_sector(INDEX, 0)
    assert trio.run(survey, disk)[0] == "reported"
    plan_for(disk).repair.apply()
    assert 0 < len(trio.run(survey, disk)[1]["plain"]) <= 2 * BATCH


async def test_a_message_that_imitates_a_record_is_not_taken_for_one():
    disk = FaultyDisk()
    async with engine(disk) as broker:
        stream = create_stream(broker.vhost("/"), "s", {})
        for message in (b"padding" + build_record(1, 1, 1, 0, 2, 0, [b"forged"]).data, b"real"):
            stream.publish(message)
            await broker.commits.synced()
    disk.flip_bit(PLAIN, disk.contents()[PLAIN].index(b"padding"))
    plan_for(disk).repair.apply()
    async with engine(disk) as broker:
        assert await read_all(broker.vhost("/").destination("s")) == ({1: b"real"}, [])


def test_one_lost_round_costs_only_its_own_messages():
    disk = damaged("Journal, after a crash", "A flipped bit")
    repair = plan_for(disk).repair
    assert [(loss.next_offset - loss.first_offset, loss.is_certain) for loss in repair.losses] == [(BATCH, True)]


def test_a_lost_end_makes_every_log_skip_what_may_have_been_issued():
    repair = plan_for(damaged("Journal, after a crash", "Deleted")).repair
    assert [loss.next_offset - loss.first_offset for loss in repair.losses] == [OFFSETS_AHEAD] * 3


def test_without_the_witness_too_no_offset_is_reused():
    disk = damaged("Journal, after a crash", "Deleted")
    disk.put("witness", None)
    plan_for(disk).repair.apply()
    assert trio.run(survey, disk)[0] == "recovered"


@pytest.mark.parametrize("kind", ["Segment", "Journal, after a crash", "Both snapshots"])
def test_a_repair_that_loses_power_at_any_step_can_be_run_again(kind):
    files = damaged(kind, "A flipped bit").contents()
    plan_for(whole := disk_with(files)).repair.apply()
    expected = trio.run(survey, whole)
    for step in itertools.count(0, 3):
        disk = disk_with(files, seed=step)
        for folder in ("", "logs", "logs/1", "logs/2", "logs/3"):
            disk.sync_folder(folder)
        disk.power_fails_at = disk.steps + step
        with suppress(PowerLoss):
            Plan(disk, Random(0)).repair.apply()
            break
        disk = disk.reboot()
        Plan(disk, Random(0)).repair.apply()
        assert trio.run(survey, disk) == expected, f"at {step=}"
    assert step > 30


async def test_the_scrub_finds_damage_that_nobody_reads_and_a_restart_does_not_hide_it(autojump_clock):
    disk = disk_with(await trio.to_thread.run_sync(lambda: history()["stopped"]))
    disk.flip_bit(PLAIN, 100)
    disk.flip_bit("snapshot-b", 100)
    found = [f"In stream 'plain' in vhost '/', offsets 0 to 9 are damaged: {PLAIN} fails its checksum at byte 0."]
    for rate in (4_000_000, 0):
        async with engine(disk, OneThread(), scrub_bytes_per_second=rate) as broker:
            await trio.sleep(20)
            assert known_damage(broker.commits.store) == found
            await broker.commits.synced()
            assert broker.vhost("/").destination("plain").log.segments[0].sealed

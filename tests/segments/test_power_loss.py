"""Power fails, or the process is killed, at every file operation of a workload, and again during recovery."""

import copy
import itertools
from contextlib import suppress
from random import Random

import pytest

from simulator.disk_checks import check_at_rest
from support.faulty_disk import FaultyDisk, PowerLoss
from tailrace.segments.blocks import whole_segment
from tailrace.segments.changes import STORE, Put, Trim
from tailrace.segments.journal import path_of
from tailrace.segments.record import PAYLOAD_AT
from tailrace.segments.recovery import open_store
from tailrace.segments.rewrite import Rewrite, can_rewrite


def contents(store):
    """All that a store holds: for each log its first offset and messages, and the round that the test last noted."""
    logs = {}
    for log in store.state.logs.values():
        bodies = []
        for segment in log.segments:
            records, damage = whole_segment(segment).read(store.disk)
            assert damage is None
            bodies += [record.data[PAYLOAD_AT:] for record in records if record.first_offset >= log.first_offset]
        assert log.first_offset + len(bodies) == log.next_offset
        logs[log.id] = (log.first_offset, bodies)
    return logs, store.state.tables.get("test", {}).get(("note",))


class Workload:
    """Random rounds. `allowed` holds what a recovery may find: the last confirmed state, or the one being written."""

    def __init__(self, seed):
        self.dice = Random(seed)
        self.allowed = [({}, None)]

    def run(self, disk, rounds):
        store = open_store(disk, self.dice)
        store.direct_bytes_min = 1500
        found = contents(store)
        assert found in self.allowed
        assert not store.damage
        self.allowed = [found]
        checkpoint = None
        for _ in range(rounds):
            self.allowed.append(self._fill(store, copy.deepcopy(self.allowed[0][0])))
            store.commit()
            del self.allowed[0]
            if (
                checkpoint is not None
            ):  # It began a round ago, and has had to capture the logs which that round changed.
                checkpoint.capture()
                checkpoint.write(disk)
                checkpoint.finish()
                checkpoint = None
            elif self.dice.random() < 0.25:
                store.switch_journal()
                checkpoint = store.begin_checkpoint()
            else:
                store.remove_files(store.take_garbage())

    def _fill(self, store, logs):
        dice = self.dice
        live = list(store.state.logs.values())
        if len(live) < 3:
            live.append(store.create_log())
            logs[live[-1].id] = (0, [])
        for log in live:
            log.segment_bytes = 2500
            first, bodies = logs[log.id]
            for _ in range(dice.choice([0, 1, 1, 4])):
                bodies.append(dice.randbytes(1) * dice.choice([1, 100, 900]))
                assert store.append(log, 1, 1, 0, [bodies[-1]]) == first + len(bodies) - 1
            chance = dice.random()
            if chance < 0.15:
                gone = dice.choice([len(bodies), len(bodies) // 2])
                store.change(log, Trim(log.id, first + gone))
                logs[log.id] = (first + gone, bodies[gone:])
            elif chance < 0.2:
                store.drop_log(log)
                del logs[log.id]
            elif chance < 0.6 and (cold := [each for each in log.segments if can_rewrite(each) and not each.packed]):
                store.change(log, Rewrite(cold[0]).pack(store.disk))
        note = dice.randbytes(8)
        store.change(None, Put(STORE, "test", ("note",), note))
        return logs, note


@pytest.mark.parametrize("seed", range(6))
def test_confirmed_rounds_survive_a_crash_at_every_step(seed):
    for step in itertools.count():
        workload, dice = Workload(seed), Random(f"{seed} {step}")
        disk = FaultyDisk(dice.random(), power_fails_at=step)
        with suppress(PowerLoss):
            workload.run(disk, rounds=14)
            break
        for _ in range(2):
            disk = dice.choice([disk.reboot, disk.restart])(power_fails_at=dice.randrange(45))
            with suppress(PowerLoss):
                workload.run(disk, rounds=3)
        workload.run(disk.reboot(), rounds=0)
    assert step > 80


@pytest.mark.parametrize("seed", range(30))
def test_a_failed_sync_loses_nothing_confirmed(seed):
    workload = Workload(seed)
    disk = FaultyDisk(seed, sync_fails_at=20 + 2 * seed)
    with pytest.raises(OSError, match="Input/output error"):
        workload.run(disk, rounds=40)
    disk = disk.restart()
    workload.run(disk, rounds=3)
    workload.run(disk.reboot(), rounds=0)


def test_growth_of_the_journal_that_was_never_synced_is_not_taken_for_a_truncation():
    """A write that a full disk cut short leaves a longer file, and no record that recovery would sync."""
    for seed in range(40):
        disk = FaultyDisk(seed)
        idle = path_of(open_store(disk, Random(0)).journal.generation + 1)
        disk.write(idle, 0, [bytes(200_000)])
        disk = disk.restart()

        def fail_once_a_record_is_written(operation, path, disk=disk, idle=idle):
            if (operation, path) == ("sync", idle) and any(disk.read(idle, 0, 40)):
                raise PowerLoss

        disk.before_step = fail_once_a_record_is_written
        with pytest.raises(PowerLoss):
            open_store(disk, Random(0))
        disk = disk.reboot()
        assert open_store(disk, Random(0)).state.logs == {}


def test_a_loss_of_power_during_the_first_start_looks_like_no_damage():
    first, survivors = FaultyDisk(), []
    first.before_step = lambda *_: survivors.extend(first.reboot() for _ in range(10))
    open_store(first, Random(0))
    for disk in survivors:
        disk.before_step = lambda *_, disk=disk: check_at_rest(disk.reboot())
        assert open_store(disk, Random(0)).state.logs == {}

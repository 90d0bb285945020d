"""What must hold of a store's files, whatever its clients have seen."""

from random import Random

from tailrace.segments import journal, snapshot, witness
from tailrace.segments.repair import Repair
from tailrace.segments.replay import newest_snapshot
from tailrace.segments.segment import LOGS_FOLDER
from tailrace.streams.replication import MARK_PATH


def check_at_rest(disk):
    """`tailrace verify` finds nothing after any crash, and a repair would know how many offsets to skip."""
    if not set(disk.names("")) & {*snapshot.PATHS, *journal.PATHS}:
        return
    repair = Repair(disk, Random(0))
    found = repair.findings + repair.losses
    # Before it takes a copy, a replica checkpoints and removes its journal, and only then says so in its snapshot.
    is_retiring = MARK_PATH in disk.names("") and all("the snapshot has all it held" in each for each in found)
    assert not repair.is_needed or (found and is_retiring), f"verify found {found}"
    start = newest_snapshot(disk)
    # A replica that is being sent a copy has no journal yet, and its snapshot says all that was issued.
    if repair.state.issued > (0 if start is None or start.generation else start.state().issued):
        note = witness.read_witness(disk, None)
        assert note is not None, "the witness is gone"
        assert note.ceiling >= repair.state.issued, "more offsets were issued than the witness allows for"


def check_recovered(disk, store):
    """What recovery cut or removed must not come back with a loss of power, since its offsets are issued again."""
    survivor = disk.reboot()
    logs = store.state.logs
    assert {int(name) for name in survivor.names(LOGS_FOLDER)} <= set(range(store.state.next_log_id)), "a log came back"
    for log in logs.values():
        sizes = {segment.path: segment.size for segment in log.segments}
        for name in survivor.names(f"{LOGS_FOLDER}/{log.id}"):
            path = f"{LOGS_FOLDER}/{log.id}/{name}"
            if name.endswith(".segment") and int(name.partition("-")[0]) >= log.next_offset:
                raise AssertionError(f"{path} was never committed, and came back")
            assert survivor.size(path) <= sizes.get(path, 2**63), f"the uncommitted end of {path} came back"


def orphans(disk, state):
    """The files and folders under `logs` that nothing refers to."""
    listed = {path for log in state.logs.values() for each in log.segments for path in (each.path, each.index_path)}
    folders = [name for name in disk.names(LOGS_FOLDER) if int(name) not in state.logs]
    paths = [f"{LOGS_FOLDER}/{log}/{name}" for log in state.logs for name in disk.names(f"{LOGS_FOLDER}/{log}")]
    return folders + [path for path in paths if path not in listed]

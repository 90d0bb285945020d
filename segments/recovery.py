"""Opening a store: load the snapshot, replay the journal, check the files against them, and checkpoint.

| Found | Meaning | Done |
|---|---|---|
| one snapshot copy bad or older | interrupted write, or damage | the other copy is used |
| both copies bad, or behind the journal | damage | refused |
| bad last journal record | torn write, never confirmed | kept aside in `torn-<round>` |
| bad journal record before a good one; a journal cut short, or behind the witness | damage | refused |
| segment longer than committed | never confirmed | cut; the log goes on in a new segment |
| segment missing or shorter | damage in that log | reported; the log goes on in a new segment |
| file that nothing lists | never committed, or already dropped | removed |

No step reads a segment, so the time does not grow with the bytes stored.
"""

import contextlib
from random import Random
from typing import Final

from .checkpoint import Checkpoint
from .disk import Disk
from .errors import DiskFullError, LogDamageError
from .log import Log
from .replay import Replay, newest_snapshot
from .segment import LOGS_FOLDER, files_of, log_folder
from .snapshot import PATHS, encode_snapshot, write_snapshot
from .state import State
from .store import Store

_TORN_PREFIX: Final = "torn-"
_TORN_KEPT_MAX: Final = 4


def open_store(disk: Disk, random: Random) -> Store:
    """Recover the store on `disk`, or create one there."""
    start = newest_snapshot(disk)
    if start is None:
        write_snapshot(disk, encode_snapshot(State(), random.getrandbits(32), 0))
        return open_store(disk, random)
    replay = Replay(disk, start)
    state = replay.state
    store = Store(disk, state, replay.salt, replay.generation)
    if not set(PATHS) <= set(disk.names("")):
        # A first start was interrupted between the two copies. Beside a journal, a missing one would count as damage.
        write_snapshot(store.reserve, encode_snapshot(start.state(), start.salt, start.generation))
    _secure(store.reserve, replay)
    if replay.torn:
        _keep_torn(disk, state.round + 1, replay.torn)
    for log in state.logs.values():
        log.pending_offset, log.pending_timestamp = log.next_offset, log.last_timestamp
        _tidy_log(store, log)
    for name in disk.names(LOGS_FOLDER):
        if name.isdecimal() and int(name) not in state.logs:
            disk.remove(f"{LOGS_FOLDER}/{name}")
    disk.sync_folder(LOGS_FOLDER)  # The ids of removed logs that were never committed are used again.
    if replay.generation > start.generation:
        # A checkpoint was interrupted and both journal files are in use. Finish it, to free one.
        checkpoint = Checkpoint(state, replay.salt, replay.generation)
        checkpoint.capture()
        store.write_checkpoint(checkpoint)
        checkpoint.finish()
    store.checkpoint()
    return store


def _secure(disk: Disk, replay: Replay) -> None:
    """After a kill, what was just read may be in the page cache alone, and the next steps build on it."""
    if replay.last is not None:
        # After a failed sync the kernel counts the pages as clean, so only writing them again gets them to the disk.
        file, entry = replay.last
        disk.write(file.path, entry.start, [file.claimed_at(entry.start)])
        disk.sync(file.path)
    disk.make_folder(LOGS_FOLDER)
    disk.sync_folder("")


def _keep_torn(disk: Disk, round_number: int, data: bytes) -> None:
    earlier = [name for name in disk.names("") if name.startswith(_TORN_PREFIX)]
    for name in sorted(earlier, key=lambda name: (len(name), name))[: 1 - _TORN_KEPT_MAX]:
        disk.remove(name)
    with contextlib.suppress(DiskFullError):
        disk.write(f"{_TORN_PREFIX}{round_number}", 0, [data])


def _tidy_log(store: Store, log: Log) -> None:
    """What was never committed goes for good: its offsets are issued again, so it must not come back."""
    disk = store.disk
    present = set(files_of(disk, log.id))
    for segment in log.segments:
        size = disk.size(segment.path) if segment.path in present else 0
        if size > segment.size:
            disk.truncate(segment.path, segment.size)
            disk.sync(segment.path)
        elif size < segment.flushed:
            cause = f"has {size} of its {segment.flushed} bytes" if segment.path in present else "is missing"
            store.damage[segment.path] = LogDamageError(
                log.id, segment.path, segment.first_offset, segment.next_offset, cause
            )
        if not segment.flushed <= size <= segment.size:
            segment.sealed = True  # So no copy of the file, however old, has other records at these positions.
            log.image = None
        present -= {segment.path, segment.index_path}
    for path in sorted(present):
        disk.remove(path)
    if present:
        disk.sync_folder(log_folder(log.id))

"""Opening a store: load the snapshot, replay the journal, check the files against them, and checkpoint.

| Found | Meaning | Done |
|---|---|---|
| one snapshot copy bad or older | interrupted write, or damage | the other copy is used |
| both copies bad, or behind the journal | damage | refused |
| bad last journal record | torn write, never confirmed | kept aside in `torn-<round>` |
| bad journal record before a good one; a journal cut short | damage | refused |
| segment longer than committed | never confirmed | cut |
| segment missing or shorter | damage in that log | reported; the log goes on in a new segment |
| file that nothing lists | never committed, or already dropped | removed |

No step reads a segment, so the time does not grow with the bytes stored.
"""

import re
from random import Random

from . import journal, snapshot
from .changes import decode_changes
from .checkpoint import Checkpoint
from .disk import Disk
from .errors import FormatError, LogDamageError, StoreDamageError
from .journal import Journal, JournalFile
from .log import Log
from .segment import LOGS_FOLDER, log_folder
from .snapshot import Snapshot, encode_snapshot, read_snapshot, write_snapshot
from .state import State
from .store import Store

_LOG_FILE = re.compile(r"\d{20}-\d+\.(segment|index)")


class Replay:
    """The committed state as the snapshot and the journal give it. Building one changes no file.

    Raises:
        StoreDamageError: The state cannot be established.
    """

    def __init__(self, disk: Disk, start: Snapshot) -> None:
        self._disk = disk
        self.salt = start.salt
        self.state = start.state()
        self.generation = start.generation
        self.torn = b""
        files = [JournalFile(disk, start.salt, start.generation + step) for step in (0, 1)]
        ends = [self._replay(file, start.generation + step) for step, file in enumerate(files)]
        if start.generation and not ends[0]:
            raise _damaged(disk, f"{files[0].path} does not start with generation {start.generation}")
        if ends[1]:
            self.generation += 1
        for file, end in zip(files, ends, strict=True):
            self._check_rest(file, end)

    def _replay(self, file: JournalFile, generation: int) -> int:
        """Apply the file's records of this generation, and return where they end."""
        position = 0
        while (entry := file.entry_at(position)) and entry.generation == generation:
            if file.size < entry.file_size:
                raise _damaged(self._disk, f"{file.path} is cut to {file.size} of its {entry.file_size} bytes")
            if entry.round > self.state.round + 1:
                break
            if entry.round > self.state.round:
                for change in decode_changes(entry.changes):
                    self.state.apply(change)
                self.state.round = entry.round
            position = entry.end
        return position

    def _check_rest(self, file: JournalFile, end: int) -> None:
        missing = self.state.round + 1
        for position in file.headers_from(end, missing):
            if entry := file.entry_at(position):
                raise _damaged(
                    self._disk,
                    f"the journal lacks round {missing}, yet has round {entry.round} at byte {position} of {file.path}",
                )
            if position == end:
                self.torn = file.claimed_at(position)


def newest_snapshot(disk: Disk) -> Snapshot | None:
    """The newest whole copy, or None if the folder holds no store yet."""
    copies = [copy for path in snapshot.PATHS if (copy := read_snapshot(disk, path))]
    if copies:
        return max(copies, key=lambda copy: (copy.generation, copy.round))
    names = set(disk.names(""))
    if names & {*snapshot.PATHS, *journal.PATHS}:
        raise _damaged(disk, f"both {' and '.join(snapshot.PATHS)} are missing or fail their checksums")
    if disk.names(LOGS_FOLDER):
        raise FormatError(
            f"{disk.location} has a folder named {LOGS_FOLDER} but no snapshot or journal. No file was changed. "
            "Choose another data folder, or restore this one from a backup."
        )
    return None


def open_store(disk: Disk, random: Random) -> Store:
    """Recover the store on `disk`, or create one there."""
    start = newest_snapshot(disk)
    if start is None:
        write_snapshot(disk, encode_snapshot(State(), random.getrandbits(32), 0))
        return open_store(disk, random)
    replay = Replay(disk, start)
    state = replay.state
    # After a kill, what was just read may be in the page cache alone, and the next steps build on it.
    for path in journal.PATHS:
        if path in disk.names(""):
            disk.sync(path)
    if replay.torn:
        disk.write(f"torn-{state.round + 1}", 0, [replay.torn])
    disk.make_folder(LOGS_FOLDER)
    disk.sync_folder("")

    store = Store(disk, state, Journal(disk, replay.salt, replay.generation))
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
        checkpoint.write(disk)
        checkpoint.finish()
    store.checkpoint()
    return store


def _tidy_log(store: Store, log: Log) -> None:
    disk, folder = store.disk, log_folder(log.id)
    present = {f"{folder}/{name}" for name in disk.names(folder) if _LOG_FILE.fullmatch(name)}
    for segment in log.segments:
        size = disk.size(segment.path) if segment.path in present else 0
        if size > segment.size:
            disk.truncate(segment.path, segment.size)
        elif size < segment.flushed:
            cause = f"has {size} of its {segment.flushed} bytes" if segment.path in present else "is missing"
            store.damage[segment.path] = LogDamageError(
                log.id, segment.path, segment.first_offset, segment.next_offset, cause
            )
            segment.sealed = True
            log.image = None
        present -= {segment.path, segment.index_path}
    for path in sorted(present):
        disk.remove(path)


def _damaged(disk: Disk, finding: str) -> StoreDamageError:
    return StoreDamageError(
        f"Cannot open {disk.location}: {finding}. This is not an interrupted write. No file was changed. "
        "Check the disk, then restore a backup or run `tailrace repair`."
    )

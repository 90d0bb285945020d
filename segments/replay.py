"""Working out a store's committed state from its snapshot and journal. Nothing here changes a file."""

from . import journal, snapshot
from .changes import decode_changes
from .disk import Disk
from .errors import FormatError, StoreDamageError
from .journal import Entry, JournalFile
from .segment import LOGS_FOLDER
from .snapshot import Snapshot, read_snapshot
from .witness import Witness, read_witness


class Replay:
    """The state that `start` and the journal give.

    Raises:
        StoreDamageError: A committed round is missing, or may be.
    """

    def __init__(self, disk: Disk, start: Snapshot) -> None:
        self._disk = disk
        self.salt = start.salt
        self.state = start.state()
        self.generation = start.generation
        self.last: tuple[JournalFile, Entry] | None = None
        self.torn = b""
        files = [JournalFile(disk, start.salt, start.generation + step) for step in (0, 1)]
        ends = [self._replay(file, start.generation + step) for step, file in enumerate(files)]
        if ends[1]:
            self.generation += 1
        for file, end in zip(files, ends, strict=True):
            self._check_rest(file, end)
        if finding := lost_end(start, self.last, read_witness(disk, start.salt)):
            raise StoreDamageError(disk.location, finding)

    def _replay(self, file: JournalFile, generation: int) -> int:
        """Apply the file's records of this generation, and return where they end."""
        position = 0
        while (entry := file.entry_at(position)) and entry.generation == generation:
            if entry.round > self.state.round + 1:
                break
            if entry.round > self.state.round:
                for change in decode_changes(entry.changes):
                    self.state.apply(change)
                self.state.round = entry.round
            self.last, position = (file, entry), entry.end
        return position

    def _check_rest(self, file: JournalFile, end: int) -> None:
        missing = self.state.round + 1
        for position in file.headers_from(end, missing):
            if entry := file.entry_at(position):
                raise StoreDamageError(
                    self._disk.location,
                    f"the journal lacks round {missing}, yet has round {entry.round} at byte {position} of {file.path}",
                )
            if position == end:
                self.torn = file.claimed_at(position)


def lost_end(start: Snapshot, last: tuple[JournalFile, Entry] | None, witness: Witness | None) -> str | None:
    """Why rounds may have been committed after the `last` good record; None if none was."""
    reached = max(start.round, last[1].round if last else 0)
    if witness is not None and witness.round > reached:
        path = last[0].path if last else journal.path_of(start.generation)
        return f"{path} ends before round {reached + 1}, yet round {witness.round} was committed"
    if witness is not None and witness.closed and witness.round == reached:
        return None
    if last is None:
        path = journal.path_of(start.generation)
        return f"{path} does not start with generation {start.generation}" if start.generation else None
    file, entry = last
    return f"{file.path} is cut to {file.size} of its {entry.file_size} bytes" if file.is_cut_after(entry) else None


def newest_snapshot(disk: Disk) -> Snapshot | None:
    """The newest whole copy, or None if the folder holds no store yet."""
    copies = [copy for path in snapshot.PATHS if (copy := read_snapshot(disk, path))]
    if copies:
        return max(copies, key=lambda copy: (copy.round, copy.generation))
    if set(disk.names("")) & {*snapshot.PATHS, *journal.PATHS}:
        raise StoreDamageError(
            disk.location, f"both {' and '.join(snapshot.PATHS)} are missing or fail their checksums"
        )
    if disk.names(LOGS_FOLDER):
        raise FormatError(
            f"{disk.location} has a folder named {LOGS_FOLDER} but no snapshot or journal. No file was changed. "
            "Choose another data folder, or restore this one from a backup."
        )
    return None

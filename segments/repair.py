"""Checking a whole store, and mending it. Both need a store that no broker has open.

A repair writes the good records of each damaged segment to a new file, copies what it replaces to `lost-<round>/`, and
then commits by writing a snapshot. Interrupted before that, it has changed nothing that counts.
"""

from collections.abc import Callable
from random import Random
from typing import Final, NamedTuple

from . import journal, snapshot, witness
from .blocks import IndexLoad, whole_segment
from .checkpoint import Checkpoint
from .disk import Disk, read_surviving
from .errors import FormatError, LogDamageError, StoreDamageError
from .flush import write_flushes
from .log import Log
from .lost_rounds import LostRounds
from .recovery import open_store
from .replay import Replay, newest_snapshot
from .rewrite import SegmentWriter
from .salvage import Range, Salvage, without
from .segment import LOGS_FOLDER, Segment, log_folder, revision_of, segment_files_of
from .snapshot import Snapshot, encode_snapshot, read_snapshot, write_snapshot
from .state import State

_COPY_BYTES: Final = 2**20


class Loss(NamedTuple):
    """Offsets that a repair gives up. Unless `is_certain`, some or all of them may never have held a message."""

    log_id: int
    first_offset: int
    next_offset: int
    cause: str
    is_certain: bool = True


class Repair:
    """Making one reads every checksum and changes nothing. `advance` is told of the bytes checked, and the total.

    Raises:
        FormatError: The folder holds no store, or one of another version.
    """

    def __init__(self, disk: Disk, random: Random, advance: Callable[[int, int], object] | None = None) -> None:
        self._disk = disk
        self._random = random
        self.findings: list[str] = []
        """Damage that is not the loss of a range of offsets."""
        self.notes: list[str] = []
        """What a crash can leave behind, and the broker mends by itself."""
        self.losses: list[Loss] = []
        self.lost_rounds: LostRounds | None = None
        self.bytes_checked = 0
        self._salvages: list[Salvage] = []
        self._stale_indexes: list[str] = []
        self.state, self._salt = self._establish_state()
        self.aside_folder = f"lost-{self.state.round}"
        total = sum(log.size for log in self.state.logs.values())
        for log in self.state.logs.values():
            doubts: list[Range] = self.lost_rounds.doubts.get(log.id, []) if self.lost_rounds else []
            files: dict[int, list[str]] = segment_files_of(disk, log.id) if self.lost_rounds else {}
            self._adopt_segments(log, doubts, files)
            found: list[Range] = []
            for segment, following in zip(log.segments, [*log.segments[1:], None], strict=False):
                bound = log.next_offset if following is None else following.first_offset
                is_doubted = any(segment.first_offset < end and first < bound for first, end in doubts)
                found += self._check(log, segment, bound, is_doubted, files.get(segment.first_offset, []))
                self.bytes_checked += segment.size
                if advance is not None:
                    advance(self.bytes_checked, total)
            self._settle_doubts(log, without(doubts, found))

    @property
    def is_needed(self) -> bool:
        return bool(self.findings or self.losses)

    def record_kind(self, log_id: int) -> int | None:
        """The kind of a log's first good record; None if it has none."""
        salvages = {salvage.segment: salvage for salvage in self._salvages}
        for segment in self.state.logs[log_id].segments:
            for record in (salvages.get(segment) or Salvage(self._disk, segment)).records():
                return record.kind
        return None

    def add_log(self, log_id: int) -> None:
        """Stand in for a log that a row refers to, and of which the lost rounds have left nothing."""
        skip = self.lost_rounds.skip if self.lost_rounds else 0
        self.state.add_log(Log(log_id, skip))

    def discard_log(self, log_id: int) -> None:
        """Give up a log that no row refers to any more. Its files are kept aside."""
        self.state.logs[log_id].dropped = True

    def apply(self) -> None:
        disk, state = self._disk, self.state
        for path in self._stale_indexes:
            disk.remove(path)
        if self._salvages or self.lost_rounds:
            disk.make_folder(LOGS_FOLDER)
            disk.make_folder(self.aside_folder)
            for path in (*journal.PATHS, *snapshot.PATHS) if self.lost_rounds else ():
                self._keep_aside(path)
            for salvage in self._salvages:
                self._keep_aside(salvage.segment.path)
                self._rewrite(salvage)
            for loss in self.losses:
                log = state.logs[loss.log_id]
                log.gaps = without([*log.gaps, (loss.first_offset, loss.next_offset)], [])
            self._commit()
        open_store(disk, self._random).close()

    # Checking.

    def _establish_state(self) -> tuple[State, int]:
        disk = self._disk
        try:
            start = newest_snapshot(disk)
            if start is None:
                raise FormatError(f"{disk.location} holds no Tailrace data. Check --data-dir.")
            self._check_copies(start)
            replay = Replay(disk, start)
        except StoreDamageError as damage:
            self.findings.append(damage.finding)
            self.lost_rounds = LostRounds(disk, self._random.getrandbits(32))
            return self.lost_rounds.state, self.lost_rounds.salt
        if replay.last is None and start.generation:
            self.findings.append(f"{journal.path_of(start.generation)} is damaged, but the snapshot has all it held")
        if replay.torn:
            self.notes.append(f"round {replay.state.round + 1} was being written at the stop, and was never confirmed")
        return replay.state, replay.salt

    def _check_copies(self, start: Snapshot) -> None:
        if start.generation:  # Before that, a crash can leave them unwritten.
            for path in snapshot.PATHS:
                if read_snapshot(self._disk, path) is None:
                    self.findings.append(f"{path} is missing or fails its checksum, but the other copy is whole")
            if witness.read_witness(self._disk, start.salt) is None:
                self.findings.append(f"{witness.PATH} is missing or fails its checksum, and holds no data")

    def _adopt_segments(self, log: Log, doubts: list[Range], files: dict[int, list[str]]) -> None:
        """List the files that lost rounds may have begun."""
        for offset in files.keys() - {segment.first_offset for segment in log.segments}:
            if offset >= log.first_offset and any(first <= offset < end for first, end in doubts):
                log.segments.append(Segment(log.id, offset, 0))
        log.segments.sort(key=lambda segment: segment.first_offset)

    def _check(self, log: Log, segment: Segment, bound: int, is_doubted: bool, paths: list[str]) -> list[Range]:
        """Return the offsets that the segment has."""
        cause = "was being written in the lost rounds"
        if not is_doubted:
            try:
                for _ in whole_segment(segment).stored_records(self._disk):
                    pass
            except LogDamageError as damage:
                cause = damage.cause
            else:
                self._check_index(segment)
                return [(segment.first_offset, segment.next_offset)]
        others = [path for path in paths if path != segment.path]
        salvage = Salvage(self._disk, segment, bound if is_doubted else None, others)
        lost = without(salvage.survey(), [(0, log.first_offset), *log.gaps])
        self._salvages.append(salvage)
        self.losses += [Loss(log.id, first, end, f"{segment.path} {cause}") for first, end in lost]
        if not lost and not is_doubted:
            self.findings.append(f"{segment.path} {cause}, but no message that is still wanted is lost")
        return salvage.found + lost

    def _check_index(self, segment: Segment) -> None:
        if segment.index.saved and IndexLoad(segment).read_file(self._disk) is None:
            self._stale_indexes.append(segment.index_path)
            self.notes.append(f"{segment.index_path} is missing or wrong, and is rebuilt when it is next needed")

    def _settle_doubts(self, log: Log, missing: list[Range]) -> None:
        skipped = self.lost_rounds.skipped.get(log.id) if self.lost_rounds else None
        for first, end in without(missing, [(0, log.first_offset)]):
            is_certain = skipped is None or end < skipped[1]
            self.losses.append(Loss(log.id, first, end, "the lost rounds of the journal", is_certain))
        if self.lost_rounds and log.segments:
            log.segments[-1].sealed = True  # A lost round may have done so.

    # Mending.

    def _keep_aside(self, path: str) -> None:
        disk, copy = self._disk, f"{self.aside_folder}/{path.replace('/', '-')}"
        try:
            size = disk.size(path)
        except FileNotFoundError:
            return
        for position in range(0, size, _COPY_BYTES):
            disk.write(copy, position, [read_surviving(disk, path, position, _COPY_BYTES)])
        if size:
            disk.sync(copy)

    def _rewrite(self, salvage: Salvage) -> None:
        old = salvage.segment
        log = self.state.logs[old.log_id]
        # Above the revision of any file that is there: it may be the only one with some of the records.
        taken = segment_files_of(self._disk, log.id).get(old.first_offset, [])
        revision = max([old.revision, *map(revision_of, taken)]) + 1
        self._disk.make_folder(log_folder(log.id))
        writer = SegmentWriter(self._disk, Segment(log.id, old.first_offset, 0, revision))
        writer.write_all(salvage.records())
        new = writer.finish() if writer.segment.size else None
        self.state.swap(log, old, new)
        if new is not None:
            new.sparse = salvage.found != [(new.first_offset, new.next_offset)]
            log.last_timestamp = max(log.last_timestamp, new.last_timestamp)

    def _commit(self) -> None:
        disk, state = self._disk, self.state
        checkpoint = Checkpoint(state, self._salt, 0)
        checkpoint.capture()
        write_flushes(disk, checkpoint.flushes)
        for log in list(state.logs.values()):
            log.image = None
            log.size = sum(segment.size for segment in log.segments)
            if log.dropped:
                for segment in log.segments:
                    self._keep_aside(segment.path)
                del state.logs[log.id]
        for folder in (self.aside_folder, LOGS_FOLDER, ""):
            disk.sync_folder(folder)
        # As generation 0 it needs no journal, and as a later round it outranks whatever the journal still holds.
        state.round += 1
        write_snapshot(disk, encode_snapshot(state, self._salt, 0))
        for path in journal.PATHS:
            disk.remove(path)

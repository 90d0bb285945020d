"""The receiving side of a copy: fills a folder that `open_store` can open, or brings an earlier copy up to date.

Until the new snapshot is in place, files are only added or made longer, so an earlier copy stays whole whenever this
is interrupted. The folder must have no journal.
"""

from typing import Final

import msgspec

from . import journal
from .blocks import Span, whole_segment
from .capture import Begin, CopyError, End, Failed, HeldSegment, Holdings, Piece, Records
from .disk import Disk
from .errors import LogDamageError
from .flush import Flush, write_flushes
from .index import last_mark_of, marks_for
from .log import Log
from .record import PAYLOAD_AT, split_records
from .replay import newest_snapshot
from .segment import LOGS_FOLDER, Segment, log_folder
from .snapshot import PATHS, decode_snapshot, write_snapshot
from .state import State

_SIZE_BYTES: Final = 4
_SYNC_BYTES: Final = 4 * 2**20
"""One sync of everything at the end would hold up the commits of a broker on the same disk."""
_decode: Final = msgspec.msgpack.Decoder(Piece).decode


class _Growing:
    """How far one segment has come."""

    def __init__(self, segment: Segment, held: HeldSegment | None) -> None:
        self.segment = segment
        self.size = held.facts.size if held else 0
        self.index_size = held.facts.index_size if held else 0
        self.last_mark = held.facts.last_mark if held else 0


class Copy:
    """Send `holdings` to the store's side, `feed` this what its `Capture` reads, then `finish`. All of it blocks.

    With `recheck`, every held record is read first, and a segment that fails is fetched again. With `is_backup`,
    it refuses to give up messages that the store has lost to a repair.
    """

    def __init__(self, disk: Disk, recheck: bool = False, is_backup: bool = False) -> None:
        if set(journal.PATHS) & set(disk.names("")):
            raise CopyError(f"{disk.location} is a data folder that a broker has used. No file was changed.")
        self._disk = disk
        self.holdings = Holdings()
        self.lost: list[str] = []
        """Segments of the earlier copy that were found missing or damaged."""
        self.state: State | None = None
        """What the copy will hold, once its first piece is in."""
        self.bytes_expected = 0
        self.bytes_received = 0
        self._snapshot = b""
        self._growing: dict[str, _Growing] = {}
        self._input = bytearray()
        self._has_ended = False
        self._guarded: dict[int, Log] = {}
        if set(PATHS) & set(disk.names("")) and (earlier := newest_snapshot(disk)):
            self.holdings = Holdings(earlier.salt, earlier.round)
            state = earlier.state()
            self._guarded = state.logs if is_backup else {}
            for segment in _segments(state):
                try:
                    self.holdings.segments[segment.path] = self._held(segment, recheck)
                except LogDamageError, FileNotFoundError:
                    self.lost.append(segment.path)

    def feed(self, data: bytes) -> None:
        """Take bytes of the copy, split anywhere."""
        self._input += data
        while len(self._input) >= (end := _SIZE_BYTES + int.from_bytes(self._input[:_SIZE_BYTES], "little")):
            try:
                piece = _decode(memoryview(self._input)[_SIZE_BYTES:end])
            except msgspec.DecodeError:
                raise CopyError("what arrived is not a copy that this Tailrace can read") from None
            del self._input[:end]
            if isinstance(piece, Begin):
                self._begin(piece)
            elif isinstance(piece, Records):
                self._write(piece)
            elif isinstance(piece, Failed):
                raise CopyError(piece.reason)
            self._has_ended = isinstance(piece, End)

    def finish(self) -> State:
        """Make the new copy the one that counts, and remove what only the earlier one needed."""
        state, files = self.state, self._growing.values()
        if state is None or not self._has_ended or any(file.size != file.segment.size for file in files):
            raise CopyError("the copy was cut short")
        write_flushes(self._disk, [Flush(file.segment.log_id, file.segment.path, 0, [], True) for file in files])
        write_snapshot(self._disk, self._snapshot)
        self._prune(state)
        return state

    def _held(self, segment: Segment, recheck: bool) -> HeldSegment:
        held = HeldSegment(segment.facts())
        if self._disk.size(segment.path) < segment.size:
            raise FileNotFoundError(segment.path)
        if recheck:
            for _ in whole_segment(segment).stored_records(self._disk):
                pass
        if not segment.sealed:
            start = segment.index.last_mark
            first = int.from_bytes(self._disk.read(segment.path, start + 8, 8), "little")
            for records in Span(segment, start, segment.size, first, segment.next_offset).stored_records(self._disk):
                last = records[-1].data
                held.tail_position, held.tail = segment.size - len(last), last[:PAYLOAD_AT]
        return held

    def _begin(self, begin: Begin) -> None:
        snapshot = decode_snapshot(begin.snapshot, "The copy")
        if snapshot is None:
            raise CopyError("its snapshot fails its checksum")
        self._snapshot, self.state, self.bytes_expected = begin.snapshot, snapshot.state(), begin.bytes_to_come
        for log in self.state.logs.values():
            if log.id in self._guarded:
                _refuse_loss(self._guarded[log.id], log)
        self._disk.make_folder(LOGS_FOLDER)
        self._disk.sync_folder("")
        for segment in _segments(self.state):
            file = _Growing(segment, self.holdings.segments.get(segment.path))
            if file.size != segment.size:
                self._growing[segment.path] = file

    def _write(self, piece: Records) -> None:
        # Only paths that were worked out here, from numbers, are written to: the sender does not choose them.
        file = self._growing.get(piece.path)
        if file is None or file.size + len(piece.data) > file.segment.size:
            raise CopyError(f"it has more of {piece.path!r} than its snapshot lists")
        segment = file.segment
        records = split_records(segment.log_id, piece.data)
        if sum(len(record.data) for record in records) != len(piece.data):
            raise CopyError(f"a record of {segment.path} fails its checksum")
        syncs = file.size % _SYNC_BYTES + len(piece.data) >= _SYNC_BYTES
        flushes = [Flush(segment.log_id, segment.path, file.size, [piece.data], syncs)]
        if marks := marks_for(records, file.size, file.last_mark):
            flushes.append(Flush(segment.log_id, segment.index_path, file.index_size, [marks], False))
        write_flushes(self._disk, flushes)
        file.size += len(piece.data)
        file.index_size += len(marks)
        file.last_mark = last_mark_of(marks, file.last_mark)
        self.bytes_received += len(piece.data)

    def _prune(self, state: State) -> None:
        wanted = {log_folder(log.id): log for log in state.logs.values()}
        for name in self._disk.names(LOGS_FOLDER):
            folder = f"{LOGS_FOLDER}/{name}"
            if folder in wanted:
                paths = {f"{folder}/{file}" for file in self._disk.names(folder)}
                paths -= {path for segment in wanted[folder].segments for path in (segment.path, segment.index_path)}
                for path in sorted(paths):
                    self._disk.remove(path)
            elif name.isdecimal():
                self._disk.remove(folder)


def _refuse_loss(held: Log, repaired: Log) -> None:
    for first, end in repaired.gaps:
        first, end = max(first, held.first_offset), min(end, held.next_offset)
        if end - first > held.lost_between(first, end):
            raise CopyError(
                f"a repair gave up offsets {first} to {end - 1} of log {held.id}, and this backup may be their only "
                "copy. Back up into another folder"
            )


def _segments(state: State) -> list[Segment]:
    return [segment for log in state.logs.values() for segment in log.segments]

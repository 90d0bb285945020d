"""One file of a log, as committed."""

# Compiled with mypyc.

import re
from bisect import bisect_left, bisect_right
from typing import Final

from .changes import Append, SegmentFacts
from .disk import Disk
from .index import Index

LOGS_FOLDER: Final = "logs"

_FILE_NAME: Final = re.compile(r"[0-9]{20}-[0-9]+\.(segment|index)")


def log_folder(log_id: int) -> str:
    return f"{LOGS_FOLDER}/{log_id}"


def files_of(disk: Disk, log_id: int) -> list[str]:
    """The paths of the segments and indexes in a log's folder, whether committed or not."""
    folder = log_folder(log_id)
    return [f"{folder}/{name}" for name in disk.names(folder) if _FILE_NAME.fullmatch(name)]


def segment_files_of(disk: Disk, log_id: int) -> dict[int, list[str]]:
    """The same without the indexes, by first offset."""
    files: dict[int, list[str]] = {}
    for path in files_of(disk, log_id):
        if path.endswith(".segment"):
            files.setdefault(int(path.rpartition("/")[2].partition("-")[0]), []).append(path)
    return files


def revision_of(path: str) -> int:
    return int(path.rpartition("-")[2].partition(".")[0])


class Segment:
    """Bytes below `flushed` are in the file. The rest are in the journal and in a buffer here, until a checkpoint."""

    def __init__(self, log_id: int, first_offset: int, first_timestamp: int, revision: int = 0) -> None:
        self.log_id = log_id
        self.first_offset = first_offset
        self.revision = revision
        self.next_offset = first_offset
        self.size = 0
        self.first_timestamp = first_timestamp
        self.last_timestamp = first_timestamp
        self.index = Index()
        self.sealed = False
        self.sparse = False
        """Offsets may be missing between its records."""
        self.packed: bool | None = None
        """True if compressed, False if that was tried and saved little, None if it was not tried."""
        self.flushed = 0
        self.removed = False
        self._buffer: list[bytes] = []
        self._buffer_positions: list[int] = []

    @property
    def path(self) -> str:
        return self._named("segment")

    @property
    def index_path(self) -> str:
        return self._named("index")

    def _named(self, ending: str) -> str:
        return f"{log_folder(self.log_id)}/{str(self.first_offset).zfill(20)}-{self.revision}.{ending}"

    def extend(self, append: Append) -> None:
        records: bytes = append.records
        if records:
            self._buffer.append(records)
            self._buffer_positions.append(self.size)
        self.size = append.size
        self.next_offset = append.next_offset
        self.last_timestamp = append.last_timestamp
        if append.marks:
            self.index.extend(append.marks)

    def unflushed(self) -> list[bytes]:
        """The bytes from `flushed` to `size`."""
        return self._buffer.copy()

    def buffered(self, start: int, end: int) -> bytes:
        """The part of the byte range that is not in the file yet."""
        if end <= self.flushed:
            return b""
        start = max(start, self.flushed)
        low = bisect_right(self._buffer_positions, start) - 1
        base = self._buffer_positions[low]
        return b"".join(self._buffer[low : bisect_left(self._buffer_positions, end)])[start - base : end - base]

    def flushed_to(self, position: int) -> int:
        """Note that the file is whole up to `position`, and return how many buffered bytes that frees."""
        count = bisect_left(self._buffer_positions, position)
        freed = sum([len(part) for part in self._buffer[:count]])
        del self._buffer[:count]
        del self._buffer_positions[:count]
        self.flushed = max(self.flushed, position)
        return freed

    def facts(self) -> SegmentFacts:
        return SegmentFacts(
            self.first_offset,
            self.revision,
            self.next_offset,
            self.size,
            self.first_timestamp,
            self.last_timestamp,
            self.index.size,
            self.index.crc,
            self.index.last_mark,
            self.sealed,
            self.sparse,
            self.packed,
        )


def segment_from(log_id: int, facts: SegmentFacts) -> Segment:
    """A segment whose file and index are written in full."""
    segment = Segment(log_id, facts.first_offset, facts.first_timestamp, facts.revision)
    segment.next_offset = facts.next_offset
    segment.size = segment.flushed = facts.size
    segment.last_timestamp = facts.last_timestamp
    segment.index = Index(facts.index_size, facts.index_crc, facts.last_mark)
    segment.sealed = facts.sealed
    segment.sparse = facts.sparse
    segment.packed = facts.packed
    return segment

"""The journal: one numbered record per commit round, in two files that take turns.

    0     4        8            16      24          32       40
    | CRC | length | generation | round | file size | issued | changes ... | zeros to a multiple of 4096

Generation G lives in file `journal-(G mod 2)` from byte 0, and starts with an empty record. Files are overwritten in
place, because syncing bytes that a file already has is three times as fast as growing it. The generation tells a
file's older records from current ones. The CRC-32C covers the rest of the record and starts from the store's secret
salt, so a message that imitates a record cannot pass for one. `file size` is what the file had, synced, beforehand.
`issued` counts the offsets of all logs up to this round, so that a repair knows how many a lost round took.
"""

import struct
from collections.abc import Iterator
from typing import Final, NamedTuple

from crc32c import crc32c

from . import witness
from .changes import encode_changes
from .disk import Disk, read_surviving

BLOCK_BYTES: Final = 4096
PATHS: Final = ("journal-0", "journal-1")
NO_CHANGES: Final = encode_changes([])
OFFSETS_AHEAD: Final = 2**20
"""How far the witness's ceiling is raised at a time: one extra sync for this many messages."""

_CRC: Final = struct.Struct("<I")
_FIELDS: Final = struct.Struct("<IQQQQ")
_HEADER_BYTES: Final = _CRC.size + _FIELDS.size
_GROWTH_BYTES_MIN: Final = 64 * 1024
_GROWTH_BYTES_MAX: Final = 2 * 2**20
_SCAN_BYTES: Final = 256 * 1024


class Entry(NamedTuple):
    """A record that passed its checksum."""

    generation: int
    round: int
    file_size: int
    issued: int
    changes: bytes
    start: int
    end: int


class Journal:
    """Writes records one at a time, each synced before the next, so only the last can be torn.

    A call that found the disk full may be made again.
    """

    def __init__(self, disk: Disk, salt: int, generation: int) -> None:
        self._disk = disk
        self.salt = salt
        self.generation = generation
        self.position = 0
        self._file_size = 0
        self._ceiling = -1

    def switch(self, round_number: int, issued: int) -> None:
        """Start the next generation, over the one before this. A snapshot must have covered that one."""
        path = path_of(self.generation + 1)
        exists = path in self._disk.names("")
        if exists:
            self._disk.sync(path)  # A killed process may have grown the file without syncing it.
        self._write(self.generation + 1, 0, self._disk.size(path) if exists else 0, round_number, issued, NO_CHANGES)

    def append(self, round_number: int, issued: int, changes: bytes) -> None:
        self._write(self.generation, self.position, self._file_size, round_number, issued, changes)

    def close(self, round_number: int, issued: int) -> None:
        """Note a clean stop, after a snapshot of the last round."""
        witness.write_witness(self._disk, round_number, issued, self.salt, closed=True)
        self._ceiling = -1

    def _write(
        self, generation: int, position: int, file_size: int, round_number: int, issued: int, changes: bytes
    ) -> None:
        disk, path = self._disk, path_of(generation)
        if issued > self._ceiling:
            witness.write_witness(disk, round_number - 1, issued + OFFSETS_AHEAD, self.salt)
            disk.sync(witness.PATH)
            if generation == 1 and position == 0:
                disk.sync_folder("")  # Beside a journal, a missing witness would count as damage.
            self._ceiling = issued + OFFSETS_AHEAD
        fields = _FIELDS.pack(len(changes), generation, round_number, file_size, issued)
        crc = crc32c(changes, crc32c(fields, self.salt))
        size = _HEADER_BYTES + len(changes)
        end = position + _aligned(size)
        padding = end - position - size
        if end >= file_size:
            file_size = end + min(max(end, _GROWTH_BYTES_MIN), _GROWTH_BYTES_MAX)
            padding += file_size - end
        disk.write(path, position, [_CRC.pack(crc) + fields, changes, bytes(padding)])
        disk.sync(path)
        if position == 0:
            disk.sync_folder("")
        witness.write_witness(disk, round_number, self._ceiling, self.salt)
        self.generation, self.position, self._file_size = generation, end, file_size


class JournalFile:
    """Reads one of the two files. A missing file reads as an empty one, and a sector that cannot be read as zeros."""

    def __init__(self, disk: Disk, salt: int, generation: int) -> None:
        self._disk = disk
        self._salt = salt
        self.path = path_of(generation)
        self.size = disk.size(self.path) if self.path in disk.names("") else 0

    def entry_at(self, position: int) -> Entry | None:
        data = self.claimed_at(position)
        if not data or crc32c(memoryview(data)[_CRC.size :], self._salt) != _CRC.unpack_from(data)[0]:
            return None
        _, generation, round_number, file_size, issued = _FIELDS.unpack_from(data, _CRC.size)
        end = position + _aligned(len(data))
        return Entry(generation, round_number, file_size, issued, data[_HEADER_BYTES:], position, end)

    def claimed_at(self, position: int) -> bytes:
        """The bytes that the header at `position` claims as its record, unchecked."""
        if position + _HEADER_BYTES > self.size:
            return b""
        length = _FIELDS.unpack(self._read(position + _CRC.size, _FIELDS.size))[0]
        return self._read(position, min(_HEADER_BYTES + length, self.size - position))

    def headers_from(self, position: int, round_min: int) -> Iterator[int]:
        """The block positions that look like the header of round `round_min` or a later one."""
        for start in range(position, self.size, _SCAN_BYTES):
            data = self._read(start, _SCAN_BYTES)
            for at in range(0, len(data) - _HEADER_BYTES + 1, BLOCK_BYTES):
                length, generation, round_number, file_size, _ = _FIELDS.unpack_from(data, at + _CRC.size)
                if (
                    0 < generation <= round_number
                    and round_min <= round_number < 2**48
                    and length
                    and file_size < 2**40
                ):
                    yield start + at

    def is_cut_after(self, entry: Entry) -> bool:
        """Whether the file has lost bytes that may have held the record after this one."""
        if self.size >= entry.file_size:
            return False
        return self.size < entry.end + BLOCK_BYTES or entry.end in self.headers_from(entry.end, entry.round + 1)

    def _read(self, position: int, size: int) -> bytes:
        return read_surviving(self._disk, self.path, position, size)


def path_of(generation: int) -> str:
    return PATHS[generation % 2]


def _aligned(size: int) -> int:
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES

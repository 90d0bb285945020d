"""The snapshot: a store's committed state at one round, in two copies.

    0          8         12    16
    | TAILRACE | version | CRC | state, in MessagePack ...

The CRC-32C covers the state and starts from the version.
"""

import contextlib
import struct
from typing import Final

import msgspec
from crc32c import crc32c
from pyroaring import BitMap64

from .changes import SegmentFacts, Tables
from .disk import Disk, read_surviving
from .errors import FormatError
from .log import Log
from .record import FORMAT_VERSION
from .segment import segment_from
from .state import State

PATHS: Final = ("snapshot-a", "snapshot-b")
DRAFT_PATH: Final = "snapshot-draft"

_MAGIC: Final = b"TAILRACE"
_HEADER: Final = struct.Struct("<8sII")


class _LogImage(msgspec.Struct, array_like=True):
    id: int
    first_offset: int
    next_offset: int
    last_timestamp: int
    segments: list[SegmentFacts]
    tables: Tables
    offset_sets: dict[str, bytes]
    gaps: list[tuple[int, int]]


class Snapshot(msgspec.Struct, array_like=True):
    salt: int
    generation: int
    """The journal generation that holds the rounds after this one; 0 before the first."""
    round: int
    epoch: int
    issued: int
    next_log_id: int
    tables: Tables
    logs: list[msgspec.Raw]

    def state(self) -> State:
        state = State()
        state.round, state.epoch, state.next_log_id = self.round, self.epoch, self.next_log_id
        state.issued, state.tables = self.issued, self.tables
        for raw in self.logs:
            image = _decode_log(raw)
            log = Log(image.id, image.first_offset)
            log.next_offset, log.last_timestamp, log.tables = image.next_offset, image.last_timestamp, image.tables
            log.segments = [segment_from(log.id, facts) for facts in image.segments]
            log.size = sum(segment.size for segment in log.segments)
            log.offset_sets = {name: BitMap64.deserialize(data) for name, data in image.offset_sets.items()}
            log.gaps = image.gaps
            log.image = bytes(raw)
            state.add_log(log)
        return state


_decode_log = msgspec.msgpack.Decoder(_LogImage).decode


def encode_snapshot(state: State, salt: int, generation: int) -> bytes:
    snapshot = snapshot_without_logs(state, salt, generation)
    snapshot.logs = [msgspec.Raw(encode_log(log)) for log in state.logs.values() if log.durable]
    return encode_whole(snapshot)


def snapshot_without_logs(state: State, salt: int, generation: int) -> Snapshot:
    """Later changes to the state leave it as it is."""
    tables = {name: rows.copy() for name, rows in state.tables.items()}
    return Snapshot(salt, generation, state.round, state.epoch, state.issued, state.next_log_id, tables, [])


def encode_whole(snapshot: Snapshot) -> bytes:
    body = msgspec.msgpack.encode(snapshot)
    return _HEADER.pack(_MAGIC, FORMAT_VERSION, crc32c(body, FORMAT_VERSION)) + body


def encode_log(log: Log) -> bytes:
    if log.image is not None:
        return log.image
    for offsets in log.offset_sets.values():
        offsets.run_optimize()
    log.image = msgspec.msgpack.encode(
        _LogImage(
            log.id,
            log.first_offset,
            log.next_offset,
            log.last_timestamp,
            [segment.facts() for segment in log.segments],
            log.tables,
            {name: offsets.serialize() for name, offsets in log.offset_sets.items()},
            log.gaps,
        )
    )
    return log.image


def write_snapshot(disk: Disk, data: bytes) -> None:
    for path in PATHS:
        disk.remove(DRAFT_PATH)
        disk.write(DRAFT_PATH, 0, [data])
        disk.sync(DRAFT_PATH)
        disk.rename(DRAFT_PATH, path)
    disk.sync_folder("")


def read_snapshot(disk: Disk, path: str) -> Snapshot | None:
    """One copy, or None if it is missing or damaged."""
    try:
        return decode_snapshot(read_surviving(disk, path, 0, disk.size(path)), disk.location)
    except FileNotFoundError:
        return None


def decode_snapshot(data: bytes, location: str) -> Snapshot | None:
    """None if it is damaged.

    Raises:
        FormatError: It is whole, and of another format version.
    """
    if not _passes(data):
        return None
    version, body = _HEADER.unpack_from(data)[1], memoryview(data)[_HEADER.size :]
    if version != FORMAT_VERSION:
        raise FormatError(
            f"{location} has data format {version}, and this Tailrace reads format {FORMAT_VERSION}. "
            "No file was changed. Open it with the release that wrote it, or a later one."
        )
    return msgspec.msgpack.decode(body, type=Snapshot)


def is_whole(disk: Disk, path: str) -> bool:
    """Whether a copy passes its checksum. It may be replaced meanwhile, so a failure is checked once more."""
    for _ in range(2):
        with contextlib.suppress(FileNotFoundError):
            if _passes(read_surviving(disk, path, 0, disk.size(path))):
                return True
    return False


def _passes(data: bytes) -> bool:
    if len(data) <= _HEADER.size:
        return False
    magic, version, crc = _HEADER.unpack_from(data)
    return bool(magic == _MAGIC and crc32c(memoryview(data)[_HEADER.size :], version) == crc)

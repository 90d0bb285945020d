"""The sending side of a copy: a store as it was at one committed round, as a run of bytes.

    | size | Begin | size | Records | size | Records | ... | size | End or Failed |

Each size is a little-endian u32 and each piece is MessagePack. The receiver (`copy.py`) first says what it holds from
an earlier copy. A segment only ever grows under one name, so only the rest of each is sent.
"""

from collections import deque
from collections.abc import Iterator
from typing import Final

import msgspec

from .blocks import Span, whole_segment
from .changes import SegmentFacts
from .disk import Disk
from .errors import LogDamageError, StoreError
from .record import PAYLOAD_AT
from .segment import Segment, log_folder
from .snapshot import encode_snapshot
from .state import State

_PARCEL_BYTES: Final = 2**20


class CopyError(StoreError):
    """A copy cannot be made or finished. An earlier one is still whole."""


class DivergedError(CopyError):
    """The earlier copy is not a past state of this store."""


class HeldSegment(msgspec.Struct, array_like=True):
    facts: SegmentFacts
    tail_position: int = 0
    tail: bytes = b""
    """The envelope of its last record, if it may have grown since."""


class Holdings(msgspec.Struct):
    """What a receiver has from an earlier copy. The default is nothing."""

    salt: int | None = None
    round: int = 0
    segments: dict[str, HeldSegment] = {}


class Begin(msgspec.Struct, array_like=True, tag=1):
    snapshot: bytes
    bytes_to_come: int


class Records(msgspec.Struct, array_like=True, tag=2):
    path: str
    data: bytes


class End(msgspec.Struct, array_like=True, tag=3):
    pass


class Failed(msgspec.Struct, array_like=True, tag=4):
    reason: str


Piece = Begin | Records | End | Failed


def frame(piece: Piece) -> bytes:
    data = msgspec.msgpack.encode(piece)
    return len(data).to_bytes(4, "little") + data


class Capture:
    """Made between two rounds. `check` and `read` may then run on any thread, while `pinned` stay on the disk.

    `salt` names the store's history, and goes into the copy's snapshot.
    """

    def __init__(self, disk: Disk, state: State, salt: int, held: Holdings) -> None:
        if held.salt not in (None, salt):
            raise DivergedError("it is a copy of another broker's data")
        if held.round > state.round:
            raise DivergedError("it is newer than this broker's data")
        self.round = state.round
        self.damage: LogDamageError | None = None
        """What ended the copy early, if anything did."""
        self._disk = disk
        self._spans: deque[Span] = deque()
        self._tails: list[tuple[Span, bytes, bytes]] = []
        for log in state.logs.values():
            for segment in log.segments if log.durable else ():
                self._plan(segment, held.segments.get(segment.path))
        self.pinned = [path for span in self._spans for path in _paths(span)]
        """In the order of sending."""
        self.pins_done = 0
        """How many of them are no longer needed."""
        size = sum(span.end - span.start for span in self._spans)
        self._frames = self._all_frames(Begin(encode_snapshot(state, salt, 0), size))

    def check(self) -> None:
        """Refuse a receiver whose segments end otherwise, as after a data folder was rolled back and used again."""
        for span, buffered, expected in self._tails:
            in_file = PAYLOAD_AT - len(buffered)
            try:
                found = self._disk.read(span.path, span.start, in_file) if in_file else b""
            except FileNotFoundError:
                found = b""
            if len(found) == in_file and found + buffered != expected:  # A short file is damage, which `read` reports.
                raise _diverged(span.segment)

    def read(self) -> bytes:
        """The next bytes of the copy, about a megabyte of them; none at its end."""
        parcel = bytearray()
        while len(parcel) < _PARCEL_BYTES and (more := next(self._frames, None)):
            parcel += more
        return bytes(parcel)

    def _plan(self, segment: Segment, held: HeldSegment | None) -> None:
        if held is None:
            self._spans.append(whole_segment(segment))
            return
        old, new = held.facts, segment.facts()
        if old.size >= new.size or old.sealed:
            if _fingerprint(old) != _fingerprint(new):
                raise _diverged(segment)
            return
        start, end = held.tail_position, held.tail_position + PAYLOAD_AT
        if not 0 <= start < end <= old.size:
            raise _diverged(segment)
        self._tails.append((Span(segment, start, end, 0, 0), segment.buffered(start, end), held.tail))
        self._spans.append(Span(segment, old.size, new.size, old.next_offset, new.next_offset))

    def _all_frames(self, begin: Begin) -> Iterator[bytes]:
        yield frame(begin)
        del begin
        while self._spans:
            span = self._spans.popleft()
            try:
                for records in span.stored_records(self._disk):
                    yield frame(Records(span.path, b"".join([record.data for record in records])))
            except LogDamageError as damage:
                self.damage = damage
                yield frame(Failed(str(damage)))
                return
            self.pins_done += len(_paths(span))
        yield frame(End())


def _paths(span: Span) -> tuple[str, str]:
    """A dropped log's folder is removed with all that is in it, so it needs a pin too."""
    return span.path, log_folder(span.segment.log_id)


def _fingerprint(facts: SegmentFacts) -> tuple[int, ...]:
    return facts.size, facts.next_offset, facts.first_timestamp, facts.last_timestamp, facts.index_crc


def _diverged(segment: Segment) -> DivergedError:
    return DivergedError(f"its {segment.path} holds other messages than this broker's")

"""What a journal record can say. A store's state is its snapshot with these applied in order."""

import msgspec

Key = tuple[str, ...]
Tables = dict[str, dict[Key, bytes]]
STORE = 0
"""In place of a log's id: the row belongs to the store as a whole."""


class SegmentFacts(msgspec.Struct, array_like=True):
    """All that is committed about one segment."""

    first_offset: int
    revision: int
    next_offset: int
    size: int
    first_timestamp: int
    last_timestamp: int
    index_size: int
    index_crc: int
    last_mark: int
    sealed: bool
    sparse: bool
    packed: bool | None


class _Change(msgspec.Struct, array_like=True, gc=False):
    log_id: int


class CreateLog(_Change, tag=1):
    first_offset: int


class DropLog(_Change, tag=2):
    """Takes the log's rows and offset sets with it."""


class Append(_Change, tag=3):
    """The segment that starts at offset `segment` now ends at `size`. An unknown segment is a new one."""

    segment: int
    size: int
    next_offset: int
    first_timestamp: int
    last_timestamp: int
    marks: bytes
    records: bytes
    """The added bytes; empty if they were written straight to the segment and synced first."""


class Trim(_Change, tag=4):
    """The log now starts at `first_offset`. Segments wholly before it go."""

    first_offset: int


class Seal(_Change, tag=5):
    """The last segment takes no more records."""


class Replace(_Change, tag=6):
    """Swap a segment for a rewritten file, or for nothing. Void if the segment has grown or gone meanwhile."""

    segment: int
    revision: int
    next_offset: int
    new: SegmentFacts | None


class Put(_Change, tag=7):
    """Set a row, or remove it with None."""

    table: str
    key: Key
    value: bytes | None


class AddOffsets(_Change, tag=8):
    name: str
    bitmap: bytes


class DropOffsets(_Change, tag=9):
    name: str


class Reach(_Change, tag=10):
    """A log whose records are in another store now ends at `next_offset`."""

    next_offset: int
    last_timestamp: int


Change = CreateLog | DropLog | Append | Trim | Seal | Replace | Put | AddOffsets | DropOffsets | Reach

encode_changes = msgspec.msgpack.Encoder().encode
decode_changes = msgspec.msgpack.Decoder(list[Change]).decode

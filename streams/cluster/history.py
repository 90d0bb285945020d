"""Where a replica stands in its store's history.

Each replicated round carries a stamp: its leader's epoch, and a sequence number that runs on across epochs. The
journal's own numbers will not do, because each replica checkpoints when it likes. The stamp is written as a row, one
for each epoch, so it is in the journal, the snapshot and every copy, atomically with what it describes.

A leader ships a round only once the one before is committed. So only a replica's last round can be uncommitted, and a
second row says where that round began in each log.
"""

from typing import Final, NamedTuple

import msgspec

from ...segments.blocks import IndexLoad
from ...segments.changes import STORE, Put
from ...segments.disk import Disk
from ...segments.index import MARK, MARK_BYTES, POSITION, Index
from ...segments.segment import Segment
from ...segments.state import State
from ...segments.store import Store

_EPOCHS: Final = "epochs"
_TAIL: Final = "tail"

_encode: Final = msgspec.msgpack.Encoder().encode


class Stamp(NamedTuple):
    epoch: int
    sequence: int


START: Final = Stamp(0, 0)


def stamp_of(state: State) -> Stamp | None:
    """None if the store has had no replicated round, or has been cut."""
    rows = state.tables.get(_EPOCHS)
    if not rows:
        return None
    key = next(reversed(rows))
    return Stamp(int(key[0]), int(rows[key]))


def includes(state: State, stamp: Stamp) -> bool:
    """Whether a replica with this stamp is this store as it is, or as it once was."""
    return stamp.sequence <= int(state.tables.get(_EPOCHS, {}).get((str(stamp.epoch),), -1))


def stamp_round(store: Store, stamp: Stamp) -> None:
    """Mark the pending round, as the last thing before it is sealed."""
    starts = {log.id: records[0].first_offset for log, records in store.pending.records.items() if log.durable}
    store.change(None, Put(STORE, _EPOCHS, (str(stamp.epoch),), b"%d" % stamp.sequence))
    store.change(None, Put(STORE, _TAIL, (), _encode(starts)))


def forget_history(store: Store) -> None:
    """For data that founds a cluster. It may have belonged to an earlier one, whose epochs mean nothing now."""
    for table in (_EPOCHS, _TAIL):
        for key in store.state.tables.get(table, {}):
            store.change(None, Put(STORE, table, key, None))
    store.commit()


def cut_last_round(disk: Disk, state: State) -> None:
    """Forget the records of the last round. What is left is good only as the holdings for a copy."""
    state.tables.pop(_EPOCHS, None)
    starts = state.tables.pop(_TAIL, {}).get(())
    for log_id, offset in (msgspec.msgpack.decode(starts, type=dict[int, int]) if starts else {}).items():
        if log := state.logs.get(log_id):
            number = log.segment_number(offset)
            straddling = log.segments[number : number + 1]
            log.segments[number:] = [segment for segment in straddling if _shorten(disk, segment, offset)]
            log.image = None


def _shorten(disk: Disk, segment: Segment, offset: int) -> bool:
    """End the segment at its last index mark before `offset`. False if it has none."""
    marks = IndexLoad(segment).read_file(disk) or b""
    kept = [mark for mark in MARK.iter_unpack(marks) if mark[0] < offset]
    if not kept:
        return False
    segment.next_offset, _, segment.size = kept[-1]
    segment.index = Index()
    segment.index.extend(marks[: (len(kept) - 1) * MARK_BYTES])
    segment.flushed = kept[-1][POSITION]
    return True

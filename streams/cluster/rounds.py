"""A sealed round as it travels: the journal record's changes, then each run of records that bypasses the journal."""

from ...segments.changes import Append, decode_changes
from ...segments.flush import Flush
from ...segments.round import Round
from ...segments.segment import Segment
from ...segments.state import State


def needs_journal(pending: Round) -> bool:
    return bool(pending.changes) or any(log.durable for log in (*pending.records, *pending.created))


def parts_of(sealed: Round, state: State) -> list[list[bytes]]:
    """Before the round is applied. A flush begins with what was buffered here, which a follower has already."""
    parts = [[sealed.encoded]]
    for flush in sealed.flushes:
        log = state.logs.get(flush.log_id)
        last = log.segments[-1] if log and log.segments else None
        parts.append(flush.parts[len(last.unflushed()) if last and last.path == flush.path else 0 :])
    return parts


def received_round(state: State, issued: int, encoded: bytes, *direct: bytes) -> Round:
    """The same round, ready to be written to a replica that has every earlier one."""
    sealed = Round()
    sealed.number, sealed.issued, sealed.encoded = state.round + 1, issued, encoded
    sealed.changes, sealed.size = decode_changes(encoded), len(encoded) + sum(map(len, direct))
    bypassing = [change for change in sealed.changes if type(change) is Append and not change.records] if direct else []
    for append, records in zip(bypassing, direct, strict=True):
        log = state.logs.get(append.log_id)
        if log and log.segments and log.segments[-1].first_offset == append.segment:
            segment = log.segments[-1]
        else:
            segment = Segment(append.log_id, append.segment, append.first_timestamp)
        sealed.flushes.append(
            Flush(append.log_id, segment.path, segment.flushed, [*segment.unflushed(), records], True)
        )
    return sealed

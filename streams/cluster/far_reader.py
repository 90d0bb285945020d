"""The home store's reader, which also reads the logs whose records are in other stores."""

from functools import partial
from typing import Final

from ...segments.errors import LogDamageError
from ...segments.log import Log
from ...segments.record import Record, first_ending_after, split_records
from ..commit import Committer
from ..reader import Reader
from .messages import Answer, Read, Seek
from .tending import Tender

_FETCHED_BYTES_MAX: Final = 16 * 2**20
_RECORD_COST_BYTES: Final = 200


class FarReader(Reader):
    def __init__(self, commits: Committer) -> None:
        super().__init__(commits.store, commits.turns, commits.machine)
        self.far: dict[Log, tuple[Tender, str]] = {}
        """For each such log, its store and its title there."""
        self._fetched: dict[Log, tuple[int, list[Record]]] = {}
        """The last read of each, with its cost, oldest first."""
        self._fetched_bytes = 0

    def forget(self, log: Log) -> None:
        self._fetched_bytes -= self._fetched.pop(log, (0, []))[0]

    def read_nowait(self, log: Log, offset: int) -> list[Record] | None:
        if log not in self.far:
            return super().read_nowait(log, offset)
        if offset >= log.next_offset:
            return []
        records = self._fetched.get(log, (0, []))[1]
        if not records or offset < records[0].first_offset:
            return None
        return _between(records, offset, log.next_offset) or None

    async def read(self, log: Log, offset: int) -> list[Record]:
        if log not in self.far:
            return await super().read(log, offset)
        tender, title = self.far[log]
        while (found := self.read_nowait(log, offset)) is None and not log.dropped:
            end = log.next_offset
            answer, data = await tender.ask(partial(Read, title=title, offset=offset))
            records = split_records(_checked(log, answer), data)
            self.forget(log)
            self._fetched[log] = (cost := len(data) + len(records) * _RECORD_COST_BYTES), records
            self._fetched_bytes += cost
            while self._fetched_bytes > _FETCHED_BYTES_MAX:
                self.forget(next(iter(self._fetched)))
            if (found := _between(records, offset, log.next_offset)) or end == log.next_offset:
                break
        return found or []

    async def offset_at(self, log: Log, timestamp: int) -> int:
        if log not in self.far:
            return await super().offset_at(log, timestamp)
        tender, title = self.far[log]
        answer, _ = await tender.ask(partial(Seek, title=title, timestamp=timestamp))
        return min(max(_checked(log, answer), log.first_offset), log.next_offset)


def _between(records: list[Record], offset: int, end: int) -> list[Record]:
    """The other store can be ahead of what is committed here."""
    return records[first_ending_after(records, offset) : first_ending_after(records, end)]


def _checked(log: Log, answer: Answer) -> int:
    if answer.damage is not None:
        raise LogDamageError(log.id, *answer.damage)
    return answer.offset

"""A live reader's place in a stream. Every kind of consumer takes its records through one."""

# Compiled with mypyc.

import logging
from collections.abc import Awaitable, Callable
from functools import partial

from ..segments.errors import LogDamageError
from ..segments.record import Record
from .errors import StreamDamageError
from .stream import Stream
from .turns import Job

_logger = logging.getLogger(__name__)


class Feed:
    """The owner calls `read`, handles some of the records and sets `offset` to where it got.

    After a `read` that gave nothing, `wake` is called when there may be more. The feed keeps no records, so a
    stalled consumer pins no memory. Close it when done.
    """

    def __init__(self, stream: Stream, wake: Job, offset: int = 0) -> None:
        self.stream = stream
        self.offset = offset
        """The next message to hand out."""
        self.missed = 0
        """Messages that were removed before the feed reached them."""
        self._wake = wake
        self._is_waiting = False
        self._tasks = 0
        self._seeks = 0
        self._loaded: list[Record] = []
        self._loaded_for = -1
        self._error: StreamDamageError | None = None
        self._is_closed = False
        stream.feeds[self] = None

    @property
    def is_at_end(self) -> bool:
        return not self._tasks and self.offset >= self.stream.log.next_offset

    def seek(self, offset: int) -> None:
        """Go to `offset`, or to the nearest end of the stream if it is outside."""
        log = self.stream.log
        self._seeks += 1
        self._error = None
        self.offset = min(max(offset, log.first_offset), log.next_offset)

    def seek_to(self, find: Callable[[], Awaitable[int]]) -> None:
        """Go to the offset that `find` gives, such as `stream.last_chunk`. Reads give nothing meanwhile."""
        self.seek(self.stream.log.next_offset)
        self._spawn(partial(self._find, find, self._seeks))

    def read(self) -> list[Record]:
        """The next records. The first may begin before `offset`.

        Raises:
            StreamDamageError: The message at `offset` cannot be read.
        """
        if self._error is not None:
            raise self._error
        if self._tasks:
            return []
        log = self.stream.log
        self._skip_to(log.first_offset)
        records: list[Record] | None = self._loaded
        if not records or self._loaded_for != self.offset:
            try:
                records = self.stream.commits.reader.read_nowait(log, self.offset)
            except LogDamageError as damage:
                raise self.stream.damaged(damage) from None
        if records is None:
            self._spawn(partial(self._load, self.offset))
            return []
        self._skip_to(records[0].first_offset if records else log.next_offset)
        self._is_waiting = not records
        return records

    def grown(self) -> None:
        if self._is_waiting:
            self._is_waiting = False
            self._wake()

    def close(self) -> None:
        self._is_closed = True
        self._is_waiting = False
        self.stream.feeds.pop(self, None)

    def _skip_to(self, offset: int) -> None:
        if offset > self.offset:
            if not self.missed:
                _logger.warning(
                    "A reader of stream %r missed offsets %d to %d, which were removed before it got there.",
                    self.stream.name,
                    self.offset,
                    offset - 1,
                )
            self.missed += offset - self.offset
            self.offset = offset

    def _spawn(self, job: Callable[[], Awaitable[None]]) -> None:
        self._tasks += 1
        self.stream.commits.turns.spawn(partial(self._run, job, self._seeks))

    async def _run(self, job: Callable[[], Awaitable[None]], seeks: int) -> None:
        try:
            await job()
        except StreamDamageError as error:
            if seeks == self._seeks:
                self._error = error
        self._tasks -= 1
        if not self._is_closed:
            with self.stream.commits.turns:
                self._wake()
        self._loaded = []

    async def _find(self, find: Callable[[], Awaitable[int]], seeks: int) -> None:
        offset = await find()
        if seeks == self._seeks:
            self.offset = offset

    async def _load(self, offset: int) -> None:
        self._loaded = await self.stream.read(offset)
        self._loaded_for = offset

"""Reading one stream as a member of a group: taking turns, and storing the group's offset."""

from collections import deque
from typing import Final

import trio

from ...protocol.stream import commands as c
from ...protocol.stream.commands import Code, OffsetSpec, OffsetType
from . import offsets
from .batch import Batch
from .connection import Connection
from .dialer import Dialer, log
from .errors import NotInStreamError, StreamChangedError
from .subscription import Selection, Subscription
from .tasks import Signal

_STORE_PAUSE_SECONDS: Final = 0.1
_HAND_OVER_SECONDS: Final = 30.0  # Half of what a broker waits for the answer to a ConsumerUpdate.


class Member(Subscription):
    def __init__(
        self,
        dialer: Dialer,
        stream: str,
        changed: Signal,
        selection: Selection,
        buffer_bytes: int,
        group: str,
        super_stream: str | None,
    ) -> None:
        super().__init__(dialer, stream, changed, selection, buffer_bytes)
        self.missed = 0
        self._group = group
        self._properties = {"single-active-consumer": "true", "name": group}
        if super_stream is not None:
            self._properties["super-stream"] = super_stream
        self._updates: deque[c.ConsumerUpdate] = deque()
        self._busy = False  # The reader has a batch in hand.
        self._flushing = False
        # The last offsets that the reader has taken, that it has marked, and that the broker has stored.
        self._taken = self._marked = -1
        self._stored: int | None = -1  # None while a store is under way.
        # What the broker may hold if nobody else has moved the group: a store may have been cut off.
        self._own_offsets: set[int | None] = set()

    def take(self) -> Batch:
        batch = super().take()
        self._taken, self._busy = batch.last_offset, True
        return batch

    def come_back(self) -> None:
        if self._busy:
            self._busy = False
            self._changed.notify()

    def mark(self, offset: int) -> None:
        # A batch that was taken before the group was moved falls outside this range.
        if self._marked < offset <= self._taken:
            self._marked = offset
            self._changed.notify()

    async def flush(self) -> None:
        self._flushing = True
        self._changed.notify()
        try:
            # After a reconnection the turn may have gone to another member, whose offset must stand.
            with trio.move_on_after(self._dialer.retry_seconds + _HAND_OVER_SECONDS):
                return await self._until(lambda: self._marked == self._stored)
            log.warning("Group %r went to another reader before offset %d was stored.", self._group, self._marked)
        finally:
            self._flushing = False

    async def rewind(self) -> None:
        """Put the group back where this member began, and stop."""
        if self.start_offset is None:
            return
        began = self.start_offset - 1
        self._place(self.start_offset)
        self.end_offset = self.start_offset
        self._taken = self._marked = began
        if self.active and not self._stopped.is_set():
            await self.flush()
        if self._stored != began:
            async with await self._dialer.persist(lambda: self._dialer.leader(self.stream, "read")) as connection:
                await self._store(connection)

    async def _attach(self, connection: Connection) -> None:
        self._updates.clear()
        await self._survey(connection)
        await self._subscribe(connection, OffsetSpec(OffsetType.NEXT), dict(self._properties))

    def _command(self, connection: Connection, command: c.Command) -> None:
        if isinstance(command, c.ConsumerUpdate):
            self._updates.append(command)
            self._changed.notify()

    def _must_store(self) -> bool:
        if self.active and self._marked == self._taken and not self.queue:
            self._taken = self._marked = max(self._marked, self._next - 1)  # Past what a filter has left out.
        return self.active and self._marked != self._stored

    def _is_through(self) -> bool:
        return self.active and self.exhausted and not self._busy

    async def _serve(self, connection: Connection) -> None:
        while True:
            with trio.move_on_after(self._seconds_to_end_time()):
                await self._wait_on(connection, lambda: self._updates or self._must_store() or self._is_through())
            await self._settle_end_time(connection)
            if self._updates:
                update = self._updates.popleft()
                await (self._take_turn if update.active else self._hand_over)(connection, update.correlation_id)
            elif self._must_store():
                await self._store(connection)
                with trio.move_on_after(_STORE_PAUSE_SECONDS):
                    await self._wait_on(connection, lambda: self._updates or self._flushing or self._is_through())
            elif self._is_through():
                self.finished = True
                return

    async def _store(self, connection: Connection) -> None:
        offset, self._stored = self._marked, None
        self._own_offsets.add(offset)
        self._own_offsets = {await offsets.store_offset(connection, self.stream, self._group, offset)}
        self._stored = offset
        self._changed.notify()

    async def _take_turn(self, connection: Connection, correlation_id: int) -> None:
        stored = await offsets.stored_offset(connection, self.stream, self._group)
        held = await offsets.bounds(connection, self.stream)
        if stored is None and self._own_offsets and not self._own_offsets & {None, -1}:
            raise StreamChangedError(
                f"Group {self._group!r} of stream {self.stream!r} is gone: it was deleted, or the stream was recreated."
            )
        if stored not in self._own_offsets:
            if stored is None:
                await self._place_at_start(connection, held)
            else:
                self._place(self._offset_after(stored, held))
            self._taken = self._marked = self._stored = self._next - 1
            self._own_offsets = {stored}
            if stored is None:
                # Were this reader killed now, the next would otherwise take `next` or an age afresh, and skip.
                await self._store(connection)
        connection.tell(c.ConsumerUpdateResponse(correlation_id, Code.OK, self._resume(held)))
        self.active = True
        self._regulate(connection)
        self._changed.notify()

    def _offset_after(self, stored: int, held: offsets.Bounds) -> int:
        if stored >= held.next_offset:
            raise NotInStreamError(
                f"Group {self._group!r} has stored offset {stored}, past the end of stream {self.stream!r} "
                f"({held.describe()}): reset the group."
            )
        if (missed := held.first_offset - stored - 1) > 0:
            self.missed += missed
            log.warning(
                "Group %r missed offsets %d to %d of stream %r, which were removed before it read them.",
                *(self._group, stored + 1, held.first_offset - 1, self.stream),
            )
        return max(stored + 1, held.first_offset)

    async def _hand_over(self, connection: Connection, correlation_id: int) -> None:
        had_turn, self.active = self.active, False
        self._drop_queue()
        self._regulate(connection)
        if had_turn:
            with trio.move_on_after(_HAND_OVER_SECONDS):
                await self._wait_on(connection, lambda: not self._busy or self._flushing)
            if self._marked != self._stored:
                await self._store(connection)
        self._stored = self._marked = self._taken  # Later marks are too late: the offset is the next member's.
        connection.tell(c.ConsumerUpdateResponse(correlation_id))

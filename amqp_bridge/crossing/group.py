"""`x-stream-group`: a consumer whose position the broker stores."""

from functools import partial
from typing import Protocol

from pyroaring import BitMap64

from ...streams.single_active import Election
from ...streams.stream import Stream
from .arguments import Start


class Reading(Protocol):
    def go_to(self, start: Start) -> None: ...

    def wake_later(self) -> None: ...

    def cancel(self) -> None: ...


class Membership:
    """The stored position is the oldest message that the consumer has not finished with.

    Members take turns, in the same election as the Stream protocol's single active consumers of that name. One that
    is told to stop keeps its turn until it has settled what it holds, so that those acknowledgements still count.
    """

    is_subscriber = True

    def __init__(self, reading: Reading, stream: Stream, name: str, tag: str, start: Start) -> None:
        self.frontier = -1
        """The first offset that was never handed out; -1 until the place to start is known."""
        self._reading = reading
        self._tag = tag
        self._start = start
        self._cursor = stream.cursors.open(name)
        self._election = stream.elections.setdefault(name, Election(None))
        self._held = BitMap64()
        self._returned = BitMap64()
        self._must_rewind = False
        self._is_active = False
        self._is_leaving = False
        self._has_left = False

    def join(self) -> None:
        self._cursor.join(self)
        self._election.join(self)

    def stop(self) -> None:
        self._is_active = False
        self._is_leaving = True
        self._hand_over()

    # For the election and the cursor.

    def ask(self, active: bool) -> None:
        self._is_active = active and not self._is_leaving
        if not self._is_active:
            self._hand_over()
            return
        stored = self._cursor.ask()
        start = self._start if stored is None else stored
        self._reading.go_to(self._begin(start) if isinstance(start, int) else partial(self._find_start, start))
        self._election.answered(self)
        self._reading.wake_later()

    def describe(self) -> str:
        return f"AMQP consumer {self._tag!r}"

    def evict(self, reason: str) -> None:
        self.frontier = -1
        self._held.clear()
        self._reading.cancel()
        self.stop()

    def cursor_resumed(self) -> None:
        self._reading.wake_later()

    # For the source.

    def may_deliver(self) -> bool:
        if self._must_rewind and self._is_active:
            self._must_rewind = False
            self._reading.go_to(self._returned.min())
        return self._is_active and not self._cursor.paused

    def take(self, offset: int) -> bool:
        """Note that the message is going out, or return False if it has been out and was not given back."""
        if offset >= self.frontier:
            self.frontier = offset + 1
        elif offset in self._returned:
            self._returned.remove(offset)
        else:
            return False
        self._held.add(offset)
        return True

    def passed(self, offset: int) -> bool:
        """Note that every wanted message before `offset` has gone out. Returns whether to read on from there."""
        while self._returned and self._returned.min() < offset:
            self._returned.remove(self._returned.min())  # Retention took it.
        if offset >= self.frontier:
            self.frontier = offset
            return True
        self._reading.go_to(self._returned.min() if self._returned else self.frontier)
        self._reading.wake_later()
        return False

    def finish(self, offset: int) -> None:
        self._held.discard(offset)
        if not self._is_active:
            self._hand_over()

    def give_back(self, offset: int) -> None:
        if offset in self._held:
            self._returned.add(offset)
            self._must_rewind = True
            self.finish(offset)

    def store(self) -> None:
        if self.frontier >= 0 and not self._cursor.stream.is_deleted:
            position = min([self.frontier] + [offsets.min() for offsets in (self._held, self._returned) if offsets])
            if position != self._cursor.row.position:
                self._cursor.store(position)

    def _begin(self, offset: int) -> int:
        self.frontier = min(offset, self._cursor.stream.next_offset)
        self.store()
        return offset

    async def _find_start(self, start: Start) -> int:
        offset = start if isinstance(start, int) else await start()
        return self._begin(offset) if self._is_active and self.frontier < 0 else offset

    def _hand_over(self) -> None:
        if self._held or self._has_left:
            return
        self.store()
        self.frontier = -1
        self._returned.clear()
        self._must_rewind = False
        if not self._is_leaving:
            self._election.answered(self)
            return
        self._has_left = True
        self._election.leave(self)
        if not self._election.members:
            del self._cursor.stream.elections[self._cursor.name]
        self._cursor.leave(self)

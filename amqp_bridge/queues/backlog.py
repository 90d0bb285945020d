"""The messages that a queue holds, over all its lanes, and the door through which they come in."""

# Compiled with mypyc.

from typing import TYPE_CHECKING, Final

from ...streams.destination import Destination
from ..message import Message
from ..ports import Target
from .lane import Lane
from .private_lane import PrivateLane
from .rules import UNLIMITED, Rules

if TYPE_CHECKING:
    from .queue import Queue

_QUORUM_HIGH_PRIORITY: Final = 5
_QUORUM_HIGH_IN_A_ROW: Final = 2


class Backlog(Target):
    def __init__(self, queue: Queue, rules: Rules) -> None:
        self._queue = queue
        self._counters: Destination = queue
        self.rules = rules
        self.lanes: list[Lane] = []
        """In the order they are served: own logs from the highest priority down, then the source stream."""
        self.own: list[PrivateLane] = []
        self.damage: str | None = None
        """Why the head cannot be read, if it cannot."""
        self._high_in_a_row = 0
        self._totals: list[int] = []
        """Where bytes can refuse a message, the running total of body bytes after each of the latest."""

    def add_lane(self, lane: Lane) -> None:
        self.lanes.insert(len([each for each in self.lanes if each.number > lane.number]), lane)
        if isinstance(lane, PrivateLane):
            self.own.append(lane)

    def lane(self, number: int) -> Lane | None:
        for lane in self.lanes:
            if lane.number == number:
                return lane
        return None

    def ready(self) -> int:
        count = 0
        for lane in self.lanes:
            count += lane.ready()
        return count

    def ready_bytes(self) -> int:
        size = 0
        for lane in self.own:
            size += lane.ready_bytes
        return size

    def head(self) -> Lane | None:
        """The lane whose first ready message is next."""
        found: Lane | None = None
        for lane in self.lanes:
            if lane.ready() and not lane.is_paused:
                if self._high_in_a_row < _QUORUM_HIGH_IN_A_ROW or lane.number <= 0:
                    return lane
                found = lane
        return found

    def served(self, lane: Lane) -> None:
        """A quorum queue lets one normal message through for every two of high priority."""
        if self.rules.is_quorum:
            self._high_in_a_row = self._high_in_a_row + 1 if lane.number > 0 else 0

    def is_over_limit(self) -> bool:
        rules = self.rules
        return rules.drops_head and (self.ready() > rules.length_max or self.ready_bytes() > rules.bytes_max)

    def has_room(self, message: Message) -> bool:
        return self.damage is None and not self._is_full(message)

    def put(self, message: Message) -> bool:
        rules = self.rules
        if self._counters.is_deleted:
            return True
        if self._is_full(message):
            if rules.dead_letters_refused:
                self._queue.dead_letter(message, "maxlen")
            return False
        priority = min(message.priority, rules.priority_max)
        if rules.is_quorum and message.priority >= _QUORUM_HIGH_PRIORITY:
            priority = 1
        self._own_lane(priority).add(message)
        self._counters.published += 1
        if rules.refuses and rules.bytes_max < UNLIMITED:
            self._note_size(message.size)
        return True

    def _own_lane(self, priority: int) -> PrivateLane:
        for lane in self.own:
            if lane.number == priority:
                return lane
        return self._queue.create_lane(priority)

    def _is_full(self, message: Message) -> bool:
        return self.rules.refuses and self.would_overflow(message)

    def would_overflow(self, message: Message) -> bool:
        rules = self.rules
        size = message.size
        if rules.length_max < 1 or size > rules.bytes_max:
            return True
        count, held = self.ready(), self.ready_bytes()
        for lane in self.own:
            count += lane.incoming
            held += lane.incoming_bytes
        if count < rules.length_max and held + size <= rules.bytes_max:
            return False
        # Messages that consumers are waiting for never count against a limit: they leave as they are committed.
        staying: int = max(count - self._queue.dispatcher.credit(), 0)
        if staying < min(count, len(self._totals)):
            held = self._totals[-1] - self._totals[-1 - staying]
        return staying >= rules.length_max or held + size > rules.bytes_max

    def _note_size(self, size: int) -> None:
        totals = self._totals
        incoming = sum([lane.incoming for lane in self.own])
        if len(totals) > 2 * incoming:
            del totals[:-incoming]
        totals.append(size + (totals[-1] if totals else 0))

"""The deliveries of one channel or session that await settling, numbered in the order they went out."""

# Compiled with mypyc.

from .ports import Delivery, Source


class Ledger:
    def __init__(self, first_tag: int) -> None:
        self.unacknowledged: dict[int, Delivery] = {}
        self.next_tag = first_tag
        self.acknowledged = 0
        self._first_tag = first_tag
        self._oldest_tag = first_tag
        """No unacknowledged tag is lower."""
        self._touched: dict[Source, None] = {}
        self._last_touched: Source | None = None
        self._marks: list[tuple[int, float]] = []

    @property
    def delivered(self) -> int:
        return self.next_tag - self._first_tag

    def record(self, delivery: Delivery, no_ack: bool) -> int:
        tag = self.next_tag
        self.next_tag = tag + 1
        if not no_ack:
            self.unacknowledged[tag] = delivery
        return tag

    def tags_between(self, start: int, end: int) -> list[int]:
        start, end = max(start, self._oldest_tag), min(end, self.next_tag)
        if end - start > 4 * len(self.unacknowledged):
            return sorted([tag for tag in self.unacknowledged if start <= tag < end])
        return [tag for tag in range(start, end) if tag in self.unacknowledged]

    def touch(self, source: Source) -> None:
        """Have the next `wake` reach this source."""
        if source is not self._last_touched:
            self._last_touched = source
            self._touched[source] = None

    def wake(self) -> None:
        """Call this after a run of settling."""
        if self._last_touched is not None:
            touched, self._touched, self._last_touched = self._touched, {}, None
            for source in touched:
                source.wake()

    def overdue_ms(self, now: float, default_ms: int) -> int:
        """Call this now and then. It returns the timeout that the oldest delivery has outlived, or 0."""
        if not self.unacknowledged:
            self._marks = []
            return 0
        if self._oldest_tag not in self.unacknowledged:
            self._oldest_tag = min(self.unacknowledged)
        # A mark says that every tag below its own was delivered by its time.
        marks = self._marks
        if not marks or marks[-1][0] < self.next_tag:
            marks.append((self.next_tag, now))
        while marks[0][0] <= self._oldest_tag:
            del marks[0]
        if len(marks) > 4096:
            del marks[1:-1:2]
        oldest = self.unacknowledged[self._oldest_tag]
        own_ms = 0 if oldest.consumer is None else oldest.consumer.ack_timeout_ms
        timeout_ms = own_ms or oldest.source.ack_timeout_ms() or default_ms
        return timeout_ms if (now - marks[0][1]) * 1000 >= timeout_ms else 0

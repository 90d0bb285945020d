"""Moves batches from a source to a sink. An item is a piece of a stream, or one message."""

import sys
from collections.abc import Callable
from typing import Any, Final

import trio

from .attempt import Attempt
from .link import Link, State

_STALL_SECONDS: Final = 3.0
_TAKES_PER_SECOND: Final = 20


class Source[Item]:
    """Notifies the attempt's `changed` when it has items."""

    is_paused = False

    def has_items(self) -> bool:
        raise NotImplementedError

    def is_exhausted(self) -> bool:
        """Whether all that the link was to move has been taken."""
        return False

    async def take(self, limit: int) -> list[Item]:
        """Up to `limit` messages. They stay at the source until they are settled."""
        raise NotImplementedError

    def count(self, items: list[Item]) -> int:
        return len(items)

    def settle(self, items: list[Item]) -> None:
        raise NotImplementedError

    def lag(self) -> int:
        raise NotImplementedError

    def obstacle(self) -> str | None:
        """Why messages that are there do not come, if that is known."""
        return None


class Sink[Item]:
    """Passes items to `on_done` once the destination has them on disk. It keeps and retries those that are refused."""

    on_done: Callable[[list[Item]], None]

    def has_room(self) -> bool:
        raise NotImplementedError

    def is_busy(self) -> bool:
        """Whether something waits for a confirm."""
        raise NotImplementedError

    def obstacle(self) -> str | None:
        """Why messages do not get through, if that is known."""
        raise NotImplementedError

    def send(self, items: list[Item]) -> None:
        raise NotImplementedError


class Gauge:
    """What a link that is connected says about itself."""

    def __init__(self, source: Source[Any], sink: Sink[Any]) -> None:
        self._source = source
        self._sink = sink
        self.progress_at = trio.current_time()

    def lag(self) -> int:
        return self._source.lag()

    def state(self) -> tuple[State, str | None]:
        if self._source.is_paused:
            return "paused", "Its position is paused at the source: resume it there with `tailrace groups resume`."
        if obstacle := self._sink.obstacle() or self._source.obstacle():
            return "blocked", obstacle
        if self._sink.is_busy() and (waited := trio.current_time() - self.progress_at) > _STALL_SECONDS:
            return "blocked", f"The destination has confirmed nothing for {waited:.0f} seconds."
        return "running", None


async def pump[Item](
    link: Link,
    attempt: Attempt,
    source: Source[Item],
    sink: Sink[Item],
    *,
    rate: float | None = None,
    on_confirm: bool = True,
    prepare: Callable[[list[Item]], list[Item]] | None = None,
) -> None:
    """Return once the link is stopping or has moved all that it was to, and nothing is in flight.

    Args:
        rate: Messages per second, at most.
        on_confirm: If False, messages are settled as they are sent, so a failure loses those in flight.
        prepare: Changes items in place, and returns those to send. It settles the others itself.
    """
    row, gauge = link.row, Gauge(source, sink)

    def settle(items: list[Item]) -> None:
        count = source.count(items)
        source.settle(items)
        row.moved += count
        if row.remaining is not None:
            row.remaining -= count
        link.save()

    def done(items: list[Item]) -> None:
        gauge.progress_at = trio.current_time()
        if on_confirm and items:
            settle(items)
        attempt.changed.notify()

    def can_move() -> bool:
        return source.has_items() and sink.has_room() and not source.is_paused

    sink.on_done = done
    link.note_running(gauge)
    left = sys.maxsize if row.remaining is None else row.remaining
    most = sys.maxsize if rate is None else max(1, int(rate / _TAKES_PER_SECOND))
    due = trio.current_time()
    try:
        while left and not source.is_exhausted():
            if rate is not None:
                with trio.move_on_at(due):
                    await attempt.changed.until(lambda: link.is_stopping)
            await attempt.changed.until(lambda: link.is_stopping or can_move())
            if link.is_stopping:
                break
            items = await source.take(min(left, most))
            count = source.count(items)
            left -= count
            if rate is not None:
                due = max(due, trio.current_time() - 1 / _TAKES_PER_SECOND) + count / rate
            if items := items if prepare is None else prepare(items):
                if not sink.is_busy():
                    gauge.progress_at = trio.current_time()
                sink.send(items)
                if not on_confirm:
                    settle(items)
        await attempt.changed.until(lambda: not sink.is_busy() or (link.is_stopping and sink.obstacle()))
    finally:
        link.note_stopped()

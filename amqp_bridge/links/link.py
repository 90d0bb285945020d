"""Running, retrying, pausing and reporting, for every kind of link."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, ClassVar, Final, Literal, NamedTuple

import trio

from ...streams.client.errors import ClientError
from ...streams.cursor import Cursor
from ...streams.stream import Stream
from ..queues.queue import Queue
from .address import Address
from .attempt import Attempt, run_attempt
from .errors import LinkStoppedError
from .loops import Leg
from .rows import Leftover

if TYPE_CHECKING:
    from .pump import Gauge
    from .site import Site

_logger = logging.getLogger(__name__)

_FIRST_DELAY_SECONDS: Final = 0.05
_DRAIN_SECONDS: Final = 2.0
_STEADY_SECONDS: Final = 5.0
_WATCH_SECONDS: Final = 1.0

State = Literal["starting", "running", "blocked", "retrying", "paused", "error"]


class Status(NamedTuple):
    state: State
    moved: int
    lag: int | None
    error: str | None


class Link:
    """A subclass implements `work` and `watch`. The row outlives this object, which a new definition replaces."""

    kind: ClassVar[str]

    def __init__(self, site: Site, key: tuple[str, ...], setter: str | None, reconnect_seconds: float) -> None:
        self.site = site
        self.key = (self.kind, *key)
        self.name = key[0]
        self.title = f"{self.kind} {self.name!r}"
        self.setter = setter
        self.row = site.row(self.key)
        self.reconnect_seconds = reconnect_seconds
        self.changed_at = site.commits.clock()
        self.attempts = 0
        self.leg: Leg | None = None
        """Set if it moves messages from one queue or stream to another, without end."""
        self.gauge: Gauge | None = None
        """Set while messages can flow."""
        self.is_stopping = False
        """The attempt should take no more messages, and return once those in flight are confirmed."""
        self.tried = trio.Event()
        """Set once it has run, failed or been found paused."""
        self.ended = trio.Event()
        self._failure: Exception | None = None
        self._lag: int | None = None
        self._is_retired = False
        self._is_saving = False
        self._scope = trio.CancelScope()
        self._attempt: Attempt | None = None

    # For a subclass.

    async def work(self, attempt: Attempt) -> None:
        """Connect and move messages, until `is_stopping`."""
        raise NotImplementedError

    async def watch(self, attempt: Attempt) -> None:
        """While it is paused: connect to the source and `keep_lag`, or return if the lag cannot be learnt."""
        raise NotImplementedError

    async def keep_lag(self, ask: Callable[[], Awaitable[int | None]]) -> None:
        while True:
            self._lag = await ask()
            await trio.sleep(_WATCH_SECONDS)

    def local_source(self) -> Cursor | Queue | None:
        """The cursor or queue that it reads, if that is on this broker."""
        return None

    def find_local(self, addresses: Sequence[Address], name: str) -> Cursor | Queue | None:
        vhost = self.site.broker.vhosts.get(addresses[0].uri.vhost) if addresses[0].is_local else None
        found = vhost.destinations.get(name) if vhost else None
        if isinstance(found, Stream):
            return found.cursors.by_name.get(self.row.cursor) if self.row.is_held else None
        return found if isinstance(found, Queue) else None

    def save(self) -> None:
        """The row is committed with the next round."""
        if not self._is_saving:
            self._is_saving = True
            self.site.commits.before_seal(self._store, urgent=False)

    async def saved(self) -> None:
        self.save()
        await self.site.commits.synced()

    async def will_leave(self, leftover: Leftover) -> None:
        """Call this before making something on a broker, so that even after a crash it is removed with the link."""
        self.site.sweeper.forget(leftover)
        if leftover not in self.row.leftovers:
            # One on a broker that the link has moved away from stays listed, behind the others: it may be gone.
            self.row.leftovers = [leftover, *(each for each in self.row.leftovers if not each.is_same(leftover))]
            await self.saved()

    # For an operator.

    def status(self) -> Status:
        source, gauge, failure = self.local_source(), self.gauge, self._failure
        lag = gauge.lag() if gauge else self._lag
        if isinstance(source, Queue):
            lag = source.ready + source.unacknowledged
        elif source is not None:  # While the link runs, its cursor is a moment behind it.
            lag = source.stream.next_offset - (self.row.position or 0) if gauge else source.lag
        state: State = "starting"
        error = None
        if self._is_paused() or (isinstance(source, Cursor) and source.paused):
            state, error = "paused", self.site.broker.standstill.reason
        elif gauge is not None:
            state, error = gauge.state()
        elif failure is not None:
            is_final = isinstance(failure, LinkStoppedError) or not self.reconnect_seconds
            state, error = "error" if is_final else "retrying", str(failure)
        return Status(state, self.row.moved, lag, error)

    def pause(self) -> None:
        # A cursor on this broker carries the pause itself, so that `tailrace groups` sees and ends the same one.
        if isinstance(cursor := self.local_source(), Cursor):
            cursor.pause()
        else:
            self.row.is_paused = True
            self.save()
            self.restart()

    def resume(self) -> None:
        if isinstance(cursor := self.local_source(), Cursor):
            cursor.resume()
        self.row.is_paused = False
        self.save()
        if self.gauge is None:
            self._failure = None
            self.restart()

    def restart(self) -> None:
        """End the attempt or the wait that is under way. What is in flight gets a moment to be confirmed."""
        self.is_stopping = True
        self._scope.deadline = min(self._scope.deadline, trio.current_time() + _DRAIN_SECONDS * bool(self.gauge))
        if self._attempt is not None:
            self._attempt.changed.notify()

    def retire(self) -> None:
        self._is_retired = True
        self.restart()

    # Running.

    async def run(self, predecessor: Link | None) -> None:
        if predecessor is not None:
            await predecessor.ended.wait()
        delay = 0.0
        while not self._is_retired:
            self.is_stopping = False
            with trio.CancelScope() as self._scope:
                began, moved = trio.current_time(), self.row.moved
                await self._try()
                if self.is_stopping:
                    self._failure, delay = None, 0.0
                    continue
                was_steady = self.row.moved > moved or trio.current_time() - began > _STEADY_SECONDS
                delay = min(_FIRST_DELAY_SECONDS if was_steady or not delay else 2 * delay, self.reconnect_seconds)
                await trio.sleep(delay * self.site.commits.random.uniform(0.8, 1) if delay else float("inf"))
        self.ended.set()

    def note_running(self, gauge: Gauge) -> None:
        if self._failure is not None:
            _logger.info("The %s in virtual host %r runs again.", self.title, self.site.vhost.name)
        self.tried.set()
        self.gauge, self._failure, self.changed_at = gauge, None, self.site.commits.clock()

    def note_stopped(self) -> None:
        if self.gauge is not None:
            self._lag, self.gauge, self.changed_at = self.gauge.lag(), None, self.site.commits.clock()

    async def _try(self) -> None:
        self.attempts += 1
        try:
            await run_attempt(self.site.dial, f"Tailrace {self.title}", self.setter, self.attempts - 1, self._work)
        except ClientError as error:
            if str(error) != str(self._failure) and not self.is_stopping:
                _logger.warning("The %s in virtual host %r is down. %s", self.title, self.site.vhost.name, error)
            self._failure = error.with_traceback(None)
        finally:
            self._attempt = None
            self.note_stopped()
            self.tried.set()

    async def _work(self, attempt: Attempt) -> None:
        self._attempt = attempt
        if not self._is_paused():
            await self.work(attempt)
            return
        self.tried.set()
        if self.site.broker.standstill.reason is None and self.local_source() is None:
            await self.watch(attempt)
            self._lag = None
        await trio.sleep_forever()

    def _is_paused(self) -> bool:
        return self.row.is_paused or self.site.broker.standstill.reason is not None

    def _store(self) -> None:
        self._is_saving = False
        self.site.store(self.key, self.row)

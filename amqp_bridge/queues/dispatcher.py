"""Moves messages out of a queue: to consumers, and to their death when they expire, overflow or are rejected."""

# Compiled with mypyc.

from collections import deque
from functools import partial
from typing import TYPE_CHECKING, Any, Final

from ...segments.errors import LogDamageError
from ...streams.commit import Committer
from ...streams.destination import Destination
from ...streams.errors import StreamDamageError
from ...streams.turns import Job
from ..formats import with_headers
from ..message import NO_TTL, Message
from ..ports import Consumer, Delivery, Source
from .backlog import Backlog
from .consumers import Consumers
from .lane import Lane, NotLoadedError
from .notes import amended, noted
from .rules import UNLIMITED
from .timer import Timer

if TYPE_CHECKING:
    from .queue import Queue

_DEATHS_PER_TURN: Final = 1000
_DOOMED_MAX: Final = 100_000
"""With this many dead letters waiting for their target, the queue hands out nothing more."""
_RETRY_MS: Final = 200
_MENDING_MS: Final = 500


class BusyError(Exception):
    """The queue cannot answer yet. Ask again from `Dispatcher.when_ready`."""


class Dispatcher(Source):
    def __init__(self, queue: Queue, commits: Committer, backlog: Backlog) -> None:
        self._queue = queue
        self._counters: Destination = queue
        self._commits = commits
        self._backlog = backlog
        self.consumers = Consumers()
        self.may_deliver = False
        self.is_stopped = False
        self.redelivered = 0
        self._doomed: deque[tuple[Delivery, str]] | None = None
        self._is_blocked = False  # The first doomed message found no room, and waits for the timer.
        self._is_loading = False
        self._is_continuing = False
        self._timer: Timer | None = None
        self._timer_due = UNLIMITED
        self._waiters: list[Job] = []

    # As a source.

    def attach(self, consumer: Consumer) -> None:
        self._require_readable()
        self.consumers.add(consumer, self._backlog.rules, self._queue.title)
        self._queue.consumers_changed()

    def detach(self, consumer: Consumer) -> None:
        self.consumers.remove(consumer, self._backlog.rules)
        self._queue.consumers_changed()

    def ack_timeout_ms(self) -> int:
        return self._backlog.rules.ack_timeout_ms

    def resume(self, consumer: Consumer) -> None:
        self.consumers.resume(consumer)

    def wake(self) -> None:
        self._run(False)

    def available(self, consumer: Consumer) -> int:
        is_served = self.consumers.is_active(consumer) and self._backlog.head() is not None and not self._is_choked()
        return self._backlog.ready() if is_served else 0

    def modify(self, delivery: Delivery, has_failed: bool, annotations: dict[Any, object]) -> None:
        lane = self._backlog.lane(delivery.lane)
        if lane is not None and self._backlog.rules.is_quorum and (has_failed or annotations):
            lane.note(delivery.offset, amended(lane.notes.get(delivery.offset), has_failed, annotations))

    def ack(self, delivery: Delivery) -> None:
        self._counters.acknowledged += 1
        self._settle(delivery)

    def requeue(self, delivery: Delivery) -> None:
        lane, rules = self._backlog.lane(delivery.lane), self._backlog.rules
        if lane is None:
            return
        if rules.is_quorum and lane.count_return(delivery.offset) > rules.delivery_limit:
            self._doom(delivery, "delivery_limit")
        else:
            lane.put_back(delivery.offset, delivery.size)

    def reject(self, delivery: Delivery) -> None:
        self._doom(delivery, "rejected")

    async def prepare_reject(self, delivery: Delivery) -> None:
        lane = self._backlog.lane(delivery.lane)
        if lane is not None and self._backlog.rules.dead_letter_exchange is not None:
            delivery.message = await self._queue.read(lane, delivery.offset)

    # For the queue.

    def arrived(self) -> None:
        self._run(True)

    def credit(self) -> int:
        return sum([consumer.credit() for consumer in self.consumers.line])

    def get(self, no_ack: bool) -> tuple[Message, Delivery] | None:
        """Take the next message, if there is one. Raises `BusyError` if that takes waiting."""
        self._run(False, True)
        self._require_readable()
        while (lane := self._backlog.head()) is not None and not self._is_choked():
            if self._is_loading or self._is_continuing or not self.may_deliver:
                raise BusyError
            offset = lane.head()
            try:
                page = lane.find(offset)
            except NotLoadedError as missing:
                self._load(missing)
                raise BusyError from None
            except LogDamageError as damage:
                self._damaged(damage)
                self._require_readable()
            else:
                if page is not None:
                    taken = self._hand_out(lane, offset, page.message(offset), no_ack)
                    self._run(False)
                    return taken
                self._run(False, True)
        return None

    def when_ready(self, job: Job) -> None:
        if self._is_loading:
            self._waiters.append(job)
        elif self._is_continuing:
            self._commits.turns.later(job)
        else:
            self._commits.after_commit(partial(self._commits.turns.soon, job))

    def cancel_consumers(self) -> None:
        for consumer in self._detach_all():
            consumer.cancelled()

    def _detach_all(self) -> list[Consumer]:
        detached, self.consumers = self.consumers.all, Consumers()
        return detached

    def stop(self) -> None:
        self.is_stopped = True
        if self._timer is not None:
            self._timer.clear()

    # The work.

    def _run(self, on_arrival: bool, keep_pages: bool = False) -> None:
        backlog = self._backlog
        if self.is_stopped or backlog.damage is not None:
            return
        if self.consumers.outranked is not None and self._queue.unacknowledged <= len(self._doomed or ()):
            self.consumers.elect(backlog.rules)
        served: list[Consumer] = []
        try:
            try:
                self._bury_doomed()
            except NotLoadedError as missing:
                self._load(missing)
            self._drain(on_arrival, served)
        except NotLoadedError as missing:
            self._load(missing)
        except LogDamageError as damage:
            self._commits.turns.soon(partial(self._damaged, damage))
        for consumer in served if len(served) < 2 else list(dict.fromkeys(served)):
            consumer.flush()
        if not self.consumers.all and not keep_pages:
            for lane in backlog.lanes:
                lane.page = None

    def _drain(self, on_arrival: bool, served: list[Consumer]) -> None:
        backlog, consumers = self._backlog, self.consumers
        rules = backlog.rules
        now = deaths = 0
        while (lane := backlog.head()) is not None and not self._is_choked():
            consumer = consumers.next() if self.may_deliver else None
            is_over = backlog.is_over_limit()
            may_expire = (lane.has_ttls or rules.ttl_ms < UNLIMITED) and not rules.is_standstill
            if consumer is None and not is_over and not may_expire:
                return
            offset = lane.head()
            page = lane.find(offset)
            if page is None:
                continue
            message = page.message(offset)
            reason = ""
            expiry = UNLIMITED
            # A message that arrives while a consumer waits for it never counts as having been in the queue.
            if consumer is None or not on_arrival or offset < lane.arrived_from:
                if may_expire:
                    now = now or self._commits.clock()
                    ttl_ms = rules.ttl_ms if message.ttl_ms == NO_TTL else min(message.ttl_ms, rules.ttl_ms)
                    expiry = page.timestamp + ttl_ms
                reason = "expired" if expiry <= now else "maxlen" if is_over else ""
            if reason:
                deaths += 1
                if deaths > _DEATHS_PER_TURN or (rules.dead_letter_exchange is not None and self._commits.is_full()):
                    self._continue()
                    return
                delivery = self._take(lane, offset, message)
                if self._doomed or not self._bury(delivery, message, reason):
                    self._doom(delivery, reason)
            elif consumer is not None:
                message, delivery = self._hand_out(lane, offset, message, consumer.no_ack)
                consumer.deliver(message, delivery)
                consumers.served()
                if not served or served[-1] is not consumer:
                    served.append(consumer)
            else:
                self._run_at(expiry, now)
                return

    def _take(self, lane: Lane, offset: int, message: Message) -> Delivery:
        size = message.size if lane.number >= 0 else 0
        return Delivery(self, lane.number, offset, size, lane.take(offset, size))

    def _hand_out(self, lane: Lane, offset: int, message: Message, no_ack: bool) -> tuple[Message, Delivery]:
        delivery = self._take(lane, offset, message)
        self._backlog.served(lane)
        self._counters.delivered += 1
        if delivery.redelivered:
            self.redelivered += 1
            if offset in lane.returns:
                note = lane.notes.get(offset)
                message = with_headers(noted(message, note), {"x-delivery-count": lane.returns[offset]})
                if note is not None:
                    delivery.failures = note.failures
        if no_ack:
            lane.settle(offset, delivery.size)
        return message, delivery

    def _settle(self, delivery: Delivery) -> None:
        lane = self._backlog.lane(delivery.lane)
        if lane is not None:
            lane.settle(delivery.offset, delivery.size)

    # Dead letters. One that cannot go yet stays unsettled here, so a restart makes it ready again.

    def _has_afterlife(self, reason: str) -> bool:
        rules = self._backlog.rules
        return rules.dead_letter_exchange is not None or (rules.parks and reason == "delivery_limit")

    def _doom(self, delivery: Delivery, reason: str) -> None:
        if not self._has_afterlife(reason):
            self._settle(delivery)
        elif self._doomed or delivery.message is None or not self._bury(delivery, delivery.message, reason):
            if self._doomed is None:
                self._doomed = deque()
            delivery.consumer = delivery.message = None
            self._doomed.append((delivery, reason))

    def _bury(self, delivery: Delivery, message: Message, reason: str) -> bool:
        """Publish the dead letter and settle the message, in one round."""
        lane = self._backlog.lane(delivery.lane)
        if lane is not None:
            message = noted(message, lane.notes.get(delivery.offset))
        if self._has_afterlife(reason) and not self._queue.dead_letter(message, reason):
            self._is_blocked = True
            now: int = self._commits.clock()
            self._run_at(now + _RETRY_MS, now)
            return False
        self._settle(delivery)
        return True

    def _bury_doomed(self) -> None:
        doomed = self._doomed
        deaths = 0
        while doomed and not self._is_blocked:
            deaths += 1
            if deaths > _DEATHS_PER_TURN or self._commits.is_full():
                self._continue()
                return
            delivery, reason = doomed[0]
            lane = self._backlog.lane(delivery.lane)
            page = None if lane is None else lane.find(delivery.offset)
            if page is None:
                self._settle(delivery)
            elif not self._bury(delivery, page.message(delivery.offset), reason):
                return
            doomed.popleft()
        if not doomed:
            self._doomed = None

    def _is_choked(self) -> bool:
        return self._doomed is not None and len(self._doomed) >= _DOOMED_MAX

    # Waiting.

    def _continue(self) -> None:
        if not self._is_continuing:
            self._is_continuing = True
            self._commits.turns.later(self._continued)

    def _continued(self) -> None:
        if self._commits.is_full():
            self._commits.when_room(self._continued)
        else:
            self._is_continuing = False
            self.wake()

    def _run_at(self, due: int, now: int) -> None:
        if due < self._timer_due:
            self._timer_due = due
            if self._timer is None:
                self._timer = Timer(self._commits.turns, self._timer_fired)
            self._timer.within(due - now)

    def _timer_fired(self) -> None:
        self._timer_due = UNLIMITED
        self._is_blocked = False
        self.wake()

    def _load(self, missing: NotLoadedError) -> None:
        if not self._is_loading:
            self._is_loading = True
            self._commits.turns.spawn(partial(self._read, missing.lane, missing.offset))

    async def _read(self, lane: Lane, offset: int) -> None:
        try:
            lane.turn_to(offset, await self._commits.reader.read(lane.log, offset))
        except LogDamageError as damage:
            if lane in self._backlog.lanes:
                self._damaged(damage)
        self._is_loading = False
        waiters, self._waiters = self._waiters, []
        with self._commits.turns:
            self._run(False, bool(waiters))
            for job in waiters:
                job()

    def _damaged(self, damage: LogDamageError) -> None:
        self._backlog.damage = f"In {self._queue.title}, {damage}. Purge the queue, or {self._commits.damage_remedy}."
        if self._commits.replication is not None:
            Timer(self._commits.turns, self._retry_damaged).within(_MENDING_MS)
        for delivery, _ in self._doomed or ():
            if (lane := self._backlog.lane(delivery.lane)) is not None:
                lane.put_back(delivery.offset, delivery.size)
        self._doomed = None
        for consumer in self._detach_all():
            consumer.failed(StreamDamageError(self._backlog.damage))

    def _retry_damaged(self) -> None:
        """Another replica may have mended it."""
        self._backlog.damage = None
        self.wake()

    def _require_readable(self) -> None:
        if self._backlog.damage is not None:
            raise StreamDamageError(self._backlog.damage)

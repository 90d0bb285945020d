"""A queue: its definition and its life, around a backlog and a dispatcher."""

import logging
from typing import TYPE_CHECKING

import trio

from ...protocol.amqp091 import tables
from ...protocol.errors import PeerError
from ...segments.errors import LogDamageError
from ...segments.log import Log
from ...segments.retention import segment_span_for
from ...streams.alarms import DISK
from ...streams.destination import Destination
from ...streams.errors import BrokerError, PreconditionFailedError, ResourceLockedError, StreamDamageError
from ...streams.stream import find_stream
from ..message import Message
from ..ports import Delivery
from .arguments import SOURCE_STREAM
from .backlog import Backlog
from .deaths import dead_letter
from .dispatcher import BusyError, Dispatcher
from .lane import Lane
from .private_lane import PrivateLane
from .rows import QueueRow
from .rules import UNLIMITED, Rules
from .stream_lane import StreamCursor
from .timer import Timer

if TYPE_CHECKING:
    from ..host import Host

_logger = logging.getLogger(__name__)


class Queue(Destination):
    """Get one from `Host.create_queue`. Fronts publish to `backlog` and consume from `dispatcher`.

    `owner` is the session that has an exclusive queue. `source_start` places a new queue on its source stream.
    """

    def __init__(
        self, host: Host, name: str, row: QueueRow, durable: bool, owner: object = None, source_start: int | None = None
    ) -> None:
        super().__init__(host.vhost, name, row.kind, tables.decode_table(row.arguments), durable)
        self.host = host
        self.row = row
        self.owner = owner
        self.backlog = Backlog(self, self._rules())
        self.dispatcher = Dispatcher(self, self.commits, self.backlog)
        self.source: StreamCursor | None = None
        self.is_rewinding = False
        self._used_at = trio.current_time()
        self._expiry: Timer | None = None
        for priority, log_id in row.log_ids.items():
            self._open_lane(priority, self.commits.log(log_id))
        if row.has_source:
            self.source = StreamCursor(self, find_stream(self.vhost, str(self.arguments[SOURCE_STREAM])), source_start)
        if row.is_delivering:
            for lane in self.backlog.lanes:
                lane.delivered_below = lane.end
            self._save_delivered()
        self._watch_expiry()

    @property
    def rules(self) -> Rules:
        return self.backlog.rules

    @property
    def auto_delete(self) -> bool:
        return self.row.auto_delete

    @property
    def ready(self) -> int:
        return self.backlog.ready()

    @property
    def unacknowledged(self) -> int:
        """This includes dead letters that wait for room in their target."""
        return sum(lane.out for lane in self.backlog.lanes)

    @property
    def ready_bytes(self) -> int:
        return self.backlog.ready_bytes()

    @property
    def unacknowledged_bytes(self) -> int:
        return sum(lane.out_bytes for lane in self.backlog.own)

    @property
    def disk_bytes(self) -> int:
        return sum(lane.log.size for lane in self.backlog.own)

    @property
    def consumer_count(self) -> int:
        return len(self.dispatcher.consumers.all)

    def get_nowait(self, no_ack: bool) -> tuple[Message, Delivery] | None:
        """As `Dispatcher.get`."""
        if self.rules.is_quorum and self.rules.is_single_active:
            raise ResourceLockedError(
                f"cannot obtain access to locked {self.title}. "
                "basic.get operations are not supported by quorum queues with single active consumer"
            )
        self.use()
        self._start_delivering()
        return self.dispatcher.get(no_ack)

    async def get(self, no_ack: bool) -> tuple[Message, Delivery] | None:
        while True:
            try:
                return self.get_nowait(no_ack)
            except BusyError:
                ready = trio.Event()
                self.dispatcher.when_ready(ready.set)
                await ready.wait()

    async def read(self, lane: Lane, offset: int) -> Message | None:
        try:
            records = await self.commits.reader.read(lane.log, offset)
            is_there = records and records[0].first_offset <= offset
            return lane.open_page(records[0], offset).message(offset) if is_there else None
        except LogDamageError as damage:
            raise StreamDamageError(f"In {self.title}, {damage}.") from None

    def purge(self) -> int:
        """Settle the ready messages, and return how many there were."""
        self.backlog.damage = None
        return sum(lane.purge() for lane in self.backlog.lanes)

    def use(self) -> None:
        """Start the wait of `x-expires` again."""
        self._used_at = trio.current_time()

    # For the parts of the queue.

    def create_lane(self, priority: int) -> PrivateLane:
        log = self.commits.create_log(self.durable)
        self.row.log_ids[priority] = log.id
        self.save()
        return self._open_lane(priority, log)

    def consumers_changed(self) -> None:
        self.use()
        if self.consumer_count:
            self._start_delivering()
        elif self.auto_delete and not self.dispatcher.is_stopped:
            self.delete()
        else:
            self._watch_expiry()

    def dead_letter(self, message: Message, reason: str) -> bool:
        """Publish a message that died here. Return False, having done nothing, if it cannot all go yet."""
        if DISK in self.vhost.alarms.active:
            return False
        try:
            letter, names = self._address_letter(message, reason)
            route = self.host.route_to(names)
            return not names or (route.has_room(letter) and route.put(letter))
        except (BrokerError, PeerError) as error:
            self.host.warn_once(f"A dead letter stays in {self.title}: {error}")
            return False

    def source_deleted(self) -> None:
        self.source = None
        self.row.has_source = False
        self.save()
        if not any(lane.ready() or lane.out or lane.incoming for lane in self.backlog.own):
            self.delete()

    def save(self) -> None:
        if self.durable and not self.is_deleted:
            self.host.rows.put((self.name,), self.row)

    def close(self) -> None:
        """The broker is stopping cleanly."""
        if self.row.is_delivering:
            self._save_delivered()

    # As a destination.

    def policy_changed(self) -> None:
        expires_ms = self.rules.expires_ms
        self.backlog.rules = self._rules()
        if self.rules.expires_ms != expires_ms:
            self.use()
            self._watch_expiry()
        self.commits.turns.later(self.dispatcher.wake)

    def deleted(self) -> None:
        self.dispatcher.stop()
        if self._expiry is not None:
            self._expiry.clear()
        if self.source is not None:
            self.source.drop()
        for lane in self.backlog.own:
            lane.drop()
        self.backlog.lanes, self.backlog.own = [], []
        self.host.forget(self)
        self.dispatcher.cancel_consumers()

    def _address_letter(self, message: Message, reason: str) -> tuple[Message, list[str]]:
        """The dead letter and the queues that get it: none if it is to be dropped."""
        rules, router, now_ms = self.rules, self.vhost.router, self.commits.clock()
        if (exchange := rules.dead_letter_exchange) is not None:
            letter = dead_letter(message, self.name, reason, exchange, rules.dead_letter_key, now_ms)
            found = router.route(exchange, letter.keys, letter.properties).names if exchange in router.exchanges else []
            routed = [name for name in found if name in self.vhost.destinations or self.host.has_target(name)]
            if names := [name for name in routed if not letter.would_cycle(name)]:
                return letter.message, names
            if not routed and rules.keeps_dead_letters:
                raise PreconditionFailedError(f"exchange '{exchange}' is missing or routes it nowhere")
            if not (rules.keeps_dead_letters or (rules.parks and reason == "delivery_limit")):
                cause = "leads them in a circle" if routed else "is missing or routes them nowhere"
                self.host.warn_once(f"Dead letters of {self.title} are dropped: exchange '{exchange}' {cause}.")
                return message, []
        parking = self.host.parking_for(self).name
        return dead_letter(message, self.name, reason, "", parking, now_ms).message, [parking]

    def _rules(self) -> Rules:
        return Rules(self.kind, self.arguments, self.effective.values, bool(self.vhost.standstill.reason))

    def _open_lane(self, priority: int, log: Log) -> PrivateLane:
        lane = PrivateLane(self.commits, log, priority, self.dispatcher.arrived, self._reclaimable)
        if self.rules.retain_ms:
            log.segment_span_ms = segment_span_for(self.rules.retain_ms)
        self.backlog.add_lane(lane)
        return lane

    def _reclaimable(self) -> None:
        self.host.reclaimer.settled(self)

    def _start_delivering(self) -> None:
        if not self.row.is_delivering:
            self.row.is_delivering = True
            self.save()
            if self.durable:
                self.commits.after_commit(self._allow_deliveries)
            else:
                self.dispatcher.may_deliver = True

    def _allow_deliveries(self) -> None:
        self.dispatcher.may_deliver = True
        self.dispatcher.wake()

    def _save_delivered(self) -> None:
        for lane in self.backlog.lanes:
            lane.changed()
        self.row.is_delivering = False
        self.save()

    def _watch_expiry(self) -> None:
        if self.rules.expires_ms == UNLIMITED or self.consumer_count or self.dispatcher.is_stopped:
            return
        left_ms = self.rules.expires_ms - int((trio.current_time() - self._used_at) * 1000)
        if self._expiry is not None and left_ms <= 0:
            _logger.info("Deleting %s, which was not used for %d ms.", self.title, self.rules.expires_ms)
            self.delete()
        else:
            self._expiry = self._expiry or Timer(self.commits.turns, self._watch_expiry)
            self._expiry.within(left_ms)

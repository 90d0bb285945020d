"""An open channel, and what it does for each method that is not a publish or a settlement."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Final

from ...protocol.amqp091 import methods as m
from ...protocol.amqp091.codec import encode_method, method_name
from ...protocol.amqp091.replies import Reply
from ...protocol.errors import PeerError
from ...protocol.limits import HELD_BYTES_MAX, UNACKNOWLEDGED_MAX
from ...streams.destination import Destination
from ...streams.errors import NotAllowedError, NotFoundError, PreconditionFailedError
from ...streams.stream import Stream
from ..allowance import Allowance
from ..crossing.source import BasicStreamSource
from ..ports import Delivery, Source
from ..queues.arguments import CLASSIC, SOURCE_STREAM
from ..queues.dispatcher import BusyError
from ..queues.queue import Queue
from ..reply_to import REPLY_TO, Mailbox
from ..session import Session, counts
from .intake import Intake
from .outlet import REJECT, Outlet, Subscription

if TYPE_CHECKING:
    from .connection import AmqpConnection

_COUNT_MAX: Final = 2**32 - 1


class WaitError(Exception):
    """The connection is held, and the method must be handled again afterwards."""


class Channel:
    def __init__(self, connection: AmqpConnection, session: Session, allowance: Allowance, number: int) -> None:
        self.connection = connection
        self.session = session
        self.number = number
        frame_bytes_max = connection.inlet.frame_bytes_max
        self.intake = Intake(connection, session.publisher, allowance, number, frame_bytes_max)
        self.outlet = Outlet(connection, number, frame_bytes_max, connection.can("consumer_cancel_notify"), self._fail)
        self._last_declared = ""
        self._is_prepared = False

    def take(self, method: m.Method) -> None:
        if (handler := _HANDLERS.get(type(method))) is None:
            raise PeerError(f"unexpected {method_name(type(method))} on a channel", Reply.COMMAND_INVALID)
        handler(self, method)
        self.outlet.wake()

    def close(self) -> None:
        """Call `outlet.wake` afterwards, so that others get what this channel held."""
        self.intake.close()
        self.outlet.close()
        self.outlet.fail = lambda _: None  # It led back here, and a cycle would wait for the garbage collector.

    def check_rights(self) -> None:
        for subscription in self.outlet.subscriptions.values():
            if not isinstance(subscription.source, Mailbox):
                self.session.check("read", "queue", subscription.queue_name)

    def _fail(self, error: Exception) -> None:
        if self.connection.is_open(self):
            self.connection.fail(self.number, 0, error)

    def _reply(self, reply: m.Method, no_wait: bool = False) -> None:
        if not no_wait:
            self.connection.send(encode_method(self.number, reply))

    def _reply_once_stored(self, reply: m.Method, no_wait: bool = False) -> None:
        if not no_wait:
            self.connection.send_after_commit(encode_method(self.number, reply))

    def _queue_name(self, given: str) -> str:
        if not given and not self._last_declared:
            raise NotFoundError("no previously declared queue")
        return _clean(given) or self._last_declared

    def _queue(self, given: str, method: m.Method) -> Queue:
        found = self.session.find(self._queue_name(given), "read")
        if not isinstance(found, Queue):
            text = f"{method_name(type(method))} not supported by stream queues {found.title}"
            raise PeerError(text, Reply.NOT_IMPLEMENTED)
        return found

    # Definitions.

    def _exchange_declare(self, method: m.ExchangeDeclare) -> None:
        name = _clean(method.exchange)
        if method.passive and name:  # The default exchange cannot be declared even passively.
            self.session.vhost.router.exchange(name)
        else:
            flags = {"durable": method.durable, "auto_delete": method.auto_delete, "internal": method.internal}
            self.session.declare_exchange(name, method.type, method.arguments, **flags)
        self._reply_once_stored(m.ExchangeDeclareOk(), method.no_wait)

    def _exchange_delete(self, method: m.ExchangeDelete) -> None:
        self.session.delete_exchange(_clean(method.exchange), if_unused=method.if_unused)
        self._reply_once_stored(m.ExchangeDeleteOk(), method.no_wait)

    def _exchange_bind(self, method: m.ExchangeBind | m.ExchangeUnbind) -> None:
        is_bind = isinstance(method, m.ExchangeBind)
        change = self.session.bind if is_bind else self.session.unbind
        change(
            _clean(method.source), _clean(method.destination), method.routing_key, method.arguments, to_exchange=True
        )
        self._reply_once_stored(m.ExchangeBindOk() if is_bind else m.ExchangeUnbindOk(), method.no_wait)

    def _queue_declare(self, method: m.QueueDeclare) -> None:
        if method.queue == REPLY_TO or method.queue.startswith(f"{REPLY_TO}."):
            if method.queue != REPLY_TO and not self.session.host.has_target(method.queue):
                self.session.find(method.queue)
            self._reply(m.QueueDeclareOk(method.queue, 0, 1), method.no_wait)
        elif method.passive:
            self._declared(self.session.find(self._queue_name(method.queue)), method)
        elif SOURCE_STREAM in method.arguments:
            self.connection.suspend_channel(self, method, partial(self._declare_on_stream, method))
        else:
            self._declare(method, 0)

    async def _declare_on_stream(self, method: m.QueueDeclare) -> None:
        start = await self.session.source_start(_clean(method.queue), method.arguments)
        if self.connection.is_open(self):
            self._declare(method, start)

    def _declare(self, method: m.QueueDeclare, source_start: int) -> None:
        destination = self.session.declare_queue(
            _clean(method.queue),
            method.arguments,
            durable=method.durable,
            exclusive=method.exclusive,
            auto_delete=method.auto_delete,
            source_start=source_start,
        )
        self._declared(destination, method)

    def _declared(self, destination: Destination, method: m.QueueDeclare) -> None:
        if isinstance(destination, Queue):
            destination.use()
        self._last_declared = destination.name
        messages, consumers = counts(destination)
        self._reply_once_stored(
            m.QueueDeclareOk(destination.name, min(messages, _COUNT_MAX), consumers), method.no_wait
        )

    def _queue_bind(self, method: m.QueueBind | m.QueueUnbind) -> None:
        name = self._queue_name(method.queue)
        key = method.routing_key or ("" if method.queue else name)
        if isinstance(method, m.QueueBind):
            self.session.bind(_clean(method.exchange), name, key, method.arguments)
            self._reply_once_stored(m.QueueBindOk(), method.no_wait)
        else:
            self.session.unbind(_clean(method.exchange), name, key, method.arguments)
            self._reply_once_stored(m.QueueUnbindOk())

    def _queue_purge(self, method: m.QueuePurge) -> None:
        count = self._queue(method.queue, method).purge()
        self._reply_once_stored(m.QueuePurgeOk(min(count, _COUNT_MAX)), method.no_wait)

    def _queue_delete(self, method: m.QueueDelete) -> None:
        name = self._queue_name(method.queue)
        count = self.session.delete_queue(name, if_unused=method.if_unused, if_empty=method.if_empty)
        self._reply_once_stored(m.QueueDeleteOk(min(count, _COUNT_MAX)), method.no_wait)

    # Consuming.

    def _qos(self, method: m.BasicQos) -> None:
        if method.prefetch_size:
            raise PeerError(f"prefetch_size!=0 ({method.prefetch_size})", Reply.NOT_IMPLEMENTED)
        self._reply(m.BasicQosOk())
        if method.whole_channel:
            self.outlet.channel_prefetch = method.prefetch_count
            self.outlet.wake_all()
        else:
            self.outlet.consumer_prefetch = method.prefetch_count

    def _consume(self, method: m.BasicConsume) -> None:
        outlet = self.outlet
        tag = method.consumer_tag or self.session.host.random_name("amq.ctag-")
        if tag in outlet.subscriptions:
            raise NotAllowedError(f"attempt to reuse consumer tag '{tag}'")
        name = self._queue_name(method.queue)
        source = self._source(name)
        subscription = Subscription(outlet, source, name, tag, method.no_ack, method.exclusive, method.arguments)
        source.attach(subscription)
        outlet.subscriptions[tag] = subscription
        subscription.grew(subscription.argument_bytes)
        if isinstance(source, Mailbox):
            self.intake.mailbox = source.name
        self._reply(m.BasicConsumeOk(tag), method.no_wait)
        source.wake()

    def _source(self, name: str) -> Source:
        if name == REPLY_TO:
            if self.intake.mailbox is not None:
                raise PreconditionFailedError("reply consumer already set")
            return Mailbox(self.session.host)
        found = self.session.find(name, "read")
        lacks_prefetch = isinstance(found, Stream) and not self.outlet.consumer_prefetch  # That error comes first.
        if self.outlet.channel_prefetch and found.kind != CLASSIC and not lacks_prefetch:
            raise PeerError(f"{found.title} does not support global qos", Reply.NOT_IMPLEMENTED)
        if isinstance(found, Stream):
            return BasicStreamSource(found)
        assert isinstance(found, Queue)
        return found.dispatcher

    def _cancel(self, method: m.BasicCancel) -> None:
        subscription = self.outlet.subscriptions.get(method.consumer_tag)
        if subscription is not None and isinstance(subscription.source, Mailbox):
            self.intake.mailbox = None
        self.outlet.cancel(method.consumer_tag)
        self._reply(m.BasicCancelOk(method.consumer_tag), method.no_wait)

    def _get(self, method: m.BasicGet) -> None:
        queue = self._queue(method.queue, method)
        if len(self.outlet.unacknowledged) >= UNACKNOWLEDGED_MAX and not method.no_ack:
            raise PreconditionFailedError(f"this channel already holds {UNACKNOWLEDGED_MAX} unacknowledged messages")
        try:
            taken = queue.get_nowait(method.no_ack)
        except BusyError:
            self.connection.hold()
            queue.dispatcher.when_ready(self.connection.release)
            raise WaitError from None
        if taken is None:
            self._reply(m.BasicGetEmpty())
        else:
            self.outlet.hand(*taken, method.no_ack, queue.ready)
            if self.connection.congested:  # End this pass, so that a client which does not read is noticed.
                self.connection.hold()
                self.connection.commits.turns.later(self.connection.release)

    def _recover(self, method: m.BasicRecover | m.BasicRecoverAsync) -> None:
        if not method.requeue:
            raise PeerError("requeue=false", Reply.NOT_IMPLEMENTED)
        self.outlet.requeue_all()
        self._reply(m.BasicRecoverOk(), isinstance(method, m.BasicRecoverAsync))

    # Modes.

    def _confirm_select(self, method: m.ConfirmSelect) -> None:
        if self.intake.held is not None:
            raise PreconditionFailedError("cannot switch from tx to confirm mode")
        self.intake.confirms = True
        self._reply(m.ConfirmSelectOk(), method.no_wait)

    def _tx_select(self, method: m.TxSelect) -> None:
        if self.intake.confirms:
            raise PreconditionFailedError("cannot switch from confirm to tx mode")
        if self.intake.held is None:
            self.intake.held, self.outlet.held = [], []
        self._reply(m.TxSelectOk())

    def _tx_commit(self, method: m.TxCommit) -> None:
        self._require_transaction()
        rejected = [delivery for _, delivery, outcome in self.outlet.held or () if outcome == REJECT]
        if rejected and not self._is_prepared:
            if sum(delivery.size for delivery in rejected) > HELD_BYTES_MAX:
                raise PreconditionFailedError(f"a transaction may reject at most {HELD_BYTES_MAX} bytes of messages")
            self.connection.suspend_channel(self, method, partial(self._prepare, rejected))
            raise WaitError
        if not self.intake.admit_held():
            raise WaitError
        self._is_prepared = False
        is_whole = self.intake.commit()
        self.outlet.commit()
        if not is_whole:
            raise PreconditionFailedError("partial tx completion")
        self._reply_once_stored(m.TxCommitOk())

    async def _prepare(self, rejected: list[Delivery]) -> None:
        for delivery in rejected:
            await delivery.source.prepare_reject(delivery)
        self._is_prepared = True

    def _tx_rollback(self, method: m.TxRollback) -> None:
        self._require_transaction()
        self.intake.roll_back()
        self.outlet.roll_back()
        self._reply(m.TxRollbackOk())

    def _require_transaction(self) -> None:
        if self.intake.held is None:
            raise PreconditionFailedError("channel is not transactional")

    def _flow(self, method: m.ChannelFlow) -> None:
        if not method.active:
            raise PeerError("active=false", Reply.NOT_IMPLEMENTED)
        self._reply(m.ChannelFlowOk(True))


def _clean(name: str) -> str:
    return name.replace("\r", "").replace("\n", "")


_HANDLERS: Final[dict[type[m.Method], Callable[[Channel, Any], object]]] = {
    m.AccessRequest: lambda channel, _: channel._reply(m.AccessRequestOk(1)),
    m.BasicCancel: Channel._cancel,
    m.BasicCancelOk: lambda channel, _: None,
    m.BasicConsume: Channel._consume,
    m.BasicGet: Channel._get,
    m.BasicQos: Channel._qos,
    m.BasicRecover: Channel._recover,
    m.BasicRecoverAsync: Channel._recover,
    m.ChannelFlow: Channel._flow,
    m.ConfirmSelect: Channel._confirm_select,
    m.ExchangeBind: Channel._exchange_bind,
    m.ExchangeDeclare: Channel._exchange_declare,
    m.ExchangeDelete: Channel._exchange_delete,
    m.ExchangeUnbind: Channel._exchange_bind,
    m.QueueBind: Channel._queue_bind,
    m.QueueDeclare: Channel._queue_declare,
    m.QueueDelete: Channel._queue_delete,
    m.QueuePurge: Channel._queue_purge,
    m.QueueUnbind: Channel._queue_bind,
    m.TxCommit: Channel._tx_commit,
    m.TxRollback: Channel._tx_rollback,
    m.TxSelect: Channel._tx_select,
}

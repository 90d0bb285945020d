"""A federated exchange's link. On the upstream it makes what RabbitMQ's own would, under the same names.

upstream exchange --(our bindings)--> internal exchange --> link queue ==> this link ==> local exchange
"""

import hashlib
import logging
from collections import Counter
from functools import partial
from typing import Final

import trio

from ....protocol.amqp091 import methods as m
from ....protocol.amqp091.parcels import Parcel, readdress
from ....protocol.amqp091.replies import Reply
from ....protocol.amqp091.tables import Int16, Table, decode_table, encode_short_string, encode_table
from ....protocol.errors import PeerError
from ....protocol.limits import NAME_BYTES_MAX
from ....streams.client.tasks import Signal
from ....streams.routing import Binding
from ....streams.routing.hops import RECEIVED_FROM, UPSTREAM_TYPE, may_pass, names_place
from ..amqp.connection import AmqpClient, Channel
from ..amqp.declare import LOOK_SECONDS, ensure_queue, has_exchange, queue_depth, rebind_seconds
from ..amqp.editing import HeaderEditor, prepend, trail
from ..amqp.sink import AmqpSink
from ..amqp.source import PREFETCH_DEFAULT, QueueSource
from ..attempt import Attempt
from ..definitions import texts
from ..errors import AmqpRefusedError
from ..rows import Leftover
from .base import PURPOSE, FederationLink

_logger = logging.getLogger(__name__)

_BOUND_FROM: Final = "x-bound-from"
_REBINDS_PER_SECOND: Final = 100


class ExchangeLink(FederationLink):
    subject = "exchange"
    _bindings: _Bindings | None = None

    def binding_changed(self, binding: Binding, exists: bool) -> None:
        if self._bindings is not None:
            self._bindings.change(binding, exists)

    async def work(self, attempt: Attempt) -> None:
        far, near = await self.connect(attempt)
        upstream, queue = self.upstream, self._queue_name(far)
        await self._note_leftovers(queue)
        depth = await ensure_queue(far, queue, self._queue_arguments())
        source = QueueSource(attempt, far, queue, depth, None)
        await source.open(PREFETCH_DEFAULT if upstream.prefetch_count is None else upstream.prefetch_count)
        sink = AmqpSink(attempt, near, False, None)
        await sink.open()
        try:
            channel = source.channel if upstream.channel_use_mode == "single" else await far.channel()
            await self._rebind(attempt, far, channel, queue)
            await source.consume({})
            to_local = partial(readdress, exchange=encode_short_string(self.local_name), key=None)
            editor = HeaderEditor(partial(self._stamp, far, str(far.address)), [RECEIVED_FROM])
            await self.forward(attempt, source, sink, editor, to_local)
        finally:
            self._bindings = None

    async def watch(self, attempt: Attempt) -> None:
        if self.upstream.expires is None:  # Asking after a queue would put off its expiry.
            far = await attempt.amqp(attempt.pick(self.sources))
            await self.keep_lag(partial(queue_depth, far, self._queue_name(far)))

    def _queue_name(self, far: AmqpClient) -> str:
        name = f"federation: {self.upstream_name} -> {self.site.broker.cluster_name}"
        if far.address.uri.vhost != self.site.vhost.name:
            name += f":{self.site.vhost.name}:{self.local_name}"
        elif self.upstream_name != self.local_name:
            name += f":{self.local_name}"
        if len(encoded := name.encode()) > NAME_BYTES_MAX - 2:
            name = f"{encoded[:220].decode(errors='ignore')} {hashlib.sha256(encoded).hexdigest()[:24]}"
        return name

    def _queue_arguments(self) -> Table:
        it = self.upstream
        optional: Table = {"x-expires": it.expires, "x-message-ttl": it.message_ttl, "x-ha-policy": it.ha_policy}
        given = {key: value for key, value in optional.items() if value is not None}
        return {PURPOSE: "federation", "x-queue-type": it.queue_type, **given}

    async def _note_leftovers(self, queue: str) -> None:
        place = "", texts(self.upstream.uri), self.site.vhost.name, self.setter
        for leftover in [
            Leftover("queue", queue, *place),
            *(Leftover("exchange", f"{queue} {s}", *place) for s in "AB"),
        ]:
            await self.will_leave(leftover)
        if self.upstream.resource_cleanup_mode == "never":
            self.row.leftovers = []

    async def _rebind(self, attempt: Attempt, far: AmqpClient, channel: Channel, queue: str) -> None:
        """Bind a new internal exchange, and only then delete the old one. That drops stale bindings with no gap."""
        local = self.site.vhost.router.exchange(self.local_name)
        if not await has_exchange(far, self.upstream_name):
            flags = local.durable, local.auto_delete, local.internal
            copy = m.ExchangeDeclare(0, self.upstream_name, local.kind, False, *flags, arguments=local.arguments)
            await channel.ask(copy, m.ExchangeDeclareOk)
        old, new = self.row.suffix, "A" if self.row.suffix == "B" else "B"
        if not await has_exchange(far, f"{queue} {old}"):  # Then any that is in use was made by an earlier link.
            old, new = new, old
        internal = f"{queue} {new}"
        await channel.ask(m.ExchangeDelete(exchange=internal), m.ExchangeDeleteOk)
        await self._declare_internal(attempt, far, internal)
        await channel.ask(m.QueueBind(queue=queue, exchange=internal), m.QueueBindOk)
        self._bindings = bindings = _Bindings(self, channel, internal, new)
        for binding in local.bindings:
            bindings.change(binding, True)
        await bindings.send()
        self.row.suffix = new
        await self.saved()
        await channel.ask(m.ExchangeDelete(exchange=f"{queue} {old}"), m.ExchangeDeleteOk)
        attempt.nursery.start_soon(bindings.keep)

    async def _declare_internal(self, attempt: Attempt, far: AmqpClient, name: str) -> None:
        arguments: Table = {
            "x-max-hops": self.upstream.max_hops,
            "x-downstream-name": self.site.broker.cluster_name,
            "x-downstream-vhost": self.site.vhost.name,
            PURPOSE: "federation",
        }
        declare = partial(
            m.ExchangeDeclare, 0, name, durable=True, auto_delete=True, internal=True, arguments=arguments
        )
        # Some brokers close the whole connection over an exchange type that they lack.
        spare = await attempt.amqp(far.address)
        spare.on_failure = None
        try:
            await spare.once(declare(type=UPSTREAM_TYPE), m.ExchangeDeclareOk)
        except AmqpRefusedError as refusal:
            if refusal.code not in (Reply.PRECONDITION_FAILED, Reply.COMMAND_INVALID):
                raise
            await far.once(declare(type="fanout"), m.ExchangeDeclareOk)  # `_stamp` then does all the withholding.
        await spare.aclose()

    def _stamp(self, far: AmqpClient, uri: str, headers: Table, parcel: Parcel) -> bool:
        if not may_pass(headers, self.upstream.max_hops, self.site.broker.cluster_name, self.site.vhost.name):
            return False
        visit: Table = {
            "uri": uri,
            "exchange": self.upstream_name,
            "redelivered": parcel.redelivered,
            "cluster-name": far.cluster_name,
            "vhost": far.address.uri.vhost,
        }
        prepend(headers, RECEIVED_FROM, visit)
        return True


class _Bindings:
    """Repeats the local exchange's bindings on the upstream: one for each distinct key and arguments."""

    def __init__(self, link: ExchangeLink, channel: Channel, internal: str, suffix: str) -> None:
        self._link = link
        self._channel = channel
        self._internal = internal
        self._suffix = suffix
        self._users: Counter[tuple[str, bytes]] = Counter()
        self._bound: set[tuple[str, bytes]] = set()
        self._touched: dict[tuple[str, bytes], None] = {}
        self._changed = Signal()

    def change(self, binding: Binding, exists: bool) -> None:
        if (arguments := self._passed_on(binding.arguments)) is not None:
            try:
                pair = binding.key, encode_table(arguments)
            except PeerError as error:  # This runs inside the change to the binding, which must not fail half way.
                _logger.warning("The %s leaves out a binding to %r: %s.", self._link.title, binding.destination, error)
                return
            self._users[pair] += 1 if exists else -1
            if not self._users[pair]:
                del self._users[pair]
            self._touched[pair] = None
            self._changed.notify()

    async def send(self) -> None:
        link, (touched, self._touched) = self._link, (self._touched, {})
        requests: list[m.Method] = []
        for pair in touched:
            if (pair in self._users) != (pair in self._bound):
                self._bound ^= {pair}
                kind = m.ExchangeBind if pair in self._bound else m.ExchangeUnbind
                no_wait = link.upstream.bind_nowait
                request = kind(0, self._internal, link.upstream_name, pair[0], no_wait, decode_table(pair[1]))
                if no_wait:
                    self._channel.tell(request)
                else:
                    requests.append(request)
        checks = [m.ExchangeDeclare(exchange=name, passive=True) for name in (self._internal, link.upstream_name)]
        await self._channel.ask_all([*requests, *checks], m.ExchangeDeclareOk)

    async def keep(self) -> None:
        bound_at, seconds = trio.current_time(), rebind_seconds(self._channel.client)
        while True:
            with trio.move_on_after(LOOK_SECONDS):
                await self._changed.until(lambda: self._touched)
            if trio.current_time() - bound_at >= max(seconds, len(self._users) / _REBINDS_PER_SECOND):
                bound_at = trio.current_time()
                self._touched |= dict.fromkeys(self._users)
                self._bound -= self._users.keys()
            await self.send()

    def _passed_on(self, arguments: Table) -> Table | None:
        """The arguments for the upstream, or None if the binding has come far enough or has been there."""
        link, far = self._link, self._channel.client
        hops, earlier = link.upstream.max_hops, trail(arguments, _BOUND_FROM)
        if earlier:
            left = earlier[0].get("hops")
            hops = min(left - 1, hops) if isinstance(left, int) else 0
        if hops <= 0 or any(names_place(item, far.cluster_name, far.address.uri.vhost) for item in earlier):
            return None
        vhost, passed = link.site.vhost.name, dict(arguments)
        origin: Table = {
            "cluster-name": link.site.broker.cluster_name,
            "exchange": f"{vhost}:{link.local_name} {self._suffix}",
            "hops": Int16(hops),
            "vhost": vhost,
        }
        prepend(passed, _BOUND_FROM, origin)
        return passed

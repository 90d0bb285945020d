"""A federated queue's link. It takes from the upstream only what local consumers are waiting for."""

from functools import partial
from typing import Final

import trio

from ....protocol.amqp091 import methods as m
from ....protocol.amqp091.parcels import Parcel, readdress
from ....protocol.amqp091.tables import Table, Value, encode_short_string
from ....streams.routing.hops import RECEIVED_FROM
from ...message import split_address
from ...queues.queue import Queue
from ..amqp.declare import queue_depth
from ..amqp.editing import HeaderEditor, trail
from ..amqp.sink import AmqpSink
from ..amqp.source import QueueSource
from ..attempt import Attempt
from ..errors import LinkStoppedError
from .base import FederationLink

_STAMPED: Final = [RECEIVED_FROM, "x-original-exchange", "x-original-routing-key", "x-original-cc", "CC"]
_PREFETCH_DEFAULT: Final = 1000
_LOOK_SECONDS_MIN: Final = 0.002
_LOOK_SECONDS_MAX: Final = 0.2


class QueueLink(FederationLink):
    subject = "queue"

    async def work(self, attempt: Attempt) -> None:
        far, near = await self.connect(attempt)
        local, upstream = self.site.vhost.destination(self.local_name), self.upstream
        assert isinstance(local, Queue)
        capabilities = far.properties.get("capabilities")
        if not (isinstance(capabilities, dict) and capabilities.get("consumer_priorities")):
            raise LinkStoppedError(f"{far.address.title} has no consumer priorities, which a federated queue needs.")
        if (depth := await queue_depth(far, self.upstream_name)) is None:
            flags = local.durable, False, local.auto_delete
            await far.once(
                m.QueueDeclare(0, self.upstream_name, False, *flags, False, local.arguments), m.QueueDeclareOk
            )
        source = QueueSource(attempt, far, self.upstream_name, depth or 0, None)
        await source.open(_PREFETCH_DEFAULT if upstream.prefetch_count is None else upstream.prefetch_count)
        sink = AmqpSink(attempt, near, True, None)
        await sink.open()
        attempt.nursery.start_soon(self._follow_demand, attempt, local, source)
        to_local = partial(readdress, exchange=encode_short_string(""), key=encode_short_string(self.local_name))
        editor = HeaderEditor(partial(self._stamp, str(far.address)), _STAMPED, by_address=True)
        await self.forward(attempt, source, sink, editor, to_local)

    async def watch(self, attempt: Attempt) -> None:
        await self.keep_lag(partial(queue_depth, await attempt.amqp(attempt.pick(self.sources)), self.upstream_name))

    async def _follow_demand(self, attempt: Attempt, local: Queue, source: QueueSource) -> None:
        """Looking costs less than having every delivery of every queue report to a watcher."""
        tag = self.upstream.consumer_tag or f"federation-link-{self.name[:50]}"
        is_consuming, pause, moved = False, _LOOK_SECONDS_MIN, self.row.moved
        while not self.is_stopping:
            consumers = local.dispatcher.consumers.line
            is_wanted = not local.ready and any(each.priority >= 0 and each.credit() > 0 for each in consumers)
            if is_wanted != is_consuming:
                is_consuming = is_wanted
                # The upstream's own consumers come first.
                await (source.consume({"x-priority": -1}, tag) if is_wanted else source.cancel(tag))
                continue
            pause = _LOOK_SECONDS_MIN if self.row.moved != moved else min(pause * 1.5, _LOOK_SECONDS_MAX)
            moved = self.row.moved
            if is_consuming:  # Look as soon as messages move, before another window of them is sent for.
                with trio.move_on_after(_LOOK_SECONDS_MAX):
                    await attempt.changed.until(lambda: self.row.moved != moved)  # noqa: B023
            else:
                await trio.sleep(pause)

    def _stamp(self, uri: str, headers: Table, parcel: Parcel) -> bool:
        visits = trail(headers, RECEIVED_FROM)
        if "x-original-exchange" not in headers:
            headers["x-original-exchange"], headers["x-original-routing-key"] = split_address(parcel.address)
        if "CC" in headers:  # Otherwise the default exchange would send copies to queues of those names.
            headers["x-original-cc"] = headers.pop("CC")
        here: Table = {"uri": uri, "queue": self.upstream_name}
        count, others = 0, list[Value]()
        for visit in visits:
            if any(visit.get(key) != value for key, value in here.items()):
                others.append(visit)
            elif isinstance(earlier := visit.get("visit-count"), int):
                count = earlier
        headers[RECEIVED_FROM] = [{**here, "redelivered": parcel.redelivered, "visit-count": count + 1}, *others]
        return True

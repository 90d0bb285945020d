"""The last hour of rates, backlog and resources, and which readers are falling behind. It is kept in memory only."""

from collections import deque
from typing import Final, NamedTuple

import trio

from ...amqp_bridge.queues.queue import Queue
from ...streams.broker import Broker
from ...streams.cursor import Cursor
from ...streams.stream import streams_of
from ...streams.vhost import VirtualHost
from .rates import SAMPLE_SECONDS, Rates
from .slices import map_politely
from .sync_times import SyncTimes

_SAMPLES_KEPT: Final = round(3600 / SAMPLE_SECONDS)
_TREND_SAMPLES: Final = 12
_TREND_SAMPLES_MIN: Final = 6
_GROWTH_MIN: Final = 100

Reader = Queue | Cursor


class Moment(NamedTuple):
    time_ms: int
    memory_bytes: int
    disk_free_bytes: int
    sync_ms: float | None
    """The mean over the commits since the moment before, if there were any."""


class Load(NamedTuple):
    """Of one virtual host. `lag` is that of groups and links: a queue on a stream counts under `ready`."""

    publish: float = 0.0
    deliver: float = 0.0
    ack: float = 0.0
    ready: int = 0
    unacknowledged: int = 0
    lag: int = 0


class History:
    """Drives `Rates`. While nothing is committed or sent, a sample looks at no queue or stream."""

    def __init__(self, broker: Broker, rates: Rates, sync_times: SyncTimes) -> None:
        self._broker = broker
        self._rates = rates
        self._sync_times = sync_times
        self.moments: deque[Moment] = deque(maxlen=_SAMPLES_KEPT)
        self._changes: dict[VirtualHost, deque[tuple[int, Load]]] = {}  # Each holds from its time until the next.
        self._lags: dict[Reader, int] = {}  # At the last sample, where not 0.
        self._trends: dict[Reader, tuple[int, ...]] = {}  # The latest lags, where they are not all the same.
        self._activity: object = None
        self._is_settled = False
        self._syncs = 0, 0.0

    async def run(self) -> None:
        while True:
            began = trio.current_time()
            await trio.sleep(SAMPLE_SECONDS)
            await self.sample(trio.current_time() - began)

    async def sample(self, seconds: float) -> None:
        broker, now_ms = self._broker, self._broker.commits.clock()
        traffic = sum(each.wire.bytes_received + each.wire.bytes_sent for each in broker.connections)
        is_quiet = self._activity == (activity := (broker.commits.round_id, traffic))
        if not (is_quiet and self._is_settled):
            await self._rates.sample(seconds)
            await self._survey(now_ms)
        self._activity, self._is_settled = activity, is_quiet and not self._trends
        count, spent = sum(self._sync_times.counts), self._sync_times.total_seconds
        sync_ms = (
            round(1000 * (spent - self._syncs[1]) / (count - self._syncs[0]), 3) if count > self._syncs[0] else None
        )
        self._syncs = count, spent
        self.moments.append(Moment(now_ms, broker.memory.used_bytes, broker.disk.free_bytes, sync_ms))

    def loads(self, vhost: VirtualHost, times_ms: list[int]) -> list[Load]:
        """At each of these times, which ascend."""
        changes = list(self._changes.get(vhost, ()))
        found = []
        for time_ms in reversed(times_ms):
            while changes and changes[-1][0] > time_ms:
                changes.pop()
            found.append(changes[-1][1] if changes else Load())
        return found[::-1]

    def lag_rate(self, reader: Reader) -> float:
        """By how many messages a second it has fallen behind over the last two samples; negative if it catches up."""
        lags = self._trends.get(reader, (0, 0))[-3:]
        return round((lags[-1] - lags[0]) / (SAMPLE_SECONDS * (len(lags) - 1)), 1)

    def falling_behind(self) -> list[tuple[Reader, int]]:
        """Those whose lag has grown throughout the last half minute or more, each with its lag, the largest first."""
        found = []
        for reader, lags in self._trends.items():
            half = len(lags) // 2
            is_growing = len(lags) >= _TREND_SAMPLES_MIN and min(lags[half:]) > max(lags[:half]) and lags[-1] > lags[-3]
            if is_growing and lags[-1] - lags[0] >= _GROWTH_MIN and not reader.is_deleted:
                found.append((reader, lags[-1]))
        return sorted(found, key=lambda each: -each[1])

    async def _survey(self, now_ms: int) -> None:
        lags: dict[Reader, int] = {}
        trends: dict[Reader, tuple[int, ...]] = {}

        def note(reader: Reader) -> int:
            lag = 0 if reader.is_deleted else reader.ready if isinstance(reader, Queue) else reader.lag
            if lag:
                lags[reader] = lag
            # Before the first survey nothing is known, and a backlog found then has not just grown.
            before = self._lags.get(reader, 0) if self.moments else lag
            if lag != before or reader in self._trends:
                trend = (*self._trends.get(reader, (before,))[1 - _TREND_SAMPLES :], lag)
                if min(trend) != max(trend):
                    trends[reader] = trend
            return lag

        changes = {}
        for vhost in list(self._broker.vhosts.values()):
            queues = [each for each in vhost.destinations.values() if isinstance(each, Queue)]
            cursors = [cursor for stream in streams_of(vhost) for cursor in stream.cursors.by_name.values()]
            ready = sum(await map_politely(note, queues))
            unacknowledged = sum(await map_politely(lambda queue: queue.unacknowledged, queues))
            behind = zip(cursors, await map_politely(note, cursors), strict=True)
            publish, deliver, ack = self._rates.of(vhost)[:3]
            load = Load(publish, deliver, ack, ready, unacknowledged, sum(n for c, n in behind if c.kind != "queue"))
            kept = changes[vhost] = self._changes.get(vhost) or deque(maxlen=_SAMPLES_KEPT + 1)
            if not kept or kept[-1][1] != load:
                kept.append((now_ms, load))
        self._changes, self._lags, self._trends = changes, lags, trends

"""Prometheus metrics. A name starts with `rabbitmq_` only where it means what it means there."""

import platform
import resource
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Final

import psutil
import trio
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from ... import __version__
from ...amqp_bridge.links.federation.base import FederationLink
from ...amqp_bridge.links.link import Link
from ...amqp_bridge.queues.queue import Queue
from ...streams.alarms import DISK, MEMORY
from ...streams.cursor import Cursor
from ...streams.destination import Destination
from ...streams.identity import RABBITMQ_VERSION
from ...streams.stream import Stream
from .rates import add_up, counts_of
from .resources.stats import depth_of, descriptors_open
from .slices import map_politely
from .sync_times import BOUNDS_SECONDS

if TYPE_CHECKING:
    from .server import HttpApi

_ROWS_PER_SLICE: Final = 50

Row = tuple[Sequence[str], Sequence[float | None]]
"""The values of the labels, and one value for each metric of a table; None where the object has none."""

# Name, help, and its family under /metrics/detailed.
_QUEUES: Final = (
    ("rabbitmq_queue_messages_ready", "Messages waiting for a consumer", "queue_coarse_metrics"),
    ("rabbitmq_queue_messages_unacked", "Messages delivered and not yet acknowledged", "queue_coarse_metrics"),
    ("rabbitmq_queue_messages", "Ready and unacknowledged messages", "queue_coarse_metrics"),
    ("rabbitmq_queue_consumers", "Consumers", "queue_consumer_count queue_metrics"),
    ("rabbitmq_queue_messages_bytes", "Body bytes of ready and unacknowledged messages", "queue_metrics"),
    ("rabbitmq_queue_messages_ready_bytes", "Body bytes of ready messages", "queue_metrics"),
    ("rabbitmq_queue_messages_unacked_bytes", "Body bytes of unacknowledged messages", "queue_metrics"),
    ("rabbitmq_stream_segments", "Segment files of a stream", "queue_metrics"),
    ("tailrace_queue_disk_bytes", "Bytes in segment files", ""),
)
# These are not summed over queues: the sum would fall when one is deleted, which reads as a restart.
_TRAFFIC: Final = (
    ("rabbitmq_queue_messages_published_total", "Messages that were put in the queue or stream"),
    ("tailrace_queue_messages_delivered_total", "Messages delivered from it, acknowledged or not"),
    ("rabbitmq_queue_messages_acked_total", "Messages acknowledged"),
)
_TOTALS: Final = (
    ("rabbitmq_global_messages_routed_total", "Messages that were put in queues and streams"),
    ("rabbitmq_global_messages_delivered_total", "Messages delivered to consumers"),
    ("rabbitmq_global_messages_acknowledged_total", "Messages acknowledged by consumers"),
)
_TALLIES: Final = (
    ("rabbitmq_global_messages_received_total", "Messages received from publishers"),
    ("rabbitmq_global_messages_unroutable_dropped_total", "Messages that reached no queue, and were dropped"),
    ("rabbitmq_global_messages_unroutable_returned_total", "Messages that reached no queue, and were returned"),
)
_GROUPS: Final = (
    ("tailrace_group_lag_messages", "Messages that a group, or a queue or link on a stream, has yet to process"),
    ("tailrace_group_missed_messages", "Messages that retention removed before the group passed them"),
    ("tailrace_group_members", "Connected members"),
    ("tailrace_group_paused", "1 while the group is paused"),
)
_LINKS: Final = (
    ("tailrace_link_up", "1 while a shovel, mirror or federation link is running"),
    ("tailrace_link_moved_messages_total", "Messages that it has moved"),
    ("tailrace_link_lag_messages", "Messages that it has yet to move, if that is known"),
)
_LINK_STATE: Final = (("tailrace_link_state", "1 for the state that a link is in"),)


class _Families(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


def _render(metric: Sequence[str], labels: Sequence[str], column: int, rows: list[Row]) -> bytes:
    kind = CounterMetricFamily if metric[0].endswith("_total") else GaugeMetricFamily
    family = kind(metric[0], metric[1], labels=labels)
    for names, values in rows:
        if (value := values[column]) is not None:
            family.add_metric(names, value)
    return generate_latest(_Families([family]))


class Scrape:
    """All of it works on the loop, in slices. Rendering on a thread delays messages about twice as much."""

    def __init__(self, api: HttpApi) -> None:
        self._api = api
        self._broker = api.broker
        self._families: list[Metric] = []
        self._tables: list[tuple[Sequence[Sequence[str] | None], Sequence[str], list[Row]]] = []

    async def text(self) -> bytes:
        parts = [generate_latest(_Families(self._families))]
        for metrics, labels, rows in self._tables:
            for number, metric in enumerate(metrics):
                if metric is not None:
                    for start in range(0, len(rows) or 1, _ROWS_PER_SLICE):
                        text = _render(metric, labels, number, rows[start : start + _ROWS_PER_SLICE])
                        parts.append(text.split(b"\n", 2)[2] if start else text)  # HELP and TYPE stand once.
                        await trio.lowlevel.checkpoint()
        return b"".join(parts)

    async def add_everything(self, per_object: bool) -> None:
        destinations = [each for vhost in self._broker.vhosts.values() for each in vhost.destinations.values()]
        queues = await map_politely(_queue_row, destinations)
        sums = [
            sum(filter(None, column)) for column in zip([0] * len(_QUEUES), *(row[1] for row in queues), strict=True)
        ]
        totals = add_up([await self._api.rates.totals(vhost) for vhost in list(self._broker.vhosts.values())])
        self._tables.append((_TOTALS, (), [((), totals)]))
        tallies = add_up([counts_of(vhost.tally) for vhost in self._broker.vhosts.values()])
        self._tables.append((_TALLIES, (), [((), tallies)]))
        if per_object:
            self._tables.append((_QUEUES, ("vhost", "queue"), queues))
            traffic = await map_politely(lambda each: ((each.vhost.name, each.name), counts_of(each)), destinations)
            self._tables.append((_TRAFFIC, ("vhost", "queue"), list(traffic)))
        else:
            self._tables.append((_QUEUES, (), [((), sums)]))
        streams = [each for each in destinations if isinstance(each, Stream) and not each.is_deleted]
        cursors = [cursor for stream in streams for cursor in stream.cursors.by_name.values()]
        self._tables.append((_GROUPS, ("vhost", "stream", "group", "kind"), await map_politely(_group_row, cursors)))
        await self._add_links()
        self._add_node(int(sums[3]))
        self._add_store(destinations)
        if self._api.member is not None:
            from . import member_metrics  # A single node does not load the cluster.

            self._tables += await member_metrics.tables(self._api.member)
        self.add_identity("per-object" if per_object else "aggregated")

    async def add_detailed(self, families: set[str], vhosts: list[str]) -> None:
        chosen = [vhost for name, vhost in self._broker.vhosts.items() if name in vhosts or not vhosts]
        rows = await map_politely(_queue_row, [each for vhost in chosen for each in vhost.destinations.values()])
        metrics = [
            (name.replace("rabbitmq_", "rabbitmq_detailed_"), text) if families & set(member_of.split()) else None
            for name, text, member_of in _QUEUES
        ]
        self._tables.append((metrics, ("vhost", "queue"), rows))
        self.add_identity("detailed")

    def add_identity(self, endpoint: str) -> None:
        name = self._broker.cluster_name
        identity = {"node": self._api.node_name, "cluster": name, "cluster_permanent_id": name, "endpoint": endpoint}
        self._info("rabbitmq_identity_info", {f"rabbitmq_{key}": value for key, value in identity.items()})
        versions = {"tailrace_version": __version__, "python_version": platform.python_version()}
        self._info("rabbitmq_build_info", {"rabbitmq_version": RABBITMQ_VERSION, **versions})

    def _info(self, name: str, labels: dict[str, str]) -> None:
        self._tables.append(([(name, "Always 1; see the labels")], list(labels), [(list(labels.values()), [1])]))

    def _values(self, values: Iterable[tuple[str, str, float]]) -> None:
        self._tables += [([(name, text)], (), [((), [value])]) for name, text, value in values]

    async def _add_links(self) -> None:
        links = [link for site in self._api.links.sites.values() for link in site.links.values()]
        found = await map_politely(lambda link: (_link_names(link), link.status()), links)
        labels = ("vhost", "link", "kind", "target")
        self._tables.append(
            (_LINKS, labels, [(names, (it.state == "running", it.moved, it.lag)) for names, it in found])
        )
        self._tables.append((_LINK_STATE, (*labels, "state"), [((*names, it.state), [1]) for names, it in found]))

    def _add_node(self, consumers: int) -> None:
        broker, process = self._broker, psutil.Process()
        memory, disk, alarms = broker.memory, broker.disk, broker.alarms
        connections = [each for vhost in broker.vhosts.values() for each in vhost.connections]
        channels = self._api.bridge.channel_count
        queues = sum(len(vhost.destinations) for vhost in broker.vhosts.values())
        blocked = sum(each.blocked_by is not None for each in connections)
        tallies = [vhost.tally for vhost in broker.vhosts.values()]
        for things, (began, ended), ever, now in (
            ("connections", ("opened", "closed"), sum(each.connections_opened for each in tallies), len(connections)),
            ("channels", ("opened", "closed"), sum(each.channels_opened for each in tallies), channels),
            ("queues", ("created", "deleted"), sum(each.queues_created for each in tallies), queues),
        ):
            churn = {began: ever, ended: ever - now}
            self._values((f"rabbitmq_{things}_{how}_total", f"{things.title()} {how}", n) for how, n in churn.items())
        self._values(
            [
                ("rabbitmq_connections", "Open connections", len(connections)),
                ("rabbitmq_channels", "Open channels", channels),
                ("rabbitmq_consumers", "Consumers", consumers),
                ("rabbitmq_queues", "Queues and streams", queues),
                ("rabbitmq_process_resident_memory_bytes", "Memory in use", memory.used_bytes),
                ("rabbitmq_resident_memory_limit_bytes", "The memory watermark", memory.limit_bytes),
                ("rabbitmq_disk_space_available_bytes", "Free disk space", disk.free_bytes),
                ("rabbitmq_disk_space_available_limit_bytes", "The disk watermark", disk.free_bytes_min),
                ("rabbitmq_process_open_fds", "Open file descriptors", descriptors_open()),
                ("rabbitmq_process_max_fds", "Their limit", resource.getrlimit(resource.RLIMIT_NOFILE)[0]),
                (
                    "rabbitmq_alarms_memory_used_watermark",
                    "1 during the memory alarm",
                    MEMORY in alarms.active,
                ),
                ("rabbitmq_alarms_free_disk_space_watermark", "1 during the disk alarm", DISK in alarms.active),
                ("rabbitmq_erlang_uptime_seconds", "Uptime", (broker.commits.clock() - broker.started_at) / 1000),
                ("tailrace_process_cpu_seconds_total", "Processor time used", sum(process.cpu_times()[:2])),
                ("tailrace_connections_blocked", "Connections that an alarm holds", blocked),
                ("tailrace_paused", "1 from a restore until `ctl resume`", broker.standstill.reason is not None),
            ]
        )
        metric = ("tailrace_queue_blocked", "1 while a stream's or queue's own alarm blocks its publishers")
        self._tables.append(([metric], ("vhost", "queue"), [(key, [1]) for key in alarms.local]))

    def _add_store(self, destinations: list[Destination]) -> None:
        times, damage = self._api.sync_times, self._broker.commits.store.damage
        buckets = list(zip([*map(str, BOUNDS_SECONDS), "+Inf"], accumulate(times.counts), strict=True))
        text = "How long writing and syncing a commit takes"
        self._families.append(HistogramMetricFamily("tailrace_sync_seconds", text, buckets, times.total_seconds))
        self._values(
            [
                ("tailrace_committed_bytes_total", "Bytes of messages committed", times.total_bytes),
                ("tailrace_scrubbed_bytes_total", "Bytes checked by the scrub", self._broker.scrubber.bytes_checked),
                ("tailrace_damaged_segments", "Segment files in which damage was found", len(damage)),
            ]
        )
        by_log = Counter(each.log_id for each in damage.values())
        rows: list[Row] = [
            ((each.vhost.name, each.name), [count])
            for each in (destinations if by_log else ())
            if (count := sum(by_log[log_id] for log_id in _log_ids(each)))
        ]
        metric = ("tailrace_queue_damaged_segments", "The same, for each stream or queue that has any")
        self._tables.append(([metric], ("vhost", "queue"), rows))


def _link_names(link: Link) -> tuple[str, ...]:
    """An upstream has a link for each exchange or queue that it feeds."""
    target = f"{link.subject} {link.local_name}" if isinstance(link, FederationLink) else ""
    return link.site.vhost.name, link.name, link.kind, target


def _log_ids(destination: Destination) -> Iterable[int]:
    if isinstance(destination, Queue):
        return destination.row.log_ids.values()
    return [destination.log.id] if isinstance(destination, Stream) else []


def _queue_row(destination: Destination) -> Row:
    ready, unacknowledged, consumers = depth_of(destination)
    sizes: tuple[int | None, ...] = (None,) * 5
    if isinstance(destination, Queue):
        waiting, out = destination.ready_bytes, destination.unacknowledged_bytes
        sizes = (waiting + out, waiting, out, None, destination.disk_bytes)
    elif isinstance(destination, Stream):
        sizes = (None, None, None, destination.segment_count, destination.log.size)
    return (destination.vhost.name, destination.name), (
        ready,
        unacknowledged,
        ready + unacknowledged,
        consumers,
        *sizes,
    )


def _group_row(cursor: Cursor) -> Row:
    names = (cursor.stream.vhost.name, cursor.stream.name, cursor.name, cursor.kind)
    return names, (None if cursor.is_deleted else cursor.lag, cursor.missed, len(cursor.members), cursor.paused)

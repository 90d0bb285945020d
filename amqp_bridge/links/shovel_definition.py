"""The parameter `shovel`: RabbitMQ's keys, and ours for what it lacks."""

import re
from typing import Annotated, Any, Final, Literal

import msgspec

from ...protocol.amqp091.properties import Properties, encode_properties
from ...protocol.errors import PeerError
from ...streams.errors import PreconditionFailedError
from ...streams.position import parse_position
from .address import Address
from .definitions import (
    RECONNECT_SECONDS,
    AckMode,
    Count,
    Definition,
    Prefetch,
    Seconds,
    Uris,
    addresses,
    check_names,
    check_tables,
    read,
    texts,
)
from .errors import feeds_itself

_OLDER_KEYS: Final = {
    "prefetch-count": "src-prefetch-count",
    "delete-after": "src-delete-after",
    "add-forward-headers": "dest-add-forward-headers",
    "add-timestamp-header": "dest-add-timestamp-header",
    "publish-properties": "dest-publish-properties",
}
_HOST: Final = re.compile(r"^([^/]*//(?:[^/]*@)?)[^/?]*")

Protocol = Literal["amqp091", "local"]


class ShovelDefinition(Definition, kw_only=True):
    src_uri: Uris
    src_protocol: Protocol = "amqp091"
    src_stream: str | None = None
    src_queue: str | None = None
    src_exchange: str | None = None
    src_exchange_key: str = ""
    src_exchange_all: bool = False
    src_queue_args: dict[str, Any] = msgspec.field(default_factory=dict)
    src_consumer_args: dict[str, Any] = msgspec.field(default_factory=dict)
    src_consumer_name: str = ""
    src_predeclared: bool = False
    src_prefetch_count: Prefetch | None = None
    src_delete_after: Literal["never", "queue-length"] | Count = "never"
    src_start: str | Count = "first"
    src_hold: bool = True

    dest_uri: Uris
    dest_protocol: Protocol = "amqp091"
    dest_stream: str | None = None
    dest_queue: str | None = None
    dest_exchange: str | None = None
    dest_name: str | None = None
    dest_exchange_key: str | None = None
    dest_queue_args: dict[str, Any] = msgspec.field(default_factory=dict)
    dest_predeclared: bool = False
    dest_add_forward_headers: bool = False
    dest_add_timestamp_header: bool = False
    dest_publish_properties: dict[str, Any] = msgspec.field(default_factory=dict)

    ack_mode: AckMode = "on-confirm"
    reconnect_delay: Seconds = RECONNECT_SECONDS
    rate: Annotated[float, msgspec.Meta(ge=0.001, le=1e12)] | None = None

    @property
    def source_uris(self) -> list[str]:
        return _uris(self.src_uri, self.src_protocol)

    @property
    def sources(self) -> list[Address]:
        return addresses(self.source_uris)

    @property
    def destinations(self) -> list[Address]:
        return addresses(_uris(self.dest_uri, self.dest_protocol))

    @property
    def source_name(self) -> str:
        return self.src_stream or self.src_queue or self.src_exchange or ""

    @property
    def destination_name(self) -> str | None:
        return self.dest_stream or self.dest_queue or self.dest_name or self.dest_exchange

    @property
    def destination_queue(self) -> str | None:
        """The queue or stream that every message goes to, if the definition shows that."""
        by_default_exchange = self.dest_exchange_key if self.dest_exchange == "" else None
        return self.dest_stream or self.dest_queue or self.dest_name or by_default_exchange

    @property
    def reads_natively(self) -> bool:
        """Whether the source is a stream that is reached by the Stream protocol. One on this broker always is."""
        return bool(self.src_stream) and all(each.is_local or not each.is_amqp for each in self.sources)

    @property
    def writes_natively(self) -> bool:
        return bool(self.dest_stream) and all(each.is_local or not each.is_amqp for each in self.destinations)

    @property
    def guarantee(self) -> str:
        if self.reads_natively and self.writes_natively:
            return "exactly once"
        return "at least once" if self.ack_mode == "on-confirm" else "at most once"

    @property
    def edits(self) -> bool:
        return self.dest_add_forward_headers or self.dest_add_timestamp_header or bool(self.dest_publish_properties)

    def same_job(self, other: ShovelDefinition) -> bool:
        """Whether the position and the buffer of a shovel defined as `other` are of use to this one."""

        def job(each: ShovelDefinition) -> tuple[object, ...]:
            source = each.src_stream, each.src_queue, each.src_exchange, each.sources[0].uri.vhost
            return (*source, each.destination_name, each.destinations[0].uri.vhost) if each.src_stream else source

        return job(self) == job(other)

    def refuse_loop(self) -> None:
        """For a shovel whose ends are in one virtual host: refuse what the names alone show to be a loop."""
        queue = self.src_stream or self.src_queue
        if self.destination_name is None and self.dest_exchange_key is None:
            raise feeds_itself("it has no destination, so each message would go where it came from")
        if queue and queue == self.destination_queue:
            raise feeds_itself(f"{queue!r} is both its source and its destination")
        same_key = self.dest_exchange_key in (None, self.src_exchange_key) or self.src_exchange_key == "#"
        if self.src_exchange and self.src_exchange in (self.dest_exchange, self.dest_name) and same_key:
            raise feeds_itself(f"exchange {self.src_exchange!r} is both its source and its destination")


def _uris(uris: Uris, protocol: Protocol) -> list[str]:
    """As in RabbitMQ, the host counts for nothing with the protocol `local`."""
    return [_HOST.sub(r"\1", uri.strip()) if protocol == "local" else uri for uri in texts(uris)]


def read_shovel(value: Any) -> ShovelDefinition:
    """Raises `PreconditionFailedError` for a value that could never run."""
    if isinstance(value, dict):
        if "amqp10" in (value.get("src-protocol"), value.get("dest-protocol")):
            raise PreconditionFailedError("a shovel cannot connect with AMQP 1.0: use the protocol amqp091")
        value = {_OLDER_KEYS.get(key, key): item for key, item in value.items() if _OLDER_KEYS.get(key) not in value}
        # RabbitMQ exports an empty object as an empty list.
        value = {key: item for key, item in value.items() if item != [] or key.endswith("uri")}
    it = read(value, ShovelDefinition)
    if it.src_stream and it.dest_name and it.dest_stream is None:
        it.dest_stream, it.dest_name = it.dest_name, None
    sources = [it.src_stream, it.src_queue, it.src_exchange]
    destinations = [it.dest_stream, it.dest_queue, it.dest_name, it.dest_exchange]
    stream_only = {"src-start", "src-hold"} & value.keys()
    amqp_only = it.src_queue_args or it.src_consumer_args or it.src_consumer_name or it.src_prefetch_count is not None
    faults = {
        "give exactly one of src-stream, src-queue and src-exchange": sources.count(None) != 2 or not it.source_name,
        "give at most one of dest-stream, dest-queue, dest-exchange and dest-name": destinations.count(None) < 3,
        "the destination's name is empty": "" in destinations[:3],
        "dest-exchange-key needs an exchange to publish to": it.dest_exchange_key is not None and any(destinations[:2]),
        "src-delete-after cannot be a count with no-ack": isinstance(it.src_delete_after, int)
        and it.ack_mode == "no-ack",
        "src-start and src-hold need src-stream": stream_only and not it.src_stream,
        "src-prefetch-count, src-consumer-args, src-consumer-name and src-queue-args are for AMQP consumers: "
        "name the stream with src-queue to read it as one": amqp_only and it.reads_natively,
        "a stream is copied to a stream exactly once, so ack-mode must be on-confirm": it.ack_mode != "on-confirm"
        and it.guarantee == "exactly once",
    }
    for fault, is_present in faults.items():
        if is_present:
            raise PreconditionFailedError(f"Validation failed: {fault}")
    check_names(*sources, *destinations, it.src_exchange_key, it.dest_exchange_key, it.src_consumer_name)
    check_tables(it.src_queue_args, it.src_consumer_args, it.dest_queue_args)
    _check_properties(it.dest_publish_properties)
    parse_position(it.src_start)
    return it


def _check_properties(values: dict[str, Any]) -> None:
    for name, value in values.items():
        if name not in Properties.__struct_fields__ or name == "headers":
            raise PreconditionFailedError(f"Validation failed: {name!r} is not a property that a shovel can set")
        read(value, int if name in ("delivery_mode", "priority", "timestamp") else str)
    try:
        encode_properties(Properties(**values))
    except PeerError as error:
        raise PreconditionFailedError(f"Validation failed: {error}") from None

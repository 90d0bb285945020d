"""Streams and super streams. Where a path names a super stream, the call covers all its partitions."""

from typing import Annotated, Any, Final

import msgspec
from starlette.responses import Response

from ....protocol.limits import PARTITIONS_MAX
from ....streams import super_streams
from ....streams.errors import NotFoundError, PreconditionFailedError
from ....streams.position import Position, parse_position
from ....streams.stream import Stream, declare_stream, find_stream, streams_of
from ....streams.stream_row import NO_LIMIT
from ....streams.vhost import VirtualHost
from ...definitions.document import split_tags
from ..call import Call, Json
from ..guards import check_rights
from ..listing import Listing, rows
from ..rates import counts_of
from ..replies import bad_request, created_or_changed, plain
from ..routes import SEE, USE, Route, listings, on_exchange, on_queue
from .cluster import placement_of
from .stats import show_message_stats

_SPANS_MAX: Final = 100


class _Declaration(msgspec.Struct, forbid_unknown_fields=True):
    arguments: dict[str, Any] = {}


class _SuperDeclaration(msgspec.Struct, rename="kebab"):
    partitions: Annotated[int, msgspec.Meta(ge=1, le=PARTITIONS_MAX)] | None = None
    binding_keys: str | list[str] | None = None
    arguments: dict[str, Any] = {}


class _Retention(msgspec.Struct, forbid_unknown_fields=True):
    max_age_ms: Annotated[int, msgspec.Meta(ge=1)] | msgspec.UnsetType | None = msgspec.UNSET
    max_bytes: Annotated[int, msgspec.Meta(ge=1)] | msgspec.UnsetType | None = msgspec.UNSET


class _Truncation(msgspec.Struct, forbid_unknown_fields=True):
    before: int | str


def _is_super(vhost: VirtualHost, name: str) -> bool:
    exchange = vhost.router.exchanges.get(name)
    return exchange is not None and bool(exchange.arguments.get(super_streams.MARK))


def _names_super(call: Call) -> bool:
    """A stream of the same name comes first."""
    name = call["stream"]
    return _is_super(call.vhost, name) and not isinstance(call.vhost.destinations.get(name), Stream)


def named_streams(call: Call) -> list[Stream]:
    """The stream in the path, or a super stream's partitions, each checked for what the route needs."""
    names = super_streams.partitions(call.vhost, call["stream"]) if _names_super(call) else [call["stream"]]
    for name in names:
        for need in call.route.needs:
            call.check(need.right, need.kind, name)
    return [find_stream(call.vhost, name) for name in dict.fromkeys(names)]


async def resolve_in_each(call: Call, streams: list[Stream], given: int | str) -> list[int]:
    position: Position = parse_position(given, call.broker.commits.clock())
    if position.kind == "offset" and len(streams) > 1:
        raise bad_request("Each partition has offsets of its own: name one partition, or give a time.")
    offsets = [await stream.resolve(position) for stream in streams]
    check_rights(call)
    if any(stream.is_deleted for stream in streams):
        raise NotFoundError(f"stream '{call['stream']}' was deleted meanwhile")
    return offsets


def _show(call: Call, stream: Stream) -> Json:
    sources = (binding.source for binding in stream.vhost.router.bindings_to(stream.name))
    return {
        "name": stream.name,
        "vhost": stream.vhost.name,
        **placement_of(call, stream),
        "first_offset": stream.first_offset,
        "next_offset": stream.next_offset,
        "messages": stream.log.messages_from(0),
        "bytes": stream.log.size,
        "segments": stream.segment_count,
        "held_by": [cursor.name for cursor in stream.cursors.holders()],
        "blocked_by": stream.blocked_by,
        "max_age_ms": stream.age_ms_max,
        "max_bytes": stream.bytes_max,
        "segment_bytes": stream.log.segment_bytes,
        "last_timestamp": stream.log.last_timestamp or None,
        "groups": len(stream.cursors.by_name),
        "consumers": len(stream.feeds),
        "super_stream": next((name for name in sources if _is_super(stream.vhost, name)), None),
        "arguments": plain(stream.arguments),
        "policy": stream.effective.policy,
        "message_stats": show_message_stats(counts_of(stream), call.api.rates.of(stream)),
    }


def _show_super(vhost: VirtualHost, name: str) -> Json:
    streams = [find_stream(vhost, each) for each in dict.fromkeys(super_streams.partitions(vhost, name))]
    return {
        "name": name,
        "vhost": vhost.name,
        "partitions": [stream.name for stream in streams],
        "first_offset": None,
        "next_offset": None,
        "messages": sum(stream.log.messages_from(0) for stream in streams),
        "bytes": sum(stream.log.size for stream in streams),
        "segments": sum(stream.segment_count for stream in streams),
        "held_by": sorted({cursor.name for stream in streams for cursor in stream.cursors.holders()}),
    }


def sorted_streams(call: Call) -> list[Stream]:
    return [stream for vhost in call.vhosts for stream in sorted(streams_of(vhost), key=lambda each: each.name)]


def _list(call: Call) -> Listing[Stream]:
    return Listing(sorted_streams(call), lambda stream: _show(call, stream), lambda stream: stream.name)


def _list_super(call: Call) -> Listing[Json]:
    return rows(_show_super(v, name) for v in call.vhosts for name in sorted(v.router.exchanges) if _is_super(v, name))


def _get(call: Call) -> Json:
    return _show_super(call.vhost, call["stream"]) if _names_super(call) else _show(call, *named_streams(call))


def _timeline(call: Call) -> Json:
    """Neighbouring segments are shown as one span where there are many."""
    stream = find_stream(call.vhost, call["stream"])
    segments = stream.log.segments
    step = len(segments) // _SPANS_MAX + 1
    return {
        **_show(call, stream),
        "gaps": stream.log.gaps,
        "spans": [
            {
                "first_offset": max(run[0].first_offset, stream.first_offset),
                "next_offset": run[-1].next_offset,
                "first_timestamp": run[0].first_timestamp,
                "last_timestamp": run[-1].last_timestamp,
                "segments": len(run),
                "compressed": sum(bool(segment.packed) for segment in run),
                "bytes": sum(segment.size for segment in run),
            }
            for run in (segments[start : start + step] for start in range(0, len(segments), step))
        ],
    }


def _put(call: Call) -> Response:
    if _names_super(call):
        raise PreconditionFailedError(f"'{call['stream']}' is a super stream")
    existed = call["stream"] in call.vhost.destinations
    declare_stream(call.vhost, call["stream"], call.body(_Declaration).arguments)
    return created_or_changed(existed)


def _put_super(call: Call) -> None:
    body, name = call.body(_SuperDeclaration), call["stream"]
    if (body.partitions is None) == (body.binding_keys is None):
        raise bad_request("Give partitions or binding-keys, and not both.")
    keys = list(split_tags(body.binding_keys or [])) or [str(number) for number in range(body.partitions or 0)]
    names = [f"{name}-{key}" for key in keys]
    super_streams.check_super_stream_rights(call.broker.access, call.user, call.vhost, name, names)
    super_streams.create_super_stream(call.vhost, name, names, keys, body.arguments)


def _delete(call: Call) -> None:
    if _names_super(call):
        _delete_super(call)
    else:
        find_stream(call.vhost, call["stream"]).delete()


def _delete_super(call: Call) -> None:
    vhost, name = call.vhost, call["stream"]
    if not _is_super(vhost, name):
        raise NotFoundError(f"no super stream '{name}' in vhost '{vhost.name}'")
    names = super_streams.partitions(vhost, name)
    super_streams.check_super_stream_rights(call.broker.access, call.user, vhost, name, names)
    super_streams.delete_super_stream(vhost, name)


def _set_retention(call: Call) -> None:
    body = call.body(_Retention)
    age, size = (None if given is msgspec.UNSET else given or NO_LIMIT for given in (body.max_age_ms, body.max_bytes))
    for stream in named_streams(call):
        stream.set_retention(age, size)


async def _truncate(call: Call) -> Json:
    streams = named_streams(call)
    cuts = list(zip(streams, await resolve_in_each(call, streams, call.body(_Truncation).before), strict=True))
    removed = sum(max(0, offset - stream.first_offset) for stream, offset in cuts)
    # A partition that will refuse goes first, so that a refusal leaves them all as they were.
    cuts.sort(key=lambda cut: all(holder.next_offset >= cut[1] for holder in cut[0].cursors.holders()))
    for stream, offset in cuts:
        stream.truncate(offset)
    return {"removed": removed}


_PATH = "/api/streams/{vhost}/{stream}"
_SUPER_PATH = "/api/stream/super-streams"
_CONFIGURE = (on_queue("configure", "stream"),)
ROUTES = [
    *listings("/api/streams", SEE, _list),
    Route("GET", _PATH, SEE, _get),
    Route("GET", _PATH + "/timeline", SEE, _timeline),
    Route("PUT", _PATH, USE, _put, _CONFIGURE),
    Route("DELETE", _PATH, USE, _delete, _CONFIGURE),
    Route("PUT", _PATH + "/retention", USE, _set_retention, _CONFIGURE),
    Route("POST", _PATH + "/truncate", USE, _truncate, _CONFIGURE),
    *listings(_SUPER_PATH, SEE, _list_super),
    Route("PUT", _SUPER_PATH + "/{vhost}/{stream}", USE, _put_super, (on_exchange("configure", "stream"),)),
    Route("DELETE", _SUPER_PATH + "/{vhost}/{stream}", USE, _delete_super, (on_exchange("configure", "stream"),)),
]

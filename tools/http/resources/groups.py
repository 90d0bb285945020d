"""Consumer groups, and the other named cursors on streams: those of queues and links."""

import msgspec
import trio

from ....streams.cursor import GROUP, Cursor
from ....streams.errors import BrokerError, NotFoundError
from ..call import Call, Json
from ..listing import Listing
from ..routes import SEE, USE, Route, listings, on_queue
from ..slices import map_politely
from .streams import named_streams, resolve_in_each, sorted_streams


class _Reset(msgspec.Struct, forbid_unknown_fields=True):
    to: int | str
    force: bool = False
    create: bool = False


async def _lag_ms(cursor: Cursor) -> int | None:
    try:
        return await cursor.lag_ms() if cursor.lag and not cursor.stream.is_deleted else 0
    except BrokerError:  # Damage in one stream must not hide the others' groups.
        return None


def _show(call: Call, cursor: Cursor, lag_ms: int | None) -> Json:
    return {
        "vhost": cursor.stream.vhost.name,
        "stream": cursor.stream.name,
        "name": cursor.name,
        "kind": cursor.kind,
        "next_offset": cursor.next_offset,
        "lag": cursor.lag,
        "lag_details": {"rate": call.api.history.lag_rate(cursor)},
        "missed": cursor.missed,
        "ahead": cursor.ahead,
        "members": len(cursor.members),
        "paused": cursor.paused,
        "holds": cursor.row.holds,
        "lag_ms": lag_ms,
    }


def _list(call: Call) -> Listing[Cursor]:
    ages: dict[Cursor, int | None] = {}

    async def read_ages(cursors: list[Cursor]) -> None:
        # In the order of the logs, so that neighbours share a read.
        places = await map_politely(lambda each: each.stream.log.id << 64 | each.next_offset, cursors)
        for count, index in enumerate(sorted(range(len(cursors)), key=places.__getitem__)):
            if (cursor := cursors[index]) not in ages:
                ages[cursor] = await _lag_ms(cursor)
            if count % 200 == 0:
                await trio.lowlevel.checkpoint()

    streams = named_streams(call) if "stream" in call.parts else sorted_streams(call)
    found = [stream.cursors.by_name[name] for stream in streams for name in sorted(stream.cursors.by_name)]
    keys = {"lag": lambda each: each.lag, "lag_details.rate": call.api.history.lag_rate}
    return Listing(found, lambda each: _show(call, each, ages[each]), lambda each: each.name, keys, read_ages)


def _named(call: Call) -> list[Cursor]:
    """The group in the path, on each partition that has it. Those with members, which may refuse, come first."""
    name = call["group"]
    cursors = [stream.cursors.by_name[name] for stream in named_streams(call) if name in stream.cursors.by_name]
    if not cursors:
        raise NotFoundError(f"no group '{name}' on stream '{call['stream']}'")
    return sorted(cursors, key=lambda cursor: (cursor.kind == GROUP, not cursor.members))


def _steered(call: Call) -> list[Cursor]:
    """Steering a queue's or a link's cursor takes the right to that queue or link as well."""
    cursors = _named(call)
    for cursor in cursors:
        if cursor.kind == "queue":
            call.check("read", "queue", cursor.name)
        elif cursor.kind != GROUP:
            call.user.require_tag("policymaker")
    return cursors


async def _get(call: Call) -> Json:
    cursor, *others = _named(call)
    if others:
        raise NotFoundError(f"'{call['stream']}' is a super stream: list its groups, or name one partition")
    return _show(call, cursor, await _lag_ms(cursor))


async def _reset(call: Call) -> list[Json]:
    body = call.body(_Reset)
    streams = named_streams(call)
    offsets = dict(zip(streams, await resolve_in_each(call, streams, body.to), strict=True))
    # A partition from which the group has stored nothing yet must start at the new position too.
    lacking = [stream for stream in streams if call["group"] not in stream.cursors.by_name]
    is_new = body.create and lacking == streams
    cursors = [] if is_new else [cursor for cursor in _steered(call) if cursor.stream in offsets]
    for cursor in cursors:
        cursor.reset(offsets[cursor.stream], body.force)
    if all(cursor.kind == GROUP for cursor in cursors):
        for stream in lacking:
            cursors.append(stream.cursors.open(call["group"]))
            cursors[-1].reset(offsets[stream])
    return [_show(call, cursor, await _lag_ms(cursor)) for cursor in sorted(cursors, key=lambda each: each.stream.name)]


def _pause(call: Call) -> None:
    paused = []
    try:
        for cursor in _steered(call):
            if not cursor.paused:
                cursor.pause()
                paused.append(cursor)
    except BrokerError:
        for cursor in paused:
            cursor.resume()
        raise


def _resume(call: Call) -> None:
    for cursor in _steered(call):
        cursor.resume()


def _delete(call: Call) -> None:
    for cursor in _steered(call):
        cursor.delete(call.option("force", False))


_PATH = "/api/groups/{vhost}/{stream}/{group}"
_READ = (on_queue("read", "stream"),)
ROUTES = [
    *listings("/api/groups", SEE, _list),
    Route("GET", "/api/groups/{vhost}/{stream}", SEE, _list),
    Route("GET", _PATH, SEE, _get),
    Route("DELETE", _PATH, USE, _delete, _READ),
    Route("POST", _PATH + "/reset", USE, _reset, _READ),
    Route("POST", _PATH + "/pause", USE, _pause, _READ),
    Route("POST", _PATH + "/resume", USE, _resume, _READ),
]

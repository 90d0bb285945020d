"""Messages over HTTP: publish and get as on RabbitMQ, and browsing and loading in JSON Lines."""

import base64
import codecs
from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, Final, Literal

import msgspec
import trio

from ....amqp_bridge.crossing.entries import Entries, EntryConverter
from ....amqp_bridge.message import Message, join_address, split_address
from ....amqp_bridge.ports import Delivery
from ....amqp_bridge.queues.history import Browsed, browse
from ....amqp_bridge.queues.queue import Queue
from ....amqp_bridge.queues.send_back import send_back
from ....amqp_bridge.route import Route as Targets
from ....protocol.errors import PeerError
from ....protocol.limits import HTTP_LARGE_BODY_BYTES_MAX, HTTP_MESSAGES_MAX
from ....streams.alarms import DISK
from ....streams.destination import Destination
from ....streams.errors import BrokerError, NotFoundError, PreconditionFailedError
from ....streams.position import parse_position
from ....streams.stream import Stream
from ..call import Call, Json
from ..dump import as_text, content_of, from_line, make_properties, to_line
from ..guards import check_rights
from ..replies import HttpError, Streamed, bad_request, plain
from ..routes import USE, Route, on_exchange, on_queue
from ..slices import map_politely
from .queues import find_queue

_LINES_PER_WRITE: Final = 200
_encode_lines: Final = msgspec.json.Encoder().encode_lines


class _Publish(msgspec.Struct):
    routing_key: str
    payload: str
    payload_encoding: Literal["string", "base64"] = "string"
    properties: dict[str, Any] | tuple[()] = {}  # Erlang writes an empty object as [].


class _Get(msgspec.Struct):
    count: Annotated[int, msgspec.Meta(ge=0)]
    ackmode: Literal["ack_requeue_true", "ack_requeue_false", "reject_requeue_true", "reject_requeue_false"]
    encoding: Literal["auto", "base64"] = "auto"
    truncate: Annotated[int, msgspec.Meta(ge=0)] | None = None


class _SendBack(msgspec.Struct, forbid_unknown_fields=True):
    offsets: list[Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]] | None = None
    priority: int | None = None
    limit: Annotated[int, msgspec.Meta(ge=1)] | None = None


async def _wait_for_room(call: Call) -> None:
    while call.broker.commits.is_full():
        await call.broker.commits.synced()
    check_rights(call)


def _admit(call: Call, targets: Targets) -> None:
    """A request cannot be held as a connection is, so an alarm refuses it."""
    blocked = targets.blocked()
    if reason := next(iter(call.broker.alarms.active.values()), blocked.blocked_by if blocked else None):
        raise HttpError(503, "blocked", f"Publishing is blocked. {reason}")


async def _publish(call: Call) -> Json:
    body = call.body(_Publish)
    given = dict(body.properties)
    try:
        headers = given.pop("headers", None)
        properties = make_properties(given, headers or None)
        is_text = body.payload_encoding == "string"
        payload = body.payload.encode() if is_text else base64.b64decode("".join(body.payload.split()), validate=True)
    except ValueError as error:
        raise bad_request(f"The message is invalid: {error}") from None
    await _wait_for_room(call)
    publisher = call.session.publisher
    publisher.refresh()
    message = publisher.prepare(join_address(call["exchange"], body.routing_key), properties, payload)
    targets = publisher.route(message)
    _admit(call, targets)
    if not targets.put(message):
        await call.broker.commits.synced()
        raise bad_request("A queue refused the message, because it is full.")
    return {"routed": bool(targets.targets)}


def _show_taken(body: _Get, message: Message, delivery: Delivery, remaining: int) -> Json:
    properties, payload = content_of(message)
    exchange, key = split_address(message.address)
    shown = payload[: body.truncate]
    text = as_text(shown) if body.encoding == "auto" else None
    return {
        "payload_bytes": len(payload),
        "redelivered": delivery.redelivered,
        "exchange": exchange,
        "routing_key": key,
        "message_count": remaining,
        "properties": plain({k: v for k, v in msgspec.structs.asdict(properties).items() if v is not None}),
        "payload": base64.b64encode(shown).decode() if text is None else text,
        "payload_encoding": "base64" if text is None else "string",
    }


async def _get(call: Call) -> list[Json]:
    body, queue = call.body(_Get), find_queue(call, "get")
    source = queue.dispatcher
    taken: list[Delivery] = []
    shown: list[Json] = []
    room = HTTP_LARGE_BODY_BYTES_MAX
    settle = source.requeue  # Unless the whole reply is made.
    try:
        while len(taken) < min(body.count, HTTP_MESSAGES_MAX) and room > 0 and (found := await queue.get(False)):
            message, delivery = found
            taken.append(delivery)
            shown.append(_show_taken(body, message, delivery, queue.ready))
            room -= len(message.properties) + len(message.body)
            await trio.lowlevel.checkpoint()
        if body.ackmode.endswith("_false"):
            settle = source.ack if body.ackmode.startswith("ack") else source.reject
    finally:
        for delivery in taken:
            settle(delivery)
        source.wake()
    return shown


async def _send_back(call: Call) -> Json:
    body, queue = call.body(_SendBack), find_queue(call, "sending back")

    def find(name: str) -> Queue:
        check_rights(call)
        if DISK in call.broker.alarms.active:
            raise PreconditionFailedError("the disk alarm blocks publishing")
        if not isinstance(found := call.session.find(name, "write"), Queue):
            raise NotFoundError(f"'{name}' is no longer a queue")
        return found

    return (await send_back(queue, find, body.offsets, body.priority, body.limit))._asdict()


async def _read_stream(stream: Stream, offset: int) -> AsyncGenerator[list[Browsed]]:
    converter, end = EntryConverter(stream.name), stream.next_offset
    while offset < end and not stream.is_deleted and (records := await stream.read(offset)):
        for record in records:
            while offset < min(record.next_offset, end):
                part = Entries(record, offset)
                found = list(zip(part.offsets, part.entries, strict=True))
                messages = await map_politely(lambda each: converter.message(each[1], each[0]), found)
                yield [
                    Browsed(at, record.timestamp, False, each) for at, each in zip(part.offsets, messages, strict=True)
                ]
                offset = part.next_offset


def _line(body_bytes_max: int, browsed: Browsed) -> object:
    line = to_line(browsed.message, body_bytes_max)
    line.offset, line.redelivered = browsed.offset, browsed.redelivered
    moment = datetime.fromtimestamp(browsed.timestamp / 1000, UTC)
    line.timestamp = moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return line


async def _lines(
    call: Call, origin: Destination, batches: AsyncGenerator[list[Browsed]], limit: int, body_bytes_max: int
) -> AsyncGenerator[bytes]:
    show = partial(_line, body_bytes_max)
    try:
        async with aclosing(batches):
            async for batch in batches:
                del batch[limit:]
                for start in range(0, len(batch), _LINES_PER_WRITE):
                    check_rights(call)
                    yield _encode_lines(await map_politely(show, batch[start : start + _LINES_PER_WRITE]))
                if not (limit := limit - len(batch)):
                    return
        if origin.is_deleted:
            raise NotFoundError(f"{origin.title} was deleted")
    except (BrokerError, PeerError) as error:  # The status has been sent, so the last line must say it.
        yield _encode_lines([{"error": plain(str(error))}])


async def _browse(call: Call) -> Streamed:
    origin, limit = call.session.find(call["queue"]), call.option("limit", 2**62)
    skip, truncate = call.option("skip", 0), call.option("truncate", 2**62)
    if limit < 1 or truncate < 0:
        raise bad_request("The limit must be at least 1, and truncate at least 0.")
    position = parse_position(call.option("from", "first"), call.broker.commits.clock())
    if isinstance(origin, Stream):
        batches = _read_stream(origin, max(origin.first_offset, await origin.resolve(position) + skip))
    else:
        batches = browse(find_queue(call, "browsing"), position, skip)
    return Streamed(_lines(call, origin, batches, limit, truncate), "application/jsonl")


async def _load(call: Call) -> Json:
    """Every line is checked before any is loaded."""
    data, first_line = call.raw_body, call.option("first_line", 1)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise bad_request("The input is UTF-16: convert it to UTF-8.")
    if data.count(b"\n") > HTTP_MESSAGES_MAX:
        raise HttpError(413, "too_large", f"This call takes at most {HTTP_MESSAGES_MAX} lines.")
    lines = [each for each in enumerate(data.removeprefix(codecs.BOM_UTF8).split(b"\n"), first_line) if each[1].strip()]
    session, access = call.session, call.broker.access

    def prepare(numbered: tuple[int, bytes]) -> Message:
        try:
            message = session.publisher.prepare(*from_line(numbered[1], call["queue"]))
            # It will seem to have come through that exchange, so the user must be allowed to send it there.
            exchange, key = split_address(message.address)
            call.check("write", "exchange", exchange)
            access.check_topic(call.user, call["vhost"], "write", exchange, key)
        except (ValueError, BrokerError, PeerError) as error:
            raise bad_request(f"Line {numbered[0]} cannot be loaded: {error}") from None
        return message

    messages = await map_politely(prepare, lines)
    await _wait_for_room(call)
    targets = session.host.route_to([session.find(call["queue"]).name])
    _admit(call, targets)
    for count, message in enumerate(messages):
        if not (targets.has_room(message) and targets.put(message)):
            return {"loaded": count, "refused_line": lines[count][0]}
    return {"loaded": len(messages), "refused_line": None}


_PATH = "/api/queues/{vhost}/{queue}"
ROUTES = [
    Route("POST", "/api/exchanges/{vhost}/{exchange}/publish", USE, _publish, (on_exchange("write"),), large_body=True),
    Route("POST", _PATH + "/get", USE, _get, (on_queue("read"),)),
    Route("POST", _PATH + "/send-back", USE, _send_back, (on_queue("read"),)),
    Route("GET", _PATH + "/messages", USE, _browse, (on_queue("read"),)),
    Route("POST", _PATH + "/messages", USE, _load, (on_queue("write"),), large_body=True),
]

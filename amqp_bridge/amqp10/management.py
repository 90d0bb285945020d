"""RabbitMQ's management link: requests in the manner of HTTP, which declare, bind, purge and delete."""

from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Final, NamedTuple
from urllib.parse import parse_qsl, quote, unquote

from ...protocol.amqp091.tables import Table
from ...protocol.amqp10 import message as amqp10
from ...protocol.amqp10.errors import Condition, SessionError
from ...protocol.amqp10.sections import VALUE
from ...protocol.amqp10.types import Array, Uint, Ulong, Value
from ...protocol.convert.values import table_to_amqp091, table_to_amqp10
from ...protocol.errors import PeerError
from ...protocol.limits import NAME_BYTES_MAX, TABLE_BYTES_MAX
from ...streams.destination import Destination
from ...streams.errors import AccessRefusedError, BrokerError, NotFoundError, PreconditionFailedError
from ...streams.identity import node_name
from ...streams.routing.binding import Binding
from ...streams.routing.exchange import matcher_type
from ..allowance import OBJECT_BYTES, Allowance
from ..message import Message
from ..ports import Consumer, Delivery, Source
from ..queues.queue import Queue
from ..session import Session, counts

type _Response = tuple[int, Value]
_DONE: Final = (204, None)
_QUEUE: Final = {"durable": True, "exclusive": False, "auto_delete": False, "arguments": {}}
_EXCHANGE: Final = {"type": "direct", "durable": True, "auto_delete": False, "internal": False, "arguments": {}}
_BINDING: Final = {
    "source": "",
    "destination_queue": "",
    "destination_exchange": "",
    "binding_key": "",
    "arguments": {},
}


class _Request(NamedTuple):
    session: Session
    subject: str
    """What stands for the `*` of the operation's path, still percent-encoded."""
    query: str
    body: Value
    is_open: Callable[[], bool]


class _StatusError(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


class Replies(Source):
    """Responses that wait for credit."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance
        self._consumer: Consumer | None = None
        self._waiting: deque[bytes] = deque()

    def attach(self, consumer: Consumer) -> None:
        self._consumer = consumer

    def detach(self, consumer: Consumer) -> None:
        self._consumer = None
        while self._waiting:
            self._take()

    def available(self, consumer: Consumer) -> int:
        return len(self._waiting)

    def put(self, response: bytes) -> None:
        if self._consumer is not None:
            self._allowance.hold(len(response) + OBJECT_BYTES)
            self._waiting.append(response)
            self.wake()

    def wake(self) -> None:
        if (consumer := self._consumer) is not None:
            while self._waiting and consumer.credit() > 0:
                consumer.deliver(Message(b"", b"", self._take()), Delivery(self, 0, 0, 0, False))
            consumer.flush()

    def _take(self) -> bytes:
        self._allowance.hold(-len(self._waiting[0]) - OBJECT_BYTES)
        return self._waiting.popleft()


async def respond(session: Session, payload: bytes, is_open: Callable[[], bool]) -> bytes:
    """Carry out a request and return the response. As on RabbitMQ, a missing permission raises instead."""
    if len(payload) > TABLE_BYTES_MAX:
        raise SessionError(Condition.RESOURCE_LIMIT_EXCEEDED, f"a request takes at most {TABLE_BYTES_MAX} bytes")
    request = amqp10.decode_message(payload)
    method, target = request.properties.get("subject"), request.properties.get("to")
    message_id = request.properties.get("message_id")
    if isinstance(message_id, int) and message_id < 0:
        raise PeerError("A message id cannot be negative.")
    body = request.body[0] if request.body and request.body_kind == VALUE else None
    try:
        if not isinstance(method, str) or not isinstance(target, str):
            raise _StatusError(400, "a request needs a method in 'subject' and a path in 'to'")
        status, answer = await _dispatch(session, method, target, body, is_open)
    except AccessRefusedError:
        raise
    except _StatusError as error:
        status, answer = error.status, str(error)
    except (BrokerError, PeerError, UnicodeDecodeError) as error:
        is_conflict = isinstance(error, PreconditionFailedError) and method == "PUT"
        is_missing = isinstance(error, NotFoundError) and method != "POST"
        status, answer = 409 if is_conflict else 404 if is_missing else 400, str(error)
    properties = {"subject": str(status), "correlation_id": message_id}
    response = amqp10.Message([answer], VALUE, properties=properties, application_properties={"http:response": "1.1"})
    return amqp10.encode_message(response)


async def _dispatch(session: Session, method: str, target: str, body: Value, is_open: Callable[[], bool]) -> _Response:
    path, _, query = target.partition("?")
    parts = path.split("/")
    pattern = "/".join([*parts[:2], "*", *parts[3:]]) if len(parts) > 2 and parts[1] != "auth" else path
    if (operation := OPERATIONS.get(f"{method} {pattern}")) is None:
        raise _StatusError(400, f"there is no operation {method[:20]} {path[:200]}")
    return await operation(_Request(session, "".join(parts[2:3]), query, body, is_open))


def _name(quoted: str) -> str:
    return _checked(unquote(quoted, errors="strict"))


def _checked(name: str) -> str:
    if "\r" in name or "\n" in name or len(name.encode()) > NAME_BYTES_MAX:
        raise _StatusError(400, f"a name takes at most {NAME_BYTES_MAX} bytes, and no line feed or carriage return")
    return name


def _fields(body: Value, defaults: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(body, dict):
        raise _StatusError(400, "the body of this request must be a map")
    fields = defaults | {key: value for key, value in body.items() if value is not None}
    for key, value in fields.items():
        if key not in defaults or not isinstance(value, type(defaults[key])):
            raise _StatusError(400, f"the property {key!r:.100} is unknown or of the wrong type")
    return fields | {"arguments": table_to_amqp091(fields["arguments"])}


def _exchange(request: _Request, may_exist: bool) -> str:
    if not (name := _name(request.subject)):
        raise _StatusError(403, "operation not permitted on the default exchange")
    _refuse_reserved(name, may_exist and name in request.session.vhost.router.exchanges)
    return name


def _refuse_reserved(name: str, exists: bool) -> None:
    if name.startswith("amq.") and not exists:
        raise _StatusError(403, f"'{name}' starts with reserved prefix 'amq.'")


async def _get_queue(request: _Request) -> _Response:
    session, name = request.session, _name(request.subject)
    if name not in session.vhost.destinations and session.host.has_target(name):
        flags = {"durable": False, "auto_delete": True, "exclusive": True}
        return 200, _show(session, name, "rabbit_volatile_queue", (0, 1), {}) | flags
    return 200, _show_queue(session, session.vhost.destination(name))


async def _declare_queue(request: _Request) -> _Response:
    session, name, fields = request.session, _name(request.subject), _fields(request.body, _QUEUE)
    if not name:
        raise _StatusError(400, "declare queue with empty name not allowed")
    _refuse_reserved(name, False)
    start = await session.source_start(name, fields["arguments"])
    if not request.is_open():
        raise _StatusError(400, "the session has ended")
    status = 200 if name in session.vhost.destinations else 201
    return status, _show_queue(session, session.declare_queue(name, source_start=start, **fields))


async def _delete_queue(request: _Request) -> _Response:
    return 200, {"message_count": Ulong(request.session.delete_queue(_name(request.subject)))}


async def _purge_queue(request: _Request) -> _Response:
    if not isinstance(queue := request.session.find(_name(request.subject), "read"), Queue):
        raise _StatusError(400, f"purge not supported by {queue.title}")
    return 200, {"message_count": Ulong(queue.purge())}


async def _declare_exchange(request: _Request) -> _Response:
    fields = _fields(request.body, _EXCHANGE)
    try:
        matcher_type(kind := fields.pop("type"))
    except BrokerError as error:
        raise _StatusError(400, str(error)) from None
    request.session.declare_exchange(_exchange(request, True), kind, **fields)
    return _DONE


async def _delete_exchange(request: _Request) -> _Response:
    request.session.delete_exchange(_exchange(request, False))
    return _DONE


async def _renew_token(request: _Request) -> _Response:
    """No login backend has secrets that expire, so as with RabbitMQ's own users there is nothing to change."""
    return _DONE


def _show_queue(session: Session, destination: Destination) -> dict[str, Value]:
    queue = destination if isinstance(destination, Queue) else None
    if queue is not None:
        queue.use()
    return _show(session, destination.name, destination.kind, counts(destination), destination.arguments) | {
        "durable": destination.durable,
        "auto_delete": queue is not None and queue.auto_delete,
        "exclusive": queue is not None and queue.owner is not None,
    }


def _show(session: Session, name: str, kind: str, numbers: tuple[int, int], arguments: Table) -> dict[str, Value]:
    return {
        "name": name,
        "vhost": session.vhost.name,
        "type": kind,
        "arguments": table_to_amqp10(arguments),
        "message_count": Ulong(numbers[0]),
        "consumer_count": Uint(numbers[1]),
        "leader": node_name(),
        "replicas": Array(str, [node_name()]),
    }


def _ends(source: str, queue: str | None, exchange: str | None) -> tuple[str, str, bool]:
    if not source or not (queue or exchange):
        raise _StatusError(403, "a binding needs a source and a destination, and neither may be the default exchange")
    return _checked(source), _checked(queue or exchange or ""), not queue


async def _bind(request: _Request) -> _Response:
    fields = _fields(request.body, _BINDING)
    source, destination, to_exchange = _ends(
        fields["source"], fields["destination_queue"], fields["destination_exchange"]
    )
    request.session.bind(source, destination, fields["binding_key"], fields["arguments"], to_exchange=to_exchange)
    return _DONE


def _bindings(session: Session, parts: dict[str, str]) -> list[Binding]:
    source, destination, to_exchange = _ends(parts.get("src", ""), parts.get("dstq"), parts.get("dste"))
    found = session.vhost.router.bindings_to(destination, to_exchange=to_exchange)
    return [each for each in found if (each.source, each.key) == (source, parts.get("key", ""))]


async def _list_bindings(request: _Request) -> _Response:
    return 200, [_show_binding(each) for each in _bindings(request.session, dict(parse_qsl(request.query, True)))]


async def _unbind(request: _Request) -> _Response:
    session = request.session
    parts = {key: _name(text) for key, _, text in (part.partition("=") for part in request.subject.split(";"))}
    source, destination, to_exchange = _ends(parts.get("src", ""), parts.get("dstq"), parts.get("dste"))
    key = parts.get("key", "")
    session.check_binding(source, destination, key, to_exchange)
    for binding in _bindings(session, parts):
        if _arguments_mark(binding) == parts.get("args", ""):
            session.unbind(source, destination, key, binding.arguments, to_exchange=to_exchange)
    return _DONE


def _arguments_mark(binding: Binding) -> str:
    return binding.id if binding.arguments else ""


def _show_binding(binding: Binding) -> Value:
    kind = "exchange" if binding.to_exchange else "queue"
    parts = {"src": binding.source, f"dst{kind[0]}": binding.destination, "key": binding.key}
    path = ";".join(f"{key}={quote(text, safe='')}" for key, text in parts.items())
    return {
        "source": binding.source,
        f"destination_{kind}": binding.destination,
        "binding_key": binding.key,
        "arguments": table_to_amqp10(binding.arguments),
        "location": f"/bindings/{path};args={_arguments_mark(binding)}",
    }


OPERATIONS: Final[dict[str, Callable[[_Request], Awaitable[_Response]]]] = {
    "GET /queues/*": _get_queue,
    "PUT /queues/*": _declare_queue,
    "DELETE /queues/*": _delete_queue,
    "DELETE /queues/*/messages": _purge_queue,
    "PUT /exchanges/*": _declare_exchange,
    "DELETE /exchanges/*": _delete_exchange,
    "GET /bindings": _list_bindings,
    "POST /bindings": _bind,
    "DELETE /bindings/*": _unbind,
    "PUT /auth/tokens": _renew_token,
}

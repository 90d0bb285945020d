"""JSON replies and errors, in RabbitMQ's shapes."""

import math
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Final

import msgspec
import trio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ...protocol.amqp091.tables import Decimal
from ...protocol.errors import PeerError
from ...streams.errors import AccessRefusedError, BrokerError, NotAllowedError, NotFoundError

JSON: Final = "application/json"

_encode: Final = msgspec.json.Encoder().encode


class HttpError(Exception):
    def __init__(self, status: int, error: str, reason: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.error = error
        self.headers = headers


class Streamed(Response):
    """A reply that is made as it is sent, and no further once the client has gone."""

    def __init__(self, pieces: AsyncGenerator[bytes], media_type: str) -> None:
        super().__init__(media_type=media_type)
        del self.headers["content-length"]
        self._pieces = pieces

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        async with aclosing(self._pieces), trio.open_nursery() as nursery:
            nursery.start_soon(cancel_on_disconnect, receive, nursery.cancel_scope)
            async for piece in self._pieces:
                await send({"type": "http.response.body", "body": piece, "more_body": True})
            await send({"type": "http.response.body"})
            nursery.cancel_scope.cancel()


async def cancel_on_disconnect(receive: Receive, scope: trio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()


def bad_request(reason: str) -> HttpError:
    return HttpError(400, "bad_request", reason)


def error_reply(error: HttpError | BrokerError | PeerError) -> Response:
    if isinstance(error, NotFoundError):
        error = HttpError(404, "Object Not Found", str(error))
    elif isinstance(error, AccessRefusedError | NotAllowedError):
        error = HttpError(401, "not_authorized", str(error))
    elif not isinstance(error, HttpError):
        error = bad_request(str(error))
    return json_reply({"error": error.error, "reason": str(error)}, error.status, error.headers)


def json_reply(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(encode(value), status, headers, JSON)


def created_or_changed(existed: bool) -> Response:
    return Response(status_code=204 if existed else 201)


def encode(value: object) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError, TypeError:  # From the wire come text that is not UTF-8, and numbers that keep a width.
        return _encode(plain(value))


def plain(value: object) -> Any:
    """Return a field table or one of its values as JSON has it. Bytes that are not UTF-8 are shown as escapes."""
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, Decimal):
        return value.digits / 10**value.scale
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, str):
        value = value.encode("utf-8", "surrogateescape")
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return int(value) if isinstance(value, int) and not isinstance(value, bool) else value

"""The broker's side of `tailrace backup`."""

import logging
from typing import Final

import msgspec
import trio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ....segments.capture import DivergedError, Failed, Holdings, frame
from ....segments.record import FORMAT_VERSION
from ....streams.capture import capture_store
from ..call import Call, Json
from ..replies import HttpError, bad_request, cancel_on_disconnect, error_reply
from ..routes import ADMINISTER, Route

logger = logging.getLogger(__name__)

_HEADERS: Final = [(b"content-type", b"application/octet-stream"), (b"cache-control", b"no-store")]


class _Copy(Response):
    """Files are pinned for as long as this reply lasts, so a client that goes away or stops reading frees them."""

    def __init__(self, call: Call, held: Holdings) -> None:
        super().__init__()
        self._call = call
        self._held = held

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(cancel_on_disconnect, receive, nursery.cancel_scope)
            try:
                await self._send(send)
            except DivergedError as error:
                reason = f"The folder cannot take a backup of this broker, because {error}. Choose a new folder."
                await error_reply(HttpError(409, "conflict", reason))(scope, receive, send)
            nursery.cancel_scope.cancel()

    async def _send(self, send: Send) -> None:
        user = self._call.user
        async with capture_store(self._call.broker.commits, self._held) as outgoing:
            logger.info("User %r is taking a backup, as of round %d.", user.name, outgoing.round)
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            while data := await outgoing.read():
                if not user.has_tag("administrator"):
                    data = frame(Failed("the user is no longer an administrator"))
                    break
                await send({"type": "http.response.body", "body": data, "more_body": True})
            await send({"type": "http.response.body", "body": data})


def _describe(call: Call) -> Json:
    state = call.broker.commits.store.state
    return {"format": FORMAT_VERSION, "bytes": sum(log.size for log in state.logs.values() if log.durable)}


def _take(call: Call) -> Response:
    try:
        return _Copy(call, msgspec.msgpack.decode(call.raw_body, type=Holdings) if call.raw_body else Holdings())
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise bad_request(f"The body is not what `tailrace backup` sends: {error}") from None


ROUTES = [
    Route("GET", "/api/backup", ADMINISTER, _describe),
    Route("POST", "/api/backup", ADMINISTER, _take, large_body=True),
]

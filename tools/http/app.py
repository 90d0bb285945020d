"""Finds a request's route, guards it, runs its handler and replies."""

import contextlib
import inspect
import logging
import ssl
from typing import TYPE_CHECKING, Final
from urllib.parse import unquote_to_bytes

import trio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from ...protocol.errors import PeerError
from ...protocol.limits import HTTP_BODIES_MAX, HTTP_BODY_BYTES_MAX, HTTP_LARGE_BODIES_MAX, HTTP_LARGE_BODY_BYTES_MAX
from ...streams.errors import BrokerError, NotFoundError
from ...streams.replication import Relay
from . import guards, transport
from .call import Call
from .listing import Listing, pick_columns
from .replies import HttpError, bad_request, error_reply, json_reply
from .resources import ROUTES, metrics
from .routes import Route

if TYPE_CHECKING:
    from .server import HttpApi

_HEADERS: Final = {
    "cache-control": "no-store",
    "content-security-policy": "default-src 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
}
# The default exchange has no name to put in a path.
_EXCHANGE_PARTS: Final = ("exchange", "source", "target")

logger = logging.getLogger(__name__)


class Application:
    """Routes on the raw path. starlette's router sees the decoded one, where the vhost `%2F` is a separator."""

    def __init__(self, api: HttpApi, protocol: str) -> None:
        self._api = api
        self._protocol = protocol
        settings = api.broker.settings
        routes = ROUTES if protocol == "http" else metrics.routes_alone(settings)
        if api.member is not None:
            from . import member_routes  # A single node does not load the cluster.

            routes = member_routes.adapt(routes)
        # The paths without the prefix stay, for the command line.
        prefixes = {"", settings.http_path_prefix} if protocol == "http" else {""}
        hsts = settings.http_hsts_policy
        self._headers = _HEADERS | ({"strict-transport-security": hsts} if hsts else {})
        self._large_bodies = trio.Semaphore(HTTP_LARGE_BODIES_MAX)
        self._bodies = trio.Semaphore(HTTP_BODIES_MAX)
        # A fixed word wins over a placeholder in the same place.
        patterns = [((prefix + route.path).strip("/").split("/"), route) for prefix in prefixes for route in routes]
        self._patterns = sorted(patterns, key=lambda item: [word.startswith("{") for word in item[0]])

    async def converse(self, accepted: trio.SocketStream, tls: ssl.SSLContext | None, relay: Relay | None) -> None:
        await transport.converse(self, accepted, tls, relay)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._respond(Request(scope, receive))
        except (HttpError, BrokerError, PeerError) as error:
            response = error_reply(error)
        except ClientDisconnect:
            return
        except Exception:
            logger.exception("%s %r failed.", scope["method"], scope["path"])
            response = error_reply(HttpError(500, "internal_error", "See the broker's log."))
        for name, value in self._headers.items():
            response.headers.setdefault(name, value)
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        broker = self._api.broker
        if self._api.loopback_only.get(self._protocol, True):
            guards.check_host(request, broker.settings.http_allowed_hosts)
        if request.scope["path"] == (prefix := broker.settings.http_path_prefix) and self._protocol == "http":
            return RedirectResponse(prefix + "/")  # The console's links are relative.
        call = Call(self._api, request, *self._find(request))
        route = call.route
        if route.rule.tag is not None or route.method != "GET":
            guards.check_site(request)
        if route.rule.tag is not None:
            call.user = await guards.log_in(call)
        guards.check_rights(call)
        async with self._large_bodies if route.large_body and _may_be_large(request) else contextlib.nullcontext():
            if route.method != "GET":
                bytes_max = HTTP_LARGE_BODY_BYTES_MAX if route.large_body else HTTP_BODY_BYTES_MAX
                async with self._bodies:
                    call.raw_body = await guards.read_body(request, bytes_max)
                guards.check_rights(call)  # A slow body must not outlast a revocation.
            result = route.handler(call)
            if inspect.isawaitable(result):
                result = await result
        if route.method != "GET":
            await broker.commits.synced()
        if isinstance(result, Listing):
            return await result.respond(call)
        if isinstance(result, Response):
            return result
        if result is None:
            return Response(status_code=204)
        return json_reply(pick_columns(call)(result) if isinstance(result, dict) else result)

    def _find(self, request: Request) -> tuple[Route, dict[str, str]]:
        try:
            words = [unquote_to_bytes(word).decode() for word in request.scope["raw_path"].strip(b"/").split(b"/")]
        except UnicodeDecodeError:
            raise bad_request("The path is not UTF-8.") from None
        method = "GET" if request.method == "HEAD" else request.method
        allowed = set()
        for pattern, route in self._patterns:
            if len(pattern) == len(words) and all(
                fixed == word or fixed.startswith("{") for fixed, word in zip(pattern, words, strict=True)
            ):
                if route.method == method:
                    parts = {fixed[1:-1]: word for fixed, word in zip(pattern, words, strict=True) if "{" in fixed}
                    return route, parts | {part: "" for part in _EXCHANGE_PARTS if parts.get(part) == "amq.default"}
                allowed.add(route.method)
        if allowed:
            methods = ", ".join(sorted(allowed))
            raise HttpError(405, "method_not_allowed", f"This path takes {methods}.", {"allow": methods})
        raise NotFoundError("There is no such path. The virtual host / is written %2F.")


def _may_be_large(request: Request) -> bool:
    return "content-length" not in request.headers or int(request.headers["content-length"]) > HTTP_BODY_BYTES_MAX

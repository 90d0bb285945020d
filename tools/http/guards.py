"""What every request passes before its handler: where it comes from, who sends it, and its size."""

import base64
from typing import Final
from urllib.parse import urlsplit

import trio
from starlette.requests import Request

from ...streams.access import Access, Peer, User
from ...streams.errors import AccessRefusedError
from .call import Call
from .replies import HttpError

_BODY_SECONDS: Final = 60.0


def check_host(request: Request, allowed: tuple[str, ...]) -> None:
    """Refuse a page that has pointed its own name at this machine (DNS rebinding)."""
    try:
        host = urlsplit("//" + request.headers.get("host", "localhost")).hostname or ""
    except ValueError:
        host = ""
    if not (host == "localhost" or host.endswith(".localhost") or Peer(host).on_loopback or host in allowed):
        reason = f"The API listens on loopback, and '{host}' is not in management.allowed_hosts."
        raise HttpError(403, "forbidden", reason)


def check_site(request: Request) -> None:
    """Refuse what a browser sends on behalf of another site's page."""
    headers = request.headers
    if "sec-fetch-site" in headers:
        foreign = headers["sec-fetch-site"] not in ("same-origin", "none")
    else:
        foreign = "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
    if foreign:
        raise HttpError(403, "forbidden", "Cross-site requests are refused.")


def cookie_name(request: Request) -> str:
    """A browser sends a host's cookies to all its ports, and each may be another broker."""
    return f"tailrace-session-{request.scope['server'][1]}"


async def log_in(call: Call) -> User:
    request = call.request
    token = None if "authorization" in request.headers else request.cookies.get(cookie_name(request))
    if token and (user := call.api.sessions.find(token, _peer(request))):
        return user
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    try:
        name, colon, password = base64.b64decode(encoded.strip(), validate=True).partition(b":")
    except ValueError:
        colon = b""
    if scheme.lower() == "basic" and colon:
        return await check_password(request, call.broker.access, name.decode("utf-8", "surrogateescape"), password)
    # A page asks for the password itself, and Basic would make the browser ask too.
    challenge = "Cookie" if "x-requested-with" in request.headers else 'Basic realm="Tailrace", charset="UTF-8"'
    raise HttpError(401, "not_authorized", "Log in with basic authentication.", {"www-authenticate": challenge})


async def check_password(request: Request, access: Access, name: str, password: bytes) -> User:
    try:
        return await access.login_with_password(name, password, _peer(request), "HTTP")
    except AccessRefusedError:
        raise AccessRefusedError("Login failed") from None


def _peer(request: Request) -> Peer:
    return Peer(request.client.host if request.client else "")


def check_rights(call: Call) -> None:
    """Apply the route's rule. Someone who may not enter a virtual host does not learn whether it exists."""
    if (tag := call.route.rule.tag) is None:
        return
    call.user.require_tag(tag)
    if "vhost" in call.parts and not call.may_enter(call["vhost"]):
        if call.user.has_tag("monitoring"):
            _ = call.vhost  # They can list the virtual hosts, so they are told of one that is missing.
        call.broker.access.check_vhost(call.user, call["vhost"])
    for need in call.route.needs:
        call.check(need.right, need.kind, call[need.part])


async def read_body(request: Request, bytes_max: int) -> bytes:
    too_large = HttpError(413, "too_large", f"This call takes a body of at most {bytes_max} bytes.")
    if int(request.headers.get("content-length", 0)) > bytes_max:
        raise too_large
    body = bytearray()
    with trio.move_on_after(_BODY_SECONDS):
        async for piece in request.stream():
            body += piece
            if len(body) > bytes_max:
                raise too_large
        return bytes(body)
    raise HttpError(408, "timeout", f"The body did not arrive within {_BODY_SECONDS:.0f} seconds.")

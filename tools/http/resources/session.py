"""Logging a browser in and out."""

import msgspec
from starlette.responses import Response

from ..call import Call
from ..guards import check_password, cookie_name
from ..routes import PUBLIC, Route


class _Login(msgspec.Struct, forbid_unknown_fields=True):
    username: str
    password: str


def _with_cookie(call: Call, token: str, seconds: int) -> Response:
    """With no path, the cookie goes to the folder of this call: `/api`, after any prefix that a proxy adds."""
    request, response = call.request, Response(status_code=204)
    is_secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        cookie_name(request), token, seconds, path=None, secure=is_secure, httponly=True, samesite="strict"
    )
    return response


async def _log_in(call: Call) -> Response:
    body = call.body(_Login)
    user = await check_password(call.request, call.broker.access, body.username, body.password.encode())
    user.require_tag("management")
    _log_out(call)
    return _with_cookie(call, call.api.sessions.begin(user), call.broker.settings.http_session_seconds)


def _log_out(call: Call) -> Response:
    call.api.sessions.end(call.request.cookies.get(cookie_name(call.request), ""))
    return _with_cookie(call, "", 0)


ROUTES = [Route("POST", "/api/session", PUBLIC, _log_in), Route("DELETE", "/api/session", PUBLIC, _log_out)]

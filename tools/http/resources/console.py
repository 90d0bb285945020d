"""The console's page and its files, which hold no data and need no login."""

from typing import Final

import trio
from starlette.responses import Response

from ....streams.errors import NotFoundError
from ...console import files
from ..call import Call
from ..routes import PUBLIC, Route

# With trusted types required and none allowed, the browser refuses to make markup or script of any string.
_POLICY: Final = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)


async def _serve(call: Call) -> Response:
    name = "/".join(call.parts.values()) or "index.html"
    if (file := (await trio.to_thread.run_sync(files.load)).get(name)) is None:
        raise NotFoundError("The console has no such file.")
    headers = {
        "cache-control": "no-cache",
        "content-security-policy": _POLICY,
        "etag": file.tag,
        "referrer-policy": "same-origin",
        "vary": "accept-encoding",
    }
    if call.request.headers.get("if-none-match") == file.tag:
        return Response(status_code=304, headers=headers)
    if "gzip" in call.request.headers.get("accept-encoding", ""):
        return Response(file.gzipped, 200, headers | {"content-encoding": "gzip"}, file.media_type)
    return Response(file.content, 200, headers, file.media_type)


ROUTES = [Route("GET", path, PUBLIC, _serve) for path in ("/", "/console/{file}", "/console/{folder}/{file}")]

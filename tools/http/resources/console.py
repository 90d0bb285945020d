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
    version, *path = call.parts.values() or ("", files.PAGE)
    loaded = await trio.to_thread.run_sync(files.load)
    if (file := loaded.by_name.get("/".join(path))) is None:
        raise NotFoundError("The console has no such file.")
    headers = {"content-security-policy": _POLICY, "referrer-policy": "same-origin", "vary": "accept-encoding"}
    if version == loaded.version:  # A page that was open during an upgrade asks for another.
        headers["cache-control"] = "max-age=31536000, immutable"
    if "gzip" in call.request.headers.get("accept-encoding", ""):
        return Response(file.gzipped, 200, headers | {"content-encoding": "gzip"}, file.media_type)
    return Response(file.content, 200, headers, file.media_type)


ROUTES = [
    Route("GET", path, PUBLIC, _serve)
    for path in ("/", "/console/{version}/{file}", "/console/{version}/{folder}/{file}")
]

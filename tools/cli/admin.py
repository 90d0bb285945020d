"""The HTTP client that the administration commands share."""

import ipaddress
import re
import ssl
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Final
from urllib.parse import quote, urlsplit

import trio

from ...streams.client.connection import distrust, open_connection
from ...streams.client.errors import ConnectionLostError
from ...streams.client.tasks import background
from ...streams.client.uri import Uri, parse_uri

# httpx loads its own optional command line if it can, which doubles the time that it takes to import.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
import httpx  # noqa: E402

# Scheme: that of the Stream URI with the same syntax, and the default port.
_HTTP_SCHEMES: Final = {"http": ("rabbitmq-stream", 15672), "https": ("rabbitmq-stream+tls", 15671)}
_TIMEOUT: Final = httpx.Timeout(120.0, connect=10.0)

type Json = dict[str, Any]


class AdminError(Exception):
    """A call failed. `status` is the HTTP status, or 0 if there was no reply."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class UnreachableError(AdminError):
    """The broker did not answer."""


class Admin:
    """A broker's HTTP API, found from the value of --uri. Use it as a context manager.

    A path is given as its parts, which are quoted here: `admin.get("queues", admin.vhost, name)`.
    """

    def __init__(self, text: str) -> None:
        scheme, _, rest = text.strip().partition("://")
        cluster_name = None
        if scheme in _HTTP_SCHEMES and rest:
            stand_in, port = _HTTP_SCHEMES[scheme]
            given = parse_uri(f"{stand_in}://{rest}")
            given = api = replace(given, port=urlsplit(f"//{rest}").port or port)
        elif rest and not scheme.startswith("rabbitmq-stream"):
            raise AdminError("The URI must start with rabbitmq-stream://, rabbitmq-stream+tls://, http:// or https://.")
        else:
            given = parse_uri(text)
            try:
                properties = trio.run(_peer_properties, given)
            except ConnectionLostError as error:
                raise UnreachableError(str(error)) from None
            api, cluster_name = _api_address(given, properties), properties.get("cluster_name")
        self.vhost = given.vhost
        self.address = given.address
        """How to name the broker to the user."""
        self.url = f"{'https' if api.tls else 'http'}://{api.address}"
        self.http = httpx.Client(
            base_url=f"{self.url}/api/",
            auth=(api.user.encode(errors="surrogateescape"), api.password.encode(errors="surrogateescape")),
            verify=api.ssl_context() if api.tls else False,
            timeout=_TIMEOUT,
            trust_env=False,  # A proxy from the environment would be handed the password.
        )
        self._api = api
        # Behind a forwarded port, the address that a broker gives may lead to another broker.
        if cluster_name is not None and self.get("cluster-name")["name"] != cluster_name:
            raise AdminError(f"{self.url} is not the broker at {self.address}. Give its HTTP address as --uri.")

    def __enter__(self) -> Admin:
        return self

    def __exit__(self, *exception: object) -> None:
        self.http.close()

    @property
    def place(self) -> str:
        """For a question before something is destroyed."""
        return f"on {self.address}" + ("" if self.vhost == "/" else f" in virtual host {self.vhost!r}")

    def get(self, *path: str, **query: Any) -> Any:
        return self.call("GET", *path, **query)

    def call(self, method: str, *path: str, body: object = None, **query: Any) -> Any:
        """Return the JSON of the reply, or None if it has none."""
        response = self.request(method, *path, json=body, params=query)
        try:
            return response.json() if response.content else None
        except ValueError:
            raise AdminError(f"{self.url} does not answer as a broker's HTTP API does.") from None

    def request(self, method: str, *path: str, **options: Any) -> httpx.Response:
        """`options` go to httpx. Any status but success raises `AdminError` with the broker's reason."""
        with self.streaming(method, *path, **options) as response:
            response.read()
            return response

    def lines(self, *path: str, **query: Any) -> Iterator[bytes]:
        """The lines of a reply as they arrive. httpx's own would also split inside JSON, at U+2028."""
        with self.streaming("GET", *path, params=query) as response:
            parts: list[bytes] = []
            for piece in response.iter_bytes():
                *ends, rest = piece.split(b"\n")
                for end in ends:
                    yield b"".join([*parts, end])
                    parts.clear()
                parts.append(rest)

    @contextmanager
    def streaming(self, method: str, *path: str, **options: Any) -> Iterator[httpx.Response]:
        """Like `request`, with the body still to be read."""
        if not all(path):
            raise AdminError("A name is empty.")
        # httpx would resolve the names . and .. as steps in the path.
        url = "/".join(quote(part, safe="", errors="surrogateescape").replace(".", "%2E") for part in path)
        extensions = {"sni_hostname": self._api.options.get("server_name_indication")}
        try:
            with self.http.stream(method, url, extensions=extensions, **options) as response:
                if not response.is_success:
                    response.read()
                    raise AdminError(self._reason(response), response.status_code)
                yield response
        except UnicodeEncodeError:
            raise AdminError("An argument is not valid UTF-8.") from None
        except httpx.HTTPError as error:
            if untrusted := _verification_error(error):
                raise AdminError(distrust(self.url, untrusted)) from None
            cause = str(error) or type(error).__name__
            raise UnreachableError(f"Cannot reach the HTTP API at {self.url}: {cause}.") from None

    def _reason(self, response: httpx.Response) -> str:
        try:
            reason = str(response.json()["reason"])
        except ValueError, KeyError, TypeError:
            return f"{self.url} answered {response.status_code} {response.reason_phrase}."
        if response.status_code == 401:
            refusal = f"The broker at {self.address} refused user {self._api.user!r}: {reason.rstrip('.')}."
            if tag := re.fullmatch(r"Not (\w+) user", reason):
                refusal += f" It needs the tag {tag[1]}: see `tailrace ctl help set_user_tags`."
            if self._api.options.get("auth_mechanism") == "external":
                refusal += " The HTTP API takes no certificate as a login: put a user and password in the URI."
            return refusal
        return f"{reason[:1].upper()}{reason[1:].rstrip('.')}."


def _verification_error(error: BaseException | None) -> ssl.SSLCertVerificationError | None:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__context__
    return error


async def _peer_properties(uri: Uri) -> dict[str, str]:
    async with background() as nursery:
        tls = uri.ssl_context() if uri.tls else None
        async with await open_connection(nursery, uri, tls, "tailrace admin") as connection:
            return connection.properties


def _api_address(given: Uri, properties: dict[str, str]) -> Uri:
    way_out = "Give an http:// or https:// address as --uri."
    url = urlsplit(properties.get("tailrace_http_url", ""))
    if not url.hostname or not url.port:
        raise AdminError(f"The broker at {given.address} is not Tailrace, or has no HTTP listener. {way_out}")
    host = url.hostname
    # The name that was dialled is the one in the certificate, and the only one known to lead there.
    if host in ("0.0.0.0", "::") or (_is_loopback(host) and _is_loopback(given.host)):
        host = given.host
    elif _is_loopback(host):
        raise AdminError(f"The broker at {given.address} serves HTTP to its own machine only. {way_out}")
    if given.tls and url.scheme != "https" and not _is_loopback(host):
        raise AdminError(f"The broker at {given.address} has no HTTPS, so the password would go in clear. {way_out}")
    return replace(given, host=host, port=url.port, tls=url.scheme == "https")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

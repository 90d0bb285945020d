"""Broker addresses."""

import ssl
from dataclasses import dataclass, field
from typing import Final
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlencode, urlsplit

from ...protocol.stream.commands import HEARTBEAT_SECONDS_DEFAULT
from .errors import UriError

DEFAULT_URI: Final = "rabbitmq-stream://localhost:5552"

_PORTS: Final = {"rabbitmq-stream": 5552, "rabbitmq-stream+tls": 5551}
_TLS_OPTIONS: Final = (
    "cacertfile",
    "certfile",
    "keyfile",
    "password",
    "server_name_indication",
    "verify",
    "auth_mechanism",
)
_CHOICES: Final = {"verify": ("verify_peer", "verify_none"), "auth_mechanism": ("plain", "external")}


@dataclass(frozen=True)
class Uri:
    """A parsed `rabbitmq-stream://` URI. `str` and `repr` leave the password out."""

    host: str = "localhost"
    port: int = 5552
    user: str = "guest"
    password: str = field(default="guest", repr=False)
    vhost: str = "/"
    tls: bool = False
    options: dict[str, str] = field(default_factory=dict, hash=False, repr=False)

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def heartbeat_seconds(self) -> int:
        return int(self.options.get("heartbeat", HEARTBEAT_SECONDS_DEFAULT))

    def __str__(self) -> str:
        scheme = "rabbitmq-stream+tls" if self.tls else "rabbitmq-stream"
        shown = {name: value for name, value in self.options.items() if name != "password"}
        query = "?" + urlencode(shown, safe="/", quote_via=quote) if shown else ""
        return f"{scheme}://{quote(self.user, safe='')}@{self.address}/{quote(self.vhost, safe='')}{query}"

    def ssl_context(self) -> ssl.SSLContext:
        """Return a context that checks the broker's certificate and host name, unless told `verify=verify_none`."""
        try:
            context = ssl.create_default_context(cafile=self.options.get("cacertfile"))
            if "certfile" in self.options:
                password = self.options.get("password", "")  # Never None, which would prompt on the terminal.
                context.load_cert_chain(self.options["certfile"], self.options.get("keyfile"), password)
        except OSError as error:
            files = ", ".join(path for option, path in self.options.items() if option.endswith("file"))
            raise UriError(f"Cannot load the TLS files ({files}): {error.strerror or error}.") from None
        if self.options.get("verify") == "verify_none":
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        return context


def split_uri(text: str) -> tuple[SplitResult, str, int | None]:
    """The parts, the host and the port. Raises `ValueError`, also where a password may have strayed into the path."""
    text = text.strip()
    parts = urlsplit(text if "://" in text else f"rabbitmq-stream://{text}")
    host = parts.hostname or ""
    host.encode("idna")
    text.encode()  # An argument that is not UTF-8 arrives with lone surrogates.
    if "@" in parts.path + parts.query or parts.fragment:
        raise ValueError
    return parts, host, parts.port


def parse_uri(text: str) -> Uri:
    """Read `rabbitmq-stream[+tls]://user:password@host:port/vhost?option=value`, or `host:port`.

    Raises:
        UriError: It is malformed. The message quotes nothing that might be part of a password.
    """
    try:
        parts, host, port = split_uri(text)
    except ValueError:
        raise UriError(
            "The URI is malformed: write rabbitmq-stream://user:password@host:5552/vhost, "
            "and percent-encode any of @ / ? # [ ] inside a part."
        ) from None
    if parts.scheme not in _PORTS:
        raise UriError("The URI must start with rabbitmq-stream:// or rabbitmq-stream+tls://, or be host:port.")
    tls = parts.scheme.endswith("+tls")
    options = dict(parse_qsl(parts.query, keep_blank_values=True))
    _check_options(options, tls)
    return Uri(
        host or "localhost",
        _PORTS[parts.scheme] if port is None else port,
        "guest" if parts.username is None else unquote(parts.username),
        "guest" if parts.password is None else unquote(parts.password),
        unquote(parts.path[1:]) or "/",
        tls,
        options,
    )


def _check_options(options: dict[str, str], tls: bool) -> None:
    for name, value in options.items():
        if name == "heartbeat":
            if not (value.isdecimal() and len(value) < 6):
                raise UriError("The URI's heartbeat must be a number of seconds.")
        elif name not in _TLS_OPTIONS:
            raise UriError(f"The URI has the unknown option {name!r}: use heartbeat, {', '.join(_TLS_OPTIONS)}.")
        elif not tls:
            raise UriError(f"The URI's option {name} needs the scheme rabbitmq-stream+tls://.")
        elif name in _CHOICES and value not in _CHOICES[name]:
            raise UriError(f"The URI's option {name} must be {' or '.join(_CHOICES[name])}.")
    if "keyfile" in options and "certfile" not in options:
        raise UriError("The URI's option keyfile needs certfile too.")

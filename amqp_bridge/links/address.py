"""The URIs of a link's ends."""

import re
import ssl
from dataclasses import dataclass, field, replace
from typing import Any, Final
from urllib.parse import parse_qsl, unquote

from ...streams.client.uri import Uri, split_uri
from ...streams.errors import PreconditionFailedError

HIDDEN: Final = "***"
HEARTBEAT_SECONDS: Final = 3
"""Short, because a link that has stalled must not go on saying that it runs."""

# Scheme: whether it is AMQP, whether it has TLS, and its port.
_SCHEMES: Final = {
    "amqp": (True, False, 5672),
    "amqps": (True, True, 5671),
    "rabbitmq-stream": (False, False, 5552),
    "rabbitmq-stream+tls": (False, True, 5551),
}
_VERSIONS: Final = {"tlsv1.2": ssl.TLSVersion.TLSv1_2, "tlsv1.3": ssl.TLSVersion.TLSv1_3}
# Option: what its value must match.
_OPTIONS: Final = {
    "heartbeat": "[0-9]{1,4}",
    "connection_timeout": "[1-9][0-9]{0,8}",
    "channel_max": "[0-9]{1,4}",
    "frame_max": "0|[1-9][0-9]{3,8}",
    "auth_mechanism": "plain|amqplain|external",
}
_TLS_OPTIONS: Final = {
    "cacertfile": ".+",
    "certfile": ".+",
    "keyfile": ".+",
    "password": ".*",
    "server_name_indication": ".+",
    "verify": "verify_peer|verify_none",
    "versions": r"tlsv1\.[23](,tlsv1\.[23])?",
    # These three are in many URIs written for RabbitMQ. OpenSSL always does what they ask of Erlang.
    "fail_if_no_peer_cert": "true|false",
    "customize_hostname_check": "wildcard",
    "depth": "[0-9]{1,3}",
}


@dataclass(frozen=True)
class Address:
    """With no host, it is the broker that runs the link. `str` leaves out the user and the options."""

    is_amqp: bool
    is_local: bool
    has_login: bool
    uri: Uri = field(repr=False)

    def __str__(self) -> str:
        scheme = next(name for name, facts in _SCHEMES.items() if facts[:2] == (self.is_amqp, self.uri.tls))
        vhost = "" if self.uri.vhost == "/" else "/" + self.uri.vhost.replace("%", "%25").replace("/", "%2F")
        return f"{scheme}://{'' if self.is_local else self.uri.address}{vhost}"

    @property
    def title(self) -> str:
        return "This broker" if self.is_local else f"The broker at {self.uri.address}"

    @property
    def place(self) -> tuple[str, str]:
        """Equal places are the same virtual host. Unequal ones may be too."""
        return "" if self.is_local else self.uri.address, self.uri.vhost

    @property
    def window_bytes(self) -> int:
        """How much may be on its way from here, or wait for a confirm from here. A far end has a line to keep full."""
        return (8 if self.is_local else 32) * 2**20

    def at(self, host: str, port: int) -> Address:
        return replace(self, uri=replace(self.uri, host=host, port=port))

    def ssl_context(self) -> ssl.SSLContext | None:
        if not self.uri.tls:
            return None
        context, options = self.uri.ssl_context(), self.uri.options
        if "versions" in options:
            allowed = [_VERSIONS[name] for name in options["versions"].split(",")]
            context.minimum_version, context.maximum_version = min(allowed), max(allowed)
        return context


def parse_address(text: str, default_vhost: str = "/") -> Address:
    """Raises `PreconditionFailedError`, whose text quotes nothing that might be part of a password."""
    try:
        parts, host, port = split_uri(text)
        if not text.strip() or (port and not host):
            raise ValueError
    except ValueError:
        raise PreconditionFailedError(
            "a URI is malformed: write amqp://user:password@host:5672/vhost or the like with rabbitmq-stream://, "
            "and percent-encode any of @ / ? # [ ] inside a part"
        ) from None
    if parts.scheme not in _SCHEMES:
        raise PreconditionFailedError(f"a URI must start with one of {', '.join(f'{s}://' for s in _SCHEMES)}")
    is_amqp, tls, usual_port = _SCHEMES[parts.scheme]
    options = _read_options(parts.query, tls)
    if HIDDEN in (parts.password, options.get("password")):
        raise PreconditionFailedError(f"a URI has {HIDDEN} for its password, as listings show it: give the real one")
    uri = Uri(
        host or "localhost",
        port or usual_port,
        unquote(parts.username or "guest"),
        "guest" if parts.password is None else unquote(parts.password),
        unquote(parts.path[1:]) or default_vhost,
        tls and bool(host),
        {"heartbeat": str(HEARTBEAT_SECONDS if host else 0), **options},
    )
    return Address(is_amqp, not host, bool(parts.username), uri)


def _read_options(query: str, tls: bool) -> dict[str, str]:
    options = dict(parse_qsl(query, keep_blank_values=True))
    for name, value in options.items():
        pattern = _OPTIONS.get(name) or _TLS_OPTIONS.get(name)
        if pattern is None:
            raise PreconditionFailedError(f"a URI has an unknown option: use {', '.join([*_OPTIONS, *_TLS_OPTIONS])}")
        if name in _TLS_OPTIONS and not tls:
            raise PreconditionFailedError(f"the URI option {name} needs amqps:// or rabbitmq-stream+tls://")
        if not re.fullmatch(pattern, value):
            raise PreconditionFailedError(f"the URI option {name} must match {pattern}")
    if options.get("server_name_indication") == "disable":
        del options["server_name_indication"]  # In Erlang this also turns off the check of the name. Here it stays.
    if "keyfile" in options and "certfile" not in options:
        raise PreconditionFailedError("the URI option keyfile needs certfile too")
    return options


def redact(value: Any) -> Any:
    """A parameter's value, with the passwords in its URIs hidden."""
    if isinstance(value, list):
        return [redact(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {key: _hide(item) if key.endswith("uri") else item for key, item in value.items()}


def _hide(uris: Any) -> Any:
    if isinstance(uris, list):
        return [_hide(uri) for uri in uris]
    if not isinstance(uris, str):
        return uris
    base, mark, query = uris.partition("?")
    scheme, slashes, rest = base.partition("://") if "://" in base else ("", "", base)
    login, at, place = rest.rpartition("@")
    if ":" in login:
        login = f"{login.partition(':')[0]}:{HIDDEN}"
    pairs = [f"password={HIDDEN}" if unquote(pair).startswith("password=") else pair for pair in query.split("&")]
    return scheme + slashes + login + at + place + mark + "&".join(pairs)

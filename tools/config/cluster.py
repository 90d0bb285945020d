"""The keys that make a node a member of a cluster."""

import re
from dataclasses import dataclass, field
from typing import Any, Final
from urllib.parse import urlsplit

from ..tls import TlsOptions
from .listeners import LOOPBACK, Endpoint, Overrides
from .source import Fields, Source
from .syntax import ConfigError
from .values import file, integer, one_of, port

DEFAULT_PORT: Final = 25672
_ETCD: Final = "cluster_formation.etcd"
_SECRET_CHARACTERS_MIN: Final = 16


def _secret(text: str) -> str:
    if len(text) < _SECRET_CHARACTERS_MIN:
        raise ValueError(f"expected at least {_SECRET_CHARACTERS_MIN} characters")
    return text


KEYS: Final[Fields] = {
    "cluster.replicas": ("replicas", integer(1, 9)),
    "cluster.in_sync_min": ("in_sync_min", integer(1, 9)),
    "cluster.stores": ("stores", integer(1, 64)),
    "cluster.secret": ("secret", _secret),
    f"{_ETCD}.node_ttl": ("lease_seconds", integer(2, 600)),  # With its default timing, etcd grants no shorter lease.
}
_TLS_KEYS: Final[Fields] = {
    "cacertfile": ("cacertfile", file),
    "certfile": ("certfile", file),
    "keyfile": ("keyfile", file),
    "password": ("password", str),
}


@dataclass(frozen=True)
class EtcdConfig:
    urls: list[str]
    prefix: str
    tls: dict[str, Any] = field(repr=False)
    login: tuple[str, str] | None = field(repr=False)


@dataclass(frozen=True)
class ClusterConfig:
    etcd: EtcdConfig
    settings: dict[str, Any] = field(repr=False)
    """The fields of `ClusterSettings`, which a single node does not import."""
    endpoint: Endpoint
    is_port_fixed: bool
    advertised_host: str | None


def read_cluster(source: Source, overrides: Overrides) -> ClusterConfig | None:
    """None for a single node."""
    etcd, fields = _read_etcd(source, overrides), source.fields(KEYS)
    named = source.get("cluster.node", str)
    node = named if overrides.node is None else overrides.node
    host, number = source.get("cluster.listener.ip", str), source.get("cluster.listener.port", port)
    advertised_host, tls = source.get("cluster.advertised_host", str), _read_node_tls(source)
    if fields.get("in_sync_min", 1) > fields.get("replicas", 3):
        raise source.error("cluster.in_sync_min", "cluster.in_sync_min cannot be more than cluster.replicas")
    if not etcd.urls and node is None:
        return None
    if not etcd.urls or node is None:
        raise ConfigError("A member of a cluster needs both --etcd URL and --node NAME.")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,99}", node):
        raise ConfigError(f"A node's name has up to 100 letters, digits and _ . @ -, so {node!r} will not do.")
    default_port = DEFAULT_PORT + overrides.port_offset
    chosen_port = number if number is not None else default_port if default_port < 2**16 else 0
    endpoint = Endpoint("cluster", host or overrides.bind or LOOPBACK, chosen_port, tls)
    return ClusterConfig(etcd, {**fields, "node": node}, endpoint, number is not None, advertised_host)


def _read_etcd(source: Source, overrides: Overrides) -> EtcdConfig:
    source.get("cluster_formation.peer_discovery_backend", one_of("etcd", "rabbit_peer_discovery_etcd"))
    tls = source.fields(_TLS_KEYS, f"{_ETCD}.ssl_options.")
    source.get(f"{_ETCD}.ssl_options.verify", one_of("verify_peer"))
    listed = list(source.group(f"{_ETCD}.endpoints", str).values())
    given = [each for text in overrides.etcd for each in text.split(",")]
    prefix = source.get(f"{_ETCD}.key_prefix", str) or "tailrace"
    name = source.get(f"{_ETCD}.cluster_name", _one_part) or "default"
    user, password = source.get(f"{_ETCD}.username", str), source.get(f"{_ETCD}.password", str)
    if (user is None) != (password is None):
        raise source.error(
            f"{_ETCD}.{'username' if user else 'password'}", "give etcd's username and password together"
        )
    urls = [_url(each.strip(), bool(tls)) for each in given or listed]
    login = None if user is None or password is None else (user, password)
    return EtcdConfig(urls, f"/{prefix.strip('/')}/{name}/", tls, login)


def _one_part(text: str) -> str:
    if "/" in text:
        raise ValueError("expected a name without /")
    return text


def _url(text: str, has_tls: bool) -> str:
    try:
        url = urlsplit(text if "://" in text else f"{'https' if has_tls else 'http'}://{text}")
        if url.scheme not in ("http", "https") or not url.hostname or url.username or url.path.strip("/") or url.query:
            raise ValueError
        if has_tls and url.scheme == "http":
            raise ConfigError(f"{_ETCD}.ssl_options are set, so etcd's address must start with https://.")
        return f"{url.scheme}://{url.netloc}" + ("" if url.port else ":2379")
    except ValueError:
        raise ConfigError(
            f"An address of etcd is malformed: write http://HOST:2379. A login goes in {_ETCD}.username and password."
        ) from None


def _read_node_tls(source: Source) -> TlsOptions | None:
    fields = source.fields(_TLS_KEYS, "cluster.ssl_options.")
    if fields and not {"certfile", "cacertfile"} <= fields.keys():
        raise source.error("cluster.ssl_options", "TLS between nodes needs both certfile and cacertfile")
    return TlsOptions(**fields, verify_peer=True) if fields else None

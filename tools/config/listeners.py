"""The keys that say where to listen, and with which certificates."""

from typing import Final, NamedTuple

from ..tls import VERSIONS, TlsOptions
from .source import Fields, Source
from .values import Address, address, boolean, file, one_of, port

DEFAULT_PORTS: Final = {"stream": 5552, "amqp": 5672, "http": 15672}
LOOPBACK: Final = "127.0.0.1"

_TLS_KEYS: Final[Fields] = {
    "cacertfile": ("cacertfile", file),
    "certfile": ("certfile", file),
    "keyfile": ("keyfile", file),
    "password": ("password", str),
    "verify": ("verify_peer", lambda text: one_of("verify_peer", "verify_none")(text) == "verify_peer"),
    "fail_if_no_peer_cert": ("fail_if_no_peer_cert", boolean),
    "crl_check": ("crl_check", one_of("false", "peer", "true")),
    "honor_cipher_order": ("honor_cipher_order", boolean),
}


class Endpoint(NamedTuple):
    protocol: str
    host: str
    port: int
    tls: TlsOptions | None = None


class Overrides(NamedTuple):
    """What the command line says about the listeners and the cluster, which goes before the file."""

    bind: str | None
    ports: dict[str, int | None]
    port_offset: int
    etcd: tuple[str, ...] = ()
    node: str | None = None


def read_endpoints(source: Source, overrides: Overrides) -> list[Endpoint]:
    tls = _read_tls(source, "ssl_options")
    endpoints = []
    for protocol, prefix in (("stream", "stream.listeners"), ("amqp", "listeners")):
        plain, secure = (_read_addresses(source, f"{prefix}.{kind}") for kind in ("tcp", "ssl"))
        endpoints += _plain(protocol, plain, overrides)
        endpoints += _secure(protocol, secure or [], overrides, tls, source, f"{prefix}.ssl")
    return endpoints + _read_management(source, overrides, tls) + _read_prometheus(source, overrides, tls)


def _read_management(source: Source, overrides: Overrides, tls: TlsOptions | None) -> list[Endpoint]:
    """`management.listener` is how RabbitMQ named the one listener before 3.7.9, and it still reads that."""
    usual = DEFAULT_PORTS["http"] + overrides.port_offset
    plain, secure = _read_http(source, "management.tcp", usual), _read_http(source, "management.ssl", 15671)
    own_tls, key = _read_tls(source, "management.ssl"), "management.ssl"
    older = _read_http(source, "management.listener", usual)
    older_tls = _read_tls(source, "management.listener.ssl_opts")
    if not source.get("management.listener.ssl", boolean):
        plain = plain or older
    elif not secure:
        secure, own_tls, key = older or [Address(None, usual)], older_tls, "management.listener.ssl"
    endpoints = _plain("http", [] if secure and not plain else plain, overrides)
    return endpoints + _secure("http", secure or [], overrides, own_tls or tls, source, key)


def _read_prometheus(source: Source, overrides: Overrides, tls: TlsOptions | None) -> list[Endpoint]:
    plain = _read_http(source, "prometheus.tcp", 15692 + overrides.port_offset)
    secure, own_tls = _read_http(source, "prometheus.ssl", 15691), _read_tls(source, "prometheus.ssl")
    is_off = source.get("prometheus.tcp.listener", one_of("none"))
    endpoints = _endpoints("prometheus", plain if plain and not is_off else [], overrides, None)
    return endpoints + _secure("prometheus", secure or [], overrides, own_tls or tls, source, "prometheus.ssl")


def _read_addresses(source: Source, key: str) -> list[Address] | None:
    """None if the file does not say."""
    is_none, addresses = source.is_none(key), list(source.group(key, address).values())
    return addresses if addresses or is_none else None


def _read_http(source: Source, key: str, default_port: int) -> list[Address] | None:
    host, number = source.get(f"{key}.ip", str), source.get(f"{key}.port", port)
    return None if host is None and number is None else [Address(host, default_port if number is None else number)]


def _plain(protocol: str, addresses: list[Address] | None, overrides: Overrides) -> list[Endpoint]:
    if (number := overrides.ports.get(protocol)) is not None:
        addresses = [Address(host, number) for host, _ in addresses or [Address(None, 0)]]
    elif addresses is None:
        addresses = [Address(None, DEFAULT_PORTS[protocol] + overrides.port_offset)]
    return _endpoints(protocol, addresses, overrides, None)


def _secure(
    protocol: str, addresses: list[Address], overrides: Overrides, tls: TlsOptions | None, source: Source, key: str
) -> list[Endpoint]:
    if addresses and tls is None:
        raise source.error(key, "a TLS listener needs ssl_options.certfile and ssl_options.keyfile")
    return _endpoints(protocol, addresses, overrides, tls)


def _endpoints(protocol: str, addresses: list[Address], overrides: Overrides, tls: TlsOptions | None) -> list[Endpoint]:
    endpoints = (Endpoint(protocol, overrides.bind or host or LOOPBACK, number, tls) for host, number in addresses)
    return list(dict.fromkeys(endpoints))


def _read_tls(source: Source, prefix: str) -> TlsOptions | None:
    fields = source.fields(_TLS_KEYS, f"{prefix}.")
    if versions := source.group(f"{prefix}.versions", one_of(*VERSIONS)):
        fields["versions"] = tuple(versions.values())
    if ciphers := source.group(f"{prefix}.ciphers", str):
        fields["ciphers"] = tuple(ciphers.values())
    if source.get(prefix, one_of("none")) or not fields:
        return None
    if "certfile" not in fields:
        raise source.error(prefix, f"{prefix}.certfile is missing")
    if fields.get("verify_peer") and "cacertfile" not in fields:
        raise source.error(f"{prefix}.verify", f"verify_peer needs {prefix}.cacertfile")
    if fields.get("fail_if_no_peer_cert") and not fields.get("verify_peer"):
        raise source.error(f"{prefix}.fail_if_no_peer_cert", f"this needs {prefix}.verify = verify_peer")
    return TlsOptions(**fields)

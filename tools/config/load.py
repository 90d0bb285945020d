"""Everything that a node is configured with, read in one go."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ...streams.access.ldap.settings import LdapSettings
from ...streams.settings import Settings
from ..logs import LEVELS
from .backends import Chain, ldap_notices, read_backends
from .cluster import ClusterConfig, read_cluster
from .definitions import Definitions, read_definitions
from .engine import read_settings
from .listeners import Endpoint, Overrides, read_endpoints
from .source import Source
from .syntax import Setting, read_file
from .values import one_of


@dataclass(frozen=True)
class Config:
    settings: Settings
    endpoints: list[Endpoint]
    chain: Chain
    ldap: LdapSettings | None
    definitions: Definitions | None
    cluster: ClusterConfig | None
    log_level: str
    log_format: str
    notices: list[str]


def load_config(origin: Path | Mapping[str, object] | None, overrides: Overrides) -> Config:
    """Read a file, a folder of files, or the same keys from a mapping. Raises `ConfigError`."""
    if isinstance(origin, Path):
        source = Source(read_file(origin))
    else:
        source = Source(Setting(key, _as_text(value), "config") for key, value in (origin or {}).items())
    settings, endpoints = read_settings(source), read_endpoints(source, overrides)
    chain, ldap = read_backends(source)
    definitions = read_definitions(source)
    levels = [source.get(key, one_of(*LEVELS)) for key in ("log.console.level", "log.default.level")]
    is_json = source.get("log.console.formatter", one_of("plaintext", "json")) == "json"
    return Config(
        replace(settings, seeds_defaults=definitions is None),
        endpoints,
        chain,
        ldap,
        definitions,
        read_cluster(source, overrides),
        log_level=levels[0] or levels[1] or "info",
        log_format="json" if is_json else "text",
        notices=source.leftovers() + ldap_notices(ldap),
    )


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)

"""The keys that say who checks logins: the `auth_backends` chain, and `auth_ldap`."""

import importlib.util
from functools import partial
from typing import Final

from ...streams.access.ldap.queries import (
    RESOURCE_VARIABLES,
    TOPIC_VARIABLES,
    VHOST_VARIABLES,
    read_query,
    read_tag_queries,
)
from ...streams.access.ldap.settings import Credentials, LdapSettings
from .source import Fields, Source
from .values import boolean, file, integer, milliseconds, one_of, port, unless

# Pairs of the backend that checks the password and the one that gives the rights.
Chain = list[tuple[str, str]]


def _names_the_user(pattern: str) -> str:
    """Otherwise one account's password would log in under any name."""
    if "${username}" not in pattern and "${ad_user}" not in pattern:
        raise ValueError("the pattern must hold ${username} or ${ad_user}")
    return pattern


_LDAP_KEYS: Final[Fields] = {
    "port": ("port", port),
    "timeout": ("timeout_seconds", milliseconds),
    "use_ssl": ("use_ssl", boolean),
    "use_starttls": ("use_starttls", boolean),
    "ssl_options.verify": ("verify", one_of("verify_peer", "verify_none")),
    "ssl_options.cacertfile": ("cacertfile", file),
    "ssl_options.certfile": ("certfile", file),
    "ssl_options.keyfile": ("keyfile", file),
    "user_dn_pattern": ("user_dn_pattern", _names_the_user),
    "user_bind_pattern": ("user_bind_pattern", unless("none", _names_the_user)),
    "dn_lookup_attribute": ("dn_lookup_attribute", unless("none", str)),
    "dn_lookup_base": ("dn_lookup_base", unless("none", str)),
    "group_lookup_base": ("group_lookup_base", unless("none", str)),
    "queries.vhost_access": ("vhost_access", partial(read_query, known=VHOST_VARIABLES)),
    "queries.resource_access": ("resource_access", partial(read_query, known=RESOURCE_VARIABLES)),
    "queries.topic_access": ("topic_access", partial(read_query, known=TOPIC_VARIABLES)),
    "queries.tags": ("tags", read_tag_queries),
}


def read_backends(source: Source) -> tuple[Chain, LdapSettings | None]:
    """The chain, and LDAP's settings if it is part of the chain."""
    chain, ldap = _read_chain(source), _read_ldap(source)
    if not any("ldap" in pair for pair in chain):
        return chain, None
    if not ldap.servers:
        raise source.error("auth_backends", "the ldap backend needs auth_ldap.servers.1")
    if ldap.other_bind is None and ("internal", "ldap") in chain:
        raise source.error("auth_backends", "rights from LDAP for an internal login need auth_ldap.other_bind")
    if importlib.util.find_spec("ldap") is None:
        raise source.error("auth_backends", "the ldap backend needs python-ldap: pip install python-ldap")
    return chain, ldap


def ldap_notices(ldap: LdapSettings | None) -> list[str]:
    if ldap is None or ldap.use_ssl or ldap.use_starttls or set(ldap.servers) <= {"localhost", "127.0.0.1", "::1"}:
        return []
    return ["Passwords go to the LDAP server in the clear. Set auth_ldap.use_starttls or auth_ldap.use_ssl."]


def _read_chain(source: Source) -> Chain:
    # Logins are always remembered, so RabbitMQ's cache backend only stands for the one behind it.
    cached = source.get("auth_cache.cached_backend", one_of("internal", "ldap")) or "internal"

    def read(text: str) -> str:
        backend = text.removeprefix("rabbit_auth_backend_")
        return cached if backend == "cache" else one_of("internal", "ldap")(backend)

    links: dict[str, dict[str, str]] = {}
    for name, backend in source.group("auth_backends", read).items():
        number, _, role = name.partition(".")
        if role not in ("", "authn", "authz"):
            raise source.error(f"auth_backends.{name}", f"expected auth_backends.{number}, or its .authn or .authz")
        links.setdefault(number, {})[role] = backend
    chain = []
    for number, link in links.items():
        if (checks := link.get("authn", link.get(""))) is None:
            raise source.error(f"auth_backends.{number}", f"auth_backends.{number}.authn is missing")
        chain.append((checks, link.get("authz", link.get("", checks))))
    return chain or [("internal", "internal")]


def _read_ldap(source: Source) -> LdapSettings:
    ldap = LdapSettings(
        **source.fields(_LDAP_KEYS, "auth_ldap."),
        **source.fields({"auth_cache.cache_ttl": ("refresh_seconds", lambda text: integer(1000)(text) / 1000)}),
        servers=tuple(source.group("auth_ldap.servers", str).values()),
        dn_lookup_bind=_read_credentials(source, "auth_ldap.dn_lookup_bind"),
        other_bind=_read_credentials(source, "auth_ldap.other_bind"),
    )
    if ldap.dn_lookup_attribute and not ldap.dn_lookup_base:
        raise source.error("auth_ldap.dn_lookup_attribute", "this needs auth_ldap.dn_lookup_base")
    if ldap.use_ssl and ldap.use_starttls:
        raise source.error("auth_ldap.use_starttls", "choose one of use_ssl and use_starttls")
    if any(at.kind == "in_group_nested" for at in ldap.lookups) and not (ldap.group_lookup_base or ldap.dn_lookup_base):
        raise source.error("auth_ldap.queries", "in_group_nested needs auth_ldap.group_lookup_base")
    return ldap


def _read_credentials(source: Source, key: str) -> Credentials | None:
    mode = source.get(key, one_of("as_user", "anon"))
    dn, password = source.get(f"{key}.user_dn", str), source.get(f"{key}.password", str)
    if dn is None and password is None:
        return Credentials("", b"") if mode == "anon" else None
    if mode or not dn or not password:
        raise source.error(key, f"give either {key}, or both its .user_dn and its .password")
    return Credentials(dn, password.encode())

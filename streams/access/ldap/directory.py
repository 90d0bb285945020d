"""Talks to the LDAP servers. Every call blocks, so the backend makes them in threads."""

# python-ldap is optional, and has no types.
# mypy: disable-error-code="import-untyped, import-not-found"

import contextlib
import ssl
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

import ldap
import ldap.dn
import ldap.filter

from .queries import VARIABLE, Lookup, Variables, fill
from .settings import Credentials, LdapSettings

_NO_ATTRIBUTES: Final = "1.1"  # RFC 4511, section 4.5.1.8.


class DirectoryError(Exception):
    """No answer could be had: the servers are down, or refuse the broker's own account or its search."""


class Entry(NamedTuple):
    """What the directory says of one user. `found` holds each lookup's values by the normalised name of their entry."""

    dn: str
    found: dict[Lookup, dict[str, list[str]]]

    def answer(self, lookup: Lookup, variables: Variables) -> list[str]:
        return self.found[lookup].get(_normalised(fill(lookup.pattern, variables, _escape_in_dn)), [])


def user_variables(name: str, dn: str = "") -> dict[str, str]:
    domain, _, user = name.rpartition("\\")
    return {"username": name, "user_dn": dn, "ad_domain": domain, "ad_user": user}


class Directory:
    def __init__(self, settings: LdapSettings) -> None:
        self._settings = settings
        self._lookups = settings.lookups

    def read(self, name: str, password: bytes | None) -> Entry | None:
        """Return the user's entry, or None if there is none or the password is wrong.

        With no password, the user is only looked up, which takes `other_bind`.
        """
        try:
            with self._connect() as connection:
                dn = self._find(connection, name) if password is None else self._log_in(connection, name, password)
                if dn is None:
                    return None
                if self._settings.other_bind and self._lookups:
                    _bind(connection, self._settings.other_bind)
                variables = user_variables(name, dn)
                return Entry(dn, {lookup: self._look_up(connection, lookup, variables) for lookup in self._lookups})
        except ldap.LDAPError as error:
            details = error.args[0] if error.args and isinstance(error.args[0], dict) else {}
            raise DirectoryError(f"{details.get('desc', 'Timed out')} {details.get('info', '')}".strip()) from None

    @contextlib.contextmanager
    def _connect(self) -> Iterator[Any]:
        settings = self._settings
        scheme = "ldaps" if settings.use_ssl else "ldap"
        hosts = (f"[{host}]" if ":" in host else host for host in settings.servers)
        connection = ldap.initialize(" ".join(f"{scheme}://{host}:{settings.port}" for host in hosts))  # In turn.
        try:
            connection.timeout = settings.timeout_seconds
            connection.set_option(ldap.OPT_NETWORK_TIMEOUT, settings.timeout_seconds)
            connection.set_option(ldap.OPT_TIMEOUT, settings.timeout_seconds)
            connection.set_option(ldap.OPT_REFERRALS, 0)
            if settings.use_ssl or settings.use_starttls:
                self._set_up_tls(connection)
            if settings.use_starttls:
                connection.start_tls_s()
            yield connection
        finally:
            with contextlib.suppress(ldap.LDAPError):
                connection.unbind_s()

    def _set_up_tls(self, connection: Any) -> None:
        settings = self._settings
        verify = ldap.OPT_X_TLS_DEMAND if settings.verify == "verify_peer" else ldap.OPT_X_TLS_NEVER
        connection.set_option(ldap.OPT_X_TLS_REQUIRE_CERT, verify)
        for option, path in (
            (ldap.OPT_X_TLS_CACERTFILE, settings.cacertfile or ssl.get_default_verify_paths().cafile),
            (ldap.OPT_X_TLS_CERTFILE, settings.certfile),
            (ldap.OPT_X_TLS_KEYFILE, settings.keyfile),
        ):
            if path:
                connection.set_option(option, path)
        try:
            connection.set_option(ldap.OPT_X_TLS_NEWCTX, 0)  # Only this applies the options above.
        except ValueError:
            raise DirectoryError("the files of auth_ldap.ssl_options cannot be used") from None

    def _log_in(self, connection: Any, name: str, password: bytes) -> str | None:
        settings = self._settings
        searcher = settings.dn_lookup_bind if settings.dn_lookup_attribute else None
        if searcher:
            _bind(connection, searcher)
            dn = self._search_for(connection, name)
        else:
            dn = _fill_name(settings.user_bind_pattern or settings.user_dn_pattern, name)
        # With an empty name or password, a bind succeeds as anonymous: RFC 4513, section 5.1.
        if not dn or not password:
            return None
        try:
            _bind(connection, Credentials(dn, password))
        except ldap.INVALID_CREDENTIALS, ldap.INVALID_DN_SYNTAX:
            return None
        return dn if searcher else self._search_for(connection, name)

    def _find(self, connection: Any, name: str) -> str | None:
        if self._settings.other_bind is None:
            raise DirectoryError("a user who gave no LDAP password can only be looked up with auth_ldap.other_bind")
        _bind(connection, self._settings.dn_lookup_bind or self._settings.other_bind)
        dn = self._search_for(connection, name)
        return dn if dn and _search(connection, dn, ldap.SCOPE_BASE, "(objectClass=*)") else None

    def _search_for(self, connection: Any, name: str) -> str | None:
        settings = self._settings
        if not settings.dn_lookup_attribute:
            return _fill_name(settings.user_dn_pattern, name)
        wanted = _equals(settings.dn_lookup_attribute, fill(settings.user_dn_pattern, user_variables(name)))
        found = _search(connection, settings.dn_lookup_base or "", ldap.SCOPE_SUBTREE, wanted)
        return next(iter(found)) if len(found) == 1 else None

    def _look_up(self, connection: Any, lookup: Lookup, variables: Variables) -> dict[str, list[str]]:
        if lookup.kind == "in_group_nested":
            return self._nested_groups(connection, lookup.attribute, variables["user_dn"])
        # A name that depends on the virtual host or the resource is not known yet, so take all that could fit.
        *varying, base = VARIABLE.split(fill(lookup.pattern, variables, _escape_in_dn))
        scope = ldap.SCOPE_SUBTREE if varying else ldap.SCOPE_BASE
        base = base.partition(",")[2] if varying else base
        wanted = _equals(lookup.attribute, variables["user_dn"]) if lookup.kind == "in_group" else "(objectClass=*)"
        found = _search(connection, base, scope, wanted, lookup.attribute if lookup.kind == "attribute" else None)
        return {_normalised(dn): values for dn, values in found.items()}

    def _nested_groups(self, connection: Any, attribute: str, user_dn: str) -> dict[str, list[str]]:
        base = self._settings.group_lookup_base or self._settings.dn_lookup_base or ""
        groups: dict[str, list[str]] = {}
        members = [user_dn]
        while members:
            wanted = "(|" + "".join(_equals(attribute, member) for member in members) + ")"
            found = _search(connection, base, ldap.SCOPE_SUBTREE, wanted)
            members = [dn for dn in found if _normalised(dn) not in groups]
            groups |= {_normalised(dn): [dn] for dn in members}
        return groups


def _bind(connection: Any, credentials: Credentials) -> None:
    connection.simple_bind_s(*credentials)


def _search(connection: Any, base: str, scope: int, wanted: str, attribute: str | None = None) -> dict[str, list[str]]:
    """The values of `attribute` in each entry that is found; without one, the entry's own name."""
    try:
        results = connection.search_s(base, scope, wanted, [attribute or _NO_ATTRIBUTES])
    except ldap.NO_SUCH_OBJECT, ldap.INVALID_DN_SYNTAX:
        return {}
    return {
        dn: [value.decode(errors="replace") for values in entry.values() for value in values] if attribute else [dn]
        for dn, entry in results
        if dn is not None  # A referral.
    }


def _equals(attribute: str, value: str) -> str:
    return f"({attribute}={ldap.filter.escape_filter_chars(value)})"


def _fill_name(pattern: str, name: str) -> str:
    """A pattern such as `${username}@example.com` gives no DN, and Active Directory takes it as it is."""
    return fill(pattern, user_variables(name), _escape_in_dn) if "=" in pattern else fill(pattern, user_variables(name))


def _escape_in_dn(variable: str, value: str) -> str:
    escaped: str = value if variable == "user_dn" else ldap.dn.escape_dn_chars(value)
    return escaped.replace("$", r"\24")  # Or a value could pass for a variable.


def _normalised(dn: str) -> str:
    try:
        return str(ldap.dn.dn2str(ldap.dn.str2dn(dn))).lower()
    except ldap.DECODING_ERROR, ValueError:
        return ""

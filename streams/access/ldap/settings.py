"""How to reach the directory and what to ask it. docs/ldap.md describes the fields."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .queries import Lookup, Query


class Credentials(NamedTuple):
    """Whom to bind as. Both are empty for an anonymous bind."""

    dn: str
    password: bytes

    def __repr__(self) -> str:
        return f"Credentials({self.dn!r})"


@dataclass(kw_only=True)
class LdapSettings:
    servers: tuple[str, ...] = ()
    port: int = 389
    timeout_seconds: float = 3.0
    refresh_seconds: float = 60.0
    """How long a login is remembered, and how often the rights of connected users are read again."""
    use_ssl: bool = False
    use_starttls: bool = False
    verify: Literal["verify_peer", "verify_none"] = "verify_peer"
    cacertfile: str | None = None
    certfile: str | None = None
    keyfile: str | None = None
    user_dn_pattern: str = "${username}"
    user_bind_pattern: str | None = None
    dn_lookup_attribute: str | None = None
    dn_lookup_base: str | None = None
    group_lookup_base: str | None = None
    # For both, None means as the user who logs in.
    dn_lookup_bind: Credentials | None = None
    other_bind: Credentials | None = None
    # For these three, None means yes.
    vhost_access: Query | None = None
    resource_access: Query | None = None
    topic_access: Query | None = None
    tags: dict[str, Query] = field(default_factory=dict)

    @property
    def lookups(self) -> set[Lookup]:
        queries = [self.vhost_access, self.resource_access, self.topic_access, *self.tags.values()]
        return {lookup for query in queries if query for lookup in query.lookups}

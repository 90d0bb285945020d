"""LDAP as a link in the chain of login backends."""

import hmac
import logging
from collections.abc import Callable, Sequence
from typing import Final
from weakref import WeakValueDictionary

import trio

from ..user import Kind, Right, User
from .directory import Directory, DirectoryError, Entry, user_variables
from .queries import Query
from .settings import LdapSettings

_THREADS_MAX: Final = 8
_REMEMBERED_MAX: Final = 10_000

logger = logging.getLogger(__name__)


class LdapUser(User):
    """`entry` is None once the directory no longer knows the user. `password` is None if they gave none to it."""

    def __init__(self, name: str, settings: LdapSettings) -> None:
        super().__init__(name)
        self.entry: Entry | None = None
        self.password: bytes | None = None
        self._settings = settings

    @property
    def tags(self) -> Sequence[str]:
        return [tag for tag, query in self._settings.tags.items() if self._passes(query)]

    def may_enter(self, vhost: str) -> bool:
        return self._passes(self._settings.vhost_access, vhost=vhost)

    def may(self, vhost: str, right: Right, kind: Kind, name: str) -> bool:
        query = self._settings.resource_access
        return self.may_enter(vhost) and self._passes(query, vhost=vhost, resource=kind, name=name, permission=right)

    def may_use_topic(self, vhost: str, right: Right, exchange: str, key: str) -> bool:
        query = self._settings.topic_access
        return self._passes(query, vhost=vhost, resource="topic", name=exchange, permission=right, routing_key=key)

    def _passes(self, query: Query | None, **variables: str) -> bool:
        if self.entry is None:
            return False
        return query is None or query.test(user_variables(self.name, self.entry.dn) | variables, self.entry.answer)


class LdapBackend:
    """Calls `changed` when the rights of a user who has logged in are found to differ."""

    def __init__(self, settings: LdapSettings, changed: Callable[[], None]) -> None:
        self._directory = Directory(settings)
        self._settings = settings
        self._changed = changed
        self._threads = trio.CapacityLimiter(_THREADS_MAX)
        self._users: WeakValueDictionary[str, LdapUser] = WeakValueDictionary()  # Kept alive by their connections.
        self._recent: dict[str, tuple[LdapUser, float]] = {}

    def remembers(self, name: str, password: bytes) -> bool:
        user = self._remembered(name)
        return user is not None and user.password is not None and hmac.compare_digest(user.password, password)

    async def authenticate(self, name: str, password: bytes) -> bool:
        return await self._log_in(name, password) is not None

    async def authorize(self, name: str) -> User | None:
        return self._remembered(name) or await self._log_in(name, None)

    async def run(self) -> None:
        """Keep the rights of connected users current. While the directory is down, they keep what they have."""
        while True:
            await trio.sleep(self._settings.refresh_seconds)
            await self.refresh()

    async def refresh(self) -> None:
        self._recent = {name: login for name, login in self._recent.items() if self._remembered(name)}
        for user in list(self._users.values()):
            if user.name in self._recent or user.entry is None:
                continue
            try:
                entry = await self._read(user.name, None if self._settings.other_bind else user.password)
            except DirectoryError as error:
                logger.warning("Cannot read the rights of connected users from LDAP: %s.", error)
                return
            if user.name not in self._recent:  # A login while we waited has newer news.
                self._update(user, entry)

    def _remembered(self, name: str) -> LdapUser | None:
        user, expiry = self._recent.get(name, (None, 0.0))
        return user if trio.current_time() < expiry else None

    async def _log_in(self, name: str, password: bytes | None) -> LdapUser | None:
        # A directory ignores stray spaces, which would give one user many names.
        if not name.isprintable() or not name or name.split() != name.split(" "):
            return None
        try:
            entry = await self._read(name, password)
        except DirectoryError as error:
            logger.error("Cannot check the login of %r with LDAP: %s.", name, error)
            return None
        if entry is None:
            return None
        user = self._users.setdefault(name, LdapUser(name, self._settings))
        user.password = password
        self._update(user, entry)
        self._recent.pop(name, None)
        self._recent[name] = user, trio.current_time() + self._settings.refresh_seconds
        if len(self._recent) > _REMEMBERED_MAX:
            del self._recent[next(iter(self._recent))]
        return user

    def _update(self, user: LdapUser, entry: Entry | None) -> None:
        before, user.entry = user.entry, entry
        if before not in (None, entry):
            self._changed()

    async def _read(self, name: str, password: bytes | None) -> Entry | None:
        return await trio.to_thread.run_sync(
            self._directory.read, name, password, abandon_on_cancel=True, limiter=self._threads
        )

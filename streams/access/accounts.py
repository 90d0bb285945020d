"""The internal backend: users, tags, limits and permissions kept in the store."""

import hmac
import re
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Final

import msgspec
import trio

from ..commit import Committer
from ..equivalence import require_name
from ..errors import NotFoundError
from ..patterns import compile_pattern, matches
from ..table import Table
from .limits import updated_limits
from .passwords import SLOW, PasswordHash, make_hash
from .user import Kind, Right, User

LIMIT_KEYS: Final = ("max-connections", "max-channels")
_DECOY: Final = PasswordHash(SLOW, bytes(80))


class Permission(msgspec.Struct, frozen=True):
    """Patterns of the names that a user may use. An empty pattern allows none."""

    configure: str
    write: str
    read: str

    def validate(self) -> None:
        for pattern in (self.configure, self.write, self.read):
            compile_pattern(pattern)


class TopicPermission(msgspec.Struct, frozen=True):
    """Patterns of the keys that a user may publish with and bind with, on one topic exchange."""

    write: str
    read: str

    def validate(self, user: str, vhost: str) -> None:
        for pattern in (self.write, self.read):
            compile_pattern(_expand(pattern, user, vhost))


class _UserRow(msgspec.Struct, frozen=True, array_like=True):
    password: PasswordHash
    tags: tuple[str, ...]
    limits: dict[str, int]


def _expand(pattern: str, user: str, vhost: str) -> str:
    values = {"username": user, "vhost": vhost}
    return re.sub(r"\{(username|vhost)\}", lambda match: re.escape(values[match[1]]), pattern)


def _allows(pattern: str, name: str) -> bool:
    return matches(pattern, name) if pattern else not name


class Account(User):
    """A stored user. Open connections hold this very object, so a change reaches them at once."""

    def __init__(self, name: str, row: _UserRow) -> None:
        super().__init__(name)
        self.row = row
        self.permissions: dict[str, Permission] = {}
        self.topic_permissions: dict[tuple[str, str], TopicPermission] = {}  # By virtual host and exchange.
        self.proof = b""  # A keyed digest of the password, once it has passed the slow check. Never stored.

    @property
    def password(self) -> PasswordHash:
        return self.row.password

    @property
    def tags(self) -> Sequence[str]:
        return self.row.tags

    @property
    def limits(self) -> Mapping[str, int]:
        return self.row.limits

    def may_enter(self, vhost: str) -> bool:
        return vhost in self.permissions

    def may(self, vhost: str, right: Right, kind: Kind, name: str) -> bool:
        permission = self.permissions.get(vhost)
        return permission is not None and _allows(getattr(permission, right), name)

    def may_use_topic(self, vhost: str, right: Right, exchange: str, key: str) -> bool:
        permission = self.topic_permissions.get((vhost, exchange))
        if permission is None:
            return self.may_enter(vhost)
        return _allows(_expand(getattr(permission, right), self.name, vhost), key)


class Accounts:
    """The caller checks that a virtual host exists before it grants anything there."""

    def __init__(self, commits: Committer, changed: Callable[[], None]) -> None:
        self._changed = changed
        self._user_rows = Table(commits, "users", _UserRow)
        self._permission_rows = Table(commits, "permissions", Permission)
        self._topic_rows = Table(commits, "topic_permissions", TopicPermission)
        self._proof_key = secrets.token_bytes(32)
        self._hashing = trio.CapacityLimiter(1)  # Logins never take more than one core.
        self.users = {name: Account(name, row) for (name,), row in self._user_rows.load().items()}
        for (name, vhost), permission in self._permission_rows.load().items():
            self.users[name].permissions[vhost] = permission
        for (name, vhost, exchange), topic in self._topic_rows.load().items():
            self.users[name].topic_permissions[vhost, exchange] = topic

    def get(self, name: str) -> Account:
        if name not in self.users:
            raise NotFoundError(f"no user '{name}'")
        return self.users[name]

    async def hash_password(self, password: str) -> PasswordHash:
        return await trio.to_thread.run_sync(make_hash, password.encode(), limiter=self._hashing)

    def put_user(
        self,
        name: str,
        password: PasswordHash | None = None,
        tags: Iterable[str] | None = None,
        limits: Mapping[str, object] | None = None,
    ) -> Account:
        """Create or change a user. What is None stays as it is."""
        require_name("user", name)
        account = self.users.get(name) or Account(name, _UserRow(PasswordHash(), (), {}))
        self._update(
            account,
            password=account.password if password is None else password,
            tags=tuple(dict.fromkeys(account.tags if tags is None else tags)),
            limits=updated_limits(account.limits, limits or {}, LIMIT_KEYS),
        )
        return account

    def set_limits(self, name: str, changes: Mapping[str, object]) -> None:
        """Set `max-connections` or `max-channels`. None or a negative number removes the limit."""
        self.put_user(self.get(name).name, limits=changes)

    def delete_user(self, name: str) -> None:
        account = self.get(name)
        for vhost in {*account.permissions, *(vhost for vhost, _ in account.topic_permissions)}:
            self._revoke(account, vhost)
        self._user_rows.remove((name,))
        del self.users[name]
        account.row = _UserRow(PasswordHash(), (), {})
        self._changed()

    def set_permission(self, name: str, vhost: str, permission: Permission) -> None:
        account = self.get(name)
        permission.validate()
        self._permission_rows.put((name, vhost), permission)
        account.permissions[vhost] = permission
        self._changed()

    def clear_permission(self, name: str, vhost: str) -> None:
        if self.get(name).permissions.pop(vhost, None) is not None:
            self._permission_rows.remove((name, vhost))
            self._changed()

    def set_topic_permission(self, name: str, vhost: str, exchange: str, permission: TopicPermission) -> None:
        account = self.get(name)
        require_name("exchange", exchange)
        permission.validate(name, vhost)
        self._topic_rows.put((name, vhost, exchange), permission)
        account.topic_permissions[vhost, exchange] = permission
        self._changed()

    def clear_topic_permissions(self, name: str, vhost: str, exchange: str | None = None) -> None:
        """Clear those of one exchange, or of all."""
        self._clear_topics(self.get(name), vhost, exchange)
        self._changed()

    def forget_vhost(self, vhost: str) -> None:
        for account in self.users.values():
            self._revoke(account, vhost)
        self._changed()

    def remembers(self, name: str, password: bytes) -> bool:
        proof = self._prove(password)
        account = self.users.get(name)
        if account is None:
            return False
        if account.password.slow:
            return hmac.compare_digest(account.proof, proof)
        return account.password.matches(password)

    async def authenticate(self, name: str, password: bytes) -> bool:
        account = self.users.get(name)
        stored = _DECOY if account is None else account.password
        matched = await trio.to_thread.run_sync(
            (stored if stored.slow else _DECOY).matches, password, limiter=self._hashing
        )
        if matched and account is not None and account.password is stored:  # It may have changed meanwhile.
            account.proof = self._prove(password)
        return self.remembers(name, password)

    async def authorize(self, name: str) -> User | None:
        return self.users.get(name)

    def _prove(self, password: bytes) -> bytes:
        return hmac.digest(self._proof_key, password, "sha256")

    def _update(self, account: Account, **fields: Any) -> None:
        row = msgspec.structs.replace(account.row, **fields)
        self._user_rows.put((account.name,), row)
        if row.password != account.password:
            account.proof = b""
        account.row = row
        self.users[account.name] = account
        self._changed()

    def _revoke(self, account: Account, vhost: str) -> None:
        if account.permissions.pop(vhost, None) is not None:
            self._permission_rows.remove((account.name, vhost))
        self._clear_topics(account, vhost, None)

    def _clear_topics(self, account: Account, vhost: str, exchange: str | None) -> None:
        for key in [key for key in account.topic_permissions if key[0] == vhost and exchange in (None, key[1])]:
            del account.topic_permissions[key]
            self._topic_rows.remove((account.name, *key))

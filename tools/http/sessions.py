"""Logins that a browser keeps in a cookie."""

import hashlib
import secrets

import msgspec

from ...protocol.limits import HTTP_SESSIONS_PER_USER_MAX
from ...streams.access import Peer, User
from ...streams.access.accounts import Account
from ...streams.broker import Broker
from ...streams.table import Table


class _Row(msgspec.Struct, array_like=True):
    user: str
    password_digest: str
    ends_ms: int


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _password_digest(user: User) -> str:
    return _digest(user.password.text) if isinstance(user, Account) else ""


class Sessions:
    """Only a digest of each token is kept. A session ends with its user, and when the stored password changes.

    Where the broker alone checks passwords, sessions are stored and outlast a restart. A directory must be asked again.
    """

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._rows = Table(broker.commits, "sessions", _Row)
        self._open: dict[str, tuple[User, _Row]] = {}
        accounts = broker.access.accounts
        self._is_stored = broker.access.chain == [(accounts, accounts)]
        for (key,), row in self._rows.load().items():
            if self._is_stored and row.user in accounts.users:
                self._open[key] = accounts.users[row.user], row
            else:
                self._rows.remove((key,))

    def begin(self, user: User) -> str:
        """Return the token. A user with too many sessions loses the oldest."""
        ended = [key for key, session in self._open.items() if not self._is_valid(*session)]
        own = [key for key, (_, row) in self._open.items() if row.user == user.name]
        for key in ended + own[: 1 - HTTP_SESSIONS_PER_USER_MAX]:
            self._forget(key)
        token = secrets.token_urlsafe(32)
        ends_ms = self._broker.commits.clock() + self._broker.settings.http_session_seconds * 1000
        row = _Row(user.name, _password_digest(user), ends_ms)
        self._open[_digest(token)] = user, row
        if self._is_stored:
            self._rows.put((_digest(token),), row)
        return token

    def find(self, token: str, peer: Peer) -> User | None:
        if (session := self._open.get(_digest(token))) is None or not self._is_valid(*session):
            return None
        user = session[0]
        return user if peer.on_loopback or user.name not in self._broker.settings.loopback_users else None

    def end(self, token: str) -> None:
        self._forget(_digest(token))

    def _is_valid(self, user: User, row: _Row) -> bool:
        return self._broker.commits.clock() < row.ends_ms and _password_digest(user) == row.password_digest

    def _forget(self, key: str) -> None:
        if self._open.pop(key, None) is not None and self._is_stored:
            self._rows.remove((key,))

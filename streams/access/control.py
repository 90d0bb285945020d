"""The one login and the one permission check that every protocol, the HTTP API and links go through."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Final

import msgspec

from ...protocol.limits import NAME_BYTES_MAX, PASSWORD_BYTES_MAX
from ..commit import Committer
from ..equivalence import describe
from ..errors import AccessRefusedError, NotAllowedError
from ..settings import Settings
from ..table import Table
from ..watchers import Watchers
from .accounts import Accounts, Permission
from .mechanisms import Peer, certificate_name, read_amqplain, read_plain
from .passwords import RABBITMQ_DEFAULT, SLOW, make_hash
from .throttle import Throttle
from .user import Backend, Kind, Right, User

_GUEST: Final = "guest"
_SEEDED: Final = ("default_user",)

logger = logging.getLogger(__name__)


class _Marker(msgspec.Struct):
    pass


class Access:
    """Logins and checks. Refusals carry RabbitMQ's texts.

    Attributes:
        accounts: The stored users, and the methods that change them.
        chain: Pairs of a backend that checks the password and one that gives the rights, tried in order.
        version: Changes whenever the result of a check might.
        watchers: Told after each such change, so that open connections can be checked again.
    """

    def __init__(self, commits: Committer, settings: Settings) -> None:
        self.version = 0
        self.watchers: Watchers[[]] = Watchers()
        self.accounts = Accounts(commits, self.changed)
        self.chain: list[tuple[Backend, Backend]] = [(self.accounts, self.accounts)]
        self._settings = settings
        self._throttle = Throttle()
        markers = Table(commits, "seeded", _Marker)
        if _SEEDED not in markers.load():  # A default user that was deleted stays deleted.
            markers.put(_SEEDED, _Marker())
            if settings.seeds_defaults:
                self._seed()

    def changed(self) -> None:
        self.version += 1
        self.watchers.notify()

    def forget_vhost(self, vhost: str) -> None:
        """Remove the permissions in a virtual host that was deleted."""
        self.accounts.forget_vhost(vhost)

    def mechanisms(self, peer: Peer) -> list[str]:
        """Return the SASL mechanisms to offer this peer."""
        if peer.vouched is not None:
            return ["PLAIN"]
        return [name for name in self._settings.auth_mechanisms if name != "EXTERNAL" or peer.certificate]

    async def login(self, mechanism: str, response: bytes, peer: Peer) -> User:
        """Log in with a SASL response, or raise `AccessRefusedError`, whose text never says why."""
        if peer.vouched is not None:
            return peer.vouched
        settings = self._settings
        credentials = None
        if mechanism not in self.mechanisms(peer):
            raise _refusal(mechanism, peer, "", "the mechanism is not on offer")
        if mechanism == "EXTERNAL":
            return await self._login_with_certificate(peer)
        if mechanism == "PLAIN":
            credentials = read_plain(response)
        elif mechanism == "AMQPLAIN":
            credentials = read_amqplain(response)
        elif mechanism == "ANONYMOUS" and settings.anonymous_login_user != "none":
            credentials = settings.anonymous_login_user, settings.anonymous_login_pass.encode()
        if credentials is None:
            raise _refusal(mechanism, peer, "", "the response holds no name and password")
        return await self.login_with_password(*credentials, peer, mechanism)

    async def login_with_password(self, name: str, password: bytes, peer: Peer, mechanism: str = "PLAIN") -> User:
        if not 0 < len(password) <= PASSWORD_BYTES_MAX or len(name) > NAME_BYTES_MAX:
            raise _refusal(mechanism, peer, name, "the password is empty, or it or the name is too long")
        self._require_address(mechanism, name, peer)
        for authenticator, authorizer in self.chain:
            quick = partial(authenticator.remembers, name, password)
            slow = partial(authenticator.authenticate, name, password)
            if await self._throttle.attempt(peer.host, name, quick, slow) and (
                user := await authorizer.authorize(name)
            ):
                return user
        raise _refusal(mechanism, peer, name, "invalid credentials, or too many failed logins")

    def check_vhost(self, user: User, vhost: str) -> None:
        if not user.may_enter(vhost):
            raise NotAllowedError(f"access to vhost '{vhost}' refused for user '{user.name}'")

    def allows(self, user: User, vhost: str, right: Right, kind: Kind, name: str) -> bool:
        return user.may(vhost, right, kind, _checked_name(kind, name))

    def check(self, user: User, vhost: str, right: Right, kind: Kind, name: str) -> None:
        if not self.allows(user, vhost, right, kind, name):
            subject = describe(kind, _checked_name(kind, name), vhost)
            raise AccessRefusedError(f"{right} access to {subject} refused for user '{user.name}'")

    def check_topic(self, user: User, vhost: str, right: Right, exchange: str, key: str) -> None:
        """For a topic exchange only, after `check`: `write` for each key of a publish, `read` for a binding's key."""
        if not user.may_use_topic(vhost, right, exchange, key):
            subject = describe("exchange", exchange, vhost)
            raise AccessRefusedError(f"{right} access to topic '{key}' in {subject} refused for user '{user.name}'")

    def check_exchange_declaration(self, user: User, vhost: str, name: str, arguments: Mapping[str, object]) -> None:
        self.check(user, vhost, "configure", "exchange", name)
        if isinstance(alternate := arguments.get("alternate-exchange"), str):
            self.check(user, vhost, "read", "exchange", name)
            self.check(user, vhost, "write", "exchange", alternate)

    def check_connection_limit(self, user: User, connections: int) -> None:
        """Refuse one more for a user who already has this many."""
        if (limit := user.limits.get("max-connections")) is not None and connections >= limit:
            raise NotAllowedError(
                f"connection refused for user '{user.name}': user connection limit ({limit}) is reached"
            )

    def check_channel_limit(self, user: User, channels: int) -> None:
        """Refuse one more for a user who already has this many, over all connections."""
        if (limit := user.limits.get("max-channels")) is not None and channels >= limit:
            raise NotAllowedError(
                f"number of channels opened for user '{user.name}' "
                f"has reached the maximum allowed user limit of ({limit})"
            )

    async def _login_with_certificate(self, peer: Peer) -> User:
        settings = self._settings
        name = certificate_name(
            peer.certificate or {},
            settings.ssl_cert_login_from,
            settings.ssl_cert_login_san_type,
            settings.ssl_cert_login_san_index,
        )
        if name is not None:
            self._require_address("EXTERNAL", name, peer)
            for _, authorizer in self.chain:
                if user := await authorizer.authorize(name):
                    return user
        raise _refusal("EXTERNAL", peer, name or "", "the certificate names no user")

    def _require_address(self, mechanism: str, name: str, peer: Peer) -> None:
        if name in self._settings.loopback_users and not peer.on_loopback:
            raise _refusal(mechanism, peer, name, "this user can only connect via localhost")

    def _seed(self) -> None:
        settings = self._settings
        # A slow hash does nothing for a password that everyone knows, and would delay every first start.
        algorithm = RABBITMQ_DEFAULT if settings.default_pass == _GUEST else SLOW
        password = make_hash(settings.default_pass.encode(), algorithm)
        self.accounts.put_user(settings.default_user, password, list(settings.default_user_tags))
        permission = Permission(settings.default_configure, settings.default_write, settings.default_read)
        self.accounts.set_permission(settings.default_user, settings.default_vhost, permission)


def _checked_name(kind: Kind, name: str) -> str:
    return "amq.default" if kind == "exchange" and not name else name


def _refusal(mechanism: str, peer: Peer, name: str, reason: str) -> AccessRefusedError:
    logger.warning("Refused the %r login of %r from %s: %s.", mechanism[:20], name[:NAME_BYTES_MAX], peer.host, reason)
    return AccessRefusedError(
        f"Login was refused using authentication mechanism {mechanism}. For details see the broker logfile."
    )

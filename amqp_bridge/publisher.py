"""The one way in for a user's message: its checks, its route and the permission to take it."""

# Compiled with mypyc.

import re
from typing import Final

from ..protocol.amqp091 import basic
from ..protocol.amqp091.properties import Properties
from ..protocol.amqp091.scan import PropertyScan
from ..protocol.amqp091.tables import encode_short_string
from ..protocol.convert import layout
from ..protocol.limits import TTL_MS_MAX
from ..streams.access import Access, User
from ..streams.errors import PreconditionFailedError
from ..streams.routing.exchange import Exchange, walk
from ..streams.routing.matchers import Probe
from .copies import blind_keys, note_copies, visible_keys
from .formats import properties_of
from .host import Host
from .message import COPIED, Message, split_address
from .reply_to import REPLY_TO
from .route import Entrance, Route, Routes

_REPLY_TO: Final = REPLY_TO.encode()
_CACHE_WEIGHT_MAX: Final = 65536
_ROUTE_WEIGHT: Final = 32
_INTEGER: Final = re.compile(rb"[+-]?[0-9]+")


class Publisher:
    """Call `refresh` first whenever other work may have run, then for each message:

    message = publisher.prepare(address, properties, body)
    route = publisher.route(message)
    if connection.admit(route.blocked()):
        is_accepted = route.put(message)  # Confirm or refuse it from `commits.after_commit`.
    """

    def __init__(self, access: Access, host: Host, user: User, message_bytes_max: int) -> None:
        self._access = access
        self._vhost = host.vhost
        self._exchanges: dict[str, Exchange] = host.vhost.router.exchanges
        self._shared: Routes = host.routes
        self._user = user
        self._message_bytes_max = message_bytes_max
        self._scan = PropertyScan()
        self._routes: dict[bytes, Route] = {}
        self._entrances: dict[bytes, Entrance] = {}
        self._weight = 0
        self._version = -1
        self._expiration = b"0"
        self._ttl_ms = 0

    def refresh(self) -> None:
        """Forget the routes if bindings, queues or permissions have changed."""
        version = self._vhost.router.version + self._access.version
        if version != self._version:
            self._version = version
            self.forget()

    def check_size(self, body_bytes: int) -> None:
        if body_bytes > self._message_bytes_max:
            raise PreconditionFailedError(
                f"message size {body_bytes} is larger than configured max size {self._message_bytes_max}"
            )

    def prepare(self, address: bytes, properties: bytes, body: bytes, mailbox: str | None = None) -> Message:
        """Check a message in the form of AMQP 0-9-1. `mailbox` is where its publisher takes direct replies.

        Raises:
            PeerError: The properties are malformed.
            BrokerError: They are not allowed.
        """
        self.check_size(len(body))
        scan = self._scan
        scan.scan(properties)
        message = Message(address, properties, body)
        message.priority = scan.priority
        if scan.expiration is not None:
            message.ttl_ms = self._parse_expiration(scan.expiration)
        if scan.user_id is not None:
            self.check_user_id(scan.user_id)
        if scan.reply_to is not None and scan.reply_to == _REPLY_TO:
            if mailbox is None:
                raise PreconditionFailedError("fast reply consumer does not exist")
            parts = layout.split_properties(properties)
            parts[basic.REPLY_TO] = encode_short_string(mailbox)
            message.properties = layout.join_properties(parts)
        if scan.has_copies:
            note_copies(message)
        return message

    def check_user_id(self, user_id: bytes) -> None:
        name = self._user.name
        if user_id != name.encode() and not self._user.has_tag("impersonator"):
            raise PreconditionFailedError(
                f"user_id property set to '{user_id.decode(errors='replace')}' but authenticated user was '{name}'"
            )

    def route(self, message: Message) -> Route:
        """A route with no targets means that the message is unroutable."""
        if not message.flags & COPIED and not message.blind_copies:
            route = self._routes.get(message.address)
            if route is not None:
                return route
        return self._find_route(message)

    def _find_route(self, message: Message) -> Route:
        def properties() -> Properties:
            return properties_of(message)

        if self._weight >= _CACHE_WEIGHT_MAX:
            self.forget()
        entrance = self._entrance(message.address)
        keys = visible_keys(message) + blind_keys(message)
        if entrance.exchange.kind == "topic":
            for key in keys:
                self._access.check_topic(self._user, self._vhost.name, "write", entrance.exchange.name, key)
        found = walk(self._exchanges, entrance.exchange, Probe(keys, properties))
        route = self._shared.to(entrance, found.names)
        if found.cacheable and len(keys) == 1:
            self._weight += _ROUTE_WEIGHT + len(route.targets)
            self._routes[message.address] = route
        return route

    def _entrance(self, address: bytes) -> Entrance:
        raw_name = address[: 1 + address[0]]
        entrance = self._entrances.get(raw_name)
        if entrance is None:
            name = split_address(address)[0]
            self._access.check(self._user, self._vhost.name, "write", "exchange", name)
            entrance = self._entrances[raw_name] = self._shared.entrance(name)
            self._weight += _ROUTE_WEIGHT
        return entrance

    def forget(self) -> None:
        self._routes, self._entrances = {}, {}
        self._weight = 0

    def _parse_expiration(self, expiration: bytes) -> int:
        if expiration != self._expiration:
            if not _INTEGER.fullmatch(expiration) or not 0 <= int(expiration) <= TTL_MS_MAX:
                raise PreconditionFailedError(
                    f"invalid expiration '{expiration.decode(errors='replace')}': "
                    f"it must be a number of milliseconds from 0 to {TTL_MS_MAX}"
                )
            self._expiration, self._ttl_ms = expiration, int(expiration)
        return self._ttl_ms

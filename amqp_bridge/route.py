"""The queues and streams that a message goes to, ready to take it."""

# Compiled with mypyc.

from collections.abc import Callable
from typing import Final

from ..streams.destination import Destination
from ..streams.routing.exchange import Exchange
from ..streams.tally import Tally
from ..streams.vhost import VirtualHost
from .message import Message
from .ports import Target

_ROUTE_WEIGHT: Final = 32
_WEIGHT_MIN: Final = 65536


class Entrance:
    """An exchange that is published to, and where its messages are counted."""

    def __init__(self, exchange: Exchange, tally: Tally) -> None:
        self.exchange = exchange
        self.routes: dict[tuple[str, ...], Route] = {}
        """By the names that they lead to."""
        self._tally = tally

    def count(self, copies: int) -> None:
        self._tally.received += 1
        self.exchange.published_in += 1
        self.exchange.published_out += copies
        if not copies:
            self._tally.unroutable += 1

    def count_return(self) -> None:
        self._tally.returned += 1


class Route:
    """Current until the router's version changes. Used later, it passes over what has been deleted.

    `streams` are those among the targets that an alarm can block.
    """

    def __init__(self, targets: list[Target], streams: list[Destination]) -> None:
        self.targets = targets
        self._streams = streams
        self.entrance: Entrance | None = None
        self.is_stored = any(target.is_stored() for target in targets)

    def blocked(self) -> Destination | None:
        """What to pass to `Connection.admit`."""
        for stream in self._streams:
            if stream.blocked_by is not None and not stream.is_deleted:
                return stream
        return None

    def has_room(self, message: Message) -> bool:
        return self.blocked() is None and all(target.has_room(message) for target in self.targets)

    def put(self, message: Message) -> bool:
        """Add the message to the open round. Return False if any target refused its own copy."""
        if self.entrance is not None:
            self.entrance.count(len(self.targets))
        is_accepted = True
        for target in self.targets:
            if not target.put(message):
                is_accepted = False
        return is_accepted


class Routes:
    """The routes in use in a virtual host. Its publishers share them, and so need little memory of their own."""

    def __init__(self, vhost: VirtualHost, route_to: Callable[[list[str]], Route]) -> None:
        self._vhost = vhost
        self._route_to = route_to
        self._entrances: dict[str, Entrance] = {}
        self._version = -1
        self._weight = 0

    def entrance(self, name: str) -> Entrance:
        """Current until the router's version changes."""
        router = self._vhost.router
        if router.version != self._version:
            self._version = router.version
            self._forget_routes()
            self._entrances = {}
        entrance = self._entrances.get(name)
        if entrance is None:
            entrance = self._entrances[name] = Entrance(router.exchange_for_publish(name), self._vhost.tally)
        return entrance

    def to(self, entrance: Entrance, names: list[str]) -> Route:
        key = tuple(names)
        route = entrance.routes.get(key)
        if route is None:
            if self._weight >= _WEIGHT_MIN + 2 * _ROUTE_WEIGHT * len(self._vhost.destinations):
                self._forget_routes()
            route = entrance.routes[key] = self._route_to(names)
            route.entrance = entrance
            self._weight += _ROUTE_WEIGHT + len(names)
        return route

    def _forget_routes(self) -> None:
        for entrance in self._entrances.values():
            entrance.routes = {}  # They refer back to it, and would wait for the garbage collector.
        self._weight = 0

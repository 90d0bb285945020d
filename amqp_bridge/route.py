"""The queues and streams that a message goes to, ready to take it."""

# Compiled with mypyc.

from ..streams.destination import Destination
from ..streams.routing.exchange import Exchange
from ..streams.tally import Tally
from .message import Message
from .ports import Target


class Entrance:
    """An exchange that a publisher may write to, and where its messages are counted."""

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

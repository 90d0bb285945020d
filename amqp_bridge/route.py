"""The queues and streams that a message goes to, ready to take it."""

# Compiled with mypyc.

from ..streams.destination import Destination
from .message import Message
from .ports import Target


class Route:
    """Good until the router's version changes. `streams` are those among the targets that an alarm can block."""

    def __init__(self, targets: list[Target], streams: list[Destination]) -> None:
        self.targets = targets
        self._streams = streams

    def blocked(self) -> Destination | None:
        """What to pass to `Connection.admit`."""
        for stream in self._streams:
            if stream.blocked_by is not None:
                return stream
        return None

    def has_room(self, message: Message) -> bool:
        return self.blocked() is None and all(target.has_room(message) for target in self.targets)

    def put(self, message: Message) -> bool:
        """Add the message to the open round. Return False if any target refused its own copy."""
        is_accepted = True
        for target in self.targets:
            if not target.put(message):
                is_accepted = False
        return is_accepted

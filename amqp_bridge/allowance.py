"""How much a connection may publish, and how much of it may wait in memory."""

# Compiled with mypyc.

from typing import Final

from ..protocol.limits import HELD_BYTES_MAX
from ..streams.connection import Connection
from ..streams.errors import PreconditionFailedError
from .route import Route

_ADMITTED_BYTES: Final = 64 * 1024
OBJECT_BYTES: Final = 256
"""Roughly what Python adds to a message or a frame that is held."""


class Allowance:
    """What the channels or sessions of one connection share."""

    def __init__(self, connection: Connection, held_bytes_max: int) -> None:
        self._connection = connection
        self._held_bytes_max = max(held_bytes_max, HELD_BYTES_MAX)
        self.held_bytes = 0
        self.admitted_bytes = 0
        """How much more may be published without asking again. It lapses when other work runs."""

    def admit(self, route: Route, size: int) -> bool:
        blocked = route.blocked()
        if self.admitted_bytes <= 0 or blocked is not None:
            if not self._connection.admit(blocked):
                return False
            self.admitted_bytes = _ADMITTED_BYTES
        self.admitted_bytes -= size * len(route.targets)
        return True

    def hold(self, size: int) -> None:
        """Count memory for unfinished messages and open transactions. A negative size gives it back."""
        if size > 0 and self.held_bytes + size > self._held_bytes_max:
            raise PreconditionFailedError(
                f"the open transactions and unfinished messages of this connection exceed {self._held_bytes_max} bytes"
            )
        self.held_bytes += size

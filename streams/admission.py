"""Which new connections a node takes on, whatever their protocol."""

import logging
import resource
from typing import Final

import trio

from ..protocol.limits import CONNECTIONS_MAX, HANDSHAKES_MAX
from ..segments.disk import files_open_max
from .wire import Wire

_logger = logging.getLogger(__name__)

_OTHER_DESCRIPTORS_MAX: Final = 64
"""For imports, folders, certificates and the links that the node dials itself."""
_WARNING_SECONDS: Final = 10.0


class Admission:
    def __init__(self) -> None:
        self.connections_max = CONNECTIONS_MAX
        self.handshakes_max = HANDSHAKES_MAX
        self.refused = 0
        self._handshakes: dict[Wire, None] = {}
        self._warned_at = -_WARNING_SECONDS

    def takes(self, descriptor: int, connections: int) -> bool:
        """Whether to serve a socket that was just accepted, beside `connections` others.

        A new descriptor gets the lowest free number, so refusing the highest numbers keeps that many for the store.
        """
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if 0 < limit <= descriptor + files_open_max() + min(_OTHER_DESCRIPTORS_MAX, limit // 8):
            self._refuse(f"Refusing connections: they would leave too few of the {limit} descriptors. Raise ulimit -n.")
        elif connections >= self.connections_max:
            self._refuse(f"Refusing connections: the limit of {self.connections_max} is reached.")
        else:
            return True
        return False

    def began(self, wire: Wire) -> None:
        """Past the limit the oldest handshake goes, so that peers which never finish cannot keep others out."""
        self._handshakes[wire] = None
        if len(self._handshakes) > self.handshakes_max:
            self._refuse(f"Closing the oldest of more than {self.handshakes_max} connections that have not logged in.")
            oldest = next(iter(self._handshakes))
            del self._handshakes[oldest]
            oldest.drop()

    def settled(self, wire: Wire) -> None:
        """The handshake is over, either way."""
        self._handshakes.pop(wire, None)

    def _refuse(self, warning: str) -> None:
        self.refused += 1
        if abs(trio.current_time() - self._warned_at) >= _WARNING_SECONDS:
            self._warned_at = trio.current_time()
            _logger.warning("%s", warning)

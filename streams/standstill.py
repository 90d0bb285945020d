"""The pause in which a restored broker starts, so that it neither drains another's queues nor expires its history."""

import logging
from typing import Final

from .commit import Committer
from .table import Table
from .watchers import Watchers

_logger = logging.getLogger(__name__)

_KEY: Final = ("reason",)


class Standstill:
    """While `reason` is set, no link connects and nothing is removed for its age or size. It outlasts a restart."""

    def __init__(self, commits: Committer) -> None:
        self._rows = Table(commits, "standstill", str)
        self.reason = self._rows.load().get(_KEY)
        self.watchers: Watchers[[]] = Watchers()
        """Told when it ends."""
        if self.reason:
            _logger.warning("%s", self.reason)

    def begin(self, reason: str) -> None:
        """Only before links and queues are loaded: they do not expect it later."""
        self.reason = reason
        self._rows.put(_KEY, reason)

    def end(self) -> None:
        if self.reason:
            self.reason = None
            self._rows.remove(_KEY)
            _logger.info("Links, retention and expiry are resumed.")
            self.watchers.notify()

"""The pause in which a restored broker starts, so that it neither drains another's queues nor expires its history."""

import logging
from typing import Final

from .commit import Committer
from .table import Table
from .watchers import Watchers

_logger = logging.getLogger(__name__)

TABLE: Final = "standstill"
KEY: Final = ("reason",)
RESTORED: Final = (
    "This broker was restored from a backup: its links, retention and expiry are paused until `tailrace ctl resume`."
)


class Standstill:
    """While `reason` is set, no link connects and nothing is removed for its age or size. It outlasts a restart."""

    def __init__(self, commits: Committer) -> None:
        self._rows = Table(commits, TABLE, str)
        self.reason = self._rows.load().get(KEY)
        self.watchers: Watchers[[]] = Watchers()
        """Told when it ends."""
        if self.reason:
            _logger.warning("%s", self.reason)

    def end(self) -> None:
        if self.reason:
            self.reason = None
            self._rows.remove(KEY)
            _logger.info("Links, retention and expiry are resumed.")
            self.watchers.notify()

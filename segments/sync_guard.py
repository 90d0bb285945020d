"""Keeps a sync from succeeding over pages that an earlier one has lost.

Linux reports a failed write-back once, and counts the pages as clean from then on. A commit and a checkpoint can sync
one segment at the same time, so the commit could otherwise succeed while the checkpoint gets the error.
"""

import threading
from collections.abc import Callable
from weakref import WeakValueDictionary


class SyncGuard:
    """Syncs of one file take turns, and once one has failed all later ones do. Safe to call from several threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._turns: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._failures: dict[str, OSError] = {}

    def run(self, path: str, sync: Callable[[], object]) -> None:
        with self._lock:
            if (turn := self._turns.get(path)) is None:
                turn = self._turns[path] = threading.Lock()
        with turn:
            if (failure := self._failures.get(path)) is not None:
                raise OSError(*failure.args)
            try:
                sync()
            except OSError as error:
                self._failures[path] = error
                raise

    def forget(self, path: str) -> None:
        """The file is removed, so a new one of that name starts afresh."""
        self._failures.pop(path, None)

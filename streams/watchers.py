"""Callbacks that hear of a change."""

from collections.abc import Callable


class Watchers[**P]:
    """Callbacks run in the order they were added, inside the change, so that their own changes share its commit."""

    def __init__(self) -> None:
        self._callbacks: dict[Callable[P, object], None] = {}

    def add(self, callback: Callable[P, object]) -> None:
        self._callbacks[callback] = None

    def discard(self, callback: Callable[P, object]) -> None:
        self._callbacks.pop(callback, None)

    def notify(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for callback in list(self._callbacks):
            if callback in self._callbacks:  # An earlier callback may have closed this one's owner.
                callback(*args, **kwargs)

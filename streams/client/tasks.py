"""Two small tools that the client's tasks share."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import trio

from .errors import ClientError


class Signal:
    """Lets tasks wait for a condition, which is looked at again whenever `notify` is called."""

    def __init__(self) -> None:
        self._waiting = trio.lowlevel.ParkingLot()

    def notify(self) -> None:
        if self._waiting:
            self._waiting.unpark_all()

    async def until(self, condition: Callable[[], object]) -> None:
        if condition():
            await trio.lowlevel.checkpoint()
        while not condition():
            await self._waiting.park()


@asynccontextmanager
async def background() -> AsyncIterator[trio.Nursery]:
    """A nursery whose tasks end with the block, and which does not wrap a lone exception in a group."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
            nursery.cancel_scope.cancel()
        return
    except BaseExceptionGroup as group:
        # When a broker or a pipe goes, several tasks report it at once.
        failures = group.split(trio.Cancelled)[1]
        errors = _leaves(failures or group)
        is_one = len(errors) == 1 or all(isinstance(each, ClientError | BrokenPipeError) for each in errors)
        error = errors[0] if failures is None or is_one else failures
    raise error


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for each in error.exceptions for leaf in _leaves(each)]
    return [error]

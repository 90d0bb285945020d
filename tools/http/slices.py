"""Long loops that let messages move in between."""

from collections.abc import Callable, Sequence
from typing import Final

import trio

_SLICE_SECONDS: Final = 0.002


async def map_politely[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Objects may be deleted meanwhile, so `function` must cope with one that was."""
    results = []
    deadline = trio.current_time() + _SLICE_SECONDS
    for index, item in enumerate(items):
        results.append(function(item))
        if index % 16 == 15 and trio.current_time() >= deadline:
            await trio.lowlevel.checkpoint()
            deadline = trio.current_time() + _SLICE_SECONDS
    return results

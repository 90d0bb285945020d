"""Slows the guessing of passwords without locking anyone out."""

from collections.abc import Awaitable, Callable
from typing import Final
from weakref import WeakValueDictionary

import trio

FREE_FAILURES: Final = 10
FAILURE_SECONDS: Final = 0.5
_WAIT_SECONDS_MAX: Final = 8.0
_RECORDS_MAX: Final = 10_000


class Throttle:
    """After `FREE_FAILURES`, an address gets one try at a name every `FAILURE_SECONDS`.

    A right password waits too: an instant yes would tell a guesser that every slow answer is a no.
    """

    def __init__(self) -> None:
        self._forgiven_at: dict[tuple[str, str], float] = {}
        self._name_turns: WeakValueDictionary[tuple[str, str], trio.Lock] = WeakValueDictionary()
        self._host_turns: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()

    async def attempt(
        self, host: str, name: str, quick: Callable[[], bool], slow: Callable[[], Awaitable[bool]]
    ) -> bool:
        """Return whether the `quick` check passes, or else the `slow` one. A try whose turn never comes fails."""
        key = (host, name)
        if key not in self._name_turns and self._wait_seconds(key) <= 0 and quick():
            return True
        with trio.move_on_after(_WAIT_SECONDS_MAX):
            async with self._name_turns.setdefault(key, trio.Lock()):
                await trio.sleep(max(0.0, self._wait_seconds(key)))
                if quick():
                    return True
                self._charge(key, FAILURE_SECONDS)  # In advance, so that hanging up does not avoid it.
                async with self._host_turns.setdefault(host, trio.Lock()):  # Addresses share the hashing fairly.
                    passed = await slow()
                if passed:
                    self._charge(key, -FAILURE_SECONDS)
                return passed
        return False

    def _wait_seconds(self, key: tuple[str, str]) -> float:
        if key not in self._forgiven_at:
            return 0.0
        return self._forgiven_at[key] - trio.current_time() - (FREE_FAILURES - 1) * FAILURE_SECONDS

    def _charge(self, key: tuple[str, str], seconds: float) -> None:
        now = trio.current_time()
        self._forgiven_at[key] = max(self._forgiven_at.pop(key, now), now) + seconds
        if len(self._forgiven_at) > _RECORDS_MAX:
            del self._forgiven_at[next(iter(self._forgiven_at))]

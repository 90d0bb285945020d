"""One limit on the memory of all connections together, each of which may be within its own."""

import sys
from collections.abc import Callable, Iterable
from typing import Final, Protocol

_AUDITS_PER_BUDGET: Final = 8


class Holder(Protocol):
    def held_bytes(self) -> int: ...

    def shed(self, reason: str) -> None:
        """Drop the connection. This may be called from anywhere, so whatever is not safe there must wait."""


def weight(value: object) -> int:
    """Roughly the memory that a decoded value takes, with all that it holds."""
    size = sys.getsizeof(value)
    if isinstance(value, dict):
        return size + sum(map(weight, value)) + sum(map(weight, value.values()))
    return size + sum(map(weight, value)) if isinstance(value, list) else size


class Budget:
    """Past the limit, those that hold most are closed. Making them wait could deadlock: none could finish.

    Adding up is left until buffers may have grown by a share of the limit, so a busy connection pays one addition
    for each read.
    """

    def __init__(self, bytes_max: int, holders: Callable[[], Iterable[Holder]]) -> None:
        self.bytes_max = bytes_max
        self.held_bytes = 0
        """As of the last audit or estimate."""
        self.closures = 0
        self._holders = holders
        self._bytes_until_audit = bytes_max // _AUDITS_PER_BUDGET

    def grew(self, size: int) -> None:
        self._bytes_until_audit -= size
        if self._bytes_until_audit < 0:
            self.audit()

    def estimated(self, held_bytes: int) -> None:
        """Take a total that was added up bit by bit, since an audit of thousands holds up everything else."""
        self.held_bytes = held_bytes
        if held_bytes > self.bytes_max:
            self.audit()

    def audit(self) -> None:
        self._bytes_until_audit = self.bytes_max // _AUDITS_PER_BUDGET
        sizes = [(holder.held_bytes(), holder) for holder in self._holders()]
        self.held_bytes = sum(size for size, _ in sizes)
        if self.held_bytes > self.bytes_max:
            sizes.sort(key=lambda each: each[0])  # Of equals, the newest goes first.
            while self.held_bytes > self.bytes_max:
                size, holder = sizes.pop()
                self.held_bytes -= size
                self.closures += 1
                holder.shed(
                    f"connections hold more than {self.bytes_max} bytes together in unfinished messages, open "
                    f"transactions, consumers and unread replies, and this one holds most ({size})"
                )

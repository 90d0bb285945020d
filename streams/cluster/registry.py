"""A node's hold on etcd: its lease, and the newest `View`."""

import contextlib
import logging
import math
from collections.abc import Callable, Mapping
from typing import Final

import msgspec
import trio

from ..turns import Signal
from ..watchers import Watchers
from .errors import EtcdError
from .etcd import Agreement, Reading
from .view import ALIVE, MEMBERS, View

_logger = logging.getLogger(__name__)

_RETRY_SECONDS: Final = 0.1


class Registry:
    """No promise rests on a lease or on a fresh view. They only decide when to try a swap."""

    def __init__(self, etcd: Agreement) -> None:
        self.view = View(Reading(0, {}))
        self.is_connected = False
        """This node's lease is running, as far as its own clock can tell."""
        self.watchers: Watchers[[]] = Watchers()
        self._etcd = etcd
        self._lease = 0
        self._changed = trio.Event()
        self._lapse = trio.CancelScope()
        self._problem = ""

    async def refresh(self) -> View:
        return self._take(await self._etcd.read())

    async def refresh_from_any(self, addresses: int) -> View:
        """Each failure moves on to etcd's next address."""
        for _ in range(addresses - 1):
            with contextlib.suppress(EtcdError):
                return await self.refresh()
        return await self.refresh()

    async def swap(self, expected: Mapping[str, int], writes: Mapping[str, object], lease: int = 0) -> bool:
        """As `Agreement.swap`. Whether or not it succeeds, `view` is then current."""
        encoded = {key: None if value is None else msgspec.json.encode(value) for key, value in writes.items()}
        has_won, reading = await self._etcd.swap(expected, encoded, lease)
        self._take(reading)
        return has_won

    def has_lapsed(self) -> bool:
        return not self.is_connected or trio.current_time() >= self._lapse.deadline

    async def changed(self, seconds: float = math.inf) -> None:
        with trio.move_on_after(seconds):
            await self._changed.wait()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self.changed()

    def notify(self) -> None:
        """Wake those who wait for a change."""
        changed, self._changed = self._changed, trio.Event()
        changed.set()
        self.watchers.notify()

    async def stay_alive(self, name: str, member_id: str, lease_seconds: int) -> None:
        """Keep `alive/NAME` and the view current until cancelled, or return once the name is no longer this node's."""
        stale = Signal()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._watch, stale)
            nursery.start_soon(self._read_when, stale)
            nursery.start_soon(self._notice_lapse)
            while (member := self.view.members.get(name)) and member.id == member_id:
                began, rest = trio.current_time(), lease_seconds / 6
                try:
                    if await self._renew(name, lease_seconds):
                        self._renewed(began + lease_seconds)
                except EtcdError as error:
                    self._problem, rest = str(error), _RETRY_SECONDS
                await trio.sleep(rest)
            nursery.cancel_scope.cancel()

    async def leave(self) -> None:
        """Give up the lease, so that nobody waits for it to lapse."""
        if self._lease:
            with contextlib.suppress(EtcdError):
                await self._etcd.revoke(self._lease)

    async def _renew(self, name: str, lease_seconds: int) -> bool:
        # A watch can fall silent without ending, and only a read proves that etcd has a majority.
        if self._lease and await self._etcd.renew(self._lease) and name in (await self.refresh()).alive:
            return True
        lease = await self._etcd.grant(lease_seconds)
        has_won = await self.swap(self.view.revisions(MEMBERS + name), {ALIVE + name: True}, lease)
        self._lease = lease if has_won else 0
        return has_won

    def _renewed(self, deadline: float) -> None:
        self._lapse.deadline = deadline
        if not self.is_connected:
            if self._problem:
                _logger.info("This node reaches etcd again.")
            self.is_connected = True
            self.notify()

    async def _notice_lapse(self) -> None:
        while True:
            with self._lapse:
                await trio.sleep_forever()
            self._lapse = trio.CancelScope()
            self._problem = self._problem or "it was not renewed in time"
            _logger.warning("This node's lease has lapsed, so it serves no clients: %s.", self._problem)
            self.is_connected = False
            self.notify()

    async def _watch(self, stale: Signal) -> None:
        while True:
            with contextlib.suppress(EtcdError):
                await self._etcd.watch(stale.set)
            await trio.sleep(5 * _RETRY_SECONDS)

    async def _read_when(self, stale: Signal) -> None:
        while True:
            await stale.wait()
            with contextlib.suppress(EtcdError):
                await self.refresh()

    def _take(self, reading: Reading) -> View:
        if reading.revision > self.view.revision:  # Answers can overtake each other.
            self.view = View(reading)
            self.notify()
        return self.view

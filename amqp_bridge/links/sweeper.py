"""Deletes what removed links have left on other brokers, however long those are away."""

import logging
from contextlib import suppress
from functools import partial
from typing import Final

import msgspec
import trio

from ...protocol.amqp091 import methods as m
from ...protocol.stream import commands as c
from ...protocol.stream.extension import Release
from ...streams.broker import Broker
from ...streams.client.errors import ClientError, StreamNotFoundError, check
from ...streams.table import Table
from .attempt import Attempt, run_attempt
from .dial import Dial
from .rows import Leftover

_logger = logging.getLogger(__name__)

_DELAY_SECONDS_MAX: Final = 60.0
_GIVE_UP_MS: Final = 7 * 86_400_000


class _Row(msgspec.Struct):
    since: int
    leftovers: list[Leftover]


class Sweeper:
    def __init__(self, broker: Broker, dial: Dial) -> None:
        self._broker = broker
        self._dial = dial
        self._table = Table(broker.commits, "leftovers", _Row)
        self._rows = {key[0]: row for key, row in self._table.load().items()}
        self._first_tries: dict[str, trio.Event] = {}
        for link_id in self._rows:
            broker.commits.turns.spawn(partial(self._sweep, link_id, None))

    def add(self, link_id: str, leftovers: list[Leftover], after: trio.Event | None) -> None:
        if leftovers:
            self._rows[link_id] = row = _Row(self._broker.commits.clock(), list(leftovers))
            self._table.put((link_id,), row)
            self._first_tries[link_id] = trio.Event()
            self._broker.commits.turns.spawn(partial(self._sweep, link_id, after))

    def forget(self, wanted: Leftover) -> None:
        """A new link has a use for it."""
        for link_id, row in self._rows.items():
            kept = [each for each in row.leftovers if not each.is_same(wanted)]
            if kept != row.leftovers:
                row.leftovers = kept
                self._table.put((link_id,), row)

    async def tried(self, link_id: str) -> None:
        """Wait until all is deleted, or the first try has failed."""
        if (tried := self._first_tries.get(link_id)) is not None:
            await tried.wait()

    async def _sweep(self, link_id: str, after: trio.Event | None) -> None:
        commits, row = self._broker.commits, self._rows[link_id]
        if after is not None:
            await after.wait()
        await commits.synced()  # Otherwise a crash could bring the link back without its buffer.
        tries = 0
        while row.leftovers:
            first = row.leftovers[0]
            try:
                if not self._broker.standstill.reason:
                    await run_attempt(self._dial, "Tailrace clean-up", first.setter, tries, partial(_delete, first))
                    row.leftovers = [each for each in row.leftovers if each is not first]
                    continue
            except ClientError as error:
                gives_up = commits.clock() - row.since > _GIVE_UP_MS
                if gives_up or not tries:
                    plan = "Giving up" if gives_up else "Trying again for a week"
                    _logger.warning(
                        "Cannot delete the %s %r of a removed link. %s %s.", first.kind, first.name, error, plan
                    )
                if gives_up:
                    break
            self._tried(link_id)
            tries += 1
            await trio.sleep(min(tries / 4, _DELAY_SECONDS_MAX))
        del self._rows[link_id]
        self._table.remove((link_id,))
        self._tried(link_id)

    def _tried(self, link_id: str) -> None:
        if (tried := self._first_tries.pop(link_id, None)) is not None:
            tried.set()


async def _delete(leftover: Leftover, attempt: Attempt) -> None:
    address = attempt.pick(leftover.addresses)
    if leftover.kind == "cursor":
        with suppress(StreamNotFoundError):
            connection = await attempt.stream_leader(address, leftover.stream, "read")
            released = await connection.ask(Release(0, leftover.stream, leftover.name), c.Status)
            check(released.code, leftover.stream, "read")
    elif leftover.kind == "queue":
        await (await attempt.amqp(address)).once(m.QueueDelete(queue=leftover.name), m.QueueDeleteOk)
    else:
        await (await attempt.amqp(address)).once(m.ExchangeDelete(exchange=leftover.name), m.ExchangeDeleteOk)

"""When the garbage collector runs, in a process that is given over to a broker.

A full collection stops everything for about 20 ms per thousand connections, and Python starts one whenever the heap has
grown by a quarter. Here it takes growth that connections, queues and stored rows do not account for.
"""

import gc
import math
import sys
from collections.abc import Callable
from typing import Final

import trio

from ..streams.broker import Broker

_YOUNG_OBJECTS: Final = 10_000
"""A round over many logs holds thousands of objects that it then frees itself. They should not be walked."""
_NEVER: Final = 2**30
_BLOCKS_MIN: Final = 10_000
"""The least that the heap counts as: about a megabyte."""
_BLOCKS_EACH: Final = 100
"""Roughly the allocations of a connection, a queue or a stream."""
_BLOCKS_EACH_ROW: Final = 10
"""The same for a group, a binding or another row."""
_CHECK_SECONDS: Final = 1.0
CHECKS_ABOVE_MAX: Final = 10
"""A long listing frees its memory by itself, and what has gone stays in the rates until their next sample."""


def collect_only_the_young() -> None:
    """From now on, `Collector.run` must see to the rest."""
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS, 1, _NEVER)


class Collector:
    def __init__(self, brokers: Callable[[], list[Broker]]) -> None:
        """A member of a cluster runs an engine for each store that it leads."""
        self._brokers = brokers
        self._frozen_blocks = sys.getallocatedblocks() - _BLOCKS_MIN
        self._other_blocks = _BLOCKS_MIN
        self._round_id = -1
        self._checks_above = 0

    async def run(self) -> None:
        while True:
            await trio.sleep(_CHECK_SECONDS)
            self.check()

    def check(self) -> None:
        """Collect once the heap stays twice what is accounted for, or sooner if no commit is there to be held up."""
        brokers = self._brokers()
        round_id = sum(broker.commits.round_id for broker in brokers)
        growth_max = 1.25 if round_id == self._round_id else 2
        self._round_id = round_id
        room = self._blocks() / growth_max - self._other_blocks
        self._checks_above = self._checks_above + 1 if room > _accounted_blocks(brokers, room) else 0
        if self._checks_above >= CHECKS_ABOVE_MAX:
            gc.collect()
            self._other_blocks = max(self._blocks() - _accounted_blocks(brokers), _BLOCKS_MIN)
            self._checks_above = 0

    def _blocks(self) -> int:
        """What start-up left is frozen and costs a collection nothing, so it earns garbage no room."""
        return sys.getallocatedblocks() - self._frozen_blocks


def _accounted_blocks(brokers: list[Broker], enough: float = math.inf) -> int:
    """Rows take long to count, and are left out if there is `enough` without them."""
    count = sum(len(broker.connections) for broker in brokers)
    count += sum(len(vhost.destinations) for broker in brokers for vhost in broker.vhosts.values())
    blocks = _BLOCKS_EACH * count
    if blocks < enough:
        for state in (broker.commits.store.state for broker in brokers):
            tables = [*state.tables.values(), *(rows for log in state.logs.values() for rows in log.tables.values())]
            blocks += _BLOCKS_EACH_ROW * sum(map(len, tables))
    return blocks

"""When the garbage collector runs, in a process that is given over to a broker.

A full collection stops everything for about 20 ms per thousand connections, and Python starts one whenever the heap has
grown by a quarter. Here it takes growth that connections and queues do not account for.
"""

import gc
import sys
from typing import Final

import trio

from ..streams.broker import Broker

_YOUNG_OBJECTS: Final = 10_000
"""A round over many logs holds thousands of objects that it then frees itself. They should not be walked."""
_NEVER: Final = 2**30
_BLOCKS_EACH: Final = 150
"""Roughly the allocations of a connection, a queue or a stream."""
_CHECK_SECONDS: Final = 1.0


def collect_only_the_young() -> None:
    """From now on, `Collector.run` must see to the rest."""
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS, 1, _NEVER)


class Collector:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._blocks_min = self._blocks_kept = sys.getallocatedblocks()
        self._round_id = -1

    async def run(self) -> None:
        while True:
            await trio.sleep(_CHECK_SECONDS)
            self.check()

    def check(self) -> None:
        """Collect once the heap has doubled, or sooner if nothing is being committed and so hardly anyone waits."""
        round_id = self._broker.commits.round_id
        growth_max = 1.25 if round_id == self._round_id else 2
        self._round_id = round_id
        if self._unexplained_blocks() > growth_max * self._blocks_kept:
            gc.collect()
            self._blocks_kept = max(self._unexplained_blocks(), self._blocks_min)

    def _unexplained_blocks(self) -> int:
        broker = self._broker
        count = len(broker.connections) + sum(len(vhost.destinations) for vhost in broker.vhosts.values())
        return sys.getallocatedblocks() - _BLOCKS_EACH * count

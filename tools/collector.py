"""When the garbage collector runs, in a process that is given over to a broker.

A full collection stops everything for about 20 ms per thousand connections, and Python starts one whenever the heap has
grown by a quarter. Here it takes growth that connections and queues do not account for.
"""

import gc
import sys
from collections import deque
from collections.abc import Callable
from typing import Final

import trio

from ..streams.broker import Broker

_YOUNG_OBJECTS: Final = 10_000
"""A round over many logs holds thousands of objects that it then frees itself. They should not be walked."""
_NEVER: Final = 2**30
_BLOCKS_EACH: Final = 100
"""Roughly the allocations of a connection, a queue or a stream."""
_CHECK_SECONDS: Final = 1.0
_CHECKS_REMEMBERED: Final = 10
"""What has been closed or deleted stays in the figures for rates until their next sample."""


def collect_only_the_young() -> None:
    """From now on, `Collector.run` must see to the rest."""
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS, 1, _NEVER)


class Collector:
    def __init__(self, brokers: Callable[[], list[Broker]]) -> None:
        """A member of a cluster runs an engine for each store that it leads."""
        self._brokers = brokers
        self._blocks_min = self._other_blocks = sys.getallocatedblocks()
        self._round_id = -1
        self._counts: deque[int] = deque(maxlen=_CHECKS_REMEMBERED)

    async def run(self) -> None:
        while True:
            await trio.sleep(_CHECK_SECONDS)
            self.check()

    def check(self) -> None:
        """Collect once the heap is twice what is accounted for, or sooner if no commit is there to be held up."""
        brokers = self._brokers()
        round_id = sum(broker.commits.round_id for broker in brokers)
        growth_max = 1.25 if round_id == self._round_id else 2
        self._round_id = round_id
        count = sum(len(broker.connections) for broker in brokers)
        count += sum(len(vhost.destinations) for broker in brokers for vhost in broker.vhosts.values())
        self._counts.append(count)
        if sys.getallocatedblocks() > growth_max * (self._other_blocks + _BLOCKS_EACH * max(self._counts)):
            gc.collect()
            self._other_blocks = max(sys.getallocatedblocks() - _BLOCKS_EACH * count, self._blocks_min)

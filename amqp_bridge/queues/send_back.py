"""Moving dead letters back to the queues where they died."""

from collections import Counter
from collections.abc import Callable, Collection
from contextlib import aclosing
from typing import NamedTuple

from pyroaring import BitMap64

from ...streams.errors import BrokerError, PreconditionFailedError
from ..message import Message
from .deaths import last_death
from .history import pages
from .queue import Queue


class Outcome(NamedTuple):
    sent: Counter[str]
    """By the queue that they went to."""
    stayed: Counter[str]
    """By the reason."""


async def send_back(
    queue: Queue,
    find: Callable[[str], Queue],
    offsets: Collection[int] | None = None,
    priority: int | None = None,
    limit: int | None = None,
) -> Outcome:
    """Move the ready dead letters, in order, or those with these offsets and this priority. The caller awaits the sync.

    Each is added there and settled here in one round, so no crash loses or doubles it. `find` gives the queue of a
    name, or raises `BrokerError` to keep the message here.
    """
    outcome, commits = Outcome(Counter(), Counter()), queue.commits
    chosen = None if offsets is None else BitMap64(offsets)
    for lane, ready in [(lane, lane.ready_offsets()) for lane in queue.backlog.lanes]:
        async with aclosing(pages(queue, lane, ready if chosen is None else ready & chosen)) as found:
            async for page, wanted in found:
                for offset in wanted:
                    while commits.is_full():
                        await commits.synced()
                    if lane not in queue.backlog.lanes or outcome.sent.total() == limit:
                        break
                    message = page.message(offset)
                    if lane.is_ready(offset) and priority in (None, message.priority):
                        try:
                            outcome.sent[_put_back(queue, message, find)] += 1
                        except BrokerError as error:
                            outcome.stayed[str(error)] += 1
                        else:
                            lane.withdraw(offset, message.size if lane.number >= 0 else 0)
                if outcome.sent.total() == limit:
                    return outcome
    return outcome


def _put_back(holder: Queue, letter: Message, find: Callable[[str], Queue]) -> str:
    if (death := last_death(letter)) is None:
        raise PreconditionFailedError("not dead-lettered on this broker")
    name, message = death
    if (target := find(name)) is holder:
        raise PreconditionFailedError("dead-lettered from this same queue")
    if not target.backlog.has_room(message) or target.backlog.would_overflow(message):
        raise PreconditionFailedError(f"{target.title} has no room")
    target.backlog.put(message)
    return name

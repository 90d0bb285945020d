"""Reading a stream, or all the partitions of a super stream."""

from collections import deque
from collections.abc import Sequence
from typing import Self

from .batch import Batch
from .errors import ClientError
from .member import Member
from .subscription import Subscription
from .tasks import Signal


class Consumer:
    """Gives batches in order, within each partition. Get one from `Client.consumer`, and use it from one task."""

    def __init__(self, subscriptions: Sequence[Subscription], changed: Signal) -> None:
        self._subscriptions = deque(subscriptions)
        self._members = {each.stream: each for each in subscriptions if isinstance(each, Member)}
        self._changed = changed

    @property
    def streams(self) -> list[str]:
        """The stream that is read, or the partitions."""
        return sorted(each.stream for each in self._subscriptions)

    @property
    def waiting(self) -> bool:
        """Whether all that is left to read is the turn of other members of the group."""
        left = [member for member in self._members.values() if not member.finished]
        return bool(left) and not any(member.active for member in left)

    @property
    def exhausted(self) -> bool:
        """Whether the last batch has been handed out. A group's turn lasts until the next `receive`."""
        return all(each.exhausted for each in self._subscriptions)

    @property
    def filters_exactly(self) -> bool:
        """Whether the broker leaves out every message that `filter_values` does not select. RabbitMQ does not."""
        return all(each.filters_exactly for each in self._subscriptions)

    @property
    def missed(self) -> int:
        """How many offsets retention had removed ahead of the group when this consumer took its turn."""
        return sum(member.missed for member in self._members.values())

    @property
    def span(self) -> int | None:
        """How many offsets lie between the start and the end, if both are known yet."""
        total = 0.0
        for each in self._subscriptions:
            if each.start_offset is None or each.end_offset == float("inf"):
                return None
            total += max(each.end_offset - each.start_offset, 0)
        return int(total)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Batch:
        for batch in await self.receive(bytes_max=0):
            return batch
        raise StopAsyncIteration

    async def receive(self, bytes_max: int = 2**20) -> list[Batch]:
        """Wait for a batch, and return it with any that have arrived behind it, up to about `bytes_max`.

        An empty list is the end. An error is raised only after every batch that came before it.
        """
        subscriptions = self._subscriptions
        for each in subscriptions:
            each.come_back()
        await self._changed.until(
            lambda: any(each.queue or each.failure for each in subscriptions) or all(s.finished for s in subscriptions)
        )
        batches: list[Batch] = []
        subscriptions.rotate()
        for each in subscriptions:
            if each.failure and not each.queue and not batches:
                raise each.failure
            while each.queue and bytes_max >= 0:
                batches.append(each.take())
                bytes_max -= len(batches[-1].entries)
        return batches

    def mark(self, batch: Batch) -> None:
        """Say that this batch and all before it are dealt with. The group's offset is stored soon after."""
        if not self._members:
            raise ClientError("Only a consumer with a group can mark batches.")
        self._members[batch.stream].mark(batch.last_offset)

    async def flush(self) -> None:
        """Wait until the broker has stored what is marked."""
        for member in self._members.values():
            await member.flush()

    async def rewind(self) -> None:
        """Put the group back where this consumer began, and end the consumer."""
        for member in self._members.values():
            await member.rewind()

"""Hands `publish`'s messages to its producers, leaving out those that a named producer sent in an earlier run."""

from collections.abc import Sequence
from typing import IO, NamedTuple

import msgspec

from ...protocol.stream.resumable import IdSequence, messages_in
from ...streams.client import Producer
from .pipes import InputError


class Parcel(NamedTuple):
    """Messages for one partition."""

    partition: int
    messages: list[bytes]
    filter_values: list[str | None] | None
    ids: list[int] | None = None


class Sender:
    def __init__(self, producers: Sequence[Producer]) -> None:
        self.producers = producers
        self.skipped = 0

    @property
    def confirmed(self) -> int:
        return sum(producer.confirmed for producer in set(self.producers))

    async def send(self, parcel: Parcel) -> None:
        producer = self.producers[parcel.partition]
        await producer.send_encoded(parcel.messages, ids=parcel.ids, filter_values=parcel.filter_values)

    def check_complete(self) -> None:
        """Called at the end of the input."""


class ResumingSender(Sender):
    """Sends nothing until every partition's share of the input has been seen to begin with what it has stored."""

    def __init__(self, producers: Sequence[Producer], spool: IO[bytes]) -> None:
        super().__init__(producers)
        self._spool = spool
        self._sequences = {producer: IdSequence() for producer in producers}
        self._unverified = {producer: producer.last_id for producer in producers if producer.last_id}
        for producer, stored in self._unverified.items():
            if not messages_in(stored):
                raise _mismatch(producer, "it was used by another program")

    async def send(self, parcel: Parcel) -> None:
        producer = self.producers[parcel.partition]
        sequence = self._sequences[producer]
        before = sequence.count
        ids = sequence.extend(parcel.messages)
        old = 0
        if stored := self._unverified.get(producer):
            old = min(messages_in(stored) - before, len(ids))
            self.skipped += old
            if sequence.count < messages_in(stored):
                return
            if ids[old - 1] != stored:
                raise _mismatch(producer, f"the input does not begin with its {messages_in(stored):,} messages")
            del self._unverified[producer]
        values = parcel.filter_values and parcel.filter_values[old:]
        parcel = Parcel(parcel.partition, parcel.messages[old:], values, ids[old:])
        if self._unverified:
            data = msgspec.msgpack.encode(parcel)
            self._spool.write(len(data).to_bytes(8) + data)
            return
        if self._spool.tell():
            self._spool.seek(0)
            while size := self._spool.read(8):
                await super().send(msgspec.msgpack.decode(self._spool.read(int.from_bytes(size)), type=Parcel))
            self._spool.seek(0)
            self._spool.truncate()
        await super().send(parcel)

    def check_complete(self) -> None:
        for producer, stored in self._unverified.items():
            raise _mismatch(producer, f"the input is shorter than its {messages_in(stored):,} messages")


def _mismatch(producer: Producer, reason: str) -> InputError:
    return InputError(
        f"Cannot carry on from producer {producer.name!r} on stream {producer.stream!r}: {reason}. "
        "Give different input a different --name."
    )

"""Workloads on streams: deduplication, readers, groups, retention and links."""

from functools import partial

import trio

from simulator.model import Messages, Register
from simulator.peers import until_done
from simulator.workload import Workload
from support.stream_peer import FIRST, Confirm, Delivery, at, credit_frame, publish_frame
from tailrace.protocol.stream import commands as c
from tailrace.protocol.stream.commands import Code

BATCH_MAX = 6
OVERHEAD_BYTES = 100


class NamedStream(Workload):
    """A named publisher that sends some messages twice. Message N must be at offset N, now and for ever."""

    def plan(self):
        dice = self.dice
        self.messages = Messages(self.name, dice)
        self.end = 0
        """The stream is known to reach this far."""
        self.sent_at = []
        self.timestamps = {}
        self.segment_bytes = dice.choice([1000, 40_000, 40_000, 10**6])
        self.bytes_max, self.age_max = dice.choice([(None, None), (None, None), (60_000, None), (None, 2)])
        self.group = Register(f"the group on {self.name}", None)
        self.others = dice.sample([self._follow, self._store_offsets], dice.randint(0, 2))

    async def set_up(self):
        arguments = {
            "stream-max-segment-size-bytes": str(self.segment_bytes),
            "max-length-bytes": self.bytes_max and str(self.bytes_max),
            "max-age": self.age_max and f"{self.age_max}s",
        }

        async def create(peer):
            status = await peer.call(c.Create, self.name, {key: text for key, text in arguments.items() if text})
            assert status.code in (Code.OK, Code.STREAM_ALREADY_EXISTS), status

        await until_done(self.site, "stream", create)

    def clients(self):
        return [partial(until_done, self.site, "stream", session) for session in (self._publish, *self.others)]

    async def audit(self):
        async def read_all(peer):
            self.end = await self._sequence(peer)
            await self._query_group(peer)
            first, end = await peer.bounds(self.name) or (self.end, self.end)
            assert end == self.end, f"{self.name} ends at {end}, and its publisher's sequence at {self.end}"
            self._check_removed(first)
            if first < end and not self.age_max:
                await self._read(peer, self.name, first, lambda offset: offset < end)

        await until_done(self.site, "stream", read_all)
        return self.end

    async def _sequence(self, peer):
        """Publishing ids are offsets plus one."""
        known = self.end
        end = (await peer.ok(c.QueryPublisherSequence, "writer", self.name)).sequence
        assert end >= known, f"{self.name}: lost the messages from {end} to {known - 1}"
        assert end <= len(self.sent_at), f"{self.name}: the sequence {end} was never sent"
        return end

    async def _publish(self, peer):
        offset = max(0, await self._sequence(peer) - self.dice.choice([0, 0, 2]))
        await peer.ok(c.DeclarePublisher, 0, "writer", self.name)
        while True:
            first = offset
            for _ in range(self.dice.choice([1, 1, 3])):
                numbers = range(offset, offset := offset + self.dice.randint(1, BATCH_MAX))
                self.sent_at += [self.site.age_bound() for _ in self.messages.new(max(0, offset - len(self.sent_at)))]
                await peer.send(publish_frame(0, [n + 1 for n in numbers], list(map(self.messages.body, numbers))))
            while first < offset:
                confirm = await peer.receive()
                assert confirm == Confirm(0, list(range(first + 1, first + 1 + len(confirm.ids)))), confirm
                first += len(confirm.ids)
                self.end = max(self.end, first)
            await self.pause()

    async def _follow(self, peer):
        await self._read(peer, self.name, self.dice.choice([0, self.dice.randint(0, self.end)]), lambda offset: True)

    async def _read(self, peer, stream, offset, wants):
        await peer.subscribe(stream, at(offset) if offset else FIRST, self.dice.choice([1, 10]))
        timestamp = 0
        while wants(offset):
            delivery = await peer.receive()
            assert isinstance(delivery, Delivery), delivery
            if delivery.first_offset > offset:
                assert stream == self.name, f"{stream} lacks offset {offset}"
                self._check_removed(delivery.first_offset)
            assert delivery.timestamp >= timestamp, f"{stream}: time runs backwards at {delivery.first_offset}"
            assert not timestamp or delivery.first_offset >= offset, f"{stream}: {delivery.first_offset} came twice"
            offset, timestamp = delivery.first_offset, delivery.timestamp
            for body in delivery.bodies:
                number = self.messages.delivered(body)
                assert number == offset, f"{stream}: message {number} is at offset {offset}"
                known = self.timestamps.setdefault((stream, offset), timestamp)
                assert known == timestamp, f"{stream}: offset {offset} was issued twice"
                offset += 1
            self.end = max(self.end, offset)
            await peer.send(credit_frame(0, 1))

    def _check_removed(self, first):
        """Retention must allow that the messages before `first` are gone."""
        sizes = self.messages.sizes
        if not first:
            return
        if self.age_max:
            age = self.site.age_bound() - self.sent_at[first - 1]
            assert age >= self.age_max, f"{self.name}: message {first - 1} was removed after {age} s"
        else:
            assert self.bytes_max, f"{self.name}: the messages before {first} are gone"
            # The last segment to go ended with a record, which is at most all that one round took.
            last_segment = self.segment_bytes + sum(sizes[max(0, first - 3 * BATCH_MAX - 2) : first])
            kept = sum(sizes[first:]) + OVERHEAD_BYTES * len(sizes)
            assert kept + last_segment > self.bytes_max, f"{self.name}: the messages before {first} went too early"

    async def _store_offsets(self, peer):
        while True:
            await self._query_group(peer)
            for _ in range(self.dice.randint(1, 3)):
                await self.pause()
                if self.end:
                    self.group.writing(offset := self.dice.randrange(self.end))
                    await peer.send(c.StoreOffset("group", self.name, offset))

    async def _query_group(self, peer):
        answer = await peer.call(c.QueryOffset, "group", self.name)
        assert answer.code in (Code.OK, Code.NO_OFFSET), answer
        self.group.read(answer.offset if answer.code == Code.OK else None)


class LinkedStream(NamedStream):
    """A shovel or a mirror copies the stream, exactly once and in order."""

    def plan(self):
        super().plan()
        self.bytes_max = self.age_max = None
        self.copy = f"{self.name}-copy"
        self.others = self.others[:1]

    async def set_up(self):
        await super().set_up()
        site, far = self.site, self.far
        if self.dice.random() < 0.4:
            mirror = {"uri": site.uri("stream", far), "stream": self.name, "reconnect-delay": 1}
            await far.put_parameter("mirror", self.copy, mirror)
        else:
            home = self.dice.choice([site, far])
            ends = {"src-uri": site.uri("stream", home), "dest-uri": far.uri("stream", home)}
            shovel = {**ends, "src-stream": self.name, "dest-stream": self.copy, "reconnect-delay": 1}
            await home.put_parameter("shovel", self.name, shovel)

    def clients(self):
        return [*super().clients(), partial(until_done, self.far, "stream", partial(self._read_copy, lambda _: True))]

    async def audit(self):
        end = await super().audit()
        if end:
            await until_done(self.far, "stream", partial(self._read_copy, lambda offset: offset < end))
            bounds = await until_done(self.far, "stream", lambda peer: peer.bounds(self.copy))
            assert bounds == (0, end), f"{self.copy} has the offsets {bounds}, and its source ends at {end}"
        return end

    async def _read_copy(self, wants, peer):
        while (await peer.call(c.StreamStats, self.copy)).code == Code.STREAM_DOES_NOT_EXIST:  # noqa: ASYNC110
            await trio.sleep(0.3)
        await self._read(peer, self.copy, 0, wants)

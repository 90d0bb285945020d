"""Workloads on queues: fan-out, acknowledgements, dead letters, transactions, shovels and definitions."""

from functools import partial

import trio

from simulator.model import Ledger, Messages, Register
from simulator.peers import publish, until_done
from simulator.workload import Workload
from support.amqp import x
from tailrace.protocol.amqp091 import methods as m
from tailrace.protocol.amqp091.properties import Properties, encode_properties

PRIORITIES = [encode_properties(Properties(priority=priority)) for priority in (0, 0, 1, 7)]
KINDS = [x(), x(max_priority=2), x(queue_type="quorum", delivery_limit=-1), x(retain="1s")]


def declare(queue, arguments=None, durable=True):
    return m.QueueDeclare(queue=queue, durable=durable, arguments=arguments or {})


async def drain(site, queue, take, is_enough=lambda numbers: True):
    """Empty a queue, and return `take(message)` for each message."""
    numbers = []

    async def session(peer):
        await peer.call(m.BasicConsume(queue=queue, no_ack=True))
        while True:
            ready = (await peer.call(m.QueueDeclare(queue=queue, passive=True))).message_count
            numbers.extend(map(take, peer.inbox))
            peer.inbox.clear()
            if not ready and is_enough(numbers):
                return numbers
            await trio.sleep(0.2)

    return await until_done(site, "amqp", session)


class QueueWorkload(Workload):
    """A publisher with confirms sends to a fanout exchange that has the workload's name."""

    def plan(self):
        self.messages = Messages(self.name, self.dice)
        self.declarations = [m.ExchangeDeclare(exchange=self.name, type="fanout", durable=True)]
        self.sessions = [self._publish]

    def add_queue(self, suffix, arguments, is_bound=True):
        queue = f"{self.name}-{suffix}"
        self.declarations += [declare(queue, arguments), *[m.QueueBind(queue=queue, exchange=self.name)] * is_bound]
        return queue

    def add_consumer(self, queue):
        """It never settles some messages, so that the segments around them become sparse."""
        ledger = Ledger(queue, self.messages)
        if self.dice.random() < 0.85:
            self.sessions.append(partial(self._consume, ledger, self.dice.choice([7, 13, 10**9])))
        return ledger

    async def set_up(self):
        await until_done(self.site, "amqp", lambda peer: peer.call(*self.declarations))

    def clients(self):
        return [partial(until_done, self.site, "amqp", session) for session in self.sessions]

    def number(self, message):
        return self.messages.delivered(message.body)

    async def _publish(self, peer):
        await peer.call(m.ConfirmSelect())
        sent, confirmed, messages = [], 0, self.messages
        while True:
            sent += (numbers := messages.new(self.dice.randint(1, 6)))
            await peer.send(*(publish(self.name, "", messages.body(n), PRIORITIES[n % 4]) for n in numbers))
            while confirmed < len(sent):
                ack = await peer.receive()
                assert isinstance(ack, m.BasicAck), ack
                messages.stored.update(sent[confirmed : ack.delivery_tag])
                confirmed = ack.delivery_tag
            await self.pause()

    async def _consume(self, ledger, keeps_every, peer):
        dice = self.dice
        while True:
            await peer.call(m.BasicQos(prefetch_count=dice.choice([5, 200])), m.BasicConsume(queue=ledger.queue))
            settled = []
            for _ in range(dice.choice([4, 15, 300])):
                message = await peer.message()
                number, verdict = ledger.delivered(message), dice.choice(["ack"] * 5 + ["reject", "requeue"])
                if number % keeps_every == 1:
                    continue
                if verdict != "requeue":
                    ledger.settling[number] = verdict == "ack"
                    settled.append(number)
                tag = message.tag
                await peer.send(m.BasicAck(tag) if verdict == "ack" else m.BasicReject(tag, verdict == "requeue"))
            await peer.call(m.ChannelClose())
            # A rejected message may have to wait for its dead-letter queue, and then counts as unacknowledged.
            ledger.settled.update(number for number in settled if ledger.settling[number])
            for message in peer.inbox:
                ledger.delivered(message)
            peer.inbox.clear()
            await self.pause()
            await peer.call(m.ChannelOpen())


class FanOut(QueueWorkload):
    """Each message reaches all the queues or none. One of them may be a queue on a stream."""

    def plan(self):
        super().plan()
        dice = self.dice
        queues = [self.add_queue(number, dice.choice(KINDS)) for number in range(dice.randint(1, 2))]
        if dice.random() < 0.4:
            stream = self.add_queue("stream", x(queue_type="stream", stream_max_segment_size_bytes=40_000))
            queues.append(self.add_queue("on-stream", x(source_stream=stream), is_bound=False))
        self.ledgers = [self.add_consumer(queue) for queue in queues]

    async def audit(self):
        rests = [await drain(self.site, ledger.queue, ledger.delivered) for ledger in self.ledgers]
        for ledger, rest in zip(self.ledgers, rests, strict=True):
            ledger.check_rest(rest)
        return len(self.messages.stored)


class DeadLetters(QueueWorkload):
    """A message that is rejected, expires or overflows is in its queue or in the dead-letter queue, never both."""

    def plan(self):
        super().plan()
        self.dead = self.add_queue("dead", x(), is_bound=False)
        self.rule = self.dice.choice([x(), x(message_ttl=300), x(max_length=4)])
        route = x(dead_letter_exchange="", dead_letter_routing_key=self.dead)
        self.ledger = self.add_consumer(self.add_queue("work", self.dice.choice(KINDS) | self.rule | route))

    async def audit(self):
        ledger = self.ledger
        rest = await drain(self.site, ledger.queue, ledger.delivered)
        dead = await drain(self.site, self.dead, self.number)
        ledger.check_rest(rest, dead)
        assert self.rule or all(ledger.settling.get(n) is False for n in dead), f"{self.name}: a message died unasked"
        return len(self.messages.stored)


class Transactions(QueueWorkload):
    """A transaction takes messages from one queue and puts them in two others: each moves exactly once."""

    def plan(self):
        super().plan()
        self.source = self.add_queue("source", self.dice.choice(KINDS))
        self.targets = [self.add_queue(side, x(), is_bound=False) for side in ("left", "right")]
        self.moved, self.committing = set(), set()
        self.sessions.append(self._move)

    async def _move(self, peer):
        await peer.call(m.TxSelect(), m.BasicConsume(queue=self.source))
        while True:
            taken = [await peer.message() for _ in range(self.dice.randint(1, 4))]
            numbers = set(map(self.number, taken))
            assert not numbers & self.moved, f"{self.name}: {numbers & self.moved} came back after a commit"
            self.committing -= numbers
            for message in taken:
                await peer.send(*(publish("", queue, message.body) for queue in self.targets), m.BasicAck(message.tag))
            await self.pause()
            if self.dice.random() < 0.2:
                await peer.call(m.TxRollback())
                peer.inbox += taken
            else:
                self.committing |= numbers
                await peer.call(m.TxCommit())
                self.moved |= numbers

    async def audit(self):
        rest, left, right = [await drain(self.site, queue, self.number) for queue in (self.source, *self.targets)]
        assert left == right, f"{self.name}: a transaction was kept in part: {left} and {right}"
        assert self.moved <= set(left) <= self.committing, f"{self.name}: moved {left}, and committed {self.moved}"
        assert sorted(rest + left) == sorted(self.messages.stored), f"{self.name}: kept {rest}, and moved {left}"
        return len(self.messages.stored)


class QueueShovel(QueueWorkload):
    """A shovel between queues moves each message at least once."""

    def plan(self):
        super().plan()
        self.source, self.target = self.add_queue("source", x()), f"{self.name}-target"

    async def set_up(self):
        await super().set_up()
        await until_done(self.far, "amqp", lambda peer: peer.call(declare(self.target)))
        home = self.dice.choice([self.site, self.far])
        ends = {"src-uri": self.site.uri("amqp", home), "dest-uri": self.far.uri("amqp", home)}
        shovel = {**ends, "src-queue": self.source, "dest-queue": self.target, "reconnect-delay": 1}
        await home.put_parameter("shovel", self.name, shovel)

    async def audit(self):
        await drain(self.far, self.target, self.number, lambda numbers: self.messages.stored <= set(numbers))
        return len(self.messages.stored)


class Definitions(Workload):
    """A queue is declared, given one message and deleted, again and again. Beside it is one that is not durable."""

    def plan(self):
        self.messages = Messages(self.name, self.dice)
        self.state = Register(self.name, "absent")

    def clients(self):
        return [partial(until_done, self.site, "amqp", self._churn)]

    async def audit(self):
        await until_done(self.site, "amqp", self._look)
        return len(self.messages.stored)

    async def _look(self, peer):
        answer = await peer.call(m.QueueDeclare(queue=self.name, passive=True), may_close=True)
        if isinstance(answer, m.ChannelClose):
            assert answer.reply_code == 404, answer
            await peer.send(m.ChannelCloseOk())
            await peer.call(m.ChannelOpen())
            self.state.read(state := "absent")
        elif answer.message_count:
            assert answer.message_count == 1, f"{self.name} has {answer.message_count} messages"
            await peer.send(m.BasicGet(queue=self.name))
            message = await peer.message()
            self.state.read(state := self.messages.delivered(message.body))
        else:
            self.state.read(state := "empty")
        return state

    async def _churn(self, peer):
        await self._look(peer)
        await peer.call(m.ConfirmSelect())
        while True:
            [number] = self.messages.new(1)
            body, scratch = self.messages.body(number), f"{self.name}-scratch"
            for state, *steps in [
                ("absent", m.QueueDelete(queue=scratch), m.QueueDelete(queue=self.name)),
                ("empty", declare(self.name)),
                (number, publish("", self.name, body)),
                (number, declare(scratch, durable=False), publish("", scratch, body)),
            ]:
                self.state.writing(state)
                await peer.call(*steps)
                self.state.written()
                await self.pause()

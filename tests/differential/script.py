"""Seeded sequences of AMQP 0-9-1 operations. Each is a method of `Driver` with its arguments.

A sequence leaves a broker no choice: each queue has a channel, at most one consumer and a dead-letter queue of its own.
"""

import random

QUEUES = ["a", "b", "c"]
DEAD_QUEUES = [f"{queue}.dead" for queue in QUEUES]
EXCHANGES = ["w", "x", "y", "z"]
TYPES = ["direct", "fanout", "topic", "headers"]
KEYS = ["red", "red.fox", "red.old.fox", "blue.fox", "", "red..fox"]
PATTERNS = [*KEYS, "#", "*", "red.*", "#.fox", "*.#.fox", "red.#", "*.*"]


def script(seed, steps):
    chance = Chance(seed)
    operations = [("declare_exchange", name, *chance.exchanges[name]) for name in EXCHANGES]
    operations += [("declare_queue", name, *chance.queues[name]) for name in QUEUES + DEAD_QUEUES]
    operations += [chance.bind() for _ in range(8)]
    operations += [chance.operation() for _ in range(steps)]
    return operations + [("drain", name) for name in QUEUES + DEAD_QUEUES]


class Chance(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.published = 0
        self.queues = {name: self.queue_settings(name) for name in QUEUES + DEAD_QUEUES}
        types = self.sample(TYPES, len(TYPES))
        self.exchanges = {name: self.exchange_settings(kind) for name, kind in zip(EXCHANGES, types, strict=True)}

    def one_in(self, count):
        return self.randrange(count) == 0

    def some(self, **choices):
        return {key.replace("_", "-"): self.choice(values) for key, values in choices.items() if self.one_in(2)}

    def queue_settings(self, name):
        arguments = {}
        if name in QUEUES:
            arguments = self.some(x_max_priority=[2, 5])
            if self.one_in(2):
                arguments |= self.choice([{"x-max-length": self.randrange(6)}, {"x-max-length-bytes": 40}])
                arguments |= self.some(x_overflow=["drop-head", "reject-publish", "reject-publish-dlx"])
        if not self.one_in(4):
            target = f"{name}.dead" if name in QUEUES else name.removesuffix(".dead")
            arguments |= {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": f"~{target}"}
        return self.one_in(2), self.one_in(10), arguments

    def exchange_settings(self, kind):
        arguments = {"alternate-exchange": f"~{self.choice(EXCHANGES)}"} if self.one_in(4) else {}
        return kind, self.one_in(2), self.one_in(8), self.one_in(12), arguments

    def queue(self):
        return self.choice(DEAD_QUEUES if self.one_in(5) else QUEUES)

    def headers(self):
        return self.some(colour=["red", "blue"], size=[1, 2, None], x_hidden=["yes"])

    def binding(self):
        arguments = self.headers() | self.some(x_match=["all", "any", "all-with-x", "any-with-x"])
        return self.choice(EXCHANGES), self.choice(PATTERNS), arguments if self.one_in(2) else {}

    def bind(self):
        return ("bind_exchange", self.choice(EXCHANGES), *self.binding()) if self.one_in(5) else self.bind_queue()

    def bind_queue(self):
        return "bind_queue", self.choice(QUEUES), *self.binding()

    def message(self):
        self.published += 1
        direct = self.one_in(2)
        headers = self.headers()
        if self.one_in(6):
            headers[self.choice(["CC", "BCC"])] = [f"~{self.choice(QUEUES)}" if direct else self.choice(KEYS)]
        properties = {"headers": headers or None} | self.some(priority=range(7), type=["job"])
        properties["delivery_mode"] = self.choice([None, 1, 2])
        if direct and self.one_in(20):  # Of two faults in one publish, a broker may report either.
            properties |= self.choice([{"user_id": "other"}, {"expiration": "soon"}, {"headers": {"CC": "text"}}])
        address = ("", f"~{self.choice(QUEUES)}") if direct else (f"~{self.choice(EXCHANGES)}", self.choice(KEYS))
        return *address, f"{self.published}{'.' * self.randrange(12)}", properties, self.one_in(2)

    def redeclare_queue(self):
        name = self.queue()
        settings = self.queue_settings(name) if self.one_in(4) else self.queues[name]
        if self.one_in(8):
            invalid = [{"x-max-length": -1}, {"x-overflow": "no"}, {"x-expires": 0}, {"x-max-age": "1D"}]
            settings = (*settings[:2], self.choice([*invalid, {"x-dead-letter-routing-key": "k"}]))
        return "declare_queue", name, *settings

    def redeclare_exchange(self):
        name = self.choice(EXCHANGES)
        changed = self.exchange_settings(self.choice([*TYPES, "unknown"]))
        return "declare_exchange", name, *(changed if self.one_in(4) else self.exchanges[name])

    def settle(self, queue):
        how = self.choice(["ack", "requeue", "reject"])
        # The brokers go through the messages of one nack in different orders if their priorities differ.
        is_ambiguous = how != "ack" and "x-max-priority" in self.queues[queue][2]
        return "settle", queue, how, self.randrange(9), self.one_in(3) and not is_ambiguous

    def operation(self):
        queue = self.queue()
        weighted = [
            (60, lambda: ("publish", *self.message())),
            (30, lambda: ("get", queue, self.one_in(5))),
            (36, lambda: self.settle(queue)),
            (5, lambda: ("consume", queue, self.randrange(4), self.one_in(6))),
            (5, lambda: ("cancel", queue)),
            (8, self.bind),
            (3, lambda: ("unbind", self.randrange(99))),
            (8, self.redeclare_queue),
            (4, self.redeclare_exchange),
            (2, lambda: ("begin", queue)),
            (4, lambda: ("publish_on", queue, *self.message())),
            (8, lambda: ("end", queue, not self.one_in(3))),
            (2, lambda: ("recover", queue)),
            (2, lambda: ("close", queue)),
            (1, lambda: ("ack_unknown", queue)),
            (1, lambda: ("purge", queue)),
            (1, lambda: ("delete_queue", queue, self.one_in(2), self.one_in(2))),
            (1, lambda: ("delete_exchange", self.choice(EXCHANGES), self.one_in(2))),
        ]
        weights, makers = zip(*weighted, strict=True)
        return self.choices(makers, weights)[0]()

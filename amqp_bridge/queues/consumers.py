"""A queue's consumers, and whose turn it is."""

# Compiled with mypyc.

from ...streams.errors import AccessRefusedError, PreconditionFailedError
from ..ports import Consumer
from .rules import Rules


class Consumers:
    def __init__(self) -> None:
        self.all: list[Consumer] = []
        """In the order they came."""
        self.active: list[Consumer] = []
        """Those that may be served: by priority, and within one the longest unserved first."""
        self.outranked: Consumer | None = None
        """A single active consumer that gives way to a higher priority, once it has settled what it holds."""

    def add(self, consumer: Consumer, rules: Rules, subject: str) -> None:
        priority = consumer.arguments.get("x-priority", 0)
        if not isinstance(priority, int) or isinstance(priority, bool):
            raise PreconditionFailedError(f"invalid arg 'x-priority' for {subject}: {priority!r} is not an integer")
        wants_it_alone = consumer.exclusive and (bool(self.all) or rules.is_single_active)
        if wants_it_alone or (self.all and self.all[0].exclusive):
            raise AccessRefusedError(f"{subject} in exclusive use")
        consumer.priority = priority
        self.all.append(consumer)
        if not rules.is_single_active or len(self.all) == 1:
            self._line_up(consumer)
        elif rules.is_quorum and self.active and priority > self.active[0].priority:
            self.outranked = self.active.pop()

    def remove(self, consumer: Consumer, rules: Rules) -> None:
        self.all.remove(consumer)
        if consumer in self.active:
            self.active.remove(consumer)
        if self.outranked is None or self.outranked is consumer:
            self.elect(rules)

    def elect(self, rules: Rules) -> None:
        self.outranked = None
        if self.all and not self.active:
            successor = self.all[0]
            for waiting in self.all:
                if rules.is_quorum and waiting.priority > successor.priority:
                    successor = waiting
            self.active.append(successor)

    def next(self) -> Consumer | None:
        for consumer in self.active:
            if consumer.credit() > 0:
                return consumer
        return None

    def served(self, consumer: Consumer) -> None:
        if len(self.active) > 1:
            self.active.remove(consumer)
            self._line_up(consumer)

    def _line_up(self, consumer: Consumer) -> None:
        place = len(self.active)
        while place and self.active[place - 1].priority < consumer.priority:
            place -= 1
        self.active.insert(place, consumer)

"""A queue's consumers, and whose turn it is."""

# Compiled with mypyc.

from ...streams.errors import AccessRefusedError, PreconditionFailedError
from ..ports import Consumer
from .rules import Rules


class Consumers:
    def __init__(self) -> None:
        self.all: list[Consumer] = []
        """In the order they came."""
        self.line: list[Consumer] = []
        """Those that are served next: by priority, and within one in turn."""
        self._resting: set[Consumer] = set()
        """Those that had no credit at their turn. They cost nothing until `resume` puts them back in line."""
        self._single: Consumer | None = None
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
        single = self._single
        if not rules.is_single_active:
            self._line_up(consumer)
        elif len(self.all) == 1:
            self.elect(rules)
        elif rules.is_quorum and single is not None and priority > single.priority:
            self._stand_down(single)
            self.outranked = single

    def remove(self, consumer: Consumer, rules: Rules) -> None:
        self.all.remove(consumer)
        self._stand_down(consumer)
        if rules.is_single_active and (self.outranked is None or self.outranked is consumer):
            self.elect(rules)

    def elect(self, rules: Rules) -> None:
        """Choose the single active consumer, if there is none."""
        self.outranked = None
        if self.all and self._single is None:
            successor = self.all[0]
            for waiting in self.all:
                if rules.is_quorum and waiting.priority > successor.priority:
                    successor = waiting
            self._single = successor
            self._line_up(successor)

    def is_active(self, consumer: Consumer) -> bool:
        return consumer in self._resting or consumer in self.line

    def next(self) -> Consumer | None:
        line = self.line
        while line:
            consumer = line[0]
            if consumer.credit() > 0:
                return consumer
            self._resting.add(line.pop(0))
        return None

    def served(self) -> None:
        """The consumer that `next` gave has had its turn."""
        if len(self.line) > 1:
            self._line_up(self.line.pop(0))

    def resume(self, consumer: Consumer) -> None:
        if len(self._resting) and consumer in self._resting:
            self._resting.remove(consumer)
            self._line_up(consumer)

    def _stand_down(self, consumer: Consumer) -> None:
        if consumer is self._single:
            self._single = None
        if consumer in self._resting:
            self._resting.remove(consumer)
        elif consumer in self.line:
            self.line.remove(consumer)

    def _line_up(self, consumer: Consumer) -> None:
        place = len(self.line)
        while place and self.line[place - 1].priority < consumer.priority:
            place -= 1
        self.line.insert(place, consumer)

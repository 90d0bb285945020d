"""Single active consumer: which one of a group's subscriptions on a stream gets the messages."""

from typing import Protocol


class Candidate(Protocol):
    def ask(self, active: bool) -> None:
        """Tell the consumer of its new state. The caller must later call `Election.answered`, or `leave`.

        Told False, it gets no more messages from now on. Told True, it gets them once it has answered.
        """


class Election:
    """At most one question is open at a time, so no two members ever think that they are active.

    With a partition index, the active member is number `index mod members`. Without one, it is the oldest.
    """

    def __init__(self, partition_index: int | None) -> None:
        self.partition_index = partition_index
        self.members: list[Candidate] = []
        self.holder: Candidate | None = None
        """The member that was last told True, until it has acknowledged a False or left."""
        self._asked: bool | None = None

    def join(self, member: Candidate) -> None:
        self.members.append(member)
        self._settle()

    def leave(self, member: Candidate) -> None:
        self.members.remove(member)
        if member is self.holder:
            self.holder = self._asked = None
        self._settle()

    def answered(self, member: Candidate) -> None:
        if member is self.holder and self._asked is not None:
            if not self._asked:
                self.holder = None
            self._asked = None
            self._settle()

    def _settle(self) -> None:
        if self._asked is not None or not self.members:
            return
        winner = self.members[(self.partition_index or 0) % len(self.members)]
        if winner is not self.holder:
            self._asked = self.holder is None
            self.holder = self.holder or winner
            self.holder.ask(self._asked)

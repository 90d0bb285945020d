"""What the clients have seen, and the promises that it is checked against."""

from collections import defaultdict


class StreamHistory:
    """A deduplicating publisher sends the numbers from 0. Each attempt at a number has a body of its own."""

    def __init__(self, name):
        self.name = name
        self.sent = set()
        self.confirmed = 0
        self.confirmed_at = []
        self.delivered = defaultdict(set)
        """By offset."""

    def check(self, final):
        """`final` is the stream's bodies, read after the last fault."""
        assert len(final) >= self.confirmed, f"{self.name} lost the confirmed messages from {len(final)} on"
        for offset, body in enumerate(final):
            assert body in self.sent, f"{self.name} holds {body}, which nobody sent"
            assert int(body.split()[0]) == offset, f"{self.name} has {body} at {offset}: a duplicate or a loss"
        for offset, bodies in self.delivered.items():
            assert offset < len(final), f"{self.name} delivered offset {offset}, which was rolled back"
            assert bodies == {final[offset]}, f"{self.name} has had {bodies | {final[offset]}} at offset {offset}"


class QueueHistory:
    """No body is sent twice."""

    def __init__(self, name):
        self.name = name
        self.sent = set()
        self.confirmed = set()
        self.confirmed_at = []
        self.delivered = []
        """Each body, and whether it was marked as redelivered."""

    def check(self):
        seen = set()
        for body, is_redelivered in self.delivered:
            assert body in self.sent, f"{self.name} delivered {body}, which nobody sent"
            assert is_redelivered or body not in seen, f"{self.name} delivered {body} again without the mark"
            seen.add(body)
        assert self.confirmed <= seen, f"{self.name} lost {sorted(self.confirmed - seen)}"

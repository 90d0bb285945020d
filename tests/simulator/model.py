"""What clients know, and so what a broker may show them. Nothing here looks inside a broker."""

from random import Random

NOISE = Random(0).randbytes(400_000)
SIZES = [[0, 10, 300], [0, 10, 300, 5000], [0, 10, 300, 5000], [10, 6000, 20_000], [10, 300, 20_000, 140_000]]


class Messages:
    """One publisher's messages, numbered from 0. A body says which it is, so any wrong byte shows."""

    def __init__(self, name, dice):
        self.name = name
        self.sizes = []
        """Of those that may have been sent."""
        self.stored = set()
        """Those that were confirmed or delivered, and so must be on disk."""
        self._dice = dice
        self._choices = dice.choice(SIZES)
        self._is_noise = dice.random() < 0.2

    def new(self, count):
        first = len(self.sizes)
        self.sizes += self._dice.choices(self._choices, k=count)
        return range(first, first + count)

    def body(self, number):
        start, size = number * 997 % 200_000, self.sizes[number]
        padding = NOISE[start : start + size] if self._is_noise else bytes([1 + number % 250]) * size
        return b"%s %d " % (self.name.encode(), number) + padding

    def delivered(self, body):
        """Return the message's number."""
        name, _, rest = body[:100].partition(b" ")
        digits = rest.partition(b" ")[0]
        is_known = name == self.name.encode() and digits.isdigit() and int(digits) < len(self.sizes)
        assert is_known, f"{self.name}: nobody sent {body[:40]}"
        assert body == self.body(int(digits)), f"{self.name}: message {int(digits)} has changed"
        self.stored.add(int(digits))
        return int(digits)


class Ledger:
    """One queue's messages, as its one consumer knows them."""

    def __init__(self, queue, messages):
        self.queue, self.messages = queue, messages
        self.seen = set()
        self.settling = {}
        """For each message that has not come back since, whether it was acknowledged (True) or rejected."""
        self.settled = set()
        """Those whose settlement the broker has vouched for."""

    def delivered(self, message):
        number = self.messages.delivered(message.body)
        assert number not in self.settled, f"{self.queue}: message {number} came back after it was settled"
        assert message.redelivered or number not in self.seen, f"{self.queue}: {number} is not marked as redelivered"
        self.seen.add(number)
        self.settling.pop(number, None)
        return number

    def check_rest(self, rest, dead=None):
        """Given what was left in the queue and in its dead-letter queue, every message is in exactly one place."""
        found = rest + (dead or [])
        assert len(found) == len(set(found)), f"{self.queue}: there are two of a message: {rest}, dead {dead}"
        gone = {number for number, is_ack in self.settling.items() if is_ack or dead is None}
        assert not gone & self.settled & set(found), f"{self.queue}: an acknowledged message is in {dead}"
        lost = self.messages.stored - gone - set(found)
        assert not lost, f"{self.queue}: lost the messages {sorted(lost)}"


class Register:
    """A value that one client writes. A read gives the last that was vouched for, or one written since."""

    def __init__(self, name, value):
        self.name = name
        self._possible = [value]

    def writing(self, value):
        self._possible.append(value)

    def written(self):
        del self._possible[:-1]

    def read(self, value):
        assert value in self._possible, f"{self.name} is {value}, and should be one of {self._possible}"
        del self._possible[: self._possible.index(value)]

"""Seeded mutations of each parser's samples. `make fuzz` searches for as long as asked."""

from random import Random

import pytest

from fuzz.conversations import CONVERSATIONS
from fuzz.parsers import PARSERS

TARGETS = PARSERS | CONVERSATIONS
SLOW = {"config": 100, "store_files": 100} | dict.fromkeys(CONVERSATIONS, 20)
EDGES = [b"\0", b"\xff", b"\x80", b"\x7f\xff\xff\xff", b"\xff" * 8, bytes(4), b"9" * 30, *b"- [ % inf".split(), b"\n"]


def mutated(samples, dice):
    data = bytearray(dice.choice(samples))
    for _ in range(dice.choice([1, 1, 2, 4, 8])):
        at = dice.randrange(len(data) + 1)
        other = dice.choice(samples)
        start = dice.randrange(len(other) + 1)
        new = dice.choice(
            [
                dice.choice(EDGES),
                dice.randbytes(1),
                other[start : start + dice.choice([4, 16, 64])],
                data[max(0, at - dice.randint(1, 12)) : at] * dice.choice([0, 1, 3, 100]),
                bytes([(sum(data[at : at + 1]) + dice.choice([-2, -1, 1, 2, 16, 128])) % 256]),
            ]
        )
        data[at : at + dice.choice([len(new)] * 5 + [0, 0, 1, 5, len(data)])] = new
    return bytes(data)


@pytest.mark.parametrize("name", TARGETS)
def test_only_the_parsers_own_error_escapes(name):
    target, dice = TARGETS[name], Random(name)
    assert all(map(target.accepts, target.samples))
    for _ in range(SLOW.get(name, 1500)):
        data = mutated(target.samples, dice)
        try:
            target.accepts(data)
        except Exception as error:
            error.add_note(f"The input was {data!r}.")
            raise

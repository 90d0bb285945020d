"""The fuzzer's checks, on seeded mutations of each parser's samples."""

from random import Random

import pytest

from fuzz.parsers import PARSERS

EDGES = [
    b"\0",
    b"\xff",
    b"\x80",
    b"\x7f\xff\xff\xff",
    b"\xff" * 8,
    bytes(4),
    b"-",
    b"9" * 30,
    b"[",
    b"%",
    b"\n",
    b"inf",
]


def mutated(dice, sample):
    data = bytearray(sample)
    for _ in range(dice.choice([1, 1, 2, 4])):
        at = dice.randrange(len(data) + 1)
        new = dice.choice([dice.choice(EDGES), dice.randbytes(1), b"", data[dice.randrange(at + 1) : at]])
        data[at : at + dice.choice([len(new), len(new), 0, 1, len(data)])] = new
    return bytes(data)


@pytest.mark.parametrize("name", PARSERS)
def test_only_the_parsers_own_error_escapes(name):
    parser, dice = PARSERS[name], Random(name)
    assert all(map(parser.accepts, parser.samples))
    for _ in range(100 if name in ("config", "store_files") else 1500):
        data = mutated(dice, dice.choice(parser.samples))
        try:
            parser.accepts(data)
        except Exception as error:
            error.add_note(f"The input was {data!r}.")
            raise

"""A search for inputs that break a parser, guided by the branches that they reach.

`sys.monitoring` reports each side of a branch once and is then switched off for it, so an input that finds nothing
new runs at full speed. Constants in the code that was reached join the pieces that mutations insert.
"""

import contextlib
import sys
from pathlib import Path

import tailrace

PACKAGE = str(Path(tailrace.__file__).parent)
INPUT_BYTES_MAX = 8192
_DRIFTS_MAX = 200
_EDGES = [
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


class Search:
    """Call `step` again and again, inside `watching`. If it raises, `data` is the input."""

    def __init__(self, parser, dice):
        self.corpus = list(parser.samples)
        self.data = b""
        self.branches = 0
        self.inputs = 0
        self._parser, self._dice = parser, dice
        self._untried = list(parser.samples)
        self._drifts = []
        """Accepted inputs that reached nothing new. They let a search cross flat ground."""
        self._pieces = []
        self._codes = set()

    @contextlib.contextmanager
    def watching(self):
        monitoring, tool = sys.monitoring, 4  # An id that no debugger, profiler or coverage tool claims.
        events = monitoring.events
        monitoring.use_tool_id(tool, "fuzz")
        for event in (events.BRANCH_LEFT, events.BRANCH_RIGHT, events.LINE):
            monitoring.register_callback(tool, event, self._reached)
        monitoring.set_events(tool, events.BRANCH_LEFT | events.BRANCH_RIGHT | events.LINE)
        monitoring.restart_events()
        try:
            yield
        finally:
            monitoring.free_tool_id(tool)

    def step(self):
        is_sample, before = bool(self._untried), self.branches
        self.data = self._untried.pop() if is_sample else self._mutated()
        self.inputs += 1
        is_accepted = self._parser.accepts(self.data)
        if is_sample:
            assert is_accepted, "a sample was refused"
        elif self.branches > before:
            self.corpus.append(self.data)
        elif is_accepted and self._dice.random() < 0.02:
            self._drifts = [*self._drifts[-_DRIFTS_MAX:], self.data]

    def _reached(self, code, *place):
        if code.co_filename.startswith(PACKAGE) and "/tests/" not in code.co_filename.removeprefix(PACKAGE):
            self.branches += 1
            if code not in self._codes:
                self._codes.add(code)
                self._pieces += _pieces_of(code.co_consts)
        return sys.monitoring.DISABLE

    def _mutated(self):
        dice = self._dice
        data = bytearray(dice.choice(self._drifts if self._drifts and dice.random() < 0.3 else self.corpus))
        for _ in range(dice.choice([1, 1, 2, 4, 8])):
            at = dice.randrange(len(data) + 1)
            match dice.randrange(8):
                case 0:
                    new = dice.choice(_EDGES)
                case 1:
                    new = dice.choice(self._pieces or _EDGES)
                case 2:
                    new = dice.choice(self.corpus)
                    new = new[(start := dice.randrange(len(new) + 1)) : start + dice.choice([4, 16, 64, 512])]
                case 3:
                    new = data[max(0, at - dice.randint(1, 12)) : at] * dice.choice([0, 1, 1, 3, 100])
                case 4 | 5:
                    new = bytes([(sum(data[at : at + 1]) + dice.choice([-2, -1, 1, 2, 16, 128])) % 256])
                case _:
                    new = dice.randbytes(1)
            data[at : at + dice.choice([len(new)] * 5 + [0, 0, 1, 5, len(data)])] = new
        return bytes(data[:INPUT_BYTES_MAX])


def _pieces_of(constants):
    for each in constants:
        match each:
            case str() | bytes() if 0 < len(each) <= 32:
                yield each.encode(errors="replace") if isinstance(each, str) else each
            case int() if 0 <= each < 2**64:
                yield each.to_bytes(max(1, (each.bit_length() + 7) // 8))
            case tuple():
                yield from _pieces_of(each)
            case frozenset():
                yield from sorted(_pieces_of(each))

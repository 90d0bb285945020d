"""A short, seeded search of each parser. `make fuzz` searches for as long as asked."""

from random import Random

import pytest

from fuzz import search
from fuzz.conversations import CONVERSATIONS
from fuzz.parsers import PARSERS, Parser
from fuzz.search import Search

SLOW = {"config": 100, "store_files": 100} | dict.fromkeys(CONVERSATIONS, 20)


def run(searching, steps):
    try:
        for _ in range(steps):
            searching.step()
    except Exception as error:
        error.add_note(f"The input was {searching.data!r}.")
        raise


@pytest.mark.parametrize("name", PARSERS | CONVERSATIONS)
def test_only_the_parsers_own_error_escapes(name):
    """Without `watching`, the inputs depend on the seed alone."""
    run(Search((PARSERS | CONVERSATIONS)[name], Random(name)), SLOW.get(name, 1500))


def test_the_search_follows_branches_to_a_fault_that_chance_would_not_find(monkeypatch):
    source = """
def parse(data):
    if data.startswith(b"first") and b"second" in data and b"third" in data and data.endswith(b"last"):
        raise KeyError
"""
    exec(compile(source, "/planted/parser.py", "exec"), names := {})
    monkeypatch.setattr(search, "PACKAGE", "/planted")
    searching = Search(Parser(names["parse"], (), [b"harmless"]), Random(0))
    with searching.watching(), pytest.raises(KeyError):
        run(searching, 200_000)

"""Reads the Erlang terms in which RabbitMQ's LDAP queries are written."""

import re
from dataclasses import dataclass
from typing import Final

from ....protocol.limits import NESTING_DEPTH_MAX


@dataclass(frozen=True)
class Atom:
    name: str


type Term = "Atom | str | list[Term] | tuple[Term, ...]"

_STRING: Final = r'"(?:[^"\\]|\\.)*"'
_TOKEN: Final = re.compile(rf"%[^\n]*|<<\s*{_STRING}\s*>>|{_STRING}|'[^']*'|\w+|\S", re.DOTALL)
_CLOSERS: Final = {"{": "}", "[": "]"}


def read_term(text: str) -> Term:
    """Tuples, lists, atoms, strings and binaries (as `str`). Raises `ValueError` for anything else."""
    tokens = [token for token in reversed(_TOKEN.findall(text)) if not token.startswith("%")]
    term = _read(tokens, 0)
    if tokens not in ([], ["."]):
        raise ValueError(f"{tokens[-1]} follows the end of the query")
    return term


def _take(tokens: list[str]) -> str:
    if not tokens:
        raise ValueError("the query ends too early")
    return tokens.pop()


def _read(tokens: list[str], depth: int) -> Term:
    if depth > NESTING_DEPTH_MAX:
        raise ValueError("the query is nested too deeply")
    token = _take(tokens)
    if token in _CLOSERS:
        items: list[Term] = []
        while tokens[-1:] != [_CLOSERS[token]]:
            if items and (separator := _take(tokens)) != ",":
                raise ValueError(f"expected a comma or {_CLOSERS[token]} before {separator}")
            items.append(_read(tokens, depth + 1))
        tokens.pop()
        return items if token == "[" else tuple(items)
    if quoted := re.search(_STRING, token, re.DOTALL):
        return re.sub(r"\\(.)", r"\1", quoted[0][1:-1])
    if re.fullmatch(r"'[^']*'|[a-z]\w*", token):
        return Atom(token.strip("'"))
    raise ValueError(f"{token} is out of place")

"""RabbitMQ's LDAP queries, answered from memory.

A permission check cannot wait for the network. So each query names the `Lookup`s it depends on, the directory is asked
those when a user logs in, and the query is then a plain function of the answers.
"""

import re
from collections.abc import Callable, Mapping
from typing import Final, Literal, NamedTuple

from ...errors import PreconditionFailedError
from ...patterns import matches
from .terms import Atom, Term, read_term

Variables = Mapping[str, str]

USER_VARIABLES: Final = ("username", "user_dn", "ad_domain", "ad_user")
VHOST_VARIABLES: Final = (*USER_VARIABLES, "vhost")
RESOURCE_VARIABLES: Final = (*VHOST_VARIABLES, "resource", "name", "permission")
TOPIC_VARIABLES: Final = (*RESOURCE_VARIABLES, "routing_key")

VARIABLE: Final = re.compile(r"\$\{(\w*)\}")


class Lookup(NamedTuple):
    """A question about every entry whose name fits `pattern`."""

    kind: Literal["exists", "in_group", "in_group_nested", "attribute"]
    pattern: str
    attribute: str


# The values that a lookup found at the entry which its pattern names, given the variables; none if it found no entry.
Answers = Callable[[Lookup, Variables], list[str]]
Test = Callable[[Variables, Answers], bool]
_Strings = Callable[[Variables, Answers], list[str]]


def fill(pattern: str, variables: Variables, escape: Callable[[str, str], str] = lambda _, value: value) -> str:
    """Replace each `${name}` that `variables` has with `escape(name, value)`."""
    return VARIABLE.sub(lambda at: escape(at[1], variables[at[1]]) if at[1] in variables else at[0], pattern)


class Query:
    """A yes-or-no query that may use the variables `known`. Raises `ValueError` if it is not one."""

    def __init__(self, term: Term, known: tuple[str, ...]) -> None:
        self.lookups: set[Lookup] = set()
        self._known = known
        self.test = self._test(term)

    def _test(self, term: Term) -> Test:
        match term:
            case (Atom("constant"), Atom("true" | "false" as value)):
                return lambda variables, answers: value == "true"
            case (Atom("exists"), str(pattern)):
                return self._found(Lookup("exists", pattern, "objectClass"))
            case (Atom("in_group" | "in_group_nested") as kind, str(pattern)):
                return self._test((kind, pattern, "member"))
            case (Atom("in_group"), str(pattern), str(attribute)):
                return self._found(Lookup("in_group", pattern, attribute))
            case (Atom("in_group_nested"), str(pattern), str(attribute), *scope) if scope in ([], [Atom("subtree")]):
                return self._found(Lookup("in_group_nested", pattern, attribute))
            case (Atom("not"), inner):
                test = self._test(inner)
                return lambda variables, answers: not test(variables, answers)
            case (Atom("and" | "or" as operator), list(terms)):
                combine, tests = all if operator == "and" else any, [self._test(inner) for inner in terms]
                return lambda variables, answers: combine(test(variables, answers) for test in tests)
            case (Atom("for"), list(terms)):
                return self._first_that_applies(terms)
            case (Atom("equals"), left, right):
                these, those = self._strings(left), self._strings(right)
                return lambda *known: not set(these(*known)).isdisjoint(those(*known))
            case (Atom("match"), left, right):
                texts, patterns = self._strings(left), self._strings(right, escape=re.escape)
                return lambda *known: any(_matches(p, text) for p in patterns(*known) for text in texts(*known))
        raise ValueError(f"{_shown(term)} is not a query")

    def _first_that_applies(self, terms: list[Term]) -> Test:
        cases: list[tuple[str, str, Test]] = []
        for term in terms:
            match term:
                case (Atom(variable), Atom(value) | str(value), inner):
                    self._checked("${" + variable + "}")
                    cases.append((variable, value, self._test(inner)))
                case _:
                    raise ValueError(f"{_shown(term)} is not {{variable, value, query}}")
        return lambda variables, answers: next(
            (test(variables, answers) for variable, value, test in cases if variables[variable] == value), False
        )

    def _strings(self, term: Term, escape: Callable[[str], str] = str) -> _Strings:
        match term:
            case str(pattern) | (Atom("string"), str(pattern)):
                self._checked(pattern)
                return lambda variables, answers: [fill(pattern, variables, lambda _, value: escape(value))]
            case (Atom("attribute"), str(pattern), str(attribute)):
                return self._values(Lookup("attribute", pattern, attribute))
        raise ValueError(f"{_shown(term)} is not a string or an attribute")

    def _found(self, lookup: Lookup) -> Test:
        values = self._values(lookup)
        return lambda variables, answers: bool(values(variables, answers))

    def _values(self, lookup: Lookup) -> _Strings:
        self._checked(lookup.pattern)
        self.lookups.add(lookup)
        return lambda variables, answers: answers(lookup, variables)

    def _checked(self, pattern: str) -> None:
        for name in VARIABLE.findall(pattern):
            if name not in self._known:
                raise ValueError(f"this query has no variable {name}, only {', '.join(self._known)}")


def read_query(text: str, known: tuple[str, ...]) -> Query:
    return Query(read_term(text), known)


def read_tag_queries(text: str) -> dict[str, Query]:
    """Read `[{tag, query}, ...]`."""
    terms = read_term(text)
    queries = {}
    for term in terms if isinstance(terms, list) else [None]:
        match term:
            case (Atom(tag), query):
                queries[tag] = Query(query, USER_VARIABLES)
            case _:
                raise ValueError("expected a list of {tag, query}")
    return queries


def _matches(pattern: str, text: str) -> bool:
    try:
        return matches(pattern, text)
    except PreconditionFailedError:
        return False


def _shown(term: Term) -> str:
    if isinstance(term, Atom):
        return term.name
    if isinstance(term, str):
        return f'"{term}"'
    return ("[{}]" if isinstance(term, list) else "{{{}}}").format(", ".join(map(_shown, term)))

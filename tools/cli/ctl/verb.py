"""How a verb is declared, and how it prints: as rabbitmqctl does, since scripts read that."""

import csv
import inspect
import json
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any, Final, NamedTuple

import click

from ...logs import one_line
from ..admin import Admin, Json
from ..manners import confirm_on_terminal, print_rows

FORMATTERS: Final = ("table", "pretty_table", "json", "csv")


class Verb(NamedTuple):
    """The function takes a `Run` and the verb's arguments. The options that `usage` names are the ones it takes."""

    name: str
    usage: str
    function: Callable[..., None]

    @property
    def help(self) -> str:
        return f"Usage: tailrace ctl {self.name} {self.usage}\n\n{inspect.getdoc(self.function)}"

    def takes(self, spellings: Sequence[str]) -> bool:
        return not set(spellings).isdisjoint(re.findall(r"-[-a-z]+", self.usage))

    def check(self, arguments: Sequence[str]) -> None:
        try:
            inspect.signature(self.function).bind(None, *arguments)
        except TypeError:
            raise click.UsageError(f"Wrong number of arguments. Use: {self.name} {self.usage}") from None


class Verbs:
    """A decorator that gathers the verbs of one module."""

    def __init__(self) -> None:
        self.all: list[Verb] = []

    def __call__[F: Callable[..., None]](self, usage: str = "", name: str | None = None) -> Callable[[F], F]:
        def add(function: F) -> F:
            self.all.append(Verb(name or function.__name__, usage, function))
            return function

        return add


class FieldTable(NamedTuple):
    """Arguments or properties, which rabbitmqctl prints as Erlang holds them."""

    fields: Mapping[str, Any]


class Run:
    def __init__(self, uri: str, options: Json, opened: ExitStack) -> None:
        self._uri = uri
        self._opened = opened
        self.options = options
        self.is_json = options["formatter"] == "json"

    @cached_property
    def admin(self) -> Admin:
        admin = self._opened.enter_context(Admin(self._uri))
        admin.http.timeout = self.options["timeout"]
        return admin

    @property
    def vhost(self) -> str:
        return self.admin.vhost if self.options["vhost"] is None else str(self.options["vhost"])

    @cached_property
    def status(self) -> Json:
        status: Json = self.admin.get("node", "status")
        return status

    def say(self, line: str) -> None:
        """A line about what is being done."""
        if not (self.options["quiet"] or self.options["silent"] or self.options["formatter"] in ("json", "csv")):
            click.echo(one_line(line))

    def ask(self, action: str) -> None:
        """Only on a terminal: scripts that were written for rabbitmqctl have no --yes."""
        confirm_on_terminal(f"{action} on {self.admin.address}", self.options["yes"])

    def report(self, lines: Iterable[str], as_json: object) -> None:
        if self.is_json:
            click.echo(compact(as_json))
        elif not self.options["silent"]:
            for line in lines:
                click.echo(one_line(line))

    def table(self, rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> None:
        formatter = self.options["formatter"]
        if self.is_json:
            lines = [compact({column: _as_json(row.get(column)) for column in columns}) for row in rows]
            click.echo("[\n" + "\n,".join(lines) + "\n" * bool(lines) + "]")
            return
        cells = [[_as_text(row.get(column)) for column in columns] for row in rows]
        if formatter == "pretty_table":
            print_rows([dict(zip(columns, row, strict=True)) for row in cells], columns)
            return
        if cells and self.options["table_headers"] and not self.options["silent"]:
            cells.insert(0, list(columns))
        if formatter == "csv":
            csv.writer(sys.stdout, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(cells)
        elif cells:
            click.echo("\n".join("\t".join(map(one_line, row)) for row in cells))


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def parse_json(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise click.UsageError(f"The {what} is not JSON: {error}.") from None


def choose_columns(asked: Sequence[str], default: str, others: str = "") -> list[str]:
    """`default` and `others` are names with spaces between them."""
    known = [*default.split(), *others.split()]
    columns = [column for word in asked for column in word.split(",") if column]
    if unknown := [column for column in columns if column not in known]:
        raise click.UsageError(f"Info key(s) {','.join(unknown)} are not supported. There are: {', '.join(known)}.")
    return columns or default.split()


def _as_text(value: object) -> str:
    if isinstance(value, FieldTable):
        return _as_term(value.fields)
    if isinstance(value, list):
        return f"[{', '.join(map(_as_text, value))}]"
    return value if isinstance(value, str) else "" if value is None else compact(value)


def _as_term(value: object) -> str:
    if isinstance(value, Mapping):
        return f"[{','.join(f'{{{compact(key)},{_as_term(item)}}}' for key, item in value.items())}]"
    return f"[{','.join(map(_as_term, value))}]" if isinstance(value, list) else compact(value)


def _as_json(value: object) -> object:
    if isinstance(value, FieldTable):
        return _typed(value.fields)[1]
    return "" if value is None else value


def _typed(value: object) -> list[object]:
    if isinstance(value, Mapping):
        return ["table", [[key, *_typed(item)] for key, item in value.items()]]
    if isinstance(value, list):
        return ["array", [_typed(item) for item in value]]
    return [{bool: "bool", int: "long", float: "double", str: "longstr"}.get(type(value), "void"), value]

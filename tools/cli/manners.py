"""What every command does alike: asking before it destroys, and printing for a person or for a program."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import click

from ..logs import one_line

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def confirm(action: str, yes: bool) -> None:
    """Return only if the user agrees to `action`, such as "Delete stream 'orders' on localhost:5552"."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise click.UsageError(f"{action}? Nothing was changed: there is no terminal to ask on, so add --yes.")
    click.confirm(f"{action}?", abort=True, err=True)


def tell(message: str) -> None:
    """Say something that is not data."""
    click.echo(message, err=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, ensure_ascii=False))


def print_rows(rows: Sequence[Mapping[str, Any]], columns: Sequence[str], as_json: bool = False) -> None:
    """Print a `list`: every field as JSON, or `columns` as a table on a terminal and tab-separated elsewhere."""
    if as_json:
        print_json(rows)
    elif sys.stdout.isatty():
        _print_table(rows, columns)
    else:
        for row in rows:
            click.echo("\t".join(_cell(row.get(column)) for column in columns))


def print_record(record: Mapping[str, Any], as_json: bool = False) -> None:
    """Print a `show`: one field a line."""
    if as_json:
        print_json(record)
        return
    width = max(map(len, record), default=0)
    for field, value in record.items():
        click.echo(f"{field:{width}}  {_cell(value)}" if sys.stdout.isatty() else f"{field}\t{_cell(value)}")


def _print_table(rows: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for column in columns:
        numeric = any(type(row.get(column)) in (int, float) for row in rows)
        table.add_column(column.replace("_", " ").upper(), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_cell(row.get(column))) for column in columns))
    Console().print(table)


def _cell(value: object) -> str:
    if value is None or value == [] or value == {}:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return ", ".join(map(_cell, value))
    return one_line(json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value))

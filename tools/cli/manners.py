"""What every command does alike: asking before it destroys, and printing for a person or for a program."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import click

from ..logs import one_line

_FOLDED_ROWS_MAX = 300
"""Fitting a table to the terminal takes about a millisecond a row."""

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def confirm(action: str, yes: bool) -> None:
    """Return only if the user agrees to `action`, such as "Delete stream 'orders' on localhost:5552"."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise click.UsageError(f"{action}? Nothing was changed: there is no terminal to ask on, so add --yes.")
    click.confirm(f"{action}?", abort=True, err=True)


def confirm_on_terminal(action: str, yes: bool) -> None:
    """For a command that scripts run without --yes."""
    confirm(action, yes or not sys.stdin.isatty())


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
        sys.stdout.writelines("\t".join([_cell(row.get(column)) for column in columns]) + "\n" for row in rows)


def print_record(record: Mapping[str, Any], as_json: bool = False) -> None:
    """Print a `show`: one field a line."""
    if as_json:
        print_json(record)
        return
    width = max(map(len, record), default=0)
    for field, value in record.items():
        click.echo(f"{field:{width}}  {_cell(value)}" if sys.stdout.isatty() else f"{field}\t{_cell(value)}")


def _print_table(rows: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> None:
    headings = [column.replace("_", " ").upper() for column in columns]
    numeric = [any(type(row.get(column)) in (int, float) for row in rows) for column in columns]
    lines = [[_cell(row.get(column)) for column in columns] for row in rows]
    if len(lines) > _FOLDED_ROWS_MAX:
        from rich.cells import cell_len

        widths = [max(map(cell_len, cells)) for cells in zip(headings, *lines, strict=True)]
        for line in headings, *lines:
            gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
            cells = zip(line, gaps, numeric, strict=True)
            print(*(gap + cell if right else cell + gap for cell, gap, right in cells), sep="  ")
        return
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for heading, right in zip(headings, numeric, strict=True):
        table.add_column(heading, justify="right" if right else "left", overflow="fold")
    for line in lines:
        table.add_row(*map(Text, line))
    Console().print(table)


def _cell(value: object) -> str:
    if type(value) is int:
        return str(value)
    if value is None or value == [] or value == {}:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return ", ".join(map(_cell, value))
    return one_line(json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value))

"""`tailrace queues`."""

import json
import sys
from collections.abc import Iterator
from typing import BinaryIO, Final

import click

from ...protocol.limits import HTTP_LARGE_BODY_BYTES_MAX, HTTP_MESSAGES_MAX
from .admin import Admin, AdminError
from .manners import confirm, json_option, print_record, print_rows, tell, yes_option
from .options import position_text, uri_option

_COLUMNS: Final = ("name", "type", "messages_ready", "messages_unacknowledged", "consumers", "policy", "state")
_MESSAGE_COLUMNS: Final = ("offset", "timestamp", "exchange", "routing_key", "redelivered", "body")
_TABLE_ROWS: Final = 20
_TABLE_BODY_CHARACTERS: Final = 80
_BATCH_BYTES: Final = 2**19


@click.group()
def queues() -> None:
    """List, inspect, refill and delete queues."""


@queues.command("list")
@uri_option
@json_option
def list_queues(uri: str, as_json: bool) -> None:
    """List the queues of the virtual host."""
    with Admin(uri) as admin:
        found = admin.get("queues", admin.vhost, **({} if as_json else {"columns": ",".join(_COLUMNS)}))
    print_rows([queue for queue in found if queue["type"] != "stream"], _COLUMNS, as_json)


@queues.command()
@click.argument("name")
@uri_option
@json_option
def show(name: str, uri: str, as_json: bool) -> None:
    """Show a queue."""
    with Admin(uri) as admin:
        queue = admin.get("queues", admin.vhost, name)
    if not as_json:
        del queue["message_stats"], queue["consumer_details"]
    print_record(queue, as_json)


@queues.command()
@click.argument("name")
@click.option("--limit", type=click.IntRange(1), metavar="N", help=f"[default: all, or {_TABLE_ROWS} in a table]")
@click.option(
    "--format", "format_", type=click.Choice(["table", "jsonl"]), help="[default: a table on a terminal, else jsonl]"
)
@uri_option
def browse(name: str, limit: int | None, format_: str | None, uri: str) -> None:
    """Show the ready messages in order, without taking them."""
    is_table = format_ == "table" if format_ else sys.stdout.isatty()
    wanted = limit or (_TABLE_ROWS + 1 if is_table else None)
    rows = []
    with Admin(uri) as admin:
        for line in admin.lines("queues", admin.vhost, name, "messages", **({"limit": wanted} if wanted else {})):
            if line.startswith(b'{"error"'):
                raise AdminError(f"The listing is incomplete: {json.loads(line)['error']}")
            if is_table:
                row = json.loads(line)
                rows.append({**row, "body": _excerpt(row.get("body", "(not text)"))})
            else:
                sys.stdout.buffer.write(line + b"\n")
    if is_table:
        print_rows(rows[: limit or _TABLE_ROWS], _MESSAGE_COLUMNS)
        if not limit and len(rows) > _TABLE_ROWS:
            tell("There are more: use --limit, or --format jsonl.")


def _excerpt(text: str) -> str:
    return text if len(text) <= _TABLE_BODY_CHARACTERS else text[: _TABLE_BODY_CHARACTERS - 3] + "..."


@queues.command()
@click.argument("name")
@click.argument("file", type=click.File("rb"), default="-")
@uri_option
def load(name: str, file: BinaryIO, uri: str) -> None:
    """Add to a queue the messages that `browse --format jsonl` wrote, from FILE or standard input."""
    loaded, first_line = 0, 1
    with Admin(uri) as admin:
        admin.get("queues", admin.vhost, name, columns="name")
        try:
            for batch in _batches(file):
                options = {"content": b"".join(batch), "params": {"first_line": first_line}}
                outcome = admin.request("POST", "queues", admin.vhost, name, "messages", **options).json()
                loaded += outcome["loaded"]
                if outcome["refused_line"] is not None:
                    first_line = outcome["refused_line"]
                    raise AdminError(f"Queue {name!r} is full.")
                first_line += len(batch)
        except AdminError as error:
            error.add_note(f"The {loaded:,} messages before line {first_line} were loaded.")
            raise
    tell(f"Loaded {loaded:,} messages into {name!r}.")


def _batches(file: BinaryIO) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    while line := file.readline(HTTP_LARGE_BODY_BYTES_MAX + 1):
        if batch and (size + len(line) > _BATCH_BYTES or len(batch) == HTTP_MESSAGES_MAX):
            yield batch
            batch, size = [], 0
        if len(line) > HTTP_LARGE_BODY_BYTES_MAX:
            raise AdminError(f"A line is longer than {HTTP_LARGE_BODY_BYTES_MAX:,} bytes.")
        batch.append(line)
        size += len(line)
    if batch:
        yield batch


@queues.command("send-back")
@click.argument("name")
@click.option("--offset", "offsets", type=click.IntRange(0), multiple=True, help="Only this message. Repeatable.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="At most N messages.")
@uri_option
@yes_option
def send_back(name: str, offsets: tuple[int, ...], limit: int | None, uri: str, yes: bool) -> None:
    """Move the dead letters in a queue back to the queues where they died."""
    with Admin(uri) as admin:
        confirm(f"Send the dead letters in queue {name!r} back {admin.place}", yes)
        body = {"offsets": offsets or None, "limit": limit}
        outcome = admin.call("POST", "queues", admin.vhost, name, "send-back", body=body)
    for target, count in outcome["sent"].items():
        tell(f"Sent {count:,} back to {target!r}.")
    if outcome["stayed"]:
        raise AdminError(" ".join(f"{count:,} stayed: {reason}." for reason, count in outcome["stayed"].items()))
    if not outcome["sent"]:
        tell("There was no ready message to send back.")


@queues.command()
@click.argument("name")
@click.option("--to", type=position_text, required=True, metavar="POSITION", help="The first message to run again.")
@uri_option
@yes_option
def rewind(name: str, to: str, uri: str, yes: bool) -> None:
    """Deliver acknowledged messages again, from a queue with x-retain or on a stream."""
    with Admin(uri) as admin:
        confirm(f"Rewind queue {name!r} to {to} {admin.place}", yes)
        count = admin.call("POST", "queues", admin.vhost, name, "rewind", body={"to": to})["rewound"]
    subject = "message is" if abs(count) == 1 else "messages are"
    tell(f"{abs(count):,} {'more' if count >= 0 else 'fewer'} {subject} ready.")


@queues.command()
@click.argument("name")
@uri_option
@yes_option
def purge(name: str, uri: str, yes: bool) -> None:
    """Delete the ready messages. Those out with consumers stay."""
    with Admin(uri) as admin:
        ready = admin.get("queues", admin.vhost, name)["messages_ready"]
        confirm(f"Delete the {ready:,} ready messages of queue {name!r} {admin.place}", yes)
        admin.call("DELETE", "queues", admin.vhost, name, "contents")


@queues.command()
@click.argument("name")
@uri_option
@yes_option
def delete(name: str, uri: str, yes: bool) -> None:
    """Delete a queue with its messages and bindings."""
    with Admin(uri) as admin:
        queue = admin.get("queues", admin.vhost, name)
        if queue["type"] == "stream":
            raise AdminError(f"{name!r} is a stream: use `tailrace streams delete`.")
        confirm(f"Delete queue {name!r} and its {queue['messages']:,} messages {admin.place}", yes)
        admin.call("DELETE", "queues", admin.vhost, name)

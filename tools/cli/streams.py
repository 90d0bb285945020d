"""`tailrace streams`."""

import math
import re
from typing import Any

import click

from ...streams.ages import parse_max_age
from ...streams.errors import PreconditionFailedError
from ..config.values import size
from .admin import Admin
from .manners import confirm, confirm_on_terminal, json_option, print_record, print_rows, tell, yes_option
from .options import position_text, uri_option

_NONE = "none"
_AGE_UNITS = {"day": 86_400_000, "hour": 3_600_000, "minute": 60_000, "second": 1000}
_COLUMNS = ("name", "messages", "first_offset", "next_offset", "bytes", "segments", "groups", "held_by")


def _age(text: str) -> str:
    """Return it as `x-max-age` has it."""
    if text != _NONE:
        text = re.sub("[dy]$", lambda unit: unit[0].upper(), text)
        try:
            parse_max_age(text)
        except PreconditionFailedError:
            raise ValueError("expected an age such as 90s, 10m, 2h or 7d") from None
    return text


def _size(text: str) -> int:
    if (count := size(text)) < 1:
        raise ValueError("expected a size above 0")
    return count


def _limit(text: str) -> int | str:
    return text if text == _NONE else _size(text)


def _beyond(key: str, limit: int) -> str:
    """Spells an age out, since `1m` is a minute and `1M` a month."""
    if key == "max_bytes":
        return f"beyond the newest {limit:,} bytes"
    unit, ms = next((unit, ms) for unit, ms in _AGE_UNITS.items() if limit % ms == 0)
    return f"older than {limit // ms:,} {unit}{'s' * (limit != ms)}"


_age_option = click.option("--max-age", type=_age, metavar="AGE", help="Delete messages older than this: 7d, or none.")
_bytes_option = click.option("--max-bytes", type=_limit, metavar="SIZE", help="Keep about this much: 10GB, or none.")


@click.group()
def streams() -> None:
    """List, create, trim and delete streams."""


@streams.command("list")
@uri_option
@json_option
def list_streams(uri: str, as_json: bool) -> None:
    """List the streams of the virtual host."""
    with Admin(uri) as admin:
        print_rows(admin.get("streams", admin.vhost), _COLUMNS, as_json)


@streams.command()
@click.argument("name")
@uri_option
@json_option
def show(name: str, uri: str, as_json: bool) -> None:
    """Show a stream or super stream."""
    with Admin(uri) as admin:
        stream = admin.get("streams", admin.vhost, name)
    print_record(stream if as_json else {k: v for k, v in stream.items() if k != "message_stats"}, as_json)


@streams.command()
@click.argument("name")
@_age_option
@_bytes_option
@click.option("--segment-bytes", type=_size, metavar="SIZE", help="The size of its files: 64MB.")
@click.option("--partitions", type=click.IntRange(1), metavar="N", help="Make a super stream of NAME-0, NAME-1, ...")
@uri_option
def create(
    name: str,
    max_age: str | None,
    max_bytes: int | str | None,
    segment_bytes: int | None,
    partitions: int | None,
    uri: str,
) -> None:
    """Create a stream. Without a limit it keeps everything."""
    given = {"x-max-age": max_age, "x-max-length-bytes": max_bytes, "x-stream-max-segment-size-bytes": segment_bytes}
    body: dict[str, Any] = {"arguments": {key: value for key, value in given.items() if value not in (None, _NONE)}}
    with Admin(uri) as admin:
        if partitions is not None:
            admin.call("PUT", "stream", "super-streams", admin.vhost, name, body={**body, "partitions": partitions})
        elif admin.request("PUT", "streams", admin.vhost, name, json=body).status_code != 201:
            tell(f"Stream {name!r} exists already, with the same settings.")


@streams.command("set")
@click.argument("name")
@_age_option
@_bytes_option
@uri_option
@yes_option
def set_retention(name: str, max_age: str | None, max_bytes: int | str | None, uri: str, yes: bool) -> None:
    """Change a stream's retention, over what was declared and any policy."""
    body: dict[str, Any] = {}
    if max_age is not None:
        body["max_age_ms"] = None if max_age == _NONE else parse_max_age(max_age)
    if max_bytes is not None:
        body["max_bytes"] = None if max_bytes == _NONE else max_bytes
    if not body:
        raise click.UsageError("Give --max-age, --max-bytes or both.")
    with Admin(uri) as admin:
        stream = admin.get("streams", admin.vhost, name)
        if stream["messages"] and any(limit and limit < (stream.get(key) or math.inf) for key, limit in body.items()):
            excess = " or ".join(_beyond(key, limit) for key, limit in body.items() if limit)
            confirm_on_terminal(f"Delete the messages {excess} from stream {name!r} {admin.place}", yes)
        admin.call("PUT", "streams", admin.vhost, name, "retention", body=body)


@streams.command()
@click.argument("name")
@click.option("--before", type=position_text, required=True, metavar="POSITION", help="The first message to keep.")
@uri_option
@yes_option
def truncate(name: str, before: str, uri: str, yes: bool) -> None:
    """Delete the messages before a position."""
    with Admin(uri) as admin:
        admin.get("streams", admin.vhost, name)
        confirm(f"Delete the messages before {before} from stream {name!r} {admin.place}", yes)
        removed = admin.call("POST", "streams", admin.vhost, name, "truncate", body={"before": before})["removed"]
    tell(f"Deleted {removed:,} messages.")


@streams.command()
@click.argument("name")
@uri_option
@yes_option
def delete(name: str, uri: str, yes: bool) -> None:
    """Delete a stream with its groups and the queues on it, or a super stream with its partitions."""
    with Admin(uri) as admin:
        stream = admin.get("streams", admin.vhost, name)
        kind = "super stream" if "partitions" in stream else "stream"
        readers = [] if yes else admin.get("groups", admin.vhost, name)
        queues = ", ".join(repr(reader["name"]) for reader in readers if reader["kind"] == "queue")
        also = f", with the queues that read it ({queues})," if queues else ""
        confirm(f"Delete {kind} {name!r} and its {stream['messages']:,} messages{also} {admin.place}", yes)
        admin.call("DELETE", "streams", admin.vhost, name)

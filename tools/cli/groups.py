"""`tailrace groups`."""

from collections.abc import Callable
from typing import Any

import click

from .admin import Admin
from .manners import confirm, json_option, print_rows, tell, yes_option
from .options import position_text, uri_option

_COLUMNS = ("stream", "name", "kind", "next_offset", "lag", "lag_age", "missed", "members", "paused")
_force_option = click.option("--force", is_flag=True, help="Disconnect the group's members first.")


def _one_group[F: Callable[..., Any]](command: F) -> F:
    return click.argument("stream")(click.argument("group")(uri_option(command)))


def _age(milliseconds: int | None) -> str | None:
    if not milliseconds:
        return None
    for unit, length in (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000)):
        if milliseconds >= 2 * length:
            return f"{milliseconds // length}{unit}"
    return f"{milliseconds // 1000}s"


@click.group()
def groups() -> None:
    """See and steer consumer groups. STREAM may be a super stream, which means all its partitions."""


@groups.command("list")
@click.argument("stream", required=False)
@uri_option
@json_option
def list_groups(stream: str | None, uri: str, as_json: bool) -> None:
    """List groups with their lag, whether or not anyone is connected."""
    with Admin(uri) as admin:
        rows = admin.get("groups", admin.vhost, *([] if stream is None else [stream]))
    print_rows(rows if as_json else [{**row, "lag_age": _age(row["lag_ms"])} for row in rows], _COLUMNS, as_json)
    for row in rows:
        if row["ahead"]:
            tell(f"Group {row['name']!r} has stored an offset {row['ahead']:,} past the end of {row['stream']!r}.")


@groups.command()
@_one_group
@click.option("--to", type=position_text, required=True, metavar="POSITION", help="The next message to read.")
@click.option("--create", is_flag=True, help="Make the group if it does not exist.")
@_force_option
@yes_option
def reset(stream: str, group: str, uri: str, to: str, create: bool, force: bool, yes: bool) -> None:
    """Move a group to a position."""
    body = {"to": to, "create": create, "force": force}
    with Admin(uri) as admin:
        confirm(f"Reset group {group!r} of stream {stream!r} to {to} {admin.place}", yes)
        moved = admin.call("POST", "groups", admin.vhost, stream, group, "reset", body=body)
    for row in moved:
        tell(f"Group {group!r} is at offset {row['next_offset']} of {row['stream']!r}, {row['lag']:,} behind.")


@groups.command()
@_one_group
def pause(stream: str, group: str, uri: str) -> None:
    """Stop deliveries to a group."""
    with Admin(uri) as admin:
        admin.call("POST", "groups", admin.vhost, stream, group, "pause")


@groups.command()
@_one_group
def resume(stream: str, group: str, uri: str) -> None:
    """Go on delivering to a paused group."""
    with Admin(uri) as admin:
        admin.call("POST", "groups", admin.vhost, stream, group, "resume")


@groups.command()
@_one_group
@_force_option
@yes_option
def delete(stream: str, group: str, uri: str, force: bool, yes: bool) -> None:
    """Forget a group and its position."""
    with Admin(uri) as admin:
        confirm(f"Delete group {group!r} of stream {stream!r} {admin.place}", yes)
        admin.call("DELETE", "groups", admin.vhost, stream, group, force=force)

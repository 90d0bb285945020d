"""What `tailrace shovel`, `mirror` and `federation` share."""

from collections.abc import Mapping
from typing import Any, Final

import click

from .admin import Admin
from .manners import confirm, tell, yes_option
from .options import uri_option

COLUMNS: Final = ("name", "state", "moved", "lag", "error")


def add_link(admin: Admin, path: str, title: str, name: str, body: Mapping[str, object]) -> list[dict[str, Any]]:
    """Set a link up, and say how its first try went."""
    links: list[dict[str, Any]] = admin.call("POST", path, "vhost", admin.vhost, name, body=body)
    for state, error in dict.fromkeys((link["state"], link["error"]) for link in links):
        if state == "retrying":
            tell(f"{title} {name!r} is set up but cannot run yet, and keeps trying. {error}")
        else:
            tell(f"{title} {name!r} is {state}. {error or ''}".rstrip())
    return links


def add_controls(group: click.Group, path: str, noun: str, consequence: str) -> None:
    """Give a group the commands `pause`, `resume` and `remove`."""

    def act(uri: str, name: str, action: str) -> None:
        with Admin(uri) as admin:
            admin.call("POST", path, "vhost", admin.vhost, name, action)

    @group.command(help=f"Stop moving messages, and keep the {noun}'s place.")
    @click.argument("name")
    @uri_option
    def pause(name: str, uri: str) -> None:
        act(uri, name, "pause")

    @group.command(help="Go on after a pause.")
    @click.argument("name")
    @uri_option
    def resume(name: str, uri: str) -> None:
        act(uri, name, "resume")

    @group.command(help=f"Remove the {noun}. {consequence}.")
    @click.argument("name")
    @uri_option
    @yes_option
    def remove(name: str, uri: str, yes: bool) -> None:
        with Admin(uri) as admin:
            confirm(f"{consequence}. Remove {noun} {name!r} {admin.place}", yes)
            admin.call("DELETE", path, "vhost", admin.vhost, name)


def one_of(**options: object) -> str:
    """The name of the one option that was given."""
    given = [name for name, value in options.items() if value is not None]
    if len(given) != 1:
        raise click.UsageError(f"Give exactly one of {', '.join(f'--{name}' for name in options)}.")
    return given[0]

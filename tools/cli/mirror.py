"""`tailrace mirror`."""

import click

from .admin import Admin
from .links import COLUMNS, add_controls, add_link
from .manners import confirm, json_option, print_rows, tell, yes_option
from .options import uri_option


@click.group()
def mirror() -> None:
    """Keep a read-only copy of another Tailrace's stream, ready to take over."""


@mirror.command()
@click.argument("stream")
@click.option("--from", "source", required=True, metavar="URI", help="The broker that has the stream.")
@click.option("--as", "as_name", metavar="NAME", help="The copy's name. By default the same.")
@click.option("--no-hold", is_flag=True, help="Let the source's retention remove messages that are not copied yet.")
@uri_option
def add(stream: str, source: str, as_name: str | None, no_hold: bool, uri: str) -> None:
    """Mirror STREAM onto the broker that --uri names."""
    with Admin(uri) as admin:
        value = {"uri": source, "stream": stream, "hold": not no_hold}
        add_link(admin, "mirrors", "Mirror", as_name or stream, {"value": value})


@mirror.command("list")
@uri_option
@json_option
def list_mirrors(uri: str, as_json: bool) -> None:
    """List mirrors with their state and lag."""
    with Admin(uri) as admin:
        print_rows(admin.get("mirrors", admin.vhost), COLUMNS, as_json)


@mirror.command()
@click.argument("stream")
@click.option("--force", is_flag=True, help="Even if the source has messages that the mirror lacks.")
@uri_option
@yes_option
def promote(stream: str, force: bool, uri: str, yes: bool) -> None:
    """End a mirror, and let its stream take writes."""
    with Admin(uri) as admin:
        confirm(f"Promote mirror {stream!r} {admin.place}, so that it no longer follows its source", yes)
        missing = admin.call("POST", "mirrors", "vhost", admin.vhost, stream, "promote", body={"force": force})[
            "missing"
        ]
    tell(f"Stream {stream!r} now takes writes.")
    if missing is None:
        tell("Its source could not be asked, and may have messages that were never copied.")
    elif missing:
        tell(f"Its source has {missing:,} messages that were never copied.")


add_controls(mirror, "mirrors", "mirror", "Its messages stay, in an ordinary stream")

"""`tailrace federation`."""

import click

from .admin import Admin
from .links import COLUMNS, add_controls, add_link, one_of
from .manners import json_option, print_rows, tell
from .options import uri_option


@click.group()
def federation() -> None:
    """Have exchanges or queues draw messages from those of the same name on another broker."""


@federation.command()
@click.argument("name")
@click.option("--upstream", required=True, metavar="URI", help="The broker to draw from.")
@click.option("--exchanges", metavar="REGEX", help="Federate the exchanges whose names match.")
@click.option("--queues", metavar="REGEX", help="Federate the queues whose names match.")
@click.option(
    "--max-hops", type=click.IntRange(min=1), metavar="N", help="Links that a message may cross. By default 1."
)
@uri_option
def add(name: str, upstream: str, exchanges: str | None, queues: str | None, max_hops: int | None, uri: str) -> None:
    """Set up an upstream and a policy on the broker that --uri names."""
    kind = one_of(exchanges=exchanges, queues=queues)
    if max_hops is not None and kind != "exchanges":
        raise click.UsageError("--max-hops goes with --exchanges.")
    value = {"uri": upstream, **({} if max_hops is None else {"max-hops": max_hops})}
    with Admin(uri) as admin:
        if not add_link(admin, "federation", "Federation", name, {"value": value, kind: exchanges or queues or ""}):
            tell(f"Federation {name!r} is set up. No {kind} match yet: each gets its link when it is declared.")


@federation.command("list")
@uri_option
@json_option
def list_links(uri: str, as_json: bool) -> None:
    """List the links, one for each upstream and exchange or queue."""
    with Admin(uri) as admin:
        links = admin.get("federation-links", admin.vhost)
        upstreams = {each["name"] for each in admin.get("parameters", "federation-upstream", admin.vhost)}
    rows = [{**link, "federates": link[link["type"]]} for link in links]
    for name in sorted(upstreams - {link["name"] for link in links}):
        rows.append({"name": name, "state": "idle", "moved": 0, "lag": None, "error": None})
    print_rows(rows, (COLUMNS[0], "type", "federates", *COLUMNS[1:]), as_json)


add_controls(federation, "federation", "upstream", "Messages that wait for it on the other broker are deleted")

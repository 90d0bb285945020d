"""`tailrace shovel`."""

from urllib.parse import quote

import click

from .admin import Admin
from .links import COLUMNS, add_controls, add_link, one_of
from .manners import json_option, print_rows, tell
from .options import position_text, uri_option


@click.group()
def shovel() -> None:
    """Move messages from a stream, queue or exchange to another, on this broker or any other."""


@shovel.command()
@click.argument("name")
@click.option("--from", "source", metavar="URI", help="The source broker. By default the one that runs the shovel.")
@click.option("--to", "destination", metavar="URI", help="The destination broker, likewise.")
@click.option("--stream", help="Copy this stream: exactly once, unless a URI is amqp://.")
@click.option("--queue", help="Drain this queue.")
@click.option("--exchange", help="Forward what is published to this exchange.")
@click.option("--key", help="The binding key on --exchange. By default #; a direct exchange needs one.")
@click.option("--as", "as_name", metavar="NAME", help="The destination, created if missing. By default as the source.")
@click.option("--as-kind", type=click.Choice(["stream", "queue", "exchange"]), help="Its kind, if not the source's.")
@click.option("--start", type=position_text, metavar="POSITION", help="Where in --stream to begin. By default first.")
@click.option("--rate", type=click.FloatRange(min=0.001), metavar="N", help="At most N messages a second.")
@click.option("--no-hold", is_flag=True, help="Let the stream's retention remove messages that are not moved yet.")
@uri_option
def add(
    name: str,
    source: str | None,
    destination: str | None,
    stream: str | None,
    queue: str | None,
    exchange: str | None,
    key: str | None,
    as_name: str | None,
    as_kind: str | None,
    start: str | None,
    rate: float | None,
    no_hold: bool,
    uri: str,
) -> None:
    """Set up a shovel. It runs in the broker that --uri names, until it is removed."""
    kind = one_of(stream=stream, queue=queue, exchange=exchange)
    if key is not None and kind != "exchange":
        raise click.UsageError("--key goes with --exchange.")
    if (start is not None or no_hold) and kind != "stream":
        raise click.UsageError("--start and --no-hold go with --stream.")
    with Admin(uri) as admin:
        here = f"rabbitmq-stream:///{quote(admin.vhost, safe='')}"
        subject = stream or queue or exchange or ""
        value = {
            "src-uri": here if source is None else source,
            f"src-{kind}": subject,
            "src-exchange-key": key,
            "src-exchange-all": (kind == "exchange" and key is None) or None,
            "src-start": start,
            "src-hold": False if no_hold else None,
            "dest-uri": here if destination is None else destination,
            f"dest-{as_kind or ('stream' if stream else 'name')}": subject if as_name is None else as_name,
            "rate": rate,
        }
        given = {key: each for key, each in value.items() if each is not None}
        for link in add_link(admin, "shovels", "Shovel", name, {"value": given}):
            if link.get("src_stream") and link.get("dest_stream") and link["guarantee"] != "exactly once":
                tell("Over amqp:// a failure can repeat messages. With rabbitmq-stream:// each is copied exactly once.")


@shovel.command("list")
@uri_option
@json_option
def list_shovels(uri: str, as_json: bool) -> None:
    """List shovels with their state and lag."""
    with Admin(uri) as admin:
        print_rows(admin.get("shovels", admin.vhost), COLUMNS, as_json)


add_controls(shovel, "shovels", "shovel", "Its position goes with it, and any messages buffered from an exchange")

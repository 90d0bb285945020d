"""Options that several commands take."""

from datetime import UTC, datetime

import click

from ...protocol.limits import NAME_BYTES_MAX
from ...streams.position import Position, PositionError, parse_position

# Left as text: administration also takes an http:// URI, and a bad value must not be echoed with its password.
uri_option = click.option(
    "--uri",
    default="localhost:5552",
    envvar="TAILRACE_URI",
    show_envvar=True,
    metavar="URI",
    help="The broker: rabbitmq-stream://user:password@host:5552/vhost, or host:port. By default guest on localhost.",
)
retry_option = click.option(
    "--retry-seconds",
    type=click.FloatRange(min=0),
    default=30,
    show_default=True,
    metavar="N",
    help="How long to wait for a broker that has gone away.",
)


class _PositionType(click.ParamType[Position]):
    name = "position"

    def convert(self, value: str | Position, param: click.Parameter | None, ctx: click.Context | None) -> Position:
        try:
            return parse_position(value)
        except PositionError as error:
            self.fail(str(error), param, ctx)


POSITION = _PositionType()


def check_filter_value(value: str) -> str:
    if not 0 < len(value.encode()) <= NAME_BYTES_MAX:
        raise ValueError(f"a filter value must have 1 to {NAME_BYTES_MAX} bytes")
    return value


def position_text(text: str) -> str:
    """A position for the broker to resolve. A date or time goes with this machine's zone, an age as it is."""
    position = POSITION(text)
    if position is None or position.kind != "time" or text.strip()[-1] in "smhdD":
        return text
    return datetime.fromtimestamp(position.value / 1000, UTC).isoformat(timespec="milliseconds")

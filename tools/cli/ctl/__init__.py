"""`tailrace ctl`: the verbs of rabbitmqctl and rabbitmq-diagnostics, over the HTTP API."""

import difflib
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import click
from click.core import ParameterSource

from ..manners import yes_option
from ..options import uri_option
from . import access, cluster, definitions, listings, node, settings
from .verb import FORMATTERS, Run, Verb

VERBS: dict[str, Verb] = {
    verb.name: verb for module in (node, cluster, access, settings, listings, definitions) for verb in module.verbs.all
}

_COMMON = ("words", "uri", "node", "quiet", "silent", "table_headers", "formatter", "timeout", "yes")


def _complete(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    return [] if context.params.get("words") else [name for name in VERBS if name.startswith(start)]


def _flag[F: Callable[..., None]](*names: str) -> Callable[[F], F]:
    return click.option(*names, is_flag=True, hidden=True)


class _Ctl(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Verbs"):
            formatter.write_dl([(verb.name, verb.usage) for verb in VERBS.values()], col_max=32)


# One command, not a group: rabbitmqctl takes any option on either side of the verb.
@click.command(cls=_Ctl)
@click.argument("words", metavar="VERB [ARGUMENT]...", nargs=-1, required=True, shell_complete=_complete)
@uri_option
@click.option("--vhost", "-p", metavar="NAME", help="The virtual host.  [default: that of the URI]")
@click.option("--quiet", "-q", is_flag=True, help="Leave out the lines that say what is being done.")
@click.option("--silent", "-s", is_flag=True, help="Leave out those and the table's header.")
@click.option("--table-headers/--no-table-headers", default=True, help="Whether a table has a header.")
@click.option("--formatter", type=click.Choice(FORMATTERS), default="table", help="How to print.")
@click.option("--timeout", "-t", type=click.FloatRange(0, 10**6, min_open=True), default=60, metavar="SECONDS")
@yes_option
@click.option("--node", "-n", hidden=True)
@click.option("--priority", type=int, default=0, hidden=True)
@click.option("--apply-to", default="all", hidden=True)
@click.option("--description", hidden=True)
@click.option("--tags", hidden=True)
@click.option("--default-queue-type", hidden=True)
@click.option("--unit", type=click.Choice(list(node.UNITS), case_sensitive=False), default="gb", hidden=True)
@click.option("--format", "file_format", type=click.Choice(["json"]), hidden=True)
@click.option("--user", hidden=True)
@_flag("--global", "everywhere")
@_flag("--if-empty", "-e")
@_flag("--if-unused", "-u")
@_flag("--pre-hashed-password")
@_flag("--only-down")
@click.pass_context
def ctl(context: click.Context, /, words: tuple[str, ...], uri: str, **options: Any) -> None:
    """Run a verb of rabbitmqctl or rabbitmq-diagnostics. `tailrace ctl help VERB` describes one."""
    name, *arguments = words
    if name == "help":
        click.echo(_find(arguments[0]).help if arguments else context.get_help())
        return
    verb = _find(name)
    if options["node"] is not None:
        raise click.UsageError("Name the broker with --uri, not with a node name.")
    for parameter in context.command.params:
        is_given = context.get_parameter_source(parameter.name or "") == ParameterSource.COMMANDLINE
        if is_given and parameter.name not in _COMMON and not verb.takes(parameter.opts):
            raise click.UsageError(f"{name} does not take {parameter.opts[0]}. Use: {name} {verb.usage}")
    verb.check(arguments)
    with ExitStack() as opened:
        verb.function(Run(uri, options, opened), *arguments)


def _find(name: str) -> Verb:
    if name in cluster.EQUIVALENTS:
        raise click.ClickException(f"Tailrace has no {name}, and nothing was changed. {cluster.EQUIVALENTS[name]}")
    if name not in VERBS:
        [nearest] = difflib.get_close_matches(name, VERBS, n=1, cutoff=0)
        raise click.UsageError(f"There is no verb {name!r}. The nearest is {nearest}.")
    return VERBS[name]

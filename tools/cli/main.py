"""The `tailrace` command: finds the subcommand, and turns its errors into a sentence and a status."""

import importlib
import importlib.util
import os
import select
import sys
from collections.abc import Iterator
from typing import Any

import click

from ... import __version__

# Command NAME is the click command NAME in the module NAME beside this one, imported only when it is used.
COMMANDS = [
    "backup",
    "cluster",
    "completion",
    "ctl",
    "demo",
    "federation",
    "groups",
    "mirror",
    "publish",
    "queues",
    "repair",
    "replay",
    "restore",
    "serve",
    "shovel",
    "streams",
    "verify",
]

INTERRUPTED_STATUS = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f".{cmd_name}", __package__), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except BaseException as raised:
            causes = list(_leaves(raised))
            if any(isinstance(cause, KeyboardInterrupt) for cause in causes):
                ctx.exit(INTERRUPTED_STATUS)
            if not all(map(_is_expected, causes)):
                raise
            if isinstance(causes[0], BrokenPipeError) and _output_is_closed():
                _discard_output()
                ctx.exit(0)
            if isinstance(causes[0], _CLICK_HANDLES):
                raise causes[0] from None
            try:
                sys.stdout.flush()
            except OSError:
                _discard_output()
            raise click.ClickException(_sentence(causes[0])) from None


_CLICK_HANDLES = (click.ClickException, click.Abort, click.exceptions.Exit, SystemExit)


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error


def _is_expected(error: BaseException) -> bool:
    """Our own exception classes carry a sentence for the user. Anything else is a bug, and keeps its traceback."""
    return isinstance(error, (OSError, *_CLICK_HANDLES)) or type(error).__module__.startswith("tailrace.")


def _sentence(error: BaseException) -> str:
    text = str(error)
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}." if error.filename else error.strerror
    return " ".join([text, *getattr(error, "__notes__", ())])


def _output_is_closed() -> bool:
    """Tells `| head` from a broken socket, which raises the same error and is a failure."""
    poller = select.poll()
    poller.register(sys.stdout, select.POLLERR | select.POLLHUP)
    return bool(poller.poll(0))


def _discard_output() -> None:
    """Python flushes standard output again at exit, and would complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _build() -> str:
    return "compiled" if importlib.util.find_spec("tailrace._compiled__mypyc") else "interpreted"


@click.group("tailrace", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(f"{__version__} ({_build()})", message="%(prog)s %(version)s")
def main() -> None:
    """A log-first message broker that RabbitMQ's clients use unchanged."""

"""`tailrace demo`: the three jobs, on two temporary brokers, by the commands that a user would type."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final

import click

from ..process import COMMAND, BrokerProcess
from .admin import Admin
from .manners import tell

_SHOVEL_SECONDS: Final = 1.5
_PATIENCE_SECONDS: Final = 60.0
_BAR_WIDTH: Final = 30


@click.command()
@click.option("--messages", type=click.IntRange(1000, 5_000_000), default=100_000, show_default=True, metavar="N")
def demo(messages: int) -> None:
    """Show replay, groups and a shovel that survives a kill, on two temporary brokers."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the brokers are stopped.
    with (
        tempfile.TemporaryDirectory(prefix="tailrace-demo-") as folder,
        BrokerProcess(Path(folder, "east"), start_new_session=True) as east,
        BrokerProcess(Path(folder, "west"), start_new_session=True) as west,
    ):
        show = _Demo(Path(folder), east, west, messages)
        show.replay()
        show.groups()
        show.shovel()
    click.echo("\nEvery count was right. Start a broker of your own with `tailrace serve`.")


class _Demo:
    def __init__(self, folder: Path, east: BrokerProcess, west: BrokerProcess, count: int) -> None:
        self._folder = folder
        self._brokers = east, west
        self._east, self._west = (f"{each.host}:{each.stream_port}" for each in self._brokers)
        self._count = count
        self._lines = [b'{"order": %d, "cents": %d}' % (number, number * 37 % 9900 + 100) for number in range(count)]
        (folder / "orders.txt").write_bytes(b"\n".join(self._lines) + b"\n")
        click.echo(f"Two brokers are running: east at {self._east} and west at {self._west}.")

    def replay(self) -> None:
        _heading("1. Replay from an offset")
        self._run("publish", "orders", "orders.txt", "--uri", self._east)
        middle = self._count // 2
        lines = self._run("replay", "orders", "--from", middle, "--limit", 3, "--uri", self._east)
        for line in lines:
            click.echo(f"  {line.decode()}")
        _check(lines == self._lines[middle : middle + 3], f"these are messages {middle:,} to {middle + 2:,}")

    def groups(self) -> None:
        _heading("2. Groups read at their own pace")
        tenth = self._count // 10
        billing = self._run("replay", "orders", "--group", "billing", "--uri", self._east)
        audit = self._run("replay", "orders", "--group", "audit", "--limit", tenth, "--uri", self._east)
        audit += self._run("replay", "orders", "--group", "audit", "--limit", tenth, "--uri", self._east)
        listed = json.loads(b"".join(self._run("groups", "list", "orders", "--json", "--uri", self._east)))
        for group in listed:
            click.echo(f"  {group['name']:8} {_bar(group['next_offset'], self._count)}, lag {group['lag']:,}")
        lags = {group["name"]: group["lag"] for group in listed}
        is_right = billing == self._lines and lags == {"billing": 0, "audit": self._count - 2 * tenth}
        _check(
            is_right and audit == self._lines[: 2 * tenth], "billing has read all, and audit went on where it stopped"
        )

    def shovel(self) -> None:
        _heading("3. A shovel survives a kill")
        east, west = self._brokers
        rate = int(self._count / _SHOVEL_SECONDS)
        with Admin(east.http_url) as admin:
            self._run(
                "shovel", "add", "copy", "--stream", "orders", "--to", self._west, "--rate", rate, "--uri", self._east
            )
            self._watch(admin, lambda link: link["moved"] >= self._count // 3)
            click.secho(f"$ kill -9 {west.pid}  # west", bold=True)
            west.kill()
            self._watch(admin, lambda link: link["state"] != "running")
            click.echo("  West starts again on the same data.")
            west.start()
            self._watch(admin, lambda link: link["moved"] >= self._count and not link["lag"])
        copied = self._run("replay", "orders", "--uri", self._west)
        _check(copied == self._lines, f"west has all {self._count:,} messages, once each and in order")

    def _run(self, *arguments: object) -> list[bytes]:
        words = list(map(str, arguments))
        click.secho(f"$ tailrace {shlex.join(words)}", bold=True)
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TAILRACE_")}
        done = subprocess.run([*COMMAND, *words], cwd=self._folder, env=environment, capture_output=True, check=False)
        if done.returncode:
            tell(done.stderr.decode(errors="replace"))
            raise click.ClickException("That command failed, so the demo stops.")
        return done.stdout.splitlines()

    def _watch(self, admin: Admin, is_done: Callable[[dict[str, Any]], bool]) -> None:
        deadline, is_live = time.monotonic() + _PATIENCE_SECONDS, sys.stdout.isatty()
        while True:
            [link] = admin.get("shovels", admin.vhost)
            line = f"  {link['state']:8} {_bar(link['moved'], self._count)}"
            if is_done(link):
                return click.echo("\r" * is_live + line)
            if time.monotonic() > deadline:
                raise click.ClickException(f"The shovel is stuck. {link['error'] or ''}")
            if is_live:
                click.echo("\r" + line, nl=False)
            time.sleep(0.03)


def _heading(text: str) -> None:
    click.secho(f"\n{text}", fg="cyan", bold=True)


def _bar(done: int, total: int) -> str:
    bar = f"[{'#' * (_BAR_WIDTH * done // total):{_BAR_WIDTH}}] " if sys.stdout.isatty() else ""
    return f"{bar}{done:,} of {total:,}"


def _check(holds: bool, claim: str) -> None:
    if not holds:
        raise click.ClickException(f"A check failed. It is not true that {claim}.")
    click.secho(f"  Checked: {claim}.", fg="green")

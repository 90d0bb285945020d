"""Fuzz the named parsers or single targets with atheris, or all: `python -m fuzz`, from tests/.

It needs the interpreted package. An input that fails is saved as `crash-<hash>`, for `--input`.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from fuzz.conversations import CONVERSATIONS
from fuzz.parsers import PARSERS

TARGETS = PARSERS | CONVERSATIONS
_STARTS = {
    "stream": "stream|mirror",
    "amqp091": "amqp091|logins",
    "amqp10": "amqp10|to_amqp091",
    "records": "records|store",
}
GROUPS = {group: [name for name in TARGETS if re.match(start, name)] for group, start in _STARTS.items()}
GROUPS["config"] = [name for name in TARGETS if not any(name in names for names in GROUPS.values())]
"""The targets of each parser. `config` has all the text that an operator writes."""


def fuzz(name, seconds):
    """Return whether the target held. Each has a process of its own, because libFuzzer never returns."""
    with tempfile.TemporaryDirectory(prefix="tailrace-fuzz-") as corpus:
        for number, sample in enumerate(TARGETS[name].samples):
            Path(corpus, str(number)).write_bytes(sample)
        done = subprocess.run([sys.executable, "-m", "fuzz.run", name, str(seconds), corpus], capture_output=True)
    print(done.stdout.decode(errors="replace"), end="", flush=True)
    if done.returncode:
        print(f"{name} FAILED", *done.stderr.decode(errors="replace").splitlines()[-3:], sep="\n", flush=True)
    return not done.returncode


@click.command(help=__doc__)
@click.argument("parsers", nargs=-1, type=click.Choice(list(GROUPS | TARGETS)))
@click.option("--seconds", default=600.0, show_default=True, help="CPU time for each parser, which its targets share.")
@click.option("--input", "saved", type=click.File("rb"), help="Try only the input in this file.")
def main(parsers, seconds, saved):
    groups = [GROUPS.get(each, [each]) for each in parsers or GROUPS]
    names = {name: seconds / len(group) for group in groups for name in group}
    if saved is not None:
        data = saved.read()
        for name in names:
            print(name, "accepts it" if TARGETS[name].accepts(data) else "refuses it")
        return
    failed = [name for name, share in names.items() if not fuzz(name, share)]
    sys.exit(bool(failed))


main()

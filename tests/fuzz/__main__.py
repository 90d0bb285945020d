"""Fuzz the named parsers or single targets, or all: `python -m fuzz`, from tests/.

It needs the interpreted package. An input that fails is printed as a Python literal, for `--input`.
"""

import ast
import re
import resource
import signal
import sys
import time
import traceback
from random import Random

import click

from fuzz.conversations import CONVERSATIONS
from fuzz.parsers import PARSERS
from fuzz.search import Search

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
INPUT_CPU_SECONDS_MAX = 5
MEMORY_BYTES_MAX = 2**31


class SlowInput(BaseException):
    """Not an Exception, so that no parser can take it for its own."""


def too_slow(*_):
    raise SlowInput(f"One input has taken {INPUT_CPU_SECONDS_MAX} s of CPU.")


def fuzz(name, seconds):
    """Return whether the parser held."""
    search, began, outcome = Search(TARGETS[name], Random()), time.process_time(), "ok"
    with search.watching():
        try:
            while time.process_time() - began < seconds:
                signal.setitimer(signal.ITIMER_VIRTUAL, INPUT_CPU_SECONDS_MAX)
                search.step()
        except Exception, SlowInput:
            traceback.print_exc()
            outcome = f"FAILED on {search.data!r}"
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    figures = f"{time.process_time() - began:5.0f} s {search.inputs:>12,} inputs {len(search.corpus):>5} kept"
    print(f"{name:20} {figures}  {outcome}", flush=True)
    return outcome == "ok"


@click.command(help=__doc__)
@click.argument("parsers", nargs=-1, type=click.Choice(list(GROUPS | TARGETS)))
@click.option("--seconds", default=600.0, show_default=True, help="CPU time for each parser, which its targets share.")
@click.option("--input", "literal", help="Try only this input.")
def main(parsers, seconds, literal):
    groups = [GROUPS.get(each, [each]) for each in parsers or GROUPS]
    names = {name: seconds / len(group) for group in groups for name in group}
    if literal is not None:
        for name in names:
            print(name, "accepts it" if TARGETS[name].accepts(ast.literal_eval(literal)) else "refuses it")
        return
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES_MAX, MEMORY_BYTES_MAX))
    signal.signal(signal.SIGVTALRM, too_slow)
    failed = [name for name, share in names.items() if not fuzz(name, share)]
    sys.exit(bool(failed))


main()

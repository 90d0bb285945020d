"""Fuzz with atheris: `python -m fuzz NAME SECONDS [libFuzzer options]`, from tests/. NAME is a parser or a group.

The first byte of an input picks the parser. An input that fails is saved as `crash-<hash>`; give that file as an
option to run it again.
"""

import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tailrace"]):
    from fuzz.parsers import GROUPS, PARSERS

INPUT_CPU_SECONDS_MAX = 5

if len(sys.argv) < 3 or sys.argv[1] not in GROUPS | PARSERS:
    sys.exit(f"{__doc__}\nThe groups are {', '.join(GROUPS)}. The parsers are {', '.join(PARSERS)}.")
names = list(GROUPS.get(sys.argv[1], sys.argv[1:2]))
executions, cpu_seconds = Counter(), Counter()
corpus = tempfile.mkdtemp(prefix="tailrace-fuzz-")
deadline = time.monotonic() + float(sys.argv[2])


def try_input(data):
    name, started = names[sum(data[:1]) % len(names)], time.process_time()
    PARSERS[name].accepts(data[1:])
    spent = time.process_time() - started
    assert spent < INPUT_CPU_SECONDS_MAX, f"{name} took {spent:.0f} s"
    executions[name] += 1
    cpu_seconds[name] += spent
    if time.monotonic() > deadline:
        finish()


def finish():
    """libFuzzer never returns, and runs no exit handler."""
    for name in names:
        print(f"{name:20} {executions[name]:>12,} executions {cpu_seconds[name]:7.1f} s of CPU", flush=True)
    shutil.rmtree(corpus)
    os._exit(0)


for number, name in enumerate(names):
    for count, sample in enumerate(PARSERS[name].samples):
        Path(corpus, f"{number}-{count}").write_bytes(bytes([number]) + sample)
inputs = [] if any(not option.startswith("-") for option in sys.argv[3:]) else [corpus]
atheris.Setup([sys.argv[0], "-rss_limit_mb=1024", "-verbosity=0", *sys.argv[3:], *inputs], try_input)
atheris.Fuzz()

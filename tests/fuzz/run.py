"""One target under atheris: `python -m fuzz.run TARGET SECONDS CORPUS`. `python -m fuzz` starts it."""

import itertools
import os
import sys
import time

import atheris

with atheris.instrument_imports(include=["tailrace"]):
    from fuzz.conversations import CONVERSATIONS
    from fuzz.parsers import PARSERS

INPUT_CPU_SECONDS_MAX = 5

name, seconds, corpus = sys.argv[1:]
target = (PARSERS | CONVERSATIONS)[name]
inputs = itertools.count(1)
began = time.process_time()


def try_input(data):
    """Times are CPU time, so that a busy machine neither shortens a run nor fails it."""
    started = time.process_time()
    target.accepts(data)
    now, count = time.process_time(), next(inputs)
    assert now - started < INPUT_CPU_SECONDS_MAX, f"one input took {now - started:.0f} s"
    if now - began >= float(seconds):
        print(f"{name:20} {now - began:5.0f} s {count:>12,} inputs {len(os.listdir(corpus)):>5} kept  ok", flush=True)
        os._exit(0)  # libFuzzer takes any other way out for a crash.


atheris.Setup([sys.argv[0], "-rss_limit_mb=2048", "-max_len=8192", "-timeout=300", "-verbosity=0", corpus], try_input)
atheris.Fuzz()

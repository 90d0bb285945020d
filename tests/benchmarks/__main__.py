"""Measures Tailrace beside a real RabbitMQ, in turns, and prints how many times better it is on each row.

A PATTERN picks the rows whose names contain it, or whose area it names. Both brokers run with their default
durability. The status is 1 if a target is missed or a row fails.
"""

import argparse
import contextlib
import importlib
import os
import pkgutil
import resource
import signal
import subprocess
import sys
import tempfile
import time
import traceback

import pytest

from support.api import Api
from support.programs import TAILRACE, TESTS, eventually

from . import machine
from .harness import HERE, ROWS, Bench
from .results import HEADING, Result, by_area, figure, write_result, write_section

PAGE = TESTS.parent / "docs" / "performance.md"
CLEAN_UP_SECONDS = 120


class HungError(Exception):
    """Not a TimeoutError, which clients take for their socket's and retry."""


def parse_arguments():
    parser = argparse.ArgumentParser("make bench ARGS=...", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""], metavar="PATTERN")
    parser.add_argument("--tailrace", metavar="PATH", help="the command to measure (default: this Python's)")
    parser.add_argument("--runs", type=int, default=3, help="how many runs to take the median of")
    parser.add_argument("--scale", type=float, default=1, help="multiply message counts; 0.01 tries a row out")
    parser.add_argument("--vary", type=int, default=0, metavar="SEED", help="change sizes, batches and windows")
    parser.add_argument("--list", action="store_true", help="name the rows, and run none")
    parser.add_argument("--write", action="store_true", help=f"update the rows that are run in docs/{PAGE.name}")
    arguments = parser.parse_args()
    if arguments.write and (arguments.scale != 1 or arguments.vary):
        parser.error("the page shows the rows as they are named: --write takes no --scale or --vary")
    return arguments


@contextlib.contextmanager
def attempt(patience, errors):
    """Add to `errors` what ends the block early, be it an exception or `patience` seconds."""

    def give_up(*_):
        raise HungError(f"not done after {patience} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, patience, 15)  # Again and again, since unwinding may hang too.
    try:
        yield
    except (Exception, pytest.skip.Exception) as error:
        if not hasattr(error, "is_shown"):  # Rows that share a set-up share its error.
            traceback.print_exc(limit=-4)
            error.is_shown = True
        errors.append(f"{type(error).__name__}: {error}".splitlines()[0])
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def measure(bench, row, runs):
    result, errors, started = Result(row), [], time.monotonic()
    while len(result.runs) < (1 if row.once else runs) and not errors:
        with attempt(row.patience * max(1, bench.scale), errors):
            result.limit = row.limit and machine.limit(row.limit, bench.scratch)
            result.runs.append(tuple(row.measure(bench)))
        with attempt(CLEAN_UP_SECONDS, []):
            bench.end_row()
    result.error = errors[0] if errors else None
    result.seconds = time.monotonic() - started
    return result


def describe_machine(bench, version):
    with Api(bench.peer) as api:
        peer = eventually(lambda: (reply := api.http.get("overview")).is_success and reply.json())  # It starts late.
    lines = [
        f"{machine.hardware(bench.scratch)}. The brokers and the load share it.",
        f"{version}; RabbitMQ {peer['rabbitmq_version']} on Erlang {peer['erlang_version']}.",
        "\n| Limit | Measured |\n|---|---|",
    ]
    for name, (_, meaning) in machine.LIMITS.items():
        lines.append(f"| {name} | {figure(machine.limit(name, bench.scratch))} {meaning} |")
    return "\n".join(lines)


def main():
    arguments = parse_arguments()
    for module in pkgutil.iter_modules([str(HERE)]):
        if module.name.startswith("rows_"):
            importlib.import_module(f".{module.name}", __package__)
    rows = [row for row in ROWS if any(pattern in row.name or pattern == row.area for pattern in arguments.patterns)]
    if not rows:
        sys.exit("No such row. --list names them.")
    if arguments.list:
        for area, members in by_area(rows).items():
            print(f"{area}: {' '.join(row.name for row in members)}")
        return
    _, descriptors_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(descriptors_max, 65536), descriptors_max))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the brokers are stopped.

    if arguments.tailrace:
        os.environ.pop("PYTHONPATH", None)  # It could put another build in the place of the one to measure.
    tailrace = [arguments.tailrace] if arguments.tailrace else TAILRACE
    version = subprocess.check_output([*tailrace, "--version"], text=True).strip()
    print(version, HEADING, sep="\n")
    results, troubles = [], []
    with tempfile.TemporaryDirectory() as scratch, Bench(scratch, tailrace, arguments.scale, arguments.vary) as bench:
        if arguments.write:
            write_section(PAGE, "machine", describe_machine(bench, version))
        for area, members in by_area(rows).items():
            started = time.monotonic()
            try:
                for row in members:
                    results.append(measure(bench, row, arguments.runs))
                    print(f"{results[-1]}  [{results[-1].seconds:.0f} s]", flush=True)
                    if arguments.write:
                        write_result(PAGE, results[-1])
            finally:
                with attempt(CLEAN_UP_SECONDS, troubles):
                    bench.end_area()
            print(f"-- {area} took {time.monotonic() - started:.0f} s", flush=True)
    missed = sorted((result for result in results if result.standing < 1), key=lambda result: result.standing)
    print(f"{len(rows) - len(missed)} of {len(rows)} targets met" + (". The others, worst first:" if missed else ""))
    for line in missed + troubles:
        print(line)
    sys.exit(1 if missed or troubles else 0)


try:
    main()
except pytest.skip.Exception as missing:
    sys.exit(missing.msg)

"""Measures Tailrace beside a real RabbitMQ, in turns, and prints how many times better it is on each row.

A PATTERN picks the rows whose names contain it. Both brokers run with their default durability. The status is 1 if a
target is missed.
"""

import argparse
import importlib
import os
import pkgutil
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.programs import TAILRACE

from .harness import ROWS, Bench


def parse_arguments():
    parser = argparse.ArgumentParser("make bench ARGS=...", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""], metavar="PATTERN")
    parser.add_argument("--tailrace", metavar="PATH", help="the command to measure (default: this Python's)")
    parser.add_argument("--runs", type=int, default=3, help="how many runs to take the median of")
    parser.add_argument("--scale", type=float, default=1, help="multiply message counts; 0.01 tries a row out")
    parser.add_argument("--vary", type=int, default=0, metavar="SEED", help="change sizes, batches and windows")
    return parser.parse_args()


def figure(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def main():
    arguments = parse_arguments()
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if module.name.startswith("rows_"):
            importlib.import_module(f".{module.name}", __package__)
    rows = [row for row in ROWS if any(pattern in row.name for pattern in arguments.patterns)]
    if not rows:
        sys.exit(f"No such row. Choose from {', '.join(row.name for row in ROWS)}.")
    _, descriptors_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(descriptors_max, 65536), descriptors_max))

    if arguments.tailrace:
        os.environ.pop("PYTHONPATH", None)  # It could put another build in the place of the one to measure.
    tailrace = [arguments.tailrace] if arguments.tailrace else TAILRACE
    subprocess.run([*tailrace, "--version"], check=True)
    print(f"{'row':34}{'Tailrace':>12}{'reference':>12}  {'unit':6}{'ratio':>8}{'target':>8}  reference is")
    missed = []
    with tempfile.TemporaryDirectory() as scratch, Bench(scratch, tailrace, arguments.scale, arguments.vary) as bench:
        for row in sorted(rows, key=lambda row: row.name):
            runs = [row.measure(bench) for _ in range(1 if row.once else arguments.runs)]
            ours, reference = map(statistics.median, zip(*runs, strict=True))
            ratio = statistics.median(row.ratio(*run) for run in runs)
            figures = f"{figure(ours):>12}{figure(reference):>12}  {row.unit:6}{ratio:8.2f}{row.target:8.1f}"
            print(f"{row.name:34}{figures}  {row.against}", flush=True)
            if ratio < row.target:
                missed.append(f"{row.name} {ratio:.2f}/{row.target}")
    print(f"{len(rows) - len(missed)} of {len(rows)} targets met" + "".join(f"; {row}" for row in missed))
    sys.exit(1 if missed else 0)


try:
    main()
except pytest.skip.Exception as missing:
    sys.exit(missing.msg)

"""What a benchmark row is, and what it is given to work with."""

import contextlib
import dataclasses
import functools
import itertools
import json
import os
import random
import re
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from support.servers import BrokerProcess, rabbitmq_server


@dataclasses.dataclass
class Row:
    name: str
    measure: Callable
    target: float
    unit: str
    against: str
    once: bool

    def ratio(self, ours, reference):
        """How many times better we are. More is better for a rate, and less for everything else."""
        better, worse = (ours, reference) if self.unit.endswith("/s") else (reference, ours)
        return better / worse if worse > 0 else float("inf")


ROWS: list[Row] = []


def row(name, target, unit="/s", against="RabbitMQ", once=False):
    """Add a row. The function takes a `Bench` and returns two figures: ours, and the one it is judged `against`.

    It is called several times, unless `once`, and the median ratio has to reach `target`.
    """

    def register(measure):
        ROWS.append(Row(name, measure, target, unit, against, once))
        return measure

    return register


class Bench(contextlib.ExitStack):
    """The brokers and the load generator, each started when a row first asks for it."""

    def __init__(self, scratch, tailrace, scale, vary):
        super().__init__()
        self.scratch = Path(scratch)
        self.tailrace = tailrace
        self.scale = scale
        self._vary = vary
        self._numbers = itertools.count()

    def name(self):
        """A new name for a stream, a queue or a file."""
        return f"bench-{os.getpid()}-{next(self._numbers)}"

    def scaled(self, count):
        return max(1, int(count * self.scale))

    @functools.cached_property
    def ours(self):
        return self.enter_context(self.fresh())

    @functools.cached_property
    def peer(self):
        return self.enter_context(rabbitmq_server())

    @property
    def both(self):
        return self.ours, self.peer

    @contextlib.contextmanager
    def fresh(self, *arguments, **options):
        """A Tailrace of the row's own, on an empty data folder. The arguments are `BrokerProcess`'s."""
        folder = self.scratch / self.name()
        try:
            with BrokerProcess(folder, *arguments, command=self.tailrace, **options) as broker:
                yield broker
        finally:
            shutil.rmtree(folder)

    def load(self, server, name, command, tls=False):
        """Run a command of load.c, with `n` scaled. Returns messages, or round trips at the median, per second."""
        mode, *options = command.split()
        port = server.ports[("stream" if mode.startswith("stream") else "amqp") + ("+tls" if tls else "")]
        arguments = [mode, f"port={port}", f"name={name}", *map(self._adjusted, options)]
        done = subprocess.run([self._load_program(tls), *arguments], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"load {' '.join(arguments)}: {done.stdout.strip()}")
        result = json.loads(done.stdout)
        return float(result.get("rate") or 1000 / result["p50_ms"])

    def _adjusted(self, option):
        key, value = option.split("=")
        dice = random.Random(self._vary)
        size, batch = (dice.uniform(0.5, 2), dice.uniform(0.5, 2)) if self._vary else (1, 1)
        factors = {"size": size, "size_max": size, "batch": batch, "window": batch, "prefetch": batch}
        factors |= {"n": self.scale, "offset": self.scale}
        return f"{key}={max(1, int(int(value) * factors[key]))}" if key in factors and value != "0" else option

    def _load_program(self, tls):
        program = self.scratch / ("load-tls" if tls else "load")
        if not program.exists():
            options = ["-DTLS", "-lssl"] if tls else []
            subprocess.run(["cc", "-O2", "-o", program, Path(__file__).with_name("load.c"), *options], check=True)
        return program


def seconds(action, *arguments, **options):
    """How long the call takes."""
    start = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - start


def memory_mb(server, field="VmRSS"):
    """The broker's resident memory; with "VmHWM", the most that it has ever been."""
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path(f"/proc/{server.pid}/status").read_text())[0]) * 1024 / 1e6

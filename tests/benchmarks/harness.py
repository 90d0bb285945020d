"""What a benchmark row is, and what it is given to work with."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import inspect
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
from urllib.parse import quote

import psutil

from support.api import Api
from support.servers import BrokerProcess, rabbitmq_server

HERE = Path(__file__).parent


@dataclasses.dataclass
class Row:
    name: str
    measure: Callable
    target: float
    unit: str
    against: str
    once: bool
    limit: str | None
    patience: float
    area: str

    def ratio(self, ours, reference):
        """How many times better we are. More is better for a rate, and less for everything else."""
        better, worse = (ours, reference) if self.unit.endswith("/s") else (reference, ours)
        return better / worse if worse > 0 else float("inf")


ROWS: list[Row] = []


def row(name, target, unit="/s", against="RabbitMQ", once=False, limit=None, patience=120, area=None):
    """Add a row. The function takes a `Bench` and returns two figures: ours, and the one it is judged `against`.

    A third item may be a dict of further figures to show, by their labels. The function is called several times, unless
    `once`, and a call fails after `patience` seconds. The median ratio has to reach `target`, or our figure has to come
    within a fifth of the machine's `limit`, a key of `machine.LIMITS`. `area` defaults to the module's `AREA`.
    """
    frame = inspect.currentframe()
    while frame.f_code.co_name != "<module>":
        frame = frame.f_back
    area = area or frame.f_globals.get("AREA") or frame.f_globals["__name__"].partition("rows_")[2].capitalize()

    def register(measure):
        ROWS.append(Row(name, measure, target, unit, against, once, limit, patience, area))
        return measure

    return register


def shared(set_up):
    """Call `set_up(bench, ...)` once for all the rows of an area, even if it fails.

    If it is a generator, it yields its result and goes on when the area is done.
    """

    @functools.wraps(set_up)
    def cached(bench, *arguments):
        key = set_up, *arguments
        if key not in bench.shared:
            try:
                if inspect.isgeneratorfunction(set_up):
                    bench.shared[key] = bench.area.enter_context(contextlib.contextmanager(set_up)(bench, *arguments))
                else:
                    bench.shared[key] = set_up(bench, *arguments)
            except Exception as error:
                bench.shared[key] = error
        if isinstance(bench.shared[key], Exception):
            raise bench.shared[key]
        return bench.shared[key]

    return cached


class Bench(contextlib.ExitStack):
    """The brokers and the load generator, each started when a row first asks for it."""

    def __init__(self, scratch, tailrace, scale, vary):
        super().__init__()
        self.scratch = Path(scratch)
        self.tailrace = tailrace
        self.scale = scale
        self._vary = vary
        self._numbers = itertools.count()
        self._prefix = f"bench-{os.getpid()}-"
        self._lasting = set()
        self._swept = []
        self.shared = {}
        self.area = contextlib.ExitStack()
        """Closed after the last row of each area."""

    def name(self, lasting=False):
        """A new name for a stream, a queue, an exchange or a file.

        What starts with it in a shared broker's default virtual host is deleted after the row, or if `lasting` after
        the area.
        """
        name = f"{self._prefix}{next(self._numbers):04}"
        if lasting:
            self._lasting.add(name)
        return name

    @contextlib.contextmanager
    def swept(self, start):
        """Enter `start`, which gives a broker, and have that be one of the shared ones that `name` speaks of."""
        with start as server:
            self._swept.append(server)
            try:
                yield server
            finally:
                self._swept.remove(server)

    def end_row(self):
        if "ours" in vars(self) and self.ours.process.poll() is not None:
            self.ours.kill_and_restart()
        for server in self._swept:
            with Api(server) as api, concurrent.futures.ThreadPoolExecutor(8) as threads:
                paths = [
                    f"{kind}/%2F/{quote(found['name'], safe='')}"
                    for kind in ("queues", "exchanges")
                    for found in api.get(f"{kind}/%2F", columns="name", disable_stats="true")
                    if found["name"].startswith(self._prefix) and not found["name"].startswith((*self._lasting,))
                ]
                list(threads.map(api.http.delete, paths))

    def end_area(self):
        self.shared.clear()
        self._lasting.clear()
        self.area.close()
        self.end_row()

    def scaled(self, count):
        return max(1, int(count * self.scale))

    @functools.cached_property
    def ours(self):
        return self.enter_context(self.swept(self.fresh()))

    @functools.cached_property
    def peer(self):
        return self.enter_context(self.swept(rabbitmq_server()))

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
                broker.kill()  # With 10,000 logs, a clean stop takes longer than the row.
        finally:
            shutil.rmtree(folder)

    def load(self, server, name, command, tls=False):
        """Run a command of load.c, with `n` scaled. Returns messages, or round trips at the median, per second."""
        result = self.report(server, name, command, tls)
        return float(result.get("rate") or 1000 / result["p50_ms"])

    def report(self, server, name, command, tls=False, source="load.c"):
        """All the figures that a load command prints."""
        arguments = self.command(server, name, command, tls, source)
        done = subprocess.run(arguments, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{' '.join(arguments[1:])}: {done.stdout.strip()}")
        return json.loads(done.stdout)

    def command(self, server, name, command, tls=False, source="load.c"):
        mode, *options = command.split()
        port = server.ports[("stream" if mode.startswith("stream") else "amqp") + ("+tls" if tls else "")]
        program = self.built(source, *(["-DTLS", "-lssl"] if tls else []))
        return [program, mode, f"port={port}", f"name={name}", *map(self._adjusted, options)]

    def built(self, source, *options):
        """The path of what the C compiler makes of a file in this folder."""
        output = self.scratch / "".join([Path(source).stem, *options])
        if not output.exists():
            subprocess.run(["cc", "-O2", "-o", output, HERE / source, *options], check=True)
        return str(output)

    def _adjusted(self, option):
        key, value = option.split("=")
        dice = random.Random(self._vary)
        size, batch = (dice.uniform(0.5, 2), dice.uniform(0.5, 2)) if self._vary else (1, 1)
        factors = {"size": size, "size_max": size, "batch": batch, "window": batch, "prefetch": batch}
        factors |= {"n": self.scale, "offset": self.scale}
        return f"{key}={max(1, int(int(value) * factors[key]))}" if key in factors and value != "0" else option


def seconds(action, *arguments, **options):
    """How long the call takes."""
    start = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - start


def memory_mb(server, field="VmRSS"):
    """The broker's resident memory; with "VmHWM", the most that it has ever been."""
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path(f"/proc/{pid(server)}/status").read_text())[0]) * 1024 / 1e6


def cpu_seconds(server):
    """The processor time that all the broker's threads have used."""
    return time.clock_gettime(~pid(server) << 3 | 2)  # Linux's clock_getcpuclockid, which Python lacks.


def cpu_microseconds(server, action, *arguments, **options):
    """The processor time that the broker uses during the call."""
    before = cpu_seconds(server)
    action(*arguments, **options)
    return 1e6 * (cpu_seconds(server) - before)


def pid(server):
    if not getattr(server, "pid", None):  # It was running already.
        listeners = (found for found in psutil.net_connections("tcp") if found.status == psutil.CONN_LISTEN)
        server.pid = next(found.pid for found in listeners if found.laddr.port == server.amqp_port)
    return server.pid

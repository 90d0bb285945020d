"""Driving crowd.c, and starting brokers under preload.c."""

import contextlib
import json
import os
import struct
import subprocess
import tempfile
from unittest import mock

STALL_MS_MAX = 20
_STALLS = struct.Struct("dd")


class Crowd:
    """A running mode of crowd.c. `connected` holds its first figures."""

    def __init__(self, process):
        self._process = process
        self.connected = self._figures()

    def make_pass(self):
        print(file=self._process.stdin, flush=True)
        return self._figures()

    def finish(self):
        self._process.stdin.close()
        return self._figures()

    def _figures(self):
        figures = json.loads(self._process.stdout.readline())
        if "error" in figures:
            raise RuntimeError(f"{' '.join(self._process.args[1:])}: {figures['error']}")
        return figures


@contextlib.contextmanager
def crowd(bench, server, name, command):
    arguments = bench.command(server, name, command, source="crowd.c")
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Crowd(process)
        finally:
            process.kill()


@contextlib.contextmanager
def preloaded(bench, server, **settings):
    """Enter `server`, a context manager that starts a broker, with preload.c and these settings of it."""
    library = bench.built("preload.c", "-shared", "-fPIC", "-ldl")
    with contextlib.ExitStack() as stack:
        with mock.patch.dict(os.environ, LD_PRELOAD=library, **settings):
            started = stack.enter_context(server)
        yield started


@contextlib.contextmanager
def stall_timed(bench, **options):
    """A Tailrace with `take_stall()`, which returns the figures of a row: its longest stall since the last call."""
    # In memory, so that the loop never waits for this page to be written out.
    with tempfile.NamedTemporaryFile(dir="/dev/shm", buffering=0) as file:
        file.truncate(_STALLS.size)

        def take_stall():
            elapsed, busy = _STALLS.unpack(os.pread(file.fileno(), _STALLS.size, 0))
            os.pwrite(file.fileno(), bytes(_STALLS.size), 0)
            return 1000 * elapsed, STALL_MS_MAX, {"counting only its processor time": 1000 * busy}

        with preloaded(bench, bench.fresh(**options), STALL_FILE=file.name) as broker:
            broker.take_stall = take_stall
            yield broker

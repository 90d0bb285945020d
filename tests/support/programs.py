"""Outside programs: finding them, and waiting for the ones that serve."""

import contextlib
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

from tailrace.tools.process import COMMAND as TAILRACE

TESTS = Path(__file__).resolve().parents[1]


def require(program, install):
    """The path of `program`. Skips the test if it is missing."""
    path = shutil.which(program) or shutil.which(program, path="/usr/sbin:/usr/local/sbin")
    if path is None:
        pytest.skip(f"{program} is missing: {install}")
    return path


def free_ports(count):
    """For programs that cannot be given port 0."""
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(check, seconds=20):
    """Poll until `check()` is true, and return its result."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        if time.monotonic() > deadline:
            raise AssertionError(f"still {result!r} after {seconds} s")
        time.sleep(0.02)
    return result


@contextlib.contextmanager
def serving(command, ports, log, **options):
    """Run a server for the length of the block, which starts once it listens on `ports`."""
    with open(log, "ab") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
    try:
        eventually(lambda: process.poll() is not None or all(map(listening, ports)), seconds=110)
        if process.poll() is not None:
            raise RuntimeError(f"{command[0]} ended with status {process.returncode}:\n{Path(log).read_text()}")
        yield process
    finally:
        process.terminate()
        process.wait()


def run_tailrace(*arguments, stdin=b"", status=0, env=None):
    """Run the `tailrace` command, check its status (unless None), and return the finished process, output as bytes."""
    command = [*TAILRACE, *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, timeout=90, env={**os.environ, **(env or {})})
    assert status in (None, done.returncode), f"status {done.returncode}: {done.stderr.decode()}"
    assert b"Traceback" not in done.stderr, done.stderr.decode()
    return done


def run_node(script, *arguments):
    """Run a JavaScript file with the packages of tests/package.json, and return what it printed."""
    node = require("node", "install Node.js")
    modules = Path(os.environ.get("NODE_PATH") or TESTS / "node_modules")
    if not modules.is_dir():
        pytest.skip("the npm packages are missing: run `npm install --prefix tests`")
    env = {**os.environ, "NODE_PATH": str(modules)}
    done = subprocess.run([node, script, *map(str, arguments)], capture_output=True, text=True, timeout=60, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout

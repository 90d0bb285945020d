"""A reader who types in a page's examples, one after another."""

import ast
import asyncio
import contextlib
import functools
import os
import pty
import re
import shlex
import subprocess
import sys

import pika

from .api import Api
from .programs import TAILRACE, require

# Installing and serving, what never ends, and synopses. tests/docs/test_pages.py checks their commands and options.
_NOT_RUN = re.compile(
    r"(\w+=\S+ )?(python3 -m venv|pip|apt|make|docker|useradd|install|systemctl|rabbitmqctl|/opt/\S+|tailrace serve) "
    r"|tailrace serve$|tail -F|.* --follow|.* \| source$|tailrace \w+ STREAM"
)
_URI = re.compile(r"(amqp|rabbitmq-stream(?:\+tls)?)://(?:\w+:\w+@)?([\w.]+)(?::\d+)?")
_HOST_AND_PORT = re.compile(r"(?<![@\w.])([a-z][\w.]*):(5552|15672)\b")
_THIS_BROKER = ("localhost", "broker", "broker.example.org")


def runnable(page):
    return [
        example
        for example in page.examples
        if example.language == "python" or (example.language == "sh" and not _NOT_RUN.match(example.text))
    ]


class Reader:
    """Has a terminal and answers yes. Addresses are changed to those of `here`, or of `there` for another host."""

    def __init__(self, page, folder, here, there):
        self.page, self.folder, self.here, self.there = page, folder, here, there
        self.left = runnable(page)
        self.exits = contextlib.ExitStack()
        self.api, self.api_there = (self.exits.enter_context(Api(broker)) for broker in (here, there))
        self._prelude = [f'tailrace() {{ {shlex.join(TAILRACE)} "$@"; }}', f"export TAILRACE_URI={here.stream_uri}"]
        self.write("bill", "#!/bin/sh\ncat > billed\n").chmod(0o755)

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def channel(self, broker=None):
        address = pika.URLParameters((broker or self.here).amqp_uri)
        channel = self.exits.enter_context(pika.BlockingConnection(address)).channel()
        channel.confirm_delivery()
        return channel

    def follow(self, until=None, **names):
        """Run the examples before the next one that holds `until`, and return their output.

        A Python example is a program, unless it is given `names` to use.
        """
        output = ""
        while self.left and not (until and until in self.left[0].text):
            language, text = self.left.pop(0)
            if language == "sh":
                output += self.shell(text)
            elif names:
                code = compile(self.localize(text), self.page.path, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
                if (awaitable := eval(code, names)) is not None:
                    self.loop.run(awaitable)
            else:
                self.write("example.py", self.localize(text))
                runner = "-m pytest -q -p no:cacheprovider" if "def test_" in text else ""
                output += self.shell(f"{shlex.quote(sys.executable)} {runner} example.py")
        return output

    @functools.cached_property
    def loop(self):
        return self.exits.enter_context(asyncio.Runner())

    def shell(self, command, status=0):
        command = self.localize(command).replace("curl ", "curl --fail-with-body --silent --noproxy '*' ")
        if "curl " in command:
            require("curl", "apt install curl")
        if re.match(r"export |\w+\(\)", command):
            self._prelude.append(command)
            return ""
        keyboard, terminal = pty.openpty()
        try:
            os.write(keyboard, b"y\n")
            script = ["bash", "-o", "pipefail", "-c", "\n".join([*self._prelude, command])]
            done = subprocess.run(script, stdin=terminal, capture_output=True, text=True, cwd=self.folder, timeout=60)
        finally:
            os.close(keyboard)
            os.close(terminal)
        assert done.returncode == status, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout

    def localize(self, text):
        def port(host, listener):
            return (self.here if host in _THIS_BROKER else self.there).ports[listener]

        text = _URI.sub(lambda m: f"{m[1]}://guest:guest@127.0.0.1:{port(m[2], m[1].removeprefix('rabbitmq-'))}", text)
        text = _HOST_AND_PORT.sub(lambda m: f"127.0.0.1:{port(m[1], 'stream' if m[2] == '5552' else 'http')}", text)
        return re.sub(r" /(backups|var/lib)/", " ./", text)

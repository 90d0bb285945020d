"""A broker in a process of its own, for tests."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final, Self

from .addresses import Addresses
from .config.syntax import read_text

# -P keeps the current folder off the path, so that this runs the same Tailrace as the caller.
COMMAND: Final = (sys.executable, "-P", "-m", "tailrace")
_STOP_SECONDS: Final = 30
_PROTOCOLS: Final = ("stream", "amqp", "http")


class BrokerProcessError(Exception):
    """The broker did not start, or did not stop cleanly. The text holds its log."""


class BrokerProcess(Addresses):
    """`tailrace serve` on free ports, which it keeps across restarts. As a context manager, it runs for the block.

    Its data, configuration and log go in `folder`. `arguments` are added to the command line, `config` is the text of
    the configuration file, and `options` go to `subprocess.Popen`.
    """

    def __init__(
        self, folder: str | Path, *arguments: object, config: str = "", command: Sequence[str] = COMMAND, **options: Any
    ) -> None:
        keys = {setting.key: setting.value for setting in read_text(config, "config")}
        login = keys.get("default_user", "guest"), keys.get("default_pass", "guest"), keys.get("default_vhost", "/")
        super().__init__(dict.fromkeys(_PROTOCOLS, 0), *login)
        Path(folder).mkdir(parents=True, exist_ok=True)
        self.data_dir = Path(folder, "data")
        self.config_file = Path(folder, "tailrace.conf")
        self.config_file.write_text(config, "utf-8")
        self.process: subprocess.Popen[bytes] | None = None
        self.ready_line = ""
        self._log_file = Path(folder, "log")
        self._command = [*command, "serve", f"--data-dir={self.data_dir}", f"--config={self.config_file}"]
        self._arguments = list(map(str, arguments))
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TAILRACE_")}
        self._options: dict[str, Any] = {"env": environment, **options}

    @property
    def pid(self) -> int | None:
        return self.process.pid if self.process else None

    @property
    def log(self) -> str:
        return self._log_file.read_text("utf-8", "replace")

    def start(self) -> None:
        """Returns once every listener accepts."""
        command = [*self._command, *(f"--{name}-port={self.ports[name]}" for name in _PROTOCOLS), *self._arguments]
        with self._log_file.open("ab") as log:
            self.process = process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, **self._options)
        assert process.stdout is not None
        try:
            with process.stdout as output:
                self.ready_line = os.fsdecode(output.readline())
        except BaseException:
            self.kill()
            raise
        if not self.ready_line.startswith("ready"):
            self.process = None
            raise BrokerProcessError(f"The broker ended with status {process.wait()}:\n{self.log}")
        listeners = re.findall(r" ([a-z+]+)=\S+:(\d+)", self.ready_line.partition(" data=")[0])
        self.ports |= {name: int(port) for name, port in listeners}

    def stop(self) -> None:
        """Stop it cleanly, if it is running."""
        if status := self._end(signal.SIGTERM):
            raise BrokerProcessError(f"The broker ended with status {status}:\n{self.log}")

    def kill(self) -> None:
        """kill -9."""
        self._end(signal.SIGKILL)

    def restart(self) -> None:
        self.stop()
        self.start()

    def kill_and_restart(self) -> None:
        self.kill()
        self.start()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _end(self, signal_number: int) -> int:
        process, self.process = self.process, None
        if process is None:
            return 0
        process.send_signal(signal_number)
        try:
            return process.wait(_STOP_SECONDS)
        finally:
            process.kill()
            process.wait()

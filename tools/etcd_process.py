"""An etcd on loopback, in a process of its own: for trying a cluster out, and for tests."""

import contextlib
import shutil
import socket
import subprocess
import time
from pathlib import Path
from typing import Final, Self

from .process import BrokerProcessError

_START_SECONDS: Final = 60


class EtcdProcess:
    """One member of etcd. As a context manager, it runs for the block. Its data and log go in `folder`."""

    def __init__(self, folder: Path, *arguments: str) -> None:
        if not shutil.which("etcd"):
            raise BrokerProcessError("etcd is not on the path. Install Debian's etcd-server, or conda-forge's etcd.")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http{'s' * any('--cert-file' in each for each in arguments)}://127.0.0.1:{self.port}"
        self.process: subprocess.Popen[bytes] | None = None
        folder.mkdir(parents=True, exist_ok=True)
        self._log_file = folder / "log"
        self._command = [
            "etcd",
            f"--data-dir={folder / 'data'}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            "--listen-peer-urls=http://127.0.0.1:0",
            "--auto-compaction-retention=1",
            *arguments,
        ]

    def start(self) -> None:
        with self._log_file.open("ab") as log:
            self.process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        deadline = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
                return
            time.sleep(0.02)
        self.stop()
        raise BrokerProcessError(f"etcd did not start:\n{self._log_file.read_text('utf-8', 'replace')}")

    def stop(self) -> None:
        """etcd syncs every write, so it needs no clean stop."""
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

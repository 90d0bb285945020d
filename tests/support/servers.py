"""Brokers in processes of their own: Tailrace, and a real RabbitMQ to compare it with."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from .programs import TAILRACE, TESTS, free_ports, serving


class Server:
    """Where a broker listens. `ports` maps a listener (stream, amqp, http, stream+tls, amqps, https) to its port."""

    host = "127.0.0.1"
    pid = None

    def __init__(self, ports):
        self.ports = ports

    stream_port = property(lambda self: self.ports["stream"])
    amqp_port = property(lambda self: self.ports["amqp"])
    http_port = property(lambda self: self.ports["http"])
    stream_uri = property(lambda self: f"rabbitmq-stream://guest:guest@{self.host}:{self.stream_port}/%2F")
    amqp_uri = property(lambda self: f"amqp://guest:guest@{self.host}:{self.amqp_port}/%2F")
    http_url = property(lambda self: f"http://{self.host}:{self.http_port}")


class BrokerProcess(Server):
    """`tailrace serve` on free ports, which it keeps across restarts. As a context manager, it runs for the block.

    `config` is the text of its configuration file, and `options` go to `subprocess.Popen`.
    """

    def __init__(self, folder, *arguments, config="", command=TAILRACE, **options):
        super().__init__({"stream": 0, "amqp": 0, "http": 0})
        Path(folder).mkdir(parents=True, exist_ok=True)
        self.data_dir = Path(folder, "data")
        self.config_file = Path(folder, "tailrace.conf")
        self.config_file.write_text(config)
        self.process = None
        self._log_file = Path(folder, "log")
        self._command = [*command, "serve", "--data-dir", self.data_dir, "--config", self.config_file]
        self._arguments = list(map(str, arguments))
        self._options = options

    pid = property(lambda self: self.process.pid)
    log = property(lambda self: self._log_file.read_text())

    def start(self):
        ports = [f"--{name}-port={self.ports[name]}" for name in ("stream", "amqp", "http")]
        with self._log_file.open("ab") as log:
            command = [*self._command, *ports, *self._arguments]
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, **self._options)
        with self.process.stdout as output:
            self.ready_line = output.readline()
        if not self.ready_line.startswith("ready"):
            status, self.process = self.process.wait(), None
            raise RuntimeError(f"the broker ended with status {status}:\n{self.log}")
        self.ports |= {name: int(port) for name, port in re.findall(r" ([a-z+]+)=\S+:(\d+)", self.ready_line)}

    def kill(self):
        """kill -9."""
        self._end(signal.SIGKILL)

    def stop(self):
        """Stop it cleanly. Fails if it had crashed, or has logged an error that it did not expect."""
        if self.process is not None:
            status = self._end(signal.SIGTERM)
            assert status == 0, f"the broker ended with status {status}:\n{self.log}"
            assert "Traceback" not in self.log, self.log

    def restart(self):
        self.stop()
        self.start()

    def kill_and_restart(self):
        self.kill()
        self.start()

    def _end(self, signal_number):
        process, self.process = self.process, None
        process.send_signal(signal_number)
        try:
            return process.wait(30)
        finally:
            process.kill()
            process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()


RABBITMQ_CONFIG = """\
stream.listeners.tcp.1 = 127.0.0.1:{stream}
stream.advertised_host = localhost
listeners.tcp.1 = 127.0.0.1:{amqp}
management.tcp.ip = 127.0.0.1
management.tcp.port = {http}
distribution.listener.interface = 127.0.0.1
log.console = true
log.console.level = warning
log.file = false
"""
RABBITMQ_PLUGINS = """[rabbitmq_stream, rabbitmq_stream_management, rabbitmq_shovel, rabbitmq_shovel_management,
rabbitmq_federation, rabbitmq_federation_management, rabbitmq_consistent_hash_exchange]."""


@contextlib.contextmanager
def rabbitmq_server(config=""):
    """A real RabbitMQ on free loopback ports, with `config` added to its rabbitmq.conf.

    With no `config`, RABBITMQ_PEER_PORTS=STREAM,AMQP,HTTP names one that is already running on this machine instead.
    """
    names = ("stream", "amqp", "http")
    if not config and (running := os.environ.get("RABBITMQ_PEER_PORTS")):
        yield Server(dict(zip(names, map(int, running.split(",")), strict=True)))
        return
    home = Path(os.environ.get("RABBITMQ_PEER_HOME") or TESTS.parent / ".rabbitmq")
    path = os.pathsep.join([str(home / "lib/rabbitmq/sbin"), str(home / "bin"), os.environ["PATH"]])
    if not shutil.which("rabbitmq-server", path=path):
        pytest.skip("RabbitMQ is missing: run `make rabbitmq`, which needs micromamba")
    *ports, distribution_port, epmd_port = free_ports(5)
    server = Server(dict(zip(names, ports, strict=True)))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rabbitmq.conf").write_text(RABBITMQ_CONFIG.format(**server.ports) + config)
        Path(folder, "plugins").write_text(RABBITMQ_PLUGINS)
        env = {
            **os.environ,
            "PATH": path,
            "HOME": folder,
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(epmd_port),
            "RABBITMQ_NODENAME": "peer@localhost",
            "RABBITMQ_DIST_PORT": str(distribution_port),
            "RABBITMQ_CONFIG_FILE": f"{folder}/rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{folder}/plugins",
            "RABBITMQ_MNESIA_BASE": f"{folder}/db",
            "RABBITMQ_LOG_BASE": f"{folder}/logs",
            "RABBITMQ_PID_FILE": f"{folder}/pid",
        }
        # Left to itself, Erlang starts its port mapper as a daemon that outlives the node.
        with (
            serving(["epmd"], [epmd_port], f"{folder}/log", env=env),
            serving(["rabbitmq-server"], ports, f"{folder}/log", env=env),
        ):
            server.pid = int(Path(folder, "pid").read_text())
            yield server

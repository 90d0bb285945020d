"""Brokers in processes of their own: Tailrace, and a real RabbitMQ to compare it with."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tailrace.tools import process
from tailrace.tools.addresses import Addresses

from .programs import TESTS, free_ports, serving


class BrokerProcess(process.BrokerProcess):
    def stop(self):
        """Also fails if the broker has logged an error that it did not expect."""
        super().stop()
        assert "Traceback" not in self.log, self.log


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
def rabbitmq_server(config="", private=False, joins=None):
    """A real RabbitMQ on free loopback ports, with `config` added to its rabbitmq.conf.

    Unless it has a `config` or is `private`, RABBITMQ_PEER_PORTS=STREAM,AMQP,HTTP names one that is already running on
    this machine instead. One that is started here has a `pid`, and the `environment` to run `rabbitmqctl` in.
    `joins` is another of those, whose cluster it enters.
    """
    names = ("stream", "amqp", "http")
    if not (config or private or joins) and (running := os.environ.get("RABBITMQ_PEER_PORTS")):
        yield Addresses(dict(zip(names, map(int, running.split(",")), strict=True)))
        return
    home = Path(os.environ.get("RABBITMQ_PEER_HOME") or TESTS.parent / ".rabbitmq")
    path = os.pathsep.join([str(home / "lib/rabbitmq/sbin"), str(home / "bin"), os.environ["PATH"]])
    if not shutil.which("rabbitmq-server", path=path):
        pytest.skip("RabbitMQ is missing: run `make rabbitmq`, which needs micromamba")
    *ports, distribution_port, epmd_port = free_ports(5)
    server = Addresses(dict(zip(names, ports, strict=True)))
    if joins:
        config += "cluster_formation.peer_discovery_backend = classic_config\n"
        config += "cluster_formation.classic_config.nodes.1 = peer@localhost\n"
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
        if joins:  # The home folder has the cookie.
            env |= {key: joins.environment[key] for key in ("HOME", "ERL_EPMD_PORT")}
            env["RABBITMQ_NODENAME"] = f"peer{distribution_port}@localhost"
        # Left to itself, Erlang starts its port mapper as a daemon that outlives the node.
        with (
            contextlib.nullcontext() if joins else serving(["epmd"], [epmd_port], f"{folder}/log", env=env),
            serving(["rabbitmq-server"], ports, f"{folder}/log", env=env),
        ):
            server.pid = int(Path(folder, "pid").read_text())
            server.environment = env
            yield server

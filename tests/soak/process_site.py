"""A real broker process as a site for the simulator's workloads."""

import contextlib
import shlex
import tempfile
import time
from random import Random

import click
import trio

from simulator.disk_checks import orphans
from simulator.peers import LostError
from support.api import Api
from support.servers import BrokerProcess
from tailrace.segments.disk import LocalDisk
from tailrace.segments.repair import Repair
from tailrace.tools.process import COMMAND

command_option = click.option("--tailrace", "command", default=shlex.join(COMMAND), help="The command to test.")


class ProcessSite:
    def __init__(self, server):
        self.server = server
        self._is_up = trio.Event()
        self._is_up.set()

    async def connect(self, protocol):
        await self._is_up.wait()
        try:
            return await trio.open_tcp_stream(self.server.host, self.server.ports[protocol])
        except OSError:
            raise LostError from None

    def uri(self, protocol, seen_from):
        return "amqp://" if protocol == "amqp" else "rabbitmq-stream://"

    async def put_parameter(self, component, name, value):
        await self.http(lambda api: api.put(f"parameters/{component}/%2F/{name}", {"value": value}))

    def age_bound(self):
        return time.time() + 0.001

    async def http(self, call):
        api = Api(self.server)
        with api.http:
            return await trio.to_thread.run_sync(call, api)

    async def kill_and_restart(self):
        self._is_up = trio.Event()
        self.server.kill()
        await trio.to_thread.run_sync(self.server.start)
        self._is_up.set()

    async def delete_everything(self):
        def delete(api):
            for each in api.get("parameters"):
                api.delete(f"parameters/{each['component']}/%2F/{each['name']}")
            for each in api.get("queues"):
                api.http.delete(f"queues/%2F/{each['name']}")  # A queue goes with its stream.

        await self.http(delete)


@contextlib.contextmanager
def temporary_broker(command):
    config = "stream.compress_after = 0.5"
    with (
        tempfile.TemporaryDirectory(prefix="tailrace-soak-") as folder,
        BrokerProcess(folder, config=config, command=shlex.split(command)) as server,
    ):
        yield server


def stop_and_check_files(server):
    """Return the store's state."""
    server.stop()
    with contextlib.closing(LocalDisk(server.data_dir / "stores" / "0")) as disk:
        repair = Repair(disk, Random(0))
        assert not repair.is_needed, f"verify found {repair.findings + repair.losses}"
        left = orphans(disk, repair.state)
        assert not left, f"nothing refers to {left}"
    return repair.state

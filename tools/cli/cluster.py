"""`tailrace cluster`."""

import contextlib
import signal
import tempfile
from pathlib import Path
from typing import Final

import click
import trio

from ...segments.disk import LocalDisk
from ...streams.cluster import steering
from ...streams.cluster.registry import Registry
from ...streams.cluster.replica import detach_replica
from ...streams.cluster.settings import ClusterSettings
from ...streams.replication import MARK_PATH
from ..config.listeners import DEFAULT_PORTS, Overrides
from ..config.load import load_config
from ..etcd_process import EtcdProcess
from ..member import open_etcd
from ..process import BrokerProcess
from .admin import Admin, Json
from .manners import confirm, json_option, print_json, print_rows, tell, yes_option
from .options import uri_option
from .stores import data_dir_option
from .waiting import drain_node, wait_until

_ETCD_SECONDS: Final = 5.0
_timeout_option = click.option(
    "--timeout", type=click.FloatRange(0), default=60, metavar="SECONDS", help="How long to wait.  [default: 60]"
)


@click.group()
def cluster() -> None:
    """See and steer a cluster. A node joins one with `tailrace serve --etcd URL --node NAME`."""


@cluster.command()
@uri_option
@click.option("--etcd", metavar="URL", help="Ask etcd, which works while no node does.")
@click.option(
    "--config", type=click.Path(exists=True, path_type=Path), metavar="FILE", help="Likewise, as a node would."
)
@json_option
def status(uri: str, etcd: str | None, config: Path | None, as_json: bool) -> None:
    """Show the nodes, and each store's leader and replicas."""
    if etcd or config:
        found = trio.run(_ask_etcd, etcd, config)
    else:
        with Admin(uri) as admin:
            found = admin.get("cluster")
    if as_json:
        print_json(found)
        return
    states = [
        {**each, "state": ("up" if each["up"] else "down") + ", drained" * each["drained"]} for each in found["nodes"]
    ]
    print_rows(states, ("name", "state", "address", "release", "alarms"))
    click.echo()
    print_rows(found["stores"], ("store", "state", "leader", "epoch", "in_sync", "replicas", "streams", "queues"))


async def _ask_etcd(url: str | None, config: Path | None) -> Json:
    found = load_config(config, Overrides(None, {}, 0, (url,) if url else (), "observer")).cluster
    assert found is not None
    async with open_etcd(found.etcd, _ETCD_SECONDS) as etcd:
        view = await Registry(etcd).refresh_from_any(len(found.etcd.urls))
    if view.charter is None:
        raise click.ClickException(f"etcd has no cluster under {found.etcd.prefix}. Give a node's file as --config.")
    return steering.describe(view, ClusterSettings(**found.settings).quorum)


@cluster.command()
@click.argument("node")
@uri_option
@_timeout_option
def drain(node: str, uri: str, timeout: float) -> None:
    """Have other nodes lead a node's stores, until `revive`. It keeps its replicas."""
    with Admin(uri) as admin:
        drain_node(admin, node, timeout)
    tell(f"Node {node} is drained, and leads no store.")


@cluster.command()
@click.argument("node")
@uri_option
def revive(node: str, uri: str) -> None:
    """Let a drained node lead again. `rebalance` gives it its share."""
    with Admin(uri) as admin:
        admin.call("DELETE", "cluster", "nodes", node, "drain")


@cluster.command()
@click.argument("node")
@uri_option
@yes_option
def remove(node: str, uri: str, yes: bool) -> None:
    """Take out a node that is down or drained. Other nodes, if there are any, take its replicas."""
    with Admin(uri) as admin:
        confirm(f"Remove node {node!r} from the cluster of {admin.address}", yes)
        admin.call("DELETE", "cluster", "nodes", node)


@cluster.command()
@uri_option
@_timeout_option
def rebalance(uri: str, timeout: float) -> None:
    """Spread leaders and replicas evenly over the nodes that are up and not drained."""

    def unfinished(found: Json) -> str | None:
        return next((f"store {each['store']} is still moving" for each in found["stores"] if each["plan"]), None)

    with Admin(uri) as admin:
        admin.call("POST", "cluster", "rebalance")
        found = wait_until(admin, timeout, unfinished)
    tell(" ".join(f"Store {each['store']} is led by {each['leader']}." for each in found["stores"]))


@cluster.command()
@click.option("--nodes", type=click.IntRange(1, 9), default=3, show_default=True, help="How many to start.")
@click.option("--port-offset", type=click.IntRange(0, 30000), default=0, metavar="N", help="Add N to every port.")
def local(nodes: int, port_offset: int) -> None:
    """Try a cluster out: run etcd and some nodes on loopback until Ctrl-C. Their data is removed then.

    The first node has the usual ports, and each further one the next.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tailrace-")))
        etcd = stack.enter_context(EtcdProcess(folder / "etcd"))
        for number in range(nodes):
            name = f"node{number + 1}"
            node = BrokerProcess(folder / name, f"--etcd={etcd.url}", f"--node={name}", start_new_session=True)
            node.ports = {protocol: port + port_offset + number for protocol, port in DEFAULT_PORTS.items()}
            stack.callback(node.kill)
            node.start()
            click.echo(f"{name} pid={node.pid} {node.ready_line.removeprefix('ready ')}", nl=False)
        with Admin(node.http_url) as admin:
            wait_until(admin, 60, lambda found: any(len(each["in_sync"]) < min(nodes, 3) for each in found["stores"]))
        click.echo(f"ready etcd={etcd.url} logs={folder}")
        while True:
            signal.pause()


@cluster.command()
@data_dir_option
@yes_option
def detach(data_dir: Path, yes: bool) -> None:
    """Free a stopped node's data from its cluster, to run alone or to found a new one."""
    with contextlib.ExitStack() as stack:
        folders = sorted(path for path in (data_dir / "stores").glob("*") if path.is_dir())
        disks = [stack.enter_context(contextlib.closing(LocalDisk(path))) for path in folders]
        if not any(MARK_PATH in disk.names("") for disk in disks):
            raise click.ClickException(f"{data_dir} does not belong to a cluster. Check --data-dir.")
        confirm(f"Detach {data_dir}, which then lacks whatever it was not in sync with, and cannot rejoin", yes)
        for disk in disks:
            detach_replica(disk)
    tell(f"Detached {data_dir}.")

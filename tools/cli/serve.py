"""`tailrace serve`."""

import contextlib
import logging
import resource
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import trio
from click.core import ParameterSource

from ... import __version__
from ...streams.memory import reuse_freed_buffers
from .. import systemd
from ..collector import Collector, collect_only_the_young
from ..config.cluster import ClusterConfig
from ..config.listeners import DEFAULT_PORTS, Overrides
from ..config.load import Config, load_config
from ..logs import LEVELS, start_logging
from ..node import run_node

_PORT = click.IntRange(0, 65535)
_DESCRIPTORS_MAX = 2**20
_THREAD_SWITCH_SECONDS = 0.0003
"""While a thread runs Python, as for an export, the loop waits this long after each system call. Usually 5 ms."""

logger = logging.getLogger(__name__)


def _option[F: Callable[..., Any]](name: str, **details: Any) -> Callable[[F], F]:
    return click.option(f"--{name}", envvar=f"TAILRACE_{name.upper().replace('-', '_')}", **details)


@click.command()
@_option("data-dir", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="Where to keep the data.")
@_option("temporary", is_flag=True, help="Keep the data in a folder that is removed at exit.")
@_option("config", type=click.Path(exists=True, path_type=Path), metavar="FILE", help="A file like rabbitmq.conf.")
@_option("bind", metavar="ADDRESS", help="The address to listen on.  [default: 127.0.0.1]")
@_option("stream-port", type=_PORT, metavar="PORT", help="For the Stream protocol.  [default: 5552]")
@_option("amqp-port", type=_PORT, metavar="PORT", help="For AMQP.  [default: 5672]")
@_option("http-port", type=_PORT, metavar="PORT", help="For the HTTP API.  [default: 15672]")
@_option(
    "port-offset",
    type=click.IntRange(0, 65535 - max(DEFAULT_PORTS.values())),
    default=0,
    metavar="N",
    help="Add N to every default port, for a second broker on one machine.",
)
@_option("etcd", multiple=True, metavar="URL", help="Join the cluster in this etcd. Give several with commas.")
@_option("node", metavar="NAME", help="This node's name in the cluster.")
@_option("log-level", type=click.Choice(list(LEVELS)), metavar="LEVEL", help="debug, info, warning, error or none.")
@_option("log-format", type=click.Choice(["text", "json"]), help="How to write the log.  [default: text]")
def serve(
    data_dir: Path | None,
    temporary: bool,
    config: Path | None,
    bind: str | None,
    stream_port: int | None,
    amqp_port: int | None,
    http_port: int | None,
    port_offset: int,
    etcd: tuple[str, ...],
    node: str | None,
    log_level: str | None,
    log_format: str | None,
) -> None:
    """Run a broker until SIGTERM or Ctrl-C.

    Port 0 picks a free one. Every option is also TAILRACE_<OPTION> in the environment, as in TAILRACE_DATA_DIR.
    """
    ports = {"stream": stream_port, "amqp": amqp_port, "http": http_port}
    folder = _choose_folder(data_dir, temporary)
    loaded = load_config(config, Overrides(bind, ports, port_offset, etcd, node))
    start_logging(log_level or loaded.log_level, log_format or loaded.log_format)
    _allow_more_descriptors()
    reuse_freed_buffers()
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
    trio.run(_serve, folder, loaded)


def _choose_folder(data_dir: Path | None, temporary: bool) -> Path | None:
    """None for a temporary one."""
    if data_dir and temporary:
        given = click.get_current_context().get_parameter_source
        if given("data_dir") == given("temporary"):
            raise click.UsageError("Give --data-dir or --temporary, not both.")
        temporary = given("temporary") == ParameterSource.COMMANDLINE
    if temporary:
        return None
    if data_dir:
        return data_dir.absolute()
    import platformdirs

    return platformdirs.user_data_path("tailrace")


def _allow_more_descriptors() -> None:
    """The usual soft limit of 1,024 is there for programs that use select(), and would cap the connections."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DESCRIPTORS_MAX if hard == resource.RLIM_INFINITY else hard
    with contextlib.suppress(ValueError, OSError):  # macOS has a lower ceiling than it reports.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


async def _serve(data_dir: Path | None, config: Config) -> None:
    collect_only_the_young()
    request_stop = partial(signal.raise_signal, signal.SIGTERM)

    async def run_alone() -> None:
        async with run_node(data_dir, config) as node:
            node.http.request_stop = request_stop
            _announce(node.listening, node.data_dir)
            await Collector(lambda: [node.broker]).run()

    async def run_in(cluster: ClusterConfig) -> None:
        from ..member import run_member  # A single node does not load the cluster.

        async with run_member(data_dir, config, cluster) as node:
            node.request_stop = request_stop
            _announce(node.listening, node.data_dir)
            await Collector(node.brokers).run()

    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run_alone if config.cluster is None else partial(run_in, config.cluster))
            await anext(signals)  # Also while a member still waits for etcd.
            logger.info("Stopping.")
            systemd.notify("STOPPING=1")
            nursery.cancel_scope.cancel()


def _announce(listening: list[str], data_dir: Path) -> None:
    logger.info("Tailrace %s is serving %s.", __version__, data_dir)
    click.echo(f"ready {' '.join(listening)} data={data_dir}")
    systemd.notify("READY=1")

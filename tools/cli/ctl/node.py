"""Verbs about the node itself, most of them from rabbitmq-diagnostics."""

import socket
import time
from typing import Final

import click

from ...config import values
from ..admin import AdminError, Json, UnreachableError
from .verb import Run, Verbs

verbs = Verbs()

UNITS: Final = {"bytes": 1, "mb": 10**6, "megabytes": 10**6, "gb": 10**9, "gigabytes": 10**9}
_PURPOSES: Final = {
    "amqp": "AMQP 0-9-1 and AMQP 1.0",
    "amqp/ssl": "AMQP 0-9-1 and AMQP 1.0 over TLS",
    "http": "HTTP API",
    "https": "HTTP API over TLS (HTTPS)",
    "http/prometheus": "Prometheus exporter API over HTTP",
    "https/prometheus": "Prometheus exporter API over HTTP with TLS",
}
_ALARM_TITLES: Final = {
    "memory": "Memory",
    "disk": "Free disk space",
    "queue": "Stream or queue",
    "replicas": "Too few replicas",
    "replica disk": "Replica's disk space",
}


def _size(run: Run, count: int) -> str:
    unit = run.options["unit"].lower()
    return f"{count if unit == 'bytes' else round(count / UNITS[unit], 4)} {unit}"


def _listeners(run: Run) -> list[Json]:
    return [{**each, "purpose": _PURPOSES.get(each["protocol"], each["protocol"])} for each in run.status["listeners"]]


def _listener_lines(run: Run) -> list[str]:
    line = "Interface: {interface}, port: {port}, protocol: {protocol}, purpose: {purpose}"
    return [line.format_map(listener) for listener in _listeners(run)]


def _alarm_lines(run: Run) -> list[str]:
    alarms = run.status["alarms"]
    return [f"{_ALARM_TITLES[each['resource']]} alarm on node {each['node']}: {each['reason']}" for each in alarms]


def _memory_lines(run: Run) -> list[str]:
    memory = run.status["memory"]
    parts = sorted(((size, name) for name, size in memory.items() if isinstance(size, int)), reverse=True)
    return [f"{name}: {_size(run, size)} ({round(100 * size / memory['total']['rss'], 2)}%)" for size, name in parts]


@verbs("[--unit bytes|mb|gb]")
def status(run: Run) -> None:
    """Show the node's version, alarms, memory, disk, totals and listeners."""
    facts = run.status
    run.say(f"Status of node {facts['node']} ...")
    limit, share = _size(run, facts["vm_memory_high_watermark_limit"]), facts["vm_memory_high_watermark_setting"]
    watermark = f"{share['relative']} of available memory, computed to: {limit}" if "relative" in share else limit
    sections = {
        "Runtime": [
            f"OS PID: {facts['pid']}",
            f"OS: {facts['os']}",
            f"Uptime (seconds): {facts['uptime']}",
            f"Product name: {facts['product_name']}",
            f"Product version: {facts['product_version']}",
            f"RabbitMQ version: {facts['rabbitmq_version']}",
            f"Node name: {facts['node']}",
            f"Cluster name: {facts['cluster_name']}",
            f"Python version: {facts['python_version']}",
        ],
        **({"Paused": [facts["paused"]]} if facts["paused"] else {}),
        **({"Damage": facts["damage"]} if facts["damage"] else {}),
        "Data directory": [f"Node data directory: {facts['data_directory']}"],
        "Alarms": _alarm_lines(run) or ["(none)"],
        "Memory": [
            f"Total memory used: {_size(run, facts['memory']['total']['rss'])}",
            "Calculation strategy: rss",
            f"Memory high watermark setting: {watermark}",
            "",
            *_memory_lines(run),
        ],
        "Free Disk Space": [
            f"Low free disk space watermark: {_size(run, facts['disk_free_limit'])}",
            f"Free disk space: {_size(run, facts['disk_free'])}",
        ],
        "Totals": [f"{key.replace('_', ' ').capitalize()}: {count}" for key, count in facts["totals"].items()],
        "Listeners": _listener_lines(run),
    }
    lines = [line for title, body in sections.items() for line in (title, "", *body, "")]
    run.report(lines[:-1], {**facts, "listeners": _listeners(run)})


@verbs()
def ping(run: Run) -> None:
    """Succeed if the broker answers."""
    run.say(f"Will ping {run.admin.address}. Timeout: {int(run.options['timeout'] * 1000)} ms.")
    run.admin.get("whoami")
    run.report(["Ping succeeded"], {"result": "ok"})


@verbs()
@verbs(name="is_running")
@verbs(name="node_health_check")
def check_running(run: Run) -> None:
    """Succeed if the broker can complete a commit."""
    run.admin.get("health", "checks", "metadata-store", "initialized")  # Unlike is-in-service, also while drained.
    run.report([f"Tailrace on {run.admin.address} is fully booted and running"], {"result": "ok"})


@verbs()
def await_startup(run: Run) -> None:
    """Wait until the broker serves, for up to --timeout."""
    deadline = time.monotonic() + run.options["timeout"]
    while True:
        try:
            return check_running(run)
        except AdminError as error:  # A member of a cluster answers 503 until it finds a leader.
            if not (isinstance(error, UnreachableError) or error.status == 503) or time.monotonic() >= deadline:
                raise
        time.sleep(0.1)


@verbs()
def check_virtual_hosts(run: Run) -> None:
    """Fail if damage has been found in a log."""
    run.admin.get("health", "checks", "virtual-hosts")
    run.report([f"Node {run.admin.address} reported all vhosts as running"], {"result": "ok"})


@verbs()
def check_port_connectivity(run: Run) -> None:
    """Fail unless every listener accepts a connection at the address that the HTTP API is reached at."""
    ports = [listener["port"] for listener in run.status["listeners"]]
    host = run.admin.http.base_url.host
    if closed := [port for port in ports if not _accepts(host, port)]:
        raise AdminError(f"Cannot connect to {host} on port {', '.join(map(str, closed))}.")
    line = f"Successfully connected to ports {', '.join(map(str, ports))} on node {run.admin.address}."
    run.report([line], {"result": "ok", "ports": ports})


def _accepts(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), 5).close()
    except OSError:
        return False
    return True


@verbs()
def alarms(run: Run) -> None:
    """List the alarms that block publishers."""
    node = run.status["node"]
    run.say(f"Asking node {node} to report any known resource alarms ...")
    lines = _alarm_lines(run) or [f"Node {node} reported no alarms, local or clusterwide"]
    run.report(lines, {"alarms": run.status["alarms"], "node": node, "result": "ok"})


@verbs()
def check_alarms(run: Run) -> None:
    """Fail if an alarm blocks publishers."""
    _require_no_alarm(run, "alarms")


@verbs()
def check_local_alarms(run: Run) -> None:
    """Fail if an alarm on this node blocks publishers."""
    _require_no_alarm(run, "local-alarms")


def _require_no_alarm(run: Run, check: str) -> None:
    run.admin.get("health", "checks", check)
    run.report([f"Node {run.admin.address} reported no alarms"], {"result": "ok"})


@verbs()
def listeners(run: Run) -> None:
    """List the addresses that the broker listens on."""
    node = run.status["node"]
    run.say(f"Asking node {node} to report its protocol listeners ...")
    run.report(_listener_lines(run), {"listeners": _listeners(run), "node": node, "result": "ok"})


@verbs("PORT")
def check_port_listener(run: Run, port: str) -> None:
    """Fail unless the broker listens on this port."""
    run.admin.get("health", "checks", "port-listener", port)
    run.report([f"A listener for port {port} is running on node {run.admin.address}."], {"result": "ok"})


@verbs("PROTOCOL")
def check_protocol_listener(run: Run, protocol: str) -> None:
    """Fail unless the broker listens for this protocol."""
    run.admin.get("health", "checks", "protocol-listener", protocol)
    run.report([f"A listener for protocol {protocol} is running on node {run.admin.address}."], {"result": "ok"})


@verbs("[--unit bytes|mb|gb]")
def memory_breakdown(run: Run) -> None:
    """Show what the broker's memory is used for."""
    run.say(f"Reporting memory breakdown on node {run.status['node']}...")
    run.report(_memory_lines(run), run.status["memory"])


def _watermark(relative: str | None, absolute: str) -> Json:
    try:
        return {"absolute": values.size(absolute)} if relative is None else {"relative": values.number(relative)}
    except ValueError as error:
        raise click.UsageError(f"The limit is invalid: {error}.") from None


@verbs("SHARE | absolute SIZE")
def set_vm_memory_high_watermark(run: Run, share: str, size: str | None = None) -> None:
    """Set the memory watermark, until the next start."""
    if (share == "absolute") != (size is not None):
        raise click.UsageError("Give a share such as 0.6, or `absolute` and a size.")
    body = _watermark(None if size else share, size or "")
    run.say(f"Setting memory threshold on {run.admin.address} to {size or share} ...")
    run.admin.call("PUT", "node", "memory-watermark", body=body)


@verbs("SIZE | mem_relative MULTIPLE")
def set_disk_free_limit(run: Run, size: str, multiple: str | None = None) -> None:
    """Set the free disk space below which publishers are blocked, until the next start."""
    if (size == "mem_relative") != (multiple is not None):
        raise click.UsageError("Give a size such as 2GB, or `mem_relative` and a number.")
    body = _watermark(multiple, size)
    limit = size if multiple is None else f"{multiple} times the total RAM"
    run.say(f"Setting disk free limit on {run.admin.address} to {limit} ...")
    run.admin.call("PUT", "node", "disk-free-limit", body=body)


@verbs()
def resume(run: Run) -> None:
    """Let links, retention and expiry run on a broker that was restored from a backup."""
    if not run.status["paused"]:
        run.say(f"Nothing is paused on {run.admin.address}.")
        return
    run.ask("Start the links, and delete what retention and expiry have passed,")
    run.say(f"Resuming links, retention and expiry on {run.admin.address} ...")
    run.admin.call("POST", "node", "resume")


@verbs()
@verbs(name="shutdown")
def stop(run: Run) -> None:
    """Stop the broker cleanly, and wait until it no longer listens."""
    run.say(f"Stopping and halting node {run.admin.address} ...")
    run.admin.call("POST", "node", "stop")
    url, deadline = run.admin.http.base_url, time.monotonic() + run.options["timeout"]
    while time.monotonic() < deadline:
        if not _accepts(url.host, url.port or (443 if url.scheme == "https" else 80)):
            return
        time.sleep(0.05)
    raise AdminError(f"The broker at {run.admin.address} was asked to stop, and still listens.")

"""Verbs for queues, exchanges, bindings, connections and links."""

from collections.abc import Callable

from ..admin import AdminError, Json
from .verb import FieldTable, Run, Verbs, choose_columns

verbs = Verbs()

_TABLES = ("arguments", "client_properties")


def _list(run: Run, path: list[str], columns: list[str], rename: Callable[[Json], Json] | None = None) -> None:
    """`rename` gives the columns that the HTTP API names otherwise."""
    rows = run.admin.get(*path, **({} if rename else {"columns": ",".join(columns)}))
    for row in rows:
        row.update(rename(row) if rename else {})
        row.update({key: FieldTable(row[key]) for key in _TABLES if key in row})
    run.table(rows, columns)


@verbs("[-p VHOST] [COLUMN]...")
def list_queues(run: Run, *asked: str) -> None:
    """List the queues and streams."""
    columns = choose_columns(
        asked,
        "name messages",
        "type state durable auto_delete exclusive arguments policy operator_policy effective_policy_definition "
        "consumers messages_ready messages_unacknowledged message_bytes message_bytes_ready "
        "message_bytes_unacknowledged disk_bytes node",
    )
    run.say(f"Timeout: {float(run.options['timeout'])} seconds ...")
    run.say(f"Listing queues for vhost {run.vhost} ...")
    _list(run, ["queues", run.vhost], columns)


@verbs("[-p VHOST] [COLUMN]...")
def list_exchanges(run: Run, *asked: str) -> None:
    """List the exchanges."""
    columns = choose_columns(asked, "name type", "durable auto_delete internal arguments policy")
    run.say(f"Listing exchanges for vhost {run.vhost} ...")
    _list(run, ["exchanges", run.vhost], columns)


@verbs("[-p VHOST] [COLUMN]...")
def list_bindings(run: Run, *asked: str) -> None:
    """List the bindings."""

    def rename(row: Json) -> Json:
        destination = {"destination_name": row["destination"], "destination_kind": row["destination_type"]}
        return {"source_name": row["source"], "source_kind": "exchange", **destination}

    columns = choose_columns(asked, "source_name source_kind destination_name destination_kind routing_key arguments")
    run.say(f"Listing bindings for vhost {run.vhost}...")
    _list(run, ["bindings", run.vhost], columns, rename)


@verbs("[COLUMN]...")
def list_connections(run: Run, *asked: str) -> None:
    """List the connections of every protocol. The pid of one is its name."""
    columns = choose_columns(
        asked,
        "user peer_host peer_port state",
        "pid name vhost protocol host port ssl ssl_protocol ssl_cipher timeout connected_at client_properties "
        "channels channel_max frame_max auth_mechanism recv_oct send_oct send_pend node",
    )
    run.say("Listing connections ...")
    _list(run, ["connections"], columns, lambda row: {"pid": row["name"]})


@verbs("[COLUMN]...")
def list_channels(run: Run, *asked: str) -> None:
    """List the channels. The pid of one is its name."""
    columns = choose_columns(
        asked,
        "pid user consumer_count messages_unacknowledged",
        "name connection number vhost state transactional confirm messages_uncommitted acks_uncommitted "
        "prefetch_count global_prefetch_count",
    )
    run.say("Listing channels ...")
    _list(run, ["channels"], columns, lambda row: {"pid": row["name"], "connection": row["connection_details"]["name"]})


@verbs("[-p VHOST] [COLUMN]...")
def list_consumers(run: Run, *asked: str) -> None:
    """List the consumers."""

    def rename(row: Json) -> Json:
        channel = row["channel_details"]
        return {"queue_name": row["queue"]["name"], "channel_pid": channel["name"] or channel["connection_name"]}

    default = "queue_name channel_pid consumer_tag ack_required prefetch_count active arguments"
    columns = choose_columns(asked, default, "activity_status")
    run.say(f"Listing consumers in vhost {run.vhost} ...")
    _list(run, ["consumers", run.vhost], columns, rename)


@verbs("[-p VHOST] QUEUE")
def purge_queue(run: Run, queue: str) -> None:
    """Remove a queue's ready messages."""
    run.ask(f"Remove the ready messages of queue {queue!r} in virtual host {run.vhost!r}")
    run.say(f"Purging queue '{queue}' in vhost '{run.vhost}' ...")
    run.admin.call("DELETE", "queues", run.vhost, queue, "contents")


@verbs("[-p VHOST] [--if-empty] [--if-unused] QUEUE")
def delete_queue(run: Run, queue: str) -> None:
    """Delete a queue or a stream."""
    conditions = {"if-empty": run.options["if_empty"], "if-unused": run.options["if_unused"]}
    run.ask(f"Delete queue {queue!r} in virtual host {run.vhost!r} and its messages")
    run.say(f"Deleting queue '{queue}' on vhost '{run.vhost}' ...")
    ready = run.admin.get("queues", run.vhost, queue, columns="messages_ready")["messages_ready"]
    run.admin.call("DELETE", "queues", run.vhost, queue, **conditions)
    run.report([f"Queue was successfully deleted with {ready} ready messages"], {"result": "ok", "messages": ready})


def _close(run: Run, explanation: str, *path: str) -> None:
    reason = " ".join(explanation.split()).encode(errors="replace")
    run.admin.request("DELETE", "connections", *path, headers={"x-reason": reason})


@verbs("PID EXPLANATION")
def close_connection(run: Run, pid: str, explanation: str) -> None:
    """Close a connection, named as in `list_connections pid`."""
    run.say(f"Closing connection {pid}, reason: {explanation}...")
    _close(run, explanation, pid)


@verbs("USER EXPLANATION")
def close_all_user_connections(run: Run, user: str, explanation: str) -> None:
    """Close a user's connections."""
    run.say(f"Closing connections of user {user}, reason: {explanation}...")
    _close(run, explanation, "username", user)


@verbs("[-p VHOST | --global] EXPLANATION")
def close_all_connections(run: Run, explanation: str) -> None:
    """Close the connections to one virtual host, or to all."""
    path = ["connections"] if run.options["everywhere"] else ["vhosts", run.vhost, "connections"]
    run.say(f"Closing all connections {'' if run.options['everywhere'] else f'in vhost {run.vhost} '}...")
    connections = run.admin.get(*path, columns="name")
    for connection in connections:
        try:
            _close(run, explanation, connection["name"])
        except AdminError as error:
            if error.status != 404:  # It has closed by itself meanwhile.
                raise
    run.report([f"Closed {len(connections)} connections"], {"result": "ok"})


def _links(run: Run, rows: list[Json], first: str) -> None:
    """Links differ in their fields, so the columns are those that occur."""
    run.table(rows, list(dict.fromkeys([*first.split(), *(key for row in rows for key in row)])))


@verbs("[-p VHOST]")
def shovel_status(run: Run) -> None:
    """List the shovels of every virtual host, or with -p of one."""
    run.say(f"Shovel status on node {run.admin.address}")
    _links(run, run.admin.get("shovels", *([] if run.options["vhost"] is None else [run.vhost])), "name type state")


@verbs("[--only-down]")
def federation_status(run: Run) -> None:
    """List the federation links."""
    run.say(f"Listing federation links on node {run.admin.address}...")
    links = run.admin.get("federation-links")
    _links(run, [link for link in links if link["status"] != "running" or not run.options["only_down"]], "upstream")

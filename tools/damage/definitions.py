"""Makes definitions and logs agree again after rounds of the journal were lost."""

from random import Random
from typing import Any, Final

import msgspec

from ...amqp_bridge.queues.arguments import CLASSIC, SOURCE_STREAM
from ...amqp_bridge.queues.private_lane import ENTRIES_KIND
from ...amqp_bridge.queues.rows import QueueRow
from ...protocol.amqp091.tables import decode_table, encode_table
from ...protocol.stream.chunk import CHUNK_KIND
from ...segments.repair import Repair
from ...segments.state import State
from ...streams.equivalence import describe
from ...streams.routing.router import BUILT_IN, BindingRow
from ...streams.stream import KIND as STREAM
from ...streams.stream_row import StreamRow, new_uid
from ...streams.vhost import VhostFacts
from .owners import log_owners, rows_by_vhost

_DEFAULT_VHOST: Final = "/"


def reconcile(repair: Repair, random: Random) -> list[str]:
    """Change the state that `repair` will commit, and return a sentence for each change."""
    state = repair.state
    changes = _drop_dangling(state)
    owners = log_owners(state)
    for log_id in sorted(owners.keys() - state.logs.keys()):
        repair.add_log(log_id)
        changes.append(f"The messages of {owners[log_id]} were all in the lost rounds.")
    for log_id in sorted(state.logs.keys() - owners.keys()):
        changes += _adopt(repair, log_id, random)
    vhosts = state.tables.setdefault("vhosts", {})
    for table, rows in list(state.tables.items()):
        kind, _, vhost = table.partition(":")
        if rows and kind in ("streams", "queues") and (vhost,) not in vhosts:
            vhosts[vhost,] = msgspec.msgpack.encode(VhostFacts())
            changes.append(f"The vhost {vhost!r} is created again. Check its permissions.")
    return changes


def _drop_dangling(state: State) -> list[str]:
    changes = []
    for vhost, key, _ in rows_by_vhost(state, "queues", QueueRow):
        state.tables.get(f"streams:{vhost}", {}).pop(key, None)  # Of two with one name, the stream gets a new one.
    for vhost, key, queue in rows_by_vhost(state, "queues", QueueRow):
        streams = state.tables.get(f"streams:{vhost}", {})
        if queue.has_source and (decode_table(queue.arguments)[SOURCE_STREAM],) not in streams:
            del state.tables[f"queues:{vhost}"][key]
            changes.append(f"The {describe('queue', key[0], vhost)} is removed, since its stream is gone.")
    for vhost, key, binding in rows_by_vhost(state, "bindings", BindingRow):
        if binding.source not in BUILT_IN and (binding.source,) not in state.tables.get(f"exchanges:{vhost}", {}):
            del state.tables[f"bindings:{vhost}"][key]
            changes.append(f"The binding to {binding.destination!r} is removed, since {binding.source!r} is gone.")
    return changes


def _adopt(repair: Repair, log_id: int, random: Random) -> list[str]:
    """Give a name to a log whose definition is lost."""
    row: Any
    record_kind = repair.record_kind(log_id)
    if record_kind == CHUNK_KIND:
        kind, row = (
            "stream",
            StreamRow(log_id, new_uid(random), encode_table({"x-queue-type": STREAM})),
        )
    elif record_kind == ENTRIES_KIND:
        kind = "queue"
        row = QueueRow(CLASSIC, False, encode_table({"x-queue-type": CLASSIC}), {0: log_id}, is_delivering=True)
    else:
        repair.discard_log(log_id)
        return []
    name = f"recovered-{log_id}"
    repair.state.tables.setdefault(f"{kind}s:{_DEFAULT_VHOST}", {})[name,] = msgspec.msgpack.encode(row)
    return [f"The definition of log {log_id} is lost. Its messages become {describe(kind, name, _DEFAULT_VHOST)}."]

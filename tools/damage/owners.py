"""Which stream or queue each log belongs to, from the rows of a store."""

from collections.abc import Iterator

import msgspec

from ...amqp_bridge.queues.rows import QueueRow
from ...segments.state import State
from ...segments.store import Store
from ...streams.equivalence import describe
from ...streams.stream_row import StreamRow


def rows_by_vhost[Row](state: State, table: str, row_type: type[Row]) -> Iterator[tuple[str, tuple[str, ...], Row]]:
    """The virtual host, key and row of each entry in the tables named `<table>:<virtual host>`."""
    for name, rows in list(state.tables.items()):
        kind, colon, vhost = name.partition(":")
        if colon and kind == table:
            for key, value in list(rows.items()):
                yield vhost, key, msgspec.msgpack.decode(value, type=row_type)


def log_owners(state: State) -> dict[int, str]:
    """By log id, a title such as "stream 'orders' in vhost '/'"."""
    owners = {
        row.log_id: describe("stream", name, vhost)
        for vhost, (name,), row in rows_by_vhost(state, "streams", StreamRow)
    }
    for vhost, (name,), queue in rows_by_vhost(state, "queues", QueueRow):
        owners |= dict.fromkeys(queue.log_ids.values(), describe("queue", name, vhost))
    return owners


def known_damage(store: Store) -> list[str]:
    """A sentence for each damaged file that a running store has come across."""
    owners = log_owners(store.state) if store.damage else {}
    return [f"In {owners.get(each.log_id, f'log {each.log_id}')}, {each}." for each in store.damage.values()]

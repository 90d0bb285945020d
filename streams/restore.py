"""What sets a restored broker apart from the one that was backed up, which may still be running."""

from .broker import Broker
from .parameters import GLOBAL
from .stream import streams_of
from .stream_row import changed_row, new_uid

_PAUSED = (
    "This broker was restored from a backup: its links, retention and expiry are paused until `tailrace ctl resume`."
)


def mark_restored(broker: Broker) -> None:
    """Call it as soon as the engine is open, before anything else runs on it."""
    random = broker.commits.random
    broker.standstill.begin(_PAUSED)
    # From here on the two brokers give the same offsets to different messages, so links must not mix them up.
    for vhost in broker.vhosts.values():
        for stream in streams_of(vhost):
            stream.save(changed_row(stream.row, uid=new_uid(random)))
    # A parameter goes before the name in a configuration file, which may have been restored with the data.
    broker.parameters.put(GLOBAL, "cluster_name", broker.take_new_name())

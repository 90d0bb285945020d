"""Fault rounds on a real cluster, under stock clients: `python -m soak.cluster`, from tests/. Linux only."""

import contextlib
import itertools
import logging
import math
import random
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import click
import trio

import tailrace
from soak.cluster import clients
from soak.cluster.history import QueueHistory, StreamHistory
from soak.cluster.hosts import enter_own_network
from soak.cluster.rig import FAULTS, Rig
from support.api import Api
from support.programs import eventually
from support.stream_client import read

_PATIENCE_SECONDS = 90
_DEATHS = ("kill-leader", "unplug-leader")
_HERE = "rabbitmq-stream://"
_SHOVEL = {"src-uri": _HERE, "src-stream": "stream-0", "dest-uri": _HERE, "dest-stream": "copy"}


@click.command(help=__doc__)
@click.option("--rounds", default=100, help="How many faults.")
@click.option("--seed", default=lambda: random.randrange(10**9), type=int, help="Chooses them. The default is random.")
@click.option("--fault", "chosen", type=click.Choice(FAULTS), multiple=True, help="Only these kinds.")
@click.option("--resume-seconds", default=math.inf, help="Fail if publishing pauses longer after a leader's death.")
def main(rounds, seed, chosen, resume_seconds):
    enter_own_network()
    logging.disable()  # The clients report each lost connection.
    dice, folder, kinds = random.Random(seed), Path(tempfile.mkdtemp(prefix="tailrace-rounds-")), list(chosen or FAULTS)
    print(f"Seed {seed}. After a failure, the logs and the data stay in {folder}.", flush=True)
    plan = [kind for _ in range(rounds // len(kinds) + 1) for kind in dice.sample(kinds, len(kinds))][:rounds]
    with Rig(folder, dice) as rig:
        rig.mend()
        streams, queue = [StreamHistory(f"stream-{number}") for number in range(3)], QueueHistory("queue")
        with Api(rig["a"]) as api:
            api.put("queues/%2F/queue", {"arguments": {"x-queue-type": "quorum", "x-delivery-limit": -1}})
            for stream in streams:
                api.put(f"streams/%2F/{stream.name}", {"arguments": {"x-stream-max-segment-size-bytes": 50_000}})
            api.put("parameters/shovel/%2F/link", {"value": _SHOVEL})
        with clients.Clients(list(rig.nodes.values())) as readers:
            readers.run(clients.consume_queue, queue)
            with clients.Clients(list(rig.nodes.values())) as writers:
                writers.run(clients.publish_to_queue, queue)
                for stream in streams:
                    writers.run(clients.publish_to_stream, stream)
                    writers.run(clients.follow_stream, stream)
                pauses = suffer(rig, plan, [*streams, queue])
            with contextlib.suppress(AssertionError):  # The check says what is missing.
                eventually(lambda: queue.confirmed <= {body for body, _ in queue.delivered}, _PATIENCE_SECONDS)
        queue.check()
        for stream in streams:
            stream.check(trio.run(read_all, rig["a"], stream.name))
        check_link(rig["a"])
    shutil.rmtree(folder)
    for kind, seconds in sorted(pauses.items()):
        print(
            f"{kind}: {len(seconds)} rounds, median pause {statistics.median(seconds):.1f} s, max {max(seconds):.1f} s"
        )
    confirmed = len(queue.confirmed) + sum(stream.confirmed for stream in streams)
    print(f"{rounds} rounds, {confirmed:,} confirmed messages: none lost, changed, rolled back or stored twice.")
    if (longest := max((each for kind in _DEATHS for each in pauses.get(kind, ())), default=0)) > resume_seconds:
        raise click.ClickException(f"Publishing paused for {longest:.1f} s after a leader's death.")


def suffer(rig, plan, histories):
    """Return, by kind of fault, the longest pause of any publisher in each round."""

    def outlast():
        counts = [len(each.confirmed_at) + 1 for each in histories]  # One may have been under way.
        eventually(
            lambda: all(len(h.confirmed_at) > n for h, n in zip(histories, counts, strict=True)), _PATIENCE_SECONDS
        )

    rig.outlast, pauses = outlast, defaultdict(list)
    outlast()
    for number, kind in enumerate(plan, 1):
        began, starts = time.monotonic(), [len(each.confirmed_at) - 1 for each in histories]
        FAULTS[kind](rig)
        rig.mend()
        outlast()
        times = [each.confirmed_at[start:] for each, start in zip(histories, starts, strict=True)]
        pauses[kind].append(max(later - earlier for each in times for earlier, later in itertools.pairwise(each)))
        print(f"{number:3} {kind:18} paused {pauses[kind][-1]:4.1f} s of {time.monotonic() - began:4.1f} s", flush=True)
    return pauses


def check_link(node):
    """The shovel has moved with its store each time, and copied each message once."""
    source = trio.run(read_all, node, _SHOVEL["src-stream"])
    with Api(node) as api:
        eventually(
            lambda: api.get(f"streams/%2F/{_SHOVEL['dest-stream']}")["messages"] >= len(source), _PATIENCE_SECONDS
        )
    assert trio.run(read_all, node, _SHOVEL["dest-stream"]) == source, "the shovel's copy differs from its source"


async def read_all(node, stream):
    async with tailrace.connect(node.stream_uri) as client:
        return await read(client, stream)


main()

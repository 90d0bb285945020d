"""Churn connections, queues and groups on a real broker, and watch its size: `python -m soak.churn`, from tests/."""

import contextlib
import itertools
import os
import statistics
from functools import partial

import click
import psutil
import trio

from simulator.peers import publish, until_done
from simulator.queue_work import KINDS, PRIORITIES, declare
from soak.process_site import ProcessSite, command_option, stop_and_check_files, temporary_broker
from support.amqp import x
from support.api import Api
from support.stream_peer import LAST
from tailrace.protocol.amqp091 import methods as m
from tailrace.protocol.stream import commands as c

LASTING = "lasting"
WARM_UP_ROUNDS = 300
"""Caches and the journal fill during these, however slow the machine."""
SAMPLES = 40
GROWTH_MAX = {"memory": 3e6, "descriptors": 8, "disk": 8e6}
"""From the second quarter of a run to its last."""


def bodies(count):
    """Compression halves them. If it left nearly nothing, retention by size would keep ever more segments."""
    return [os.urandom(1200).hex().encode() for _ in range(count)]


async def use_queues(number, peer):
    name, scratch = f"queue-{number}", f"scratch-{number}"
    arguments = KINDS[number % len(KINDS)] | x(dead_letter_exchange="", dead_letter_routing_key=scratch)
    await peer.call(
        m.ExchangeDeclare(exchange=name, type="topic", durable=True, auto_delete=True),
        declare(name, arguments),
        m.QueueDeclare(queue=scratch, exclusive=True),
        declare(f"on-stream-{number}", x(source_stream=LASTING)),
        m.QueueBind(queue=name, exchange=name, routing_key=f"{number}.#"),
        m.BasicConsume(queue=name),
    )
    await peer.send(*(publish(name, f"{number}.{n}", body, PRIORITIES[n % 4]) for n, body in enumerate(bodies(8))))
    tags = [(await peer.message()).tag for _ in range(8)]
    await peer.send(m.BasicAck(tags[0]), m.BasicReject(tags[1]), m.BasicNack(tags[2], requeue=True))
    await peer.call(m.QueueDelete(queue=f"on-stream-{number}"), m.QueueDelete(queue=name))
    if number % 2:  # The others just hang up.
        await peer.call(m.ChannelClose())


async def use_streams(number, peer):
    name = f"stream-{number}"
    await peer.create(name)
    await peer.publish(bodies(4))
    await peer.ok(c.DeclarePublisher, 1, "", LASTING)
    await peer.publish(bodies(4), publisher=1)
    await peer.subscribe(LASTING, LAST, 1, name=f"group-{number}")
    offset = min(await peer.take(1))
    await peer.send(c.StoreOffset(f"group-{number}", LASTING, offset))
    await peer.send(c.StoreOffset("group", name, 0))
    await peer.ok(c.Unsubscribe, 0)
    await peer.ok(c.DeletePublisher, 0)
    await peer.send(c.Delete(0, name))
    while not isinstance(await peer.receive(), c.Status):
        pass


async def churn(server, numbers, pause_seconds=0.0):
    site, api = ProcessSite(server), Api(server)
    await until_done(site, "stream", lambda peer: peer.call(c.Create, LASTING, {"max-length-bytes": "1000000"}))
    with api.http:
        for number in numbers:
            await until_done(site, "stream", partial(use_streams, number))
            await until_done(site, "amqp", partial(use_queues, number))
            api.delete(f"groups/%2F/{LASTING}/group-{number}?force=true")
            await trio.sleep(pause_seconds)


def measure(server):
    process, disk = psutil.Process(server.pid), 0
    for path in server.data_dir.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            disk += path.stat().st_blocks * 512
    return {"memory": process.memory_info().rss, "descriptors": process.num_fds(), "disk": disk}


def check_nothing_is_left(server):
    """Only the lasting stream is stored, with no trace of its groups and queues."""
    state = stop_and_check_files(server)
    [log] = state.logs.values()
    assert not log.offset_sets
    assert not log.tables, list(log.tables)
    keys = [key for rows in state.tables.values() for key in rows]
    assert not [key for key in keys if any(part[-1:].isdigit() for part in key)], keys


@click.command(help=__doc__)
@click.option("--minutes", default=20.0, show_default=True)
@click.option("--pause", default=0.0, help="Seconds between two rounds.")
@command_option
def main(minutes, pause, command):
    samples = []

    def rounds(server):
        began = trio.current_time()
        for number in itertools.count(WARM_UP_ROUNDS):
            if trio.current_time() - began >= (len(samples) + 1) * 60 * minutes / SAMPLES:
                samples.append(measure(server))
                print(f"{trio.current_time() - began:6.0f} s {number:8,} rounds", samples[-1], flush=True)
            if len(samples) == SAMPLES:
                return
            yield number

    with temporary_broker(command) as server:
        trio.run(churn, server, range(WARM_UP_ROUNDS))
        trio.run(churn, server, rounds(server), pause)
        trio.run(trio.sleep, 2)
        check_nothing_is_left(server)
    quarter, grown = SAMPLES // 4, []
    for name, growth_max in GROWTH_MAX.items():
        early, late = (statistics.median(each[name] for each in samples[n * quarter :][:quarter]) for n in (1, 3))
        print(f"{name}: {early:,.0f} in the second quarter, {late:,.0f} in the last")
        grown += [name] * (late - early > growth_max)
    if grown:
        raise click.ClickException(f"These grew: {', '.join(grown)}.")
    print("All are flat, and no orphan file is left.")


if __name__ == "__main__":
    main()

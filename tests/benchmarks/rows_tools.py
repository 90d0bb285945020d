"""Each command's time on the smallest job that it can do, and on large output."""

import functools
import shutil
import subprocess
import time

import pika

from support.api import Api

from .harness import row, seconds, shared
from .rows_catalog import QUEUES, empty_brokers, with_queues

AREA = "Tools"

# In an order in which each finds what it needs. The start of `serve` is the row footprint-start.
SMALLEST_JOBS = [
    "publish events /dev/null --uri {stream}",
    "replay events --uri {stream}",
    *(f"{command} list --uri {{stream}}" for command in ("streams", "groups", "queues")),
    "ctl list_vhosts --uri {stream}",
    "backup {folder}/backup --uri {stream}",
    "restore {folder}/backup --data-dir {folder}/data",
    "verify --data-dir {folder}/data",
    "repair --data-dir {folder}/data",
    "completion bash",
]


def command_seconds(command, **options):
    started = time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))}: {done.stderr}")
    return time.perf_counter() - started


def tailrace(bench, *arguments):
    return command_seconds([*bench.tailrace, *arguments])


def rabbitmqctl(peer, *arguments):
    return command_seconds(["rabbitmqctl", *arguments], env=peer.environment)


@shared
def start_times(bench):
    tries = []
    for _ in range(3):
        folder = bench.scratch / bench.name()
        with bench.fresh() as broker:
            jobs = [job.format(stream=broker.stream_uri, folder=folder).split() for job in SMALLEST_JOBS]
            tries.append(
                [tailrace(bench, *job) for job in jobs] + [rabbitmqctl(empty_brokers(bench)[1], "list_vhosts")]
            )
        shutil.rmtree(folder)
    *ours, reference = map(min, zip(*tries, strict=True))
    return [(each, reference) for each in ours]


for number, smallest in enumerate(SMALLEST_JOBS):
    add = row(f"start-{smallest.split()[0]}", 1, "s", "rabbitmqctl list_vhosts", once=True)
    add(lambda bench, number=number: start_times(bench)[number])


@shared
def peer_listing(bench):
    return rabbitmqctl(with_queues(bench)[1], "list_queues")


def ctl(arguments, bench):
    ours, peer = with_queues(bench)
    reference = peer_listing(bench) if arguments == ["list_queues"] else rabbitmqctl(peer, *arguments)
    return tailrace(bench, "ctl", *arguments, "--uri", ours.stream_uri), reference


for verb in ["list_queues"], ["list_bindings"], ["export_definitions", "-"]:
    row(f"ctl-{verb[0].replace('_', '-')}", 2, "s", "rabbitmqctl", once=True, patience=300)(
        functools.partial(ctl, verb)
    )


def listing(command, bench):
    with bench.fresh() as broker:
        bench.load(broker, "many", "stream-publish n=1 size=100")
        bench.load(broker, "more" if command == "queues" else "many", f"{LISTINGS[command]} n={QUEUES} size=100")
        return tailrace(bench, command, "list", "--uri", broker.stream_uri), peer_listing(bench)


LISTINGS = {"queues": f"queue-publish logs={QUEUES}", "streams": "stream-spread", "groups": "stream-groups"}
for listed in LISTINGS:
    add = row(f"command-list-10000-{listed}", 2, "s", "rabbitmqctl list_queues, of as many", once=True, patience=300)
    add(functools.partial(listing, listed))


@shared
def queue_rates(bench):
    """Messages a second out of a queue and into another."""
    name, count, path = bench.name(), bench.scaled(100_000), bench.scratch / bench.name()
    uri = "--uri", bench.ours.stream_uri
    bench.load(bench.ours, name, "queue-publish n=200000 size=100 props=1 window=1000 logs=2")
    with path.open("wb") as output:
        command = [*bench.tailrace, "queues", "browse", f"{name}-0", *uri]
        browsed = count / seconds(subprocess.run, command, check=True, stdout=output)
    loaded = count / tailrace(bench, "queues", "load", f"{name}-1", path, *uri)
    path.unlink()

    count = bench.scaled(10_000)
    with pika.BlockingConnection(pika.URLParameters(bench.peer.amqp_uri)) as connection, Api(bench.peer) as api:
        channel, properties = connection.channel(), pika.BasicProperties(delivery_mode=2, headers={"trace-id": name})
        channel.queue_declare(name, durable=True)
        channel.tx_select()
        publish = functools.partial(channel.basic_publish, "", name, b"x" * 100, properties)
        published = count / seconds(lambda: [publish() for _ in range(count)] and channel.tx_commit())
        request = {"count": count, "ackmode": "ack_requeue_true", "encoding": "auto"}
        fetched = count / seconds(api.post, f"queues/%2F/{name}/get", request)
    return (browsed, fetched), (loaded, published)


@row("command-browse", 2, against="RabbitMQ's HTTP get", once=True)
def browse(bench):
    return queue_rates(bench)[0]


@row("command-load", 2, against="pika and RabbitMQ", once=True)
def load(bench):
    return queue_rates(bench)[1]

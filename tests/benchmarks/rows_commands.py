"""`tailrace publish` and `tailrace replay` on 100-byte lines, start-up included."""

import filecmp
import subprocess
import sys
from pathlib import Path

from .harness import row, seconds, shared

AREA = "Tools"
RBFLY = [sys.executable, Path(__file__).with_name("rbfly_lines.py")]
LINES = 1_000_000


@shared
def rates(bench):
    """Lines a second for publishing and for replaying: ours, then rbfly's against RabbitMQ."""
    count, name = bench.scaled(LINES), bench.name()
    source, copy = bench.scratch / f"{name}.in", bench.scratch / f"{name}.out"
    with source.open("wb") as file:
        file.writelines(b"%-100d\n" % number for number in range(count))

    def rate(*command):
        with copy.open("wb") as output:
            return count / seconds(subprocess.run, command, stdout=output, stderr=subprocess.PIPE, check=True)

    def both(publish, replay):
        result = rate(*publish), rate(*replay)
        assert filecmp.cmp(source, copy, shallow=False), "the replay differs from what was published"
        return result

    ours, peer = bench.ours.stream_uri, bench.peer.stream_uri.removesuffix("%2F")
    try:
        return (
            both(
                [*bench.tailrace, "publish", name, source, "--uri", ours],
                [*bench.tailrace, "replay", name, "--uri", ours],
            ),
            both([*RBFLY, "publish", peer, name, source], [*RBFLY, "replay", peer, name, str(count)]),
        )
    finally:
        source.unlink()
        copy.unlink()


@row("command-publish", 3, against="rbfly and RabbitMQ", once=True)
def publish(bench):
    return [published for published, _ in rates(bench)]


@row("command-replay", 3, against="rbfly and RabbitMQ", once=True)
def replay(bench):
    return [replayed for _, replayed in rates(bench)]

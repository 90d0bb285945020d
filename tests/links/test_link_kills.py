"""Every kind of link at once, from `a` to `b`, while either broker or both are killed. `make link-kills` runs it long.

The links cross a line with some delay, so that messages and confirms are in flight at every kill, and some arrive
after their sender has died. Each is slowed so as to outlast the kills.
"""

import os
import random
import time

from support.amqp import Wire
from support.line import Line
from support.links import HERE, numbered
from support.programs import eventually
from tailrace.protocol.amqp091 import methods as m

KILLS = int(os.environ.get("LINK_KILLS", 3))
MESSAGES = int(os.environ.get("LINK_MESSAGES", 20_000))
SEED = int(os.environ.get("LINK_SEED", 0))
ROUND_TRIP_SECONDS = 0.04
THROTTLED_SECONDS = 10 + 2 * KILLS
PATIENCE_SECONDS = 20 + MESSAGES / 5000
FEDERATION = "federation-links"


def fill(end, key, bodies, exchange=""):
    with Wire(end.server) as wire:
        wire.call(m.TxSelect())
        for at in range(0, len(bodies), 2000):
            wire.socket.sendall(b"".join(wire.message(key, body, exchange=exchange) for body in bodies[at : at + 2000]))
            assert wire.call(m.TxCommit()) == m.TxCommitOk()


def drain(end, queue, count):
    """The distinct bodies, once there are that many."""
    bodies = set()
    with Wire(end.server) as wire:
        wire.call(m.BasicConsume(queue=queue, no_ack=True))
        while len(bodies) < count:
            wire.frame()
            bodies.add(wire.content()[1])
    return bodies


def test_nothing_is_lost_and_no_stream_message_repeated_under_kills(a, b, name, cli):
    pushed, pulled, shovelled, exchange, federated, consumed = (
        f"{name}-{each}" for each in ("pushed", "pulled", "shovelled", "exchange", "federated", "consumed")
    )
    lines, few = numbered(0, MESSAGES), numbered(0, MESSAGES // 10)
    rate, few_rate = len(lines) / THROTTLED_SECONDS, len(few) / THROTTLED_SECONDS

    def set_up(is_slow):
        """Setting a link again changes its pace, and keeps its place."""
        keys = {"prefetch_count": max(1, int(few_rate * ROUND_TRIP_SECONDS))} if is_slow else {}
        b.federate(exchange, "exchanges", to_a.uri("rabbitmq-stream"), **keys)
        b.federate(federated, "queues", to_a.uri("rabbitmq-stream"), **keys)
        keys = {"rate": few_rate} if is_slow else {}
        b.shovel(shovelled, to_a.uri("rabbitmq-stream"), src_queue=shovelled, dest_queue=shovelled, **keys)
        b.shovel(consumed, src_queue=federated, dest_queue=consumed)

    def moved_further(before):
        """So that each kill finds every link at work."""
        found = a.links(name) + b.links(name) + b.links(name, FEDERATION)
        links = {link["name"].removeprefix(f"{name}-"): link for link in found}
        return all(
            link.get("state", link.get("status")) == "running"
            and (link["moved"] > before.get(key, 0) or not link["lag"])
            for key, link in links.items()
        ) and {key: link["moved"] for key, link in links.items()}

    cli("publish", name, "--uri", a.server.stream_uri, stdin=b"\n".join(lines))
    for queue in (shovelled, federated):
        a.declare(queue)
        fill(a, queue, few)
    b.declare(federated)
    b.exchange(exchange, key="#")
    with Line(a.server.stream_port, ROUND_TRIP_SECONDS) as to_a, Line(b.server.stream_port, ROUND_TRIP_SECONDS) as to_b:
        set_up(is_slow=True)
        b.wait(exchange, path=FEDERATION)
        fill(a, "key", few, exchange)
        for runner, link, way, line in ((a, pushed, "--to", to_b), (b, pulled, "--from", to_a)):
            ends = "--stream", name, "--as", link, way, f"127.0.0.1:{line.port}"
            cli("shovel", "add", link, *ends, "--rate", rate, "--uri", runner.server.http_url)
        a.parameter("mirror", pulled, uri=to_b.uri("rabbitmq-stream"))

        dice, seen = random.Random(SEED), {}
        victims = (["a", "b", "ab"] * KILLS)[:KILLS]
        dice.shuffle(victims)
        for letters in victims:
            seen = eventually(lambda seen=seen: moved_further(seen), PATIENCE_SECONDS)
            time.sleep(dice.uniform(0, 0.02 * KILLS))
            print(f"killing {letters:2} after {seen}")
            ends = [{"a": a, "b": b}[letter] for letter in letters]
            for end in ends:
                end.forget()
                end.server.kill()
            for end in ends:
                end.server.start()

        set_up(is_slow=False)
        a.shovel(pushed, HERE, to_b.uri("rabbitmq-stream"), src_stream=name, dest_stream=pushed)
        b.shovel(pulled, to_a.uri("rabbitmq-stream"), src_stream=name, dest_stream=pulled)
        for runner, link, path in ((a, pushed, "shovels"), (b, pulled, "shovels"), (a, pulled, "mirrors")):
            eventually(lambda: runner.links(link, path)[0]["moved"] >= MESSAGES, PATIENCE_SECONDS)  # noqa: B023
            runner.wait(link, path=path, moved=MESSAGES, lag=0)
        for end, copy in ((b, pushed), (b, pulled), (a, pulled)):
            assert cli("replay", copy, "--uri", end.server.stream_uri).stdout.splitlines() == lines
        for queue in (shovelled, exchange, consumed):
            assert drain(b, queue, len(few)) == set(few)
        for end in (a, b):
            end.clear()

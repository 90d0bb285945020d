"""Seeded runs of AMQP 1.0 frames, each well formed but in any order, against a real broker.

AMQP10_SEEDS=500 searches for longer.
"""

import contextlib
import os
from random import Random

import pytest

from support.amqp10 import Peer, encoded, filters
from support.api import PASSWORD, Api
from support.programs import eventually
from tailrace.protocol.amqp10 import performatives as p
from tailrace.protocol.amqp10.message import Message, encode_message
from tailrace.protocol.amqp10.sections import VALUE
from tailrace.tools.addresses import Addresses

KINDS = ("classic", "quorum", "stream")
ADDRESSES = [*(f"/queues/{kind}" for kind in KINDS * 3), "/exchanges/amq.fanout", "/topic/k", "made", None]
OUTCOMES = [p.Accepted(), p.Released(), p.Rejected(), p.Modified(True, False, {"x-k": 1}), p.Received(0, 0), None]
REQUESTS = [
    ("PUT", "/queues/made", {"arguments": {"x-max-length": 1}}),
    ("PUT", "/queues/made", {"arguments": {"x-source-stream": "stream", "x-source-offset": "1h"}}),
    ("DELETE", "/queues/made", None),
    ("DELETE", "/queues/classic/messages", None),
    ("POST", "/bindings", {"source": "amq.fanout", "destination_queue": "made"}),
    ("GET", "/bindings?src=amq.fanout&dstq=made", None),
]
MANAGEMENT = 0


def attach(dice, handle, role):
    address, fields = dice.choice(ADDRESSES), {"snd_settle_mode": dice.randrange(3)}
    if handle < 2:
        address, fields = "/management", {"properties": {"paired": True}}
    is_dynamic = address is None and dice.random() < 0.7
    source = p.Source(address, dynamic=is_dynamic, filter=filters(stream_offset_spec="first"))
    source.capabilities = dice.choice([(), ("rabbitmq:volatile-queue",)])
    fields["max_message_size"] = dice.choice([0, 0, 0, 200])
    return p.Attach(
        str(handle // 2), handle, role, source=source, target=p.Target(address, dynamic=is_dynamic), **fields
    )


def payload(dice, handle):
    if handle == MANAGEMENT:
        method, path, body = dice.choice(REQUESTS)
        return encode_message(Message([body], VALUE, properties={"subject": method, "to": path}))
    sections = {"header": {"ttl": dice.choice([0, 10**6])}, "properties": {"to": dice.choice(ADDRESSES)}}
    return encoded(bytes(dice.choice([0, 10, 1500])), **dice.choice([sections, {}]))


def conversation(dice):
    """Even handles send and odd ones receive."""
    for handle in range(6):
        yield p.encode_frame(0, attach(dice, handle, handle % 2 == 1))
    for number in range(60):
        sender, receiver, chance = dice.randrange(0, 6, 2), dice.randrange(1, 6, 2), dice.random()
        if chance < 0.4:
            data, settled = payload(dice, sender), dice.random() < 0.3
            if cut := dice.choice([0, 0, 3]):
                yield p.encode_frame(0, p.Transfer(sender, number, b"t", 0, settled, True), data[:cut])
            last = p.Transfer(sender, number, b"t", 0, settled, aborted=dice.random() < 0.1)
            yield p.encode_frame(0, last, data[cut:])
        elif chance < 0.7:
            window, credit = dice.choice([0, 2, 1000, 1000]), dice.choice([0, 1, 100, 2**32 - 1])
            flags = {"drain": dice.random() < 0.3, "echo": dice.random() < 0.2}
            yield p.encode_frame(
                0, p.Flow(None, window, 0, 10, dice.choice([receiver] * 4 + [sender]), 0, credit, **flags)
            )
        elif chance < 0.9:
            ends = dice.randrange(10), dice.choice([None, 20, 2**32 - 1])
            yield p.encode_frame(0, p.Disposition(p.RECEIVER, *ends, dice.random() < 0.7, dice.choice(OUTCOMES)))
        elif chance < 0.99:
            handle = dice.choice([sender, receiver])
            yield p.encode_frame(0, p.Detach(handle, True))
            yield p.encode_frame(0, attach(dice, handle, handle % 2 == 1))
        else:
            yield p.encode_frame(0, p.End()) + p.encode_frame(0, p.Begin(None, 0, 10, 10))


@pytest.mark.parametrize("seed", range(int(os.environ.get("AMQP10_SEEDS", "2"))))
def test_whatever_a_peer_says_it_leaves_nothing_behind(broker, name, seed):
    dice, logged = Random(seed), len(broker.log)
    with Api(broker) as api, api.vhost(name):
        login = Addresses(broker.ports, api.add_user(name, "", name), PASSWORD, name)
        with Peer(login) as bystander:
            for kind in KINDS:
                bystander.publish(bystander.declare(kind, queue_type=kind), *"abc")
            for _ in range(10):
                with Peer(login, max_frame_size=dice.choice([512, 4096])) as peer, contextlib.suppress(ConnectionError):
                    peer.socket.sendall(b"".join(conversation(dice)) + p.encode_frame(0, p.Close()))
                    while not isinstance(peer.frame(), p.Close):
                        pass
            bystander.publish("/queues/quorum", "still served")
            eventually(lambda: len(api.get(f"vhosts/{name}/connections")) == 1)
        assert api.get(f"consumers/{name}") == []
        for queue in api.get(f"queues/{name}"):
            assert (queue["exclusive"], queue["messages_unacknowledged"]) == (False, 0), queue["name"]
            assert queue["type"] == "stream" or queue["consumers"] == 0, queue["name"]
    assert "Traceback" not in broker.log[logged:]

"""What nodes agree on without a process: versions, secrets and places."""

from random import Random

import msgspec
import pytest
import trio
import trio.testing

from tailrace.streams.cluster import peers
from tailrace.streams.cluster.errors import PeerLostError
from tailrace.streams.cluster.etcd import Entry, Reading
from tailrace.streams.cluster.messages import Greeting
from tailrace.streams.cluster.placing import choose_replicas
from tailrace.streams.cluster.view import Member, Placement, View


def view_of(members, alive, store):
    keys = {f"members/{name}": each for name, each in members.items()} | {f"alive/{name}": True for name in alive}
    keys["stores/0"] = store
    return View(Reading(1, {key: Entry(msgspec.json.encode(value), 1) for key, value in keys.items()}))


async def greet_release(versions):
    """Play a node of another release, and return the channel that this one makes of the call."""
    ours, theirs = trio.testing.memory_stream_pair()
    node, other = peers.Peers("a", "ours", "secret", None, Random(0), 60), peers.Channel(theirs, 60)

    async def call():
        await other.send(greeting := Greeting("ours", "b", versions, bytes(16)))
        await other.send(peers.Proof(node._digest(True, greeting, await other.expect(Greeting))))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(call)
        return await node.greet(ours, is_caller=False)


async def test_the_next_release_is_met_at_the_version_that_both_speak():
    newest = peers.VERSIONS[1]
    assert (await greet_release((newest, newest + 1))).version == newest
    with pytest.RaisesGroup(pytest.RaisesExc(PeerLostError, match="replication versions")):
        await greet_release((newest + 1, newest + 2))


def test_the_cluster_moves_to_a_version_once_every_member_speaks_it():
    old, new = Member("", "", 0, versions=(1, 1)), Member("", "", 0, versions=(1, 2))
    store = Placement(1, "a", ("a",), {})
    assert view_of({"a": new, "b": old}, "a", store).version == 1
    assert view_of({"a": new, "b": new}, "a", store).version == 2


@pytest.mark.parametrize(
    ("names", "alive", "chosen"), [("abc", "ab", "abc"), ("abcd", "abd", "abd"), ("ab", "a", "ab")]
)
def test_a_store_has_as_many_replicas_as_there_are_nodes_for(names, alive, chosen):
    view = view_of(dict.fromkeys(names, Member("", "", 0)), alive, Placement(1, "a", ("a",), {"a": "x"}))
    assert choose_replicas(view, 0, 3) == tuple(chosen)
